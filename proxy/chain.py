"""Reaches upstreams through another proxy, such as a company's.

mitmproxy's upstream mode cannot go direct for some hosts, and its upstream_auth can send the password to a model API.
So the tunnel is dug beneath mitmproxy, which sees an ordinary connection and treats all traffic as it always does.
"""

import asyncio
import base64
import ipaddress
import re
import ssl
from contextlib import suppress
from pathlib import Path
from typing import Any
from urllib.parse import unquote_to_bytes, urlsplit

from mitmproxy import http

from ..core.network.hosts import AuditedHosts, is_loopback
from .reverse import REVERSED

type Streams = tuple[asyncio.StreamReader, asyncio.StreamWriter]

_HANDSHAKE_SECONDS = 60
_STATUS = re.compile(rb"HTTP/1\.[01] (\d{3})")


class Chain:
    def __init__(self, proxy_url: str, no_proxy: str, roots: Path, hosts: AuditedHosts) -> None:
        url = urlsplit(proxy_url)
        self._tls = ssl.create_default_context(cafile=roots) if url.scheme == "https" else None
        self._address = (url.hostname or "", url.port or (443 if self._tls else 80))
        login = unquote_to_bytes(f"{url.username}:{url.password or ''}")
        self._login = (
            {} if url.username is None else {"Proxy-Authorization": f"Basic {base64.b64encode(login).decode()}"}
        )
        self._no_proxy = no_proxy.lower().replace(",", " ").split()
        self._hosts = hosts
        self._dial = asyncio.open_connection
        # mitmproxy has no hook for making a connection. This function is how it makes all, and the process is its own.
        asyncio.open_connection = self._open  # type: ignore[assignment]

    def requestheaders(self, flow: http.HTTPFlow) -> None:
        """Many proxies tunnel only to port 443, so plain HTTP is handed over as a request.

        Not so a model call: it is always tunnelled, and so never shares a message with the password.
        """
        request = flow.request
        if flow.response or flow.error or flow.server_conn.connected or request.scheme != "http":
            return
        if REVERSED in flow.metadata or request.host in self._hosts or self._is_direct(request.host, request.port):
            return
        authority = _authority(request.host, request.port).removesuffix(":80")
        request.data.path = f"http://{authority}".encode() + request.data.path
        request.data.host, request.data.port = self._address
        request.scheme = "https" if self._tls else "http"
        request.headers.update(self._login)

    def _is_direct(self, host: str, port: int) -> bool:
        host = host.lower().removesuffix(".")
        return is_loopback(host) or (host, port) == self._address or any(covers(e, host, port) for e in self._no_proxy)

    async def _open(self, host: str, port: int, **options: Any) -> Streams:
        if self._is_direct(host, port):
            return await self._dial(host, port, **options)
        try:
            async with asyncio.timeout(_HANDSHAKE_SECONDS):
                return await self._tunnel(_authority(host, port))
        except (OSError, EOFError, UnicodeError, asyncio.LimitOverrunError) as error:
            reason = str(error) or "no answer"
            raise OSError(f"the upstream proxy at {self._address[0]}:{self._address[1]} failed: {reason}") from None

    async def _tunnel(self, authority: str) -> Streams:
        reader, writer = await self._dial(*self._address, ssl=self._tls)
        try:
            headers = (f"{name}: {value}\r\n" for name, value in ({"Host": authority} | self._login).items())
            writer.write(f"CONNECT {authority} HTTP/1.1\r\n{''.join(headers)}\r\n".encode())
            # Only the number is passed on: the rest of a refusal may quote what we sent.
            status = _STATUS.match(await reader.readuntil(b"\r\n\r\n"))
            if not status or not status[1].startswith(b"2"):
                answer = status[1].decode() if status else "something other than HTTP"
                mend = "the user and password in upstream_proxy" if answer == "407" else "that it allows this host"
                raise OSError(f"it answered {answer}. Check {mend}.")
        except BaseException:
            writer.close()
            raise
        return reader, writer


def _authority(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host.encode('idna').decode()}:{port}"


def covers(entry: str, host: str, port: int) -> bool:
    """An entry of NO_PROXY: `*`, an address, a network, or a name with its subdomains. A port narrows it."""
    with suppress(ValueError):
        return ipaddress.ip_address(host) in ipaddress.ip_network(entry, strict=False)
    name = entry.removesuffix(f":{port}").lstrip("*.").strip("[]")
    return entry == "*" or host == name or host.endswith(f".{name}")
