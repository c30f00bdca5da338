"""A threaded HTTP server on a free loopback port, with a throw-away CA when it speaks TLS."""

import contextlib
import socket
import socketserver
import ssl
import threading
from collections.abc import Callable
from http.server import BaseHTTPRequestHandler
from pathlib import Path
from typing import Any

import trustme

HOST = "127.0.0.1"


class Handler(BaseHTTPRequestHandler):
    """Hands every request to the server's function, whatever its method."""

    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: "LoopbackServer"

    def do_POST(self) -> None:
        self.server.respond(self)

    do_GET = do_HEAD = do_PUT = do_PATCH = do_DELETE = do_CONNECT = do_POST

    def log_message(self, format: str, *args: Any) -> None:
        pass

    def read_body(self) -> bytes:
        if "chunked" not in self.headers.get("transfer-encoding", "").lower():
            return self.rfile.read(int(self.headers.get("content-length", 0)))
        chunks = []
        while size := int(self.rfile.readline().split(b";")[0].strip() or b"0", 16):
            chunks.append(self.rfile.read(size))
            self.rfile.readline()
        self.rfile.readline()
        return b"".join(chunks)

    def lowered_headers(self) -> dict[str, str]:
        return {name.lower(): value for name, value in self.headers.items()}

    def start_reply(self, status: int, headers: dict[str, str]) -> None:
        self.send_response_only(status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()


class LoopbackServer(socketserver.ThreadingTCPServer):
    """Serves from the moment it is made until `close`, which also ends idle connections."""

    daemon_threads = True
    allow_reuse_address = True
    request_queue_size = 128

    def __init__(self, respond: Callable[[Handler], None], port: int = 0, tls: ssl.SSLContext | None = None) -> None:
        super().__init__((HOST, port), Handler)
        self.respond = respond
        self.port: int = self.server_address[1]
        self._tls = tls
        self._connections: set[socket.socket] = set()
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def finish_request(self, request: Any, client_address: Any) -> None:
        # Clients that hang up or distrust the certificate are part of many scripts, and no fault of the server.
        with contextlib.suppress(OSError):
            connection = self._tls.wrap_socket(request, server_side=True) if self._tls else request
            self._connections.add(connection)
            try:
                Handler(connection, client_address, self)
            finally:
                self._connections.discard(connection)
                connection.close()

    def close(self) -> None:
        self.shutdown()
        self.server_close()
        for connection in list(self._connections):
            with contextlib.suppress(OSError):
                socket.socket.shutdown(connection, socket.SHUT_RDWR)


def throwaway_tls(ca_file: Path, hostname: str) -> ssl.SSLContext:
    """Write a new CA's certificate to `ca_file`, and return a server context that it vouches for."""
    authority = trustme.CA()
    authority.cert_pem.write_to_path(ca_file)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert(*{hostname, "localhost", HOST}).configure_cert(context)
    return context
