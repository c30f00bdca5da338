"""The proxy's process by itself, so that what it spools stays there to be read."""

import base64
import gzip
import os
import socket
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import h2.config
import h2.connection
import h2.events
import httpx
import pytest

from anchorwatch.core import limits
from anchorwatch.core.network.hosts import AuditedHosts
from anchorwatch.core.processes.spool import Spool
from anchorwatch.core.records.exchange import Request, Response
from anchorwatch.demo.model.server import Reply, ScriptedModel
from support.relaying import CHUNKED, Proxy, Upstream, begin_stream, chunk, post, proxy_process, read_to_end, read_until
from support.serving import eventually

KEY = "plain-looking-credential-4711"
PATH = "/v1/messages"


@pytest.fixture(scope="module")
def model() -> Iterator[ScriptedModel]:
    with ScriptedModel(lambda request: Reply(raw=[b"data: 1\n\n", b"data: 2\n\n"])) as running:
        yield running


@pytest.fixture(scope="module")
def upstream(tmp_path_factory: pytest.TempPathFactory) -> Upstream:
    return Upstream(tmp_path_factory.mktemp("upstream") / "ca.pem")


@pytest.fixture(scope="module")
def shared(tmp_path_factory: pytest.TempPathFactory, upstream: Upstream) -> Iterator[Proxy]:
    with proxy_process(tmp_path_factory.mktemp("data"), upstream_ca=upstream.ca_file) as running:
        yield running


@pytest.fixture
def proxy(shared: Proxy) -> Proxy:
    shared.free()
    return shared


@pytest.fixture(scope="module")
def plain() -> Iterator[ScriptedModel]:
    with ScriptedModel(lambda request: Reply(raw=[b"{}"]), tls=False) as running:
        yield running


@pytest.mark.parametrize(
    ("host", "audited"),
    [
        ("api.anthropic.com", True),
        ("API.OpenAI.com.", True),
        ("bedrock-runtime.us-gov-west-1.amazonaws.com", True),
        ("europe-west4-aiplatform.googleapis.com", True),
        ("a.b.example.org", True),
        ("example.org", False),
        ("notexample.org", False),
        ("api.anthropic.com.example.net", False),
        ("bedrock-runtime.s3.amazonaws.com", False),
        ("oauth2.googleapis.com", False),
    ],
)
def test_which_hosts_are_audited(host: str, audited: bool) -> None:
    assert (host in AuditedHosts(["*.example.org"])) is audited


def test_each_side_gets_the_others_bytes_as_they_arrive(proxy: Proxy, upstream: Upstream) -> None:
    body = b'{ "model" :"m",\n\t"system": "caf\xc3\xa9 \\u00e9 \xff", "n": 1.50 }'
    sent = post(body, b"X-Api-Key: %b\r\nx-Odd: caf\xe9\r\nX-Twice: 1\r\nx-twice: 2\r\n" % KEY.encode())
    first, last = b"event: a\r\ndata: \xf0\x9f", b"\x90\xa6\r\n\r\n"
    with upstream.call(proxy) as (client, model):
        # Each read below would hang if the proxy waited for the rest.
        client.sendall(sent[:-10])
        assert read_until(model, sent[-20:-10]) == sent[:-10]
        client.sendall(sent[-10:])
        assert read_until(model, sent[-10:]) == sent[-10:]
        model.sendall(CHUNKED + chunk(first))
        assert read_until(client, chunk(first)) == CHUNKED + chunk(first)
        [request] = proxy.events(1)
        model.sendall(chunk(last) + chunk(b""))
        assert read_until(client, chunk(b"")) == chunk(last) + chunk(b"")
    response = proxy.events(2)[1]
    assert (request.body, request.inference, request.problem) == (body, True, None)
    assert (response.id, response.status, response.body, response.problem) == (request.id, 200, first + last, None)


def test_compressed_bodies_are_relayed_and_spooled_as_they_travel(proxy: Proxy, upstream: Upstream) -> None:
    question, answer = gzip.compress(b'{"q": 1}'), gzip.compress(b'{"a": 2}')
    sent = post(question, b"Content-Encoding: gzip\r\nAccept-Encoding: gzip, br\r\n")
    reply = b"HTTP/1.1 529 Busy\r\nContent-Encoding: gzip\r\nContent-Length: %d\r\n\r\n%b" % (len(answer), answer)
    with upstream.call(proxy) as (client, model):
        client.sendall(sent)
        assert read_until(model, question) == sent
        model.sendall(reply)
        assert read_until(client, answer) == reply
    assert [event.body for event in proxy.events(2)] == [question, answer]


