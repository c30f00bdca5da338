"""Records the model calls on one WebSocket, each as it happens: the socket may stay open for hours."""

import time
from collections import deque
from collections.abc import Callable

import msgspec
from mitmproxy import http

from ..core import limits
from ..core.exchange import Event, Request, Response
from .origins import Origin
from .tee import Tee, headers_of, spoolable

_LAST_EVENTS = ("response.completed", "response.done", "response.failed", "response.incomplete", "error")


class _Frame(msgspec.Struct):
    type: str = ""


_DECODER = msgspec.json.Decoder(_Frame)


class SocketCalls:
    """A server answers calls in the order in which they came, so its frames belong to the oldest open one."""

    def __init__(self, upgrade: http.HTTPFlow, origin: Origin, emit: Callable[[Event], None]) -> None:
        self._upgrade = upgrade
        self._origin = origin
        self._emit = emit
        self._count = 0
        self.open: deque[tuple[str, Tee]] = deque()

    def sent(self, frame: bytes) -> None:
        too_large = len(frame) > limits.BODY
        if not too_large and _type(frame) != "response.create":
            return
        self._count += 1
        request = Request(
            id=f"{self._upgrade.id}-{self._count}",
            time=time.time(),
            method="WEBSOCKET",
            url=spoolable(self._upgrade.request.url),
            headers=headers_of(self._upgrade.request),
            body=b"" if too_large else frame,
            size=len(frame),
            problem=limits.PAST_BODY if too_large else None,
            **self._origin,
        )
        self.open.append((request.id, Tee(keep=True)))
        self._emit(request)

    def received(self, frame: bytes) -> None:
        if self.open:
            _, reply = self.open[0]
            reply(frame.replace(b"\r", b" ").replace(b"\n", b" ") + b"\n")
            if _type(frame) in _LAST_EVENTS:
                self._finish(None)

    def close(self, problem: str) -> None:
        while self.open:
            self._finish(problem)

    def _finish(self, problem: str | None) -> None:
        name, reply = self.open.popleft()
        self._emit(
            Response(
                id=name,
                time=time.time(),
                status=101,
                headers=headers_of(self._upgrade.response) if self._upgrade.response else [],
                body=reply.take(),
                size=reply.size,
                problem=limits.PAST_BODY if reply.too_large else problem,
            )
        )


def _type(frame: bytes) -> str:
    """The one field that the proxy reads, since nothing else marks where a call ends. The rest is skipped."""
    try:
        return _DECODER.decode(frame).type
    except (ValueError, RecursionError):
        return ""
