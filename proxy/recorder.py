"""The addon that streams every call through and copies those to model hosts. It parses no body.

A hook that blocks stalls every client, so detectors run in another process and the spool is written by another thread.
"""

import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass

from mitmproxy import connection, http, tcp
from mitmproxy.proxy import layer, layers

from ..core import limits
from ..core.network.hosts import AuditedHosts
from ..core.records.exchange import Event, Intervention, Request, Response
from ..core.wire import is_inference
from .guard import Guard
from .origins import Origin, Origins
from .reverse import REVERSED
from .sockets import SocketCalls
from .tee import Tee, headers_of, spoolable

_TOO_LARGE = limits.PAST_BODY
_STOPPED = "anchorwatch stopped before the reply ended"


@dataclass
class _Copy:
    flow: http.HTTPFlow
    inference: bool
    origin: Origin
    request: Tee | None
    """None once the request has been handed on."""
    response: Tee
    held: Request | None = None
    """The request while the guard decides on it."""
    guarded: tuple[Request, Intervention] | None = None
    """The request as it came and what the guard did, for as long as the provider may refuse the call."""


class Recorder:
    def __init__(
        self, hosts: AuditedHosts, origins: Origins, emit: Callable[[Event], None], guard: Guard | None = None
    ) -> None:
        self._origins = origins
        self._guard = guard
        self._hosts = hosts
        self._write = emit
        self._copies: dict[str, _Copy] = {}
        self._sockets: dict[str, SocketCalls] = {}
        self._callers: set[str] = set()
        """The clients that have called a model host."""
        self._last_calls: set[str] | None = None
        """Once recording has stopped, the calls that were in flight then."""

    @property
    def in_flight(self) -> int:
        return len(self._copies) + sum(len(calls.open) for calls in self._sockets.values())

    def waiting_clients(self) -> set[str]:
        """The ids of those with a call in flight."""
        over_http = {copy.flow.client_conn.id for copy in self._copies.values()}
        return over_http | {calls.client for calls in self._sockets.values() if calls.open}

    def resting_clients(self) -> set[str]:
        """The ids of those that are between two calls."""
        return self._callers - self.waiting_clients()

    def stop_recording(self) -> None:
        """Calls in flight are recorded to their end. Later ones are neither recorded nor guarded."""
        self._last_calls = {*self._copies, *(call.id for calls in self._sockets.values() for call in calls.open)}

    def client_disconnected(self, client: connection.Client) -> None:
        self._callers.discard(client.id)

    def next_layer(self, choice: layer.NextLayer) -> None:
        """Tunnel by the host that the client asked for. mitmproxy's allow_hosts would also go by SNI and Host."""
        address = choice.context.server.address
        if address and address[0] not in self._hosts:
            choice.layer = layers.TCPLayer(choice.context, ignore=True)

    def requestheaders(self, flow: http.HTTPFlow) -> None:
        if flow.response or flow.error or flow.is_replay:
            return  # The gate has refused it, or it is the guard's second try.
        # mitmproxy would buffer the body, and hold a large one in memory several times over.
        flow.request.stream = True
        if self._audits(flow):
            self._callers.add(flow.client_conn.id)
            # With no body kept, a call is still followed, so that nothing closes its connection.
            inference = self._last_calls is None and is_inference(flow.request.method, flow.request.path)
            held = inference and self._guard is not None and self._guard.can_hold(flow.request)
            tee = Tee(inference)
            flow.request.stream = False if held else tee
            self._copies[flow.id] = _Copy(flow, inference, self._origins.of(flow), tee, Tee(inference))

    def request(self, flow: http.HTTPFlow) -> Awaitable[None] | None:
        copy = self._copies.get(flow.id)
        if copy and self._guard and copy.inference and copy.request:
            return self._guarded(flow, copy, copy.request, self._guard)
        if copy:
            self._emit_request(flow, copy, None)
        return None

    async def _guarded(self, flow: http.HTTPFlow, copy: _Copy, tee: Tee, guard: Guard) -> None:
        """What is recorded is the request as it came, and then what the guard did to it."""
        held = not flow.request.stream
        if held:
            tee(flow.request.raw_content or b"")
        request = _request(flow, copy, tee, None)
        copy.request, copy.held = None, request
        intervention = await guard.decide(flow, request) if held else guard.missed(request)
        self._emit_request(flow, copy, None)
        if intervention:
            self._emit(intervention)
            copy.guarded = (request, intervention) if held else None
        if flow.response:
            copy.response(flow.response.raw_content or b"")

    def responseheaders(self, flow: http.HTTPFlow) -> None:
        # Only assign here: after an exception, mitmproxy would buffer the reply.
        # A refusal of our own has no stream to wait for.
        if flow.response is None or flow.response.raw_content is not None or flow.is_replay:
            return
        copy = self._copies.get(flow.id)
        if copy and copy.guarded and self._guard:
            if self._guard.may_be_to_blame(copy.guarded[1], flow.response.status_code):
                return  # It is held whole, so that another reply can take its place.
            copy.guarded = None
        flow.response.stream = copy.response if copy else True

    def response(self, flow: http.HTTPFlow) -> Awaitable[None] | None:
        copy = self._copies.get(flow.id)
        if copy and copy.guarded and self._guard and copy.guarded[1].action != "refuse":
            return self._after_refusal(flow, copy, self._guard, *copy.guarded)
        self._finish(flow, None)
        return None

    async def _after_refusal(
        self, flow: http.HTTPFlow, copy: _Copy, guard: Guard, request: Request, first: Intervention
    ) -> None:
        if other := await guard.try_other_way(flow, request, first):
            self._emit(other)
        copy.response((flow.response and flow.response.raw_content) or b"")
        self._finish(flow, None)

    def error(self, flow: http.HTTPFlow) -> None:
        """A broken stream ends here and not in `response`, as does one whose client left after the last event.

        mitmproxy's text often blames the wrong side, so nothing is decided from it.
        """
        self._finish(flow, f"the connection broke: {spoolable(flow.error.msg) if flow.error else 'no reason given'}")

    def websocket_start(self, flow: http.HTTPFlow) -> None:
        if self._audits(flow) and is_inference("WEBSOCKET", flow.request.path):
            self._sockets[flow.id] = SocketCalls(flow, self._origins.of(flow), self._emit)
        else:
            self._callers.discard(flow.client_conn.id)  # Nothing tells when such a socket is at rest.

    def websocket_message(self, flow: http.HTTPFlow) -> None:
        if flow.websocket:
            # mitmproxy keeps every message of a connection for as long as it lasts.
            del flow.websocket.messages[:-1]
            if calls := self._sockets.get(flow.id):
                message = flow.websocket.messages[-1]
                (calls.sent if message.from_client else calls.received)(message.content)

    def websocket_end(self, flow: http.HTTPFlow) -> None:
        if calls := self._sockets.pop(flow.id, None):
            calls.close("the connection broke: the WebSocket closed before the reply ended")

    def tcp_message(self, flow: tcp.TCPFlow) -> None:
        del flow.messages[:-1]

    def abandon(self) -> None:
        """Keep what has arrived of the replies that are still running when the proxy must stop."""
        for copy in list(self._copies.values()):
            self._finish(copy.flow, _STOPPED)
        for calls in self._sockets.values():
            calls.close(_STOPPED)

    def _audits(self, flow: http.HTTPFlow) -> bool:
        """Plain HTTP is never tunnelled, so calls to any host reach these hooks."""
        return REVERSED in flow.metadata or flow.request.host in self._hosts

    def _emit(self, event: Event) -> None:
        if self._last_calls is None or event.id in self._last_calls:
            self._write(event)

    def _emit_request(self, flow: http.HTTPFlow, copy: _Copy, problem: str | None) -> None:
        request = _request(flow, copy, copy.request, problem) if copy.request else copy.held
        copy.request = copy.held = None
        if request:
            self._emit(request)

    def _finish(self, flow: http.HTTPFlow, problem: str | None) -> None:
        copy = self._copies.pop(flow.id, None)
        if copy is None:
            return
        self._emit_request(flow, copy, problem or "the reply came before the request had ended")
        self._emit(
            Response(
                id=flow.id,
                time=time.time(),
                status=flow.response.status_code if flow.response else None,
                headers=headers_of(flow.response) if flow.response and copy.inference else [],
                body=copy.response.take(),
                size=copy.response.size,
                problem=_TOO_LARGE if copy.response.too_large else problem,
            )
        )


def _request(flow: http.HTTPFlow, copy: _Copy, tee: Tee, problem: str | None) -> Request:
    url = spoolable(flow.request.url)
    return Request(
        id=flow.id,
        time=flow.request.timestamp_start,
        method=spoolable(flow.request.method),
        url=url if copy.inference else url.partition("?")[0],
        headers=headers_of(flow.request) if copy.inference else [],
        body=tee.take(),
        size=tee.size,
        inference=copy.inference,
        problem=_TOO_LARGE if tee.too_large else problem,
        **copy.origin,
    )