def test_http2_streams_too(proxy: Proxy, upstream: Upstream) -> None:
    def receive(side: h2.connection.H2Connection, source: socket.socket, until: type) -> list[Any]:
        events: list[Any] = []
        while not any(isinstance(event, until) for event in events):
            events += side.receive_data(source.recv(65536))
            source.sendall(side.data_to_send())
        return [event for event in events if isinstance(event, h2.events.DataReceived)]

    asking, answering = (h2.connection.H2Connection(h2.config.H2Configuration(side)) for side in (True, False))
    asking.initiate_connection()
    answering.initiate_connection()
    with upstream.call(proxy, "h2") as (client, model):
        asking.send_headers(1, [(":method", "POST"), (":scheme", "https"), (":authority", "m"), (":path", PATH)])
        asking.send_data(1, b"{}", end_stream=True)
        client.sendall(asking.data_to_send())
        assert b"".join(event.data for event in receive(answering, model, h2.events.StreamEnded)) == b"{}"
        answering.send_headers(1, [(":status", "200")])
        answering.send_data(1, b"first")
        model.sendall(answering.data_to_send())
        assert receive(asking, client, h2.events.DataReceived)[0].data == b"first"
        answering.send_data(1, b"last", end_stream=True)
        model.sendall(answering.data_to_send())
        assert receive(asking, client, h2.events.StreamEnded)[0].data == b"last"
    assert [event.body for event in proxy.events(2)] == [b"{}", b"firstlast"]


@pytest.mark.parametrize("leaver", ["client", "model"])
def test_a_broken_reply_is_kept_and_marked(proxy: Proxy, upstream: Upstream, leaver: str) -> None:
    with upstream.call(proxy) as (client, model):
        begin_stream(client, model)
        leaving, staying = (client, model) if leaver == "client" else (model, client)
        leaving.close()
        # In particular, the client is not sent the last chunk that would pass the reply off as whole.
        assert read_to_end(staying) == b""
    request, response = proxy.events(2)
    assert (request.problem, response.body) == (None, b"data: 1\n\n")
    assert "broke" in response.problem


def test_credentials_reach_the_model_but_not_the_spool(proxy: Proxy, plain: ScriptedModel) -> None:
    headers = {"x-api-key": KEY, "authorization": f"Bearer {KEY}", "cookie": f"s={KEY}"}
    with proxy.client() as client:
        client.post(f"{plain.url}{PATH}?beta=true&key={KEY}", headers=headers, content=b"{}")
    assert headers.items() <= plain.requests[-1].headers.items()
    assert proxy.events(2)[0].url == f"{plain.url}{PATH}?beta=true&key=[redacted]"
    assert not any(KEY.encode() in path.read_bytes() for path in Spool(proxy.data).waiting())


def test_other_calls_to_a_model_host_keep_only_their_outline(proxy: Proxy, plain: ScriptedModel) -> None:
    with proxy.client() as client:
        assert client.post(f"{plain.url}/oauth/token?state=1", content=KEY).content == b"{}"
    request, response = proxy.events(2)
    url = f"{plain.url}/oauth/token"
    assert request == Request(
        id=request.id, time=request.time, url=url, size=len(KEY), inference=False, client="loopback"
    )
    assert response == Response(id=request.id, time=response.time, status=200, size=2)


def test_other_hosts_are_tunnelled_and_not_recorded(proxy: Proxy, model: ScriptedModel, plain: ScriptedModel) -> None:
    # The client trusts only the model's own CA, so this works only if the proxy stays out of the TLS.
    with proxy.client(ca=model.ca_file) as client:
        assert client.post(f"https://localhost:{model.port}{PATH}", content=b"{}").text == "data: 1\n\ndata: 2\n\n"
        assert client.post(f"http://localhost:{plain.port}{PATH}", content=b"{}").text == "{}"
        client.post(plain.url + PATH, content=b"audited")
    assert [event.body for event in proxy.events(2)] == [b"audited", b"{}"]


def test_an_upstream_with_an_unknown_ca_is_not_sent_the_call(proxy: Proxy, model: ScriptedModel) -> None:
    before = len(model.requests)
    with proxy.client() as client:
        assert client.post(model.url + PATH).status_code == 502
    assert len(model.requests) == before
    assert "verify failed" in proxy.events(2)[1].problem


