"""The proxy's process by itself, and both ends of a connection through it."""

import queue
import socket
import ssl
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import httpx

from anchorwatch.core.processes.datadir import DataDir
from anchorwatch.core.processes.spool import Spool
from anchorwatch.core.settings import Settings
from anchorwatch.demo.loopback import throwaway_tls
from anchorwatch.runtime.access import reserved_ports
from anchorwatch.runtime.process import Supervised
from support.serving import clean_environment, eventually

CHUNKED = b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\ntransfer-encoding: chunked\r\n\r\n"


@dataclass
class Proxy:
    settings: Settings
    child: Supervised

    @property
    def data(self) -> DataDir:
        return DataDir(self.settings.data_dir)

    def client(self, login: str = "", ca: Path | None = None) -> httpx.Client:
        trust = ssl.create_default_context(cafile=ca or self.data.ca_certificate)
        return httpx.Client(proxy=f"http://{login}127.0.0.1:{self.settings.port}", verify=trust, trust_env=False)

    def connect(self) -> socket.socket:
        return socket.create_connection(("127.0.0.1", self.settings.port), timeout=30)

    def tunnel(self, port: int, alpn: str = "http/1.1") -> ssl.SSLSocket:
        raw = self.connect()
        raw.sendall(b"CONNECT 127.0.0.1:%d HTTP/1.1\r\n\r\n" % port)
        assert read_until(raw, b"\r\n\r\n").startswith(b"HTTP/1.1 200")
        trust = ssl.create_default_context(cafile=self.data.ca_certificate)
        trust.set_alpn_protocols([alpn])
        return trust.wrap_socket(raw, server_hostname="127.0.0.1")

    def events(self, count: int) -> list[Any]:
        spool = Spool(self.data)
        eventually(lambda: len(spool.waiting()) >= count, f"{count} events")
        return [spool.read(path) for path in spool.waiting()]

    def free(self) -> None:
        for path in Spool(self.data).waiting():
            path.unlink()


@contextmanager
def proxy_process(folder: Path, **values: Any) -> Iterator[Proxy]:
    DataDir(folder).create()
    wanted = Settings.checked(
        **{"data_dir": folder, "port": 0, "dashboard_port": 0, "audit_host": ["127.0.0.1"]} | values
    )
    with reserved_ports(wanted, patience=0) as settings:
        child = Supervised("proxy", "anchorwatch.proxy", settings, clean_environment(), longest_wait=1)
        child.start_if_due()
        try:
            child.read_report()
            assert child.ready, child.error
            yield Proxy(settings, child)
        finally:
            child.reap(0)


@contextmanager
def open_tunnel(
    port: int, listener: socket.socket, host: str = "localhost"
) -> Iterator[tuple[socket.socket, socket.socket]]:
    """Both ends of a tunnel to `listener` through the proxy on `port`."""
    with socket.create_connection(("127.0.0.1", port), timeout=10) as client:
        client.sendall(f"CONNECT {host}:{listener.getsockname()[1]} HTTP/1.1\r\n\r\n".encode())
        assert read_until(client, b"\r\n\r\n").startswith(b"HTTP/1.1 200")
        with listener.accept()[0] as server:
            server.settimeout(10)
            yield client, server


class Upstream:
    """A TLS server whose sockets the test reads and writes itself."""

    def __init__(self, ca_file: Path) -> None:
        self.ca_file = ca_file
        self._tls = throwaway_tls(ca_file, "127.0.0.1")
        self._tls.set_alpn_protocols(["h2", "http/1.1"])

    @contextmanager
    def call(self, proxy: Proxy, alpn: str = "http/1.1") -> Iterator[tuple[ssl.SSLSocket, ssl.SSLSocket]]:
        """Both ends of a connection through the proxy: the client's and the model's."""
        accepted: queue.Queue[ssl.SSLSocket] = queue.Queue()
        with socket.create_server(("127.0.0.1", 0)) as listener:
            threading.Thread(
                target=lambda: accepted.put(self._tls.wrap_socket(listener.accept()[0], server_side=True)), daemon=True
            ).start()
            with proxy.tunnel(listener.getsockname()[1], alpn) as client, accepted.get(timeout=30) as model:
                model.settimeout(30)
                yield client, model


def read_until(source: socket.socket, end: bytes) -> bytes:
    data = b""
    while not data.endswith(end):
        chunk = source.recv(65536)
        assert chunk, f"closed after {data[-200:]!r}"
        data += chunk
    return data


def read_to_end(source: socket.socket) -> bytes:
    return b"".join(iter(lambda: source.recv(65536), b""))


def post(body: bytes, headers: bytes = b"") -> bytes:
    return b"POST /v1/messages HTTP/1.1\r\nHost: m\r\n%bContent-Length: %d\r\n\r\n%b" % (headers, len(body), body)


def chunk(data: bytes) -> bytes:
    return b"%x\r\n%b\r\n" % (len(data), data)


def begin_stream(client: socket.socket, model: socket.socket) -> None:
    client.sendall(post(b"{}"))
    read_until(model, b"{}")
    model.sendall(CHUNKED + chunk(b"data: 1\n\n"))
    read_until(client, chunk(b"data: 1\n\n"))
