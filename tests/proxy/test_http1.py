"""Interim replies and trailers pass as they came."""

import socket

import pytest

from support.relaying import Upstream, begin_stream, chunk, post, proxy_process, read_to_end, read_until

OK = b"HTTP/1.1 200 OK\r\ncontent-length: 2\r\n\r\nhi"
HINTS = b"HTTP/1.1 103 Early Hints\r\nLink: </a>; rel=preload\r\n\r\n"
END = b"0\r\nServer-Timing: total;dur=9\r\nX-Sum: 1\r\n\r\n"


@pytest.fixture(scope="module")
def upstream(tmp_path_factory):
    return Upstream(tmp_path_factory.mktemp("upstream") / "ca.pem")


@pytest.fixture(scope="module")
def shared(tmp_path_factory, upstream):
    with proxy_process(tmp_path_factory.mktemp("data"), upstream_ca=upstream.ca_file) as running:
        yield running


@pytest.fixture
def proxy(shared):
    shared.free()
    return shared


@pytest.mark.parametrize("interim", [b"HTTP/1.1 100 Continue\r\n\r\n", b"HTTP/1.1 102 \r\n\r\n" * 2, HINTS])
def test_an_interim_reply_passes_at_once_and_the_final_one_is_recorded(proxy, upstream, interim):
    with upstream.call(proxy) as (client, model):
        client.sendall(post(b"{}"))
        read_until(model, b"{}")
        for byte in interim:
            model.sendall(bytes([byte]))
        assert read_until(client, interim) == interim
        model.sendall(interim + OK)
        assert read_until(client, b"hi") == interim + OK
    reply = proxy.events(2)[1]
    assert (reply.status, reply.body, reply.problem) == (200, b"hi", None)


def test_a_client_that_knows_no_interim_reply_gets_none(proxy, upstream):
    with upstream.call(proxy) as (client, model):
        client.sendall(post(b"{}").replace(b"HTTP/1.1", b"HTTP/1.0"))
        read_until(model, b"{}")
        model.sendall(HINTS + OK)
        assert read_until(client, b"hi") == OK
    proxy.events(2)


def test_a_replys_trailer_passes_and_is_not_repeated(proxy, upstream):
    with upstream.call(proxy) as (client, model):
        for end in (END, b"0\r\n\r\n"):
            begin_stream(client, model)
            model.sendall(chunk(b"data: 2") + end)
            assert read_until(client, end) == chunk(b"data: 2") + end
    assert [(reply.body, reply.problem) for reply in proxy.events(4)[1::2]] == [(b"data: 1\n\ndata: 2", None)] * 2


def test_a_requests_trailer_passes(proxy, upstream):
    request = b"POST /v1/messages HTTP/1.1\r\nHost: m\r\nTransfer-Encoding: chunked\r\n\r\n" + chunk(b"{}") + END
    with upstream.call(proxy) as (client, model):
        client.sendall(request)
        assert read_until(model, END) == request
        model.sendall(OK)
        read_until(client, OK)
    assert proxy.events(2)[0].body == b"{}"


def test_a_client_that_half_closes_a_call_is_closed_at_once_and_the_break_is_recorded(proxy):
    """mitmproxy cannot tell it from one that has left, whose model must not go on writing."""
    with socket.create_server(("127.0.0.1", 0)) as listener, proxy.connect() as client:
        client.sendall(post(b"{}").replace(b"/v1", b"http://127.0.0.1:%d/v1" % listener.getsockname()[1]))
        with listener.accept()[0] as model:
            read_until(model, b"{}")
            client.shutdown(socket.SHUT_WR)
            assert read_to_end(client) == b""
    assert proxy.events(2)[1].problem.startswith("the connection broke")
