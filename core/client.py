"""The HTTP client for anchorwatch's own calls."""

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

from .errors import UserError
from .hosts import is_loopback

_LOOPBACK = ("all://localhost", "all://127.0.0.1", "all://[::1]")


def http_client(own_port: int, timeout: float = 15) -> httpx.Client:
    """Honours the user's proxy variables unless they point at us: our calls must not be audited or need our proxy."""
    proxies = [url for scheme, url in getproxies().items() if scheme in ("http", "https", "all")]
    trust_env = not any(_is_ours(url, own_port) for url in proxies)
    direct = dict.fromkeys(_LOOPBACK)  # To a proxy on another machine, loopback is that machine.
    hooks = {"request": [_limit_socks_handshake]}
    try:
        return httpx.Client(timeout=timeout, verify=_roots(), trust_env=trust_env, mounts=direct, event_hooks=hooks)
    except (ValueError, httpx.InvalidURL):
        # The message quotes the proxy's URL, which may hold a password.
        raise UserError(
            "ALL_PROXY, HTTPS_PROXY, HTTP_PROXY or NO_PROXY cannot be used. "
            "A proxy must be an http://, https://, socks5:// or socks5h:// URL."
        ) from None


def _limit_socks_handshake(request: httpx.Request) -> None:
    """httpcore gives that handshake no time limit, so a proxy that has hung would hold the caller for ever."""
    under_way: list[tuple[threading.Timer, socket.socket]] = []

    def trace(event: str, info: dict[str, Any]) -> None:
        if event == "socks.setup_socks5_connection.started":
            link = info["stream"].get_extra_info("socket")
            timer = threading.Timer(request.extensions["timeout"]["connect"], _cut, [link])
            timer.daemon = True
            timer.start()
            under_way.append((timer, link))
        elif event.startswith("socks.setup_socks5_connection."):
            timer, link = under_way.pop()
            timer.cancel()
            if event.endswith(".failed"):
                link.close()
                # socksio's own errors are unknown to httpx, and so to our callers.
                raise httpx.ProxyError("the SOCKS proxy made no connection", request=request)

    request.extensions["trace"] = trace


def _cut(link: socket.socket) -> None:
    with suppress(OSError):
        link.shutdown(socket.SHUT_RDWR)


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
    return trust


def _is_ours(url: str, own_port: int) -> bool:
    try:
        parts = urlsplit(url if "//" in url else f"//{url}")
        return parts.port == own_port and is_loopback(parts.hostname or "")
    except ValueError:
        return True
