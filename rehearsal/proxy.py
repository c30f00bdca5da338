"""A proxy that answers the model's hosts itself and refuses every other. It never opens a connection."""

import ssl
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urlsplit

import trustme

from ..core.network.hosts import AuditedHosts
from ..demo.loopback import HOST, Handler, LoopbackServer
from ..demo.model.server import ScriptedModel


@dataclass
class Proxy:
    """The one that a harness's calls go through."""

    url: str
    ca_file: Path
    hosts: AuditedHosts


class ClosedProxy(Proxy):
    """`url` also serves as a base URL, for clients that go past any proxy to a local model."""

    def __init__(self, model: ScriptedModel, folder: Path, more_hosts: Iterable[str]) -> None:
        self._model, self._authority = model, trustme.CA()
        self.refused: dict[str, None] = {}
        self._server = LoopbackServer(self._respond)
        super().__init__(f"http://{HOST}:{self._server.port}", folder / "ca.pem", AuditedHosts(more_hosts))
        self._authority.cert_pem.write_to_path(self.ca_file)
        self._others: list[LoopbackServer] = []

    def answer_on(self, ports: Iterable[int]) -> None:
        """As a local model would. A port that is taken has a server of the program's own by now."""
        for port in ports:
            with suppress(OSError):
                self._others.append(LoopbackServer(self._model.respond, port))

    def close(self) -> None:
        for server in (self._server, *self._others):
            server.close()

    def _respond(self, handler: Handler) -> None:
        is_tunnel = handler.command == "CONNECT"
        target = urlsplit(f"//{handler.path}" if is_tunnel else handler.path)
        is_to_us = target.netloc in ("", urlsplit(self.url).netloc)
        host = target.hostname or HOST
        if not is_to_us and host not in self.hosts:
            self.refused[host] = None
            handler.close_connection = True
            handler.start_reply(403, {"content-length": "0", "connection": "close"})
        elif is_tunnel:
            self._answer_inside(handler, host, is_encrypted=not is_to_us and target.port != 80)
        else:
            self._model.respond(handler)

    def _answer_inside(self, handler: Handler, host: str, *, is_encrypted: bool) -> None:
        handler.close_connection = True
        handler.start_reply(200, {})
        connection = handler.connection
        if is_encrypted:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            self._authority.issue_cert(host).configure_cert(context)
            connection = context.wrap_socket(connection, server_side=True)
        with connection:
            Handler(connection, handler.client_address, self._server)
