"""The HTTP client for anchorwatch's own calls."""

import ssl
from functools import cache
from urllib.parse import urlsplit
from urllib.request import getproxies

import certifi
import httpx

from .hosts import is_loopback


def http_client(own_port: int, timeout: float = 15) -> httpx.Client:
    """Honours the user's proxy variables unless they point at us: our calls must not be audited or need our proxy."""
    proxies = [url for scheme, url in getproxies().items() if scheme in ("http", "https", "all")]
    return httpx.Client(timeout=timeout, verify=_roots(), trust_env=not any(_is_ours(url, own_port) for url in proxies))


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
