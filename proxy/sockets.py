"""Records the model calls on one WebSocket, each as it happens: the socket may stay open for hours."""

import time
from collections.abc import Callable
from typing import NamedTuple

import msgspec
from mitmproxy import http

from ..core import limits
from ..core.records.exchange import Event, Request, Response
from .origins import Origin
from .tee import Tee, headers_of, spoolable

_LAST_EVENTS = ("response.completed", "response.done", "response.failed", "response.incomplete", "error")


class _Frame(msgspec.Struct):
    type: str = ""
    stream_id: str | None = None


class _Open(NamedTuple):
    id: str
    lane: str | None
    reply: Tee


_DECODER = msgspec.json.Decoder(_Frame)


class SocketCalls:
    """A server answers the calls of one `stream_id` in order, so its frames belong to the oldest that is open."""

    def __init__(self, upgrade: http.HTTPFlow, origin: Origin, emit: Callable[[Event], None]) -> None:
        self._upgrade = upgrade
        self._origin = origin
        self._emit = emit
        self._count = 0
        self.client = upgrade.client_conn.id
        self.open: list[_Open] = []

    def sent(self, frame: bytes) -> None:
        too_large = len(frame) > limits.BODY
        head = _Frame("response.create") if too_large else _head(frame)
        if head.type != "response.create":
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
        self.open.append(_Open(request.id, head.stream_id, Tee(keep=True)))
        self._emit(request)

    def received(self, frame: bytes) -> None:
        if not self.open:
            return
        head = _head(frame)
        call = next((call for call in self.open if call.lane == head.stream_id), self.open[0])
        call.reply(frame.replace(b"\r", b" ").replace(b"\n", b" ") + b"\n")
        if head.type in _LAST_EVENTS:
            self._finish(call, None)

    def close(self, problem: str) -> None:
        while self.open:
            self._finish(self.open[0], problem)

    def _finish(self, call: _Open, problem: str | None) -> None:
        self.open.remove(call)
        name, _, reply = call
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


def _head(frame: bytes) -> _Frame:
    """The only fields that the proxy reads, since nothing else marks whose a frame is and where a call ends."""
    try:
        return _DECODER.decode(frame)
    except (ValueError, RecursionError):
        return _Frame()
