"""The addon that keeps files free for model calls, however many tunnels an agent's tools leave open."""

import logging
import resource
import time
from contextlib import suppress

from mitmproxy.addons.proxyserver import Proxyserver
from mitmproxy.connection import Client
from mitmproxy.proxy.server import ConnectionHandler
from mitmproxy.proxy.server_hooks import ServerConnectionHookData

from .connections import close, is_closing
from .recorder import Recorder

_WANTED_LIMITS = (65_536, 24_576, 10_240)
"""macOS calls its hard limit infinite, yet refuses more than a number that depends on its release."""

_SPARE_FILES = 64
"""For the spool, name look-ups, and clients that are accepted before others have been closed."""

_WARN_EVERY = 60

log = logging.getLogger(__name__)


def raise_file_limit() -> int:
    """Returns the limit on open files that now holds. The usual one, 256 or 1,024, is soon reached."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if soft == resource.RLIM_INFINITY:
        return _WANTED_LIMITS[0]
    for wanted in _WANTED_LIMITS:
        allowed = wanted if hard == resource.RLIM_INFINITY else min(wanted, hard)
        if allowed <= soft:
            break
        with suppress(ValueError, OSError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (allowed, hard))
            return allowed
    return soft


class Capacity:
    """At the limit, the connection that has been silent longest is closed, unless it waits for a model."""

    def __init__(self, server: Proxyserver, recorder: Recorder, file_limit: int) -> None:
        self._server = server
        self._recorder = recorder
        self._file_limit = file_limit
        self._usable = max(file_limit - _SPARE_FILES, file_limit // 2)
        self._warn_at = 0.0

    def client_connected(self, client: Client) -> None:
        self._make_room(client)

    def server_connect(self, data: ServerConnectionHookData) -> None:
        self._make_room(data.client)

    def problem(self) -> str | None:
        """Model calls alone fill the limit, so nothing can be closed for the next."""
        waiting = (self._server.connections.get(client) for client in self._recorder.waiting_clients())
        if sum(map(_files, filter(None, waiting))) < self._usable:
            return None
        return f"model calls fill its limit of {self._file_limit:,} open files. Raise the hard limit ('ulimit -Hn')."

    def _make_room(self, newcomer: Client) -> None:
        connections = [handler for handler in self._server.connections.values() if not is_closing(handler)]
        excess = sum(map(_files, connections)) - self._usable
        if excess <= 0:
            return
        needed = self._recorder.waiting_clients() | {newcomer.id}
        spare = [handler for handler in connections if handler.client.id not in needed]
        for handler in sorted(spare, key=lambda handler: handler.timeout_watchdog.last_activity):
            self._warn()
            excess -= _files(handler)
            close(handler)
            if excess <= 0:
                return

    def _warn(self) -> None:
        if time.monotonic() >= self._warn_at:
            self._warn_at = time.monotonic() + _WARN_EVERY
            log.warning("at the limit of %d open files, so the longest idle connections are closed", self._file_limit)


def _files(handler: ConnectionHandler) -> int:
    """A client that has no upstream yet is about to ask for one."""
    return max(len(handler.transports), 2)
