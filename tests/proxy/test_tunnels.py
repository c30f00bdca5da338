"""Either side of a tunnel may finish sending before the other."""

import socket
import struct

import pytest

from support.relaying import open_tunnel, proxy_process, read_to_end, read_until
from support.serving import eventually

QUESTION = b"\x00 no HTTP, and no TLS"


@pytest.fixture(scope="module")
def port(tmp_path_factory):
    with proxy_process(tmp_path_factory.mktemp("data")) as proxy:
        yield proxy.settings.port


@pytest.fixture(params=["localhost", "127.0.0.1"], ids=["another host", "an audited host"])
def ends(request, port):
    with socket.create_server(("127.0.0.1", 0)) as listener, open_tunnel(port, listener, request.param) as both:
        yield both


@pytest.fixture(params=[1, -1], ids=["client first", "server first"])
def talking(request, ends):
    ends[0].sendall(QUESTION)
    read_until(ends[1], QUESTION)
    return ends[:: request.param]


def test_a_client_that_half_closes_at_once_gets_its_answer(ends):
    client, server = ends
    client.sendall(QUESTION)
    client.shutdown(socket.SHUT_WR)
    assert read_to_end(server) == QUESTION
    server.sendall(b"answer")
    server.close()
    assert read_to_end(client) == b"answer"


def test_a_side_that_has_finished_still_hears_the_other(talking):
    first, second = talking
    first.shutdown(socket.SHUT_WR)
    assert read_to_end(second) == b""
    second.sendall(b"answer")
    second.shutdown(socket.SHUT_WR)
    assert read_to_end(first) == b"answer"


@pytest.mark.parametrize("linger", [0, 1], ids=["closed", "reset"])
def test_a_side_that_has_gone_is_not_written_to_for_ever(talking, linger):
    first, second = talking
    first.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", linger, 0))
    first.close()

    def is_refused():
        try:
            second.sendall(b"anyone?")
        except ConnectionError:
            return True

    eventually(is_refused, "the tunnel to close", timeout=20)
