"""The addon that decides who may use the proxy, and keeps it from relaying to anchorwatch itself."""

import asyncio
import base64
import hmac
import socket
from collections.abc import Collection, Mapping

from mitmproxy import connection, http
from mitmproxy.proxy.server_hooks import ServerConnectionHookData

from ..core import limits
from .reverse import readdress, refusal

_HEADER = "Proxy-Authorization"


class Gate:
    """Any user name goes with the password. mitmproxy's proxyauth is not used: it cannot take a colon in one,
    and it keeps the password on the flow.
    """

    def __init__(self, password: str | None, own_ports: Collection[int], reverse: Mapping[int, str]) -> None:
        self._password = password
        self._own_ports = own_ports
        self._reverse = reverse
        self._tunnels: set[str] = set()

    def http_connect(self, flow: http.HTTPFlow) -> None:
        self._check(flow)

    def http_connected(self, flow: http.HTTPFlow) -> None:
        self._tunnels.add(flow.client_conn.id)

    def requestheaders(self, flow: http.HTTPFlow) -> None:
        if flow.client_conn.id in self._tunnels:
            return
        self._check(flow)
        # mitmproxy reads the whole body into memory before it sends a refusal.
        if flow.response and not _is_small(flow.request):
            flow.kill()

    def client_disconnected(self, client: connection.Client) -> None:
        self._tunnels.discard(client.id)

    async def server_connect(self, data: ServerConnectionHookData) -> None:
        if data.server.address and data.server.address[1] in self._own_ports:
            host = data.server.address[0]
            if await asyncio.to_thread(_is_this_machine, host):
                data.server.error = "anchorwatch does not relay to itself. Connect to it directly."

    def _check(self, flow: http.HTTPFlow) -> None:
        given = _password_in(flow.request.headers.pop(_HEADER, ""))
        if upstream := self._reverse.get(flow.client_conn.sockname[1]):
            if reason := refusal(flow.request, self._password):
                flow.response = http.Response.make(403, f"{reason}\n", {"Content-Type": "text/plain"})
            else:
                readdress(flow, upstream)
        elif self._password and not hmac.compare_digest(given, self._password.encode()):
            flow.response = http.Response.make(
                407,
                "This proxy needs a password. 'anchorwatch env' prints its URL with the password in it.\n",
                {"Proxy-Authenticate": 'Basic realm="anchorwatch"', "Content-Type": "text/plain"},
            )


def _password_in(header: str) -> bytes:
    scheme, _, encoded = header.partition(" ")
    try:
        return base64.b64decode(encoded).partition(b":")[2] if scheme.lower() == "basic" else b""
    except ValueError:
        return b""


def _is_small(request: http.Request) -> bool:
    return "transfer-encoding" not in request.headers and int(request.headers.get("content-length", 0)) <= limits.MB


def _is_this_machine(host: str) -> bool:
    """An address has many spellings, but only this machine's own can be bound."""
    try:
        addresses = socket.getaddrinfo(host, 0, type=socket.SOCK_STREAM)
    except (OSError, UnicodeError):
        return False
    for family, kind, _, _, address in addresses:
        try:
            with socket.socket(family, kind) as probe:
                probe.bind(address)
        except OSError:
            continue
        return True
    return False
