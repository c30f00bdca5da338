"""The addon that decides who may use the proxy, and keeps it from relaying to anchorwatch itself."""

import asyncio
import base64
import hmac
import socket
from collections.abc import Collection, Mapping

from mitmproxy import connection, http
from mitmproxy.proxy.server_hooks import ServerConnectionHookData

from ..core import limits
from ..core.network.hosts import is_loopback
from ..core.network.naming import name_in
from .origins import AGENT
from .reverse import readdress, refusal, take_name

_HEADER = "Proxy-Authorization"


class Gate:
    """Any user name goes with the password, and may name the agent.

    mitmproxy's proxyauth is not used: it cannot take a colon in one,
    and it keeps the password on the flow.
    """

    def __init__(self, password: str | None, own_ports: Collection[int], reverse: Mapping[int, str]) -> None:
        self._password = password
        self._own_ports = own_ports
        self._reverse = reverse
        self._tunnels: dict[str, str] = {}
        """The agent's name that each tunnel was opened with."""

    def http_connect(self, flow: http.HTTPFlow) -> None:
        self._check(flow)

    def http_connected(self, flow: http.HTTPFlow) -> None:
        self._tunnels[flow.client_conn.id] = flow.metadata.get(AGENT, "")

    def requestheaders(self, flow: http.HTTPFlow) -> None:
        if flow.is_replay:
            return  # The guard's second try of a call that was let in.
        if flow.client_conn.id in self._tunnels:
            flow.metadata[AGENT] = self._tunnels[flow.client_conn.id]
            return
        self._check(flow)
        # mitmproxy reads the whole body into memory before it sends a refusal.
        if flow.response and not _is_small(flow.request):
            flow.kill()

    def client_disconnected(self, client: connection.Client) -> None:
        self._tunnels.pop(client.id, None)

    async def server_connect(self, data: ServerConnectionHookData) -> None:
        if data.server.address and data.server.address[1] in self._own_ports:
            host = data.server.address[0]
            if await asyncio.to_thread(_is_this_machine, host):
                data.server.error = "anchorwatch does not relay to itself. Connect to it directly."

    def _check(self, flow: http.HTTPFlow) -> None:
        user, given = _login_in(flow.request.headers.pop(_HEADER, ""))
        flow.metadata[AGENT] = name_in(user)
        if upstream := self._upstream_for(flow):
            if reason := refusal(flow.request, self._password):
                flow.response = http.Response.make(403, f"{reason}\n", {"Content-Type": "text/plain"})
            else:
                flow.metadata[AGENT] = take_name(flow.request) or flow.metadata[AGENT]
                readdress(flow, upstream)
        elif self._password and not hmac.compare_digest(given, self._password.encode()):
            flow.response = http.Response.make(
                407,
                "This proxy needs a password. 'anchorwatch env' prints its URL with the password in it.\n",
                {"Proxy-Authenticate": 'Basic realm="anchorwatch"', "Content-Type": "text/plain"},
            )

    def _upstream_for(self, flow: http.HTTPFlow) -> str | None:
        """A client that has the proxy's variables may send its call for a base URL through the proxy's own port."""
        request, port = flow.request, flow.client_conn.sockname[1]
        if port not in self._reverse and request.method != "CONNECT" and is_loopback(request.host):
            port = request.port
        return self._reverse.get(port)


def _login_in(header: str) -> tuple[str, bytes]:
    """The user name and the password."""
    scheme, _, encoded = header.partition(" ")
    try:
        user, _, password = base64.b64decode(encoded if scheme.lower() == "basic" else "").partition(b":")
    except ValueError:
        return "", b""
    return user.decode(errors="replace"), password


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
