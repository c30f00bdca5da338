"""Our own calls, behind whatever proxy the environment names."""

import os
import socket
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from anchorwatch.alerts.by_hand import send_sample
from anchorwatch.alerts.posting import post
from anchorwatch.core.network.client import http_client
from anchorwatch.core.settings import Settings, Webhook
from anchorwatch.demo.receiver import Receiver
from support.cli import anchorwatch

FAR = Webhook(url="http://hooks.invalid/secret")
EVENT = {"type": "revision.created", "data": {"agent_id": "a1"}}


@pytest.fixture
def socks(monkeypatch):
    """The listening socket of the proxy that ALL_PROXY names."""
    for name in [name for name in os.environ if name.upper().endswith("_PROXY")]:
        monkeypatch.delenv(name)
    with socket.create_server(("127.0.0.1", 0)) as server:
        server.settimeout(60)
        monkeypatch.setenv("ALL_PROXY", f"socks5://127.0.0.1:{server.getsockname()[1]}")
        yield server


@pytest.mark.slow
def test_an_alert_leaves_through_a_socks_proxy(socks):
    with ThreadPoolExecutor() as pool:
        sent = pool.submit(send_sample, Settings(), FAR)
        with socks.accept()[0] as peer, peer.makefile("rb") as stream:
            assert stream.read(3) == b"\5\1\0"
            peer.sendall(b"\5\0")
            assert stream.read(20) == b"\5\1\0\3\15hooks.invalid\0\120"
            peer.sendall(b"\5\0\0\1" + bytes(6))
            assert stream.readline() == b"POST /secret HTTP/1.1\r\n"
            peer.sendall(b"HTTP/1.1 204 No Content\r\n\r\n")
            assert sent.result().status == "delivered"


def test_a_proxy_that_speaks_no_socks_is_a_failed_attempt(socks):
    with ThreadPoolExecutor() as pool:
        sent = pool.submit(send_sample, Settings(), FAR)
        with socks.accept()[0] as peer:
            peer.sendall(b"HTTP/1.1 400 Bad Request\r\n\r\n")
            assert sent.result().status == "pending"


def test_a_socks_proxy_that_hangs_is_given_up(socks):
    with http_client(8788, timeout=0.1) as client:
        assert post(client, Settings(), FAR, "msg_1", [EVENT]).status == "pending"


def test_a_receiver_that_drips_its_answer_is_given_up():
    def drip(server):
        with server.accept()[0] as peer:
            peer.sendall(b"HTTP/1.1 200 OK\r\nX-Slow: ")
            for _ in range(1000):
                peer.sendall(b"a")
                time.sleep(0.02)
            peer.sendall(b"\r\nContent-Length: 0\r\n\r\n")

    with socket.create_server(("127.0.0.1", 0)) as server, ThreadPoolExecutor() as pool:
        server.settimeout(60)
        pool.submit(drip, server)
        hook = Webhook(url=f"http://127.0.0.1:{server.getsockname()[1]}/")
        with http_client(8788, timeout=0.2) as client:
            assert post(client, Settings(), hook, "msg_1", [EVENT]).status == "pending"


def test_loopback_goes_direct(socks):
    with Receiver() as receiver:
        assert send_sample(Settings(), Webhook(url=receiver.url)).status == "delivered"


def test_a_proxy_that_cannot_be_used_is_named_without_its_password():
    done = anchorwatch("alerts", "test", "--webhook", FAR.url, env={"ALL_PROXY": "socks4://me:hunter2@127.0.0.1:1"})
    assert (done.returncode, len(done.stderr.splitlines())) == (2, 1)
    assert "ALL_PROXY" in done.stderr and "hunter2" not in done.stderr
