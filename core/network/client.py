"""The HTTP client for anchorwatch's own calls."""

import os
import socket
import ssl
import threading
from contextlib import suppress
from functools import cache
from typing import Any
from urllib.parse import urlsplit
from urllib.request import getproxies

import certifi
import httpx

from ..errors import UserError
from .hosts import is_loopback
from .keychain import keychain_roots

_LOOPBACK = ("all://localhost", "all://127.0.0.1", "all://[::1]")


def http_client(own_port: int, timeout: float = 15) -> httpx.Client:
    """Honours the user's proxy variables unless they point at us: our calls must not be audited or need our proxy."""
    trust_env = not _proxy_is_ours(own_port)
    direct = dict.fromkeys(_LOOPBACK)  # To a proxy on another machine, loopback is that machine.
    try:
        return httpx.Client(
            timeout=timeout,
            verify=_roots(),
            trust_env=trust_env,
            mounts=direct,
            limits=httpx.Limits(max_keepalive_connections=0),  # A deadline learns its socket as that is opened.
            event_hooks={"request": [_set_deadline], "response": [_lift_deadline]},
        )
    except (ValueError, httpx.InvalidURL):
        # The message quotes the proxy's URL, which may hold a password.
        raise UserError(
            "ALL_PROXY, HTTPS_PROXY, HTTP_PROXY or NO_PROXY cannot be used. "
            "A proxy must be an http://, https://, socks5:// or socks5h:// URL."
        ) from None


def child_environment(own_port: int) -> dict[str, str]:
    """For a process that calls out with another library, so that it treats proxies as `http_client` does."""
    direct = ",".join(filter(None, [getproxies().get("no"), "localhost,127.0.0.1,::1"]))
    if _proxy_is_ours(own_port) or getproxies().get("no") == "*":
        direct = "*"
    return dict(os.environ) | {"no_proxy": direct, "NO_PROXY": direct}


def _proxy_is_ours(own_port: int) -> bool:
    proxies = [url for scheme, url in getproxies().items() if scheme in ("http", "https", "all")]
    return any(_is_ours(url, own_port) for url in proxies)


class _Deadline:
    """Cuts a call whose answer has not begun in time. It follows the call as httpcore's `trace` extension.

    httpx limits each read, so a peer that drips its headers would hold the caller for ever. So would a SOCKS proxy
    that hangs, since httpcore gives that handshake no limit at all.
    """

    def __init__(self, request: httpx.Request) -> None:
        timeouts = request.extensions["timeout"]
        self._request = request
        self._timer = threading.Timer(timeouts["connect"] + timeouts["read"], self._cut)
        self._timer.daemon = True
        self._link: socket.socket | None = None

    def __call__(self, event: str, info: dict[str, Any]) -> None:
        if event.endswith(".connect_tcp.complete"):
            # A copy, since TLS takes the original over.
            self._link = info["return_value"].get_extra_info("socket").dup()
            self._timer.start()
        elif event == "socks.setup_socks5_connection.started":
            self._socks = info["stream"]
        elif event == "socks.setup_socks5_connection.failed":
            self.lift()
            self._socks.close()
            # socksio's own errors are unknown to httpx, and so to our callers.
            raise httpx.ProxyError("the SOCKS proxy made no connection", request=self._request)
        elif event.endswith(".failed"):
            self.lift()

    def lift(self) -> None:
        self._timer.cancel()
        if self._link:
            self._link.close()

    def _cut(self) -> None:
        assert self._link is not None
        with suppress(OSError), self._link:
            self._link.shutdown(socket.SHUT_RDWR)


def _set_deadline(request: httpx.Request) -> None:
    request.extensions["trace"] = _Deadline(request)


def _lift_deadline(response: httpx.Response) -> None:
    response.request.extensions["trace"].lift()


def proxy_answers(host: str | None, port: int) -> bool:
    """A request that names no host is answered by our proxy itself, and goes nowhere."""
    with suppress(OSError), socket.create_connection((host, port), timeout=5) as connection:
        connection.sendall(b"GET / HTTP/1.0\r\n\r\n")
        return connection.recv(16).startswith(b"HTTP/")
    return False


@cache
def _roots() -> ssl.SSLContext:
    trust = ssl.create_default_context()
    trust.load_verify_locations(certifi.where())
    for certificate in keychain_roots():
        trust.load_verify_locations(cadata=certificate.decode("ascii"))
    return trust


def _is_ours(url: str, own_port: int) -> bool:
    try:
        parts = urlsplit(url if "//" in url else f"//{url}")
        return parts.port == own_port and is_loopback(parts.hostname or "")
    except ValueError:
        return True