def test_a_body_over_the_limit_passes_and_is_not_kept(proxy: Proxy, plain: ScriptedModel) -> None:
    body = b"x" * (limits.BODY + 1)
    with proxy.client() as client:
        assert client.post(plain.url + PATH, content=body, timeout=60).status_code == 200
    assert plain.requests.pop().body == body
    request = proxy.events(2)[0]
    assert (request.body, request.size, request.problem) == (b"", len(body), "the body is over the limit of 64 MB")


@pytest.mark.parametrize("host", ["localhost", "127.1", "[::ffff:127.0.0.1]"])
@pytest.mark.parametrize("name", ["port", "dashboard_port"])
def test_it_never_relays_to_itself_or_the_dashboard(proxy: Proxy, host: str, name: str) -> None:
    target = f"{host}:{getattr(proxy.settings, name)}"
    for line in (f"CONNECT {target}", f"GET http://{target}/"):
        with proxy.connect() as client:
            client.sendall(f"{line} HTTP/1.1\r\nHost: {target}\r\nConnection: close\r\n\r\n".encode())
            client_sees = b""
            while b"does not relay to itself" not in client_sees:
                client_sees += (more := client.recv(65536))
                assert more, client_sees
        assert client_sees.startswith(b"HTTP/1.1 502")


@pytest.mark.slow
def test_the_password_is_needed_and_goes_no_further(tmp_path: Path, model: ScriptedModel, plain: ScriptedModel) -> None:
    with proxy_process(tmp_path, proxy_password="a:b@c", upstream_ca=model.ca_file) as proxy:
        for login in ("", "user:wrong@"):
            with proxy.client(login) as client:
                assert client.post(plain.url + PATH, content=b"refused").status_code == 407
                with pytest.raises(httpx.ProxyError, match="407"):
                    client.post(model.url + PATH, content=b"refused")
        with proxy.connect() as raw:
            raw.sendall(b"POST %b/ HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n" % plain.url.encode())
            assert read_to_end(raw) == b""
        with proxy.client("anyone:a%3Ab%40c@") as client:
            for server in (plain, model):
                assert client.post(server.url + PATH, content=b"let in").status_code == 200
                assert "proxy-authorization" not in server.requests[-1].headers
        assert [event.body for event in proxy.events(4)[::2]] == [b"let in", b"let in"]
        login = base64.b64encode(b"anyone:a:b@c")
        assert not any(login in path.read_bytes() for path in Spool(proxy.data).waiting())
    assert not any(request.body == b"refused" for request in plain.requests + model.requests)


@pytest.mark.slow
def test_traffic_flows_and_drops_are_counted_when_the_spool_fails(tmp_path: Path, plain: ScriptedModel) -> None:
    body = os.urandom(60_000)
    with proxy_process(tmp_path, spool_limit_mb=0.1) as proxy, proxy.client() as client:
        spool = Spool(proxy.data)

        def call() -> None:
            assert client.post(plain.url + PATH, content=body).content == b"{}"
            assert plain.requests[-1].body == body

        call()
        call()
        eventually(lambda: spool.dropped() == 1, "a drop at the cap")
        assert len(spool.waiting()) == 2
        proxy.free()
        spool.folder.rmdir()
        call()
        eventually(lambda: spool.dropped() == 2, "a drop for want of a folder")
        spool.folder.mkdir()
        eventually(lambda: call() or spool.waiting(), "recording to resume")
        assert proxy.events(2)[0].body == body


@pytest.mark.slow
def test_sigterm_frees_the_port_and_lets_a_stream_finish(
    tmp_path: Path, upstream: Upstream, capfd: pytest.CaptureFixture[str]
) -> None:
    def refuses() -> bool:
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", proxy.settings.port)) != 0

    with proxy_process(tmp_path, upstream_ca=upstream.ca_file) as proxy, upstream.call(proxy) as (client, model):
        begin_stream(client, model)
        proxy.child.terminate()
        eventually(refuses, "the port to close")
        model.sendall(chunk(b"data: 2\n\n") + chunk(b""))
        assert read_until(client, chunk(b"")) == chunk(b"data: 2\n\n") + chunk(b"")
        assert proxy.child.reap(20) == 0
        assert proxy.events(2)[1].problem is None
    assert capfd.readouterr().err == ""
