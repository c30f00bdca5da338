"""The addon that streams every call through and copies those to model hosts. It parses no body."""

import time
from collections.abc import Callable
from dataclasses import dataclass

from mitmproxy import http, tcp
from mitmproxy.proxy import layer, layers

from ..core import limits
from ..core.exchange import Event, Headers, Request, Response
from ..core.hosts import AuditedHosts
from ..core.wire import is_inference

_TOO_LARGE = limits.PAST_BODY


class Tee:
    """A stream callback. mitmproxy drops a chunk if this raises, so it does as little as it can."""

    def __init__(self, keep: bool) -> None:
        self.size = 0
        self.too_large = False
        self._keep = keep
        self._chunks: list[bytes] = []

    def __call__(self, chunk: bytes) -> list[bytes]:
        self.size += len(chunk)
        if self._keep and self.size > limits.BODY:
            self._keep, self.too_large = False, True
            self._chunks.clear()
        if self._keep:
            self._chunks.append(chunk)
        # An empty chunk would end a chunked body early.
        return [chunk] if chunk else []

    def take(self) -> bytes:
        """Flows sit in reference cycles, so let go of the bytes now and not when the collector comes."""
        chunks, self._chunks, self._keep = self._chunks, [], False
        return b"".join(chunks)


@dataclass
class _Copy:
    flow: http.HTTPFlow
    inference: bool
    request: Tee | None
    """None once the request has been handed on."""
    response: Tee


class Recorder:
    def __init__(self, hosts: AuditedHosts, emit: Callable[[Event], None]) -> None:
        self._hosts = hosts
        self._emit = emit
        self._copies: dict[str, _Copy] = {}

    @property
    def in_flight(self) -> int:
        return len(self._copies)

    def next_layer(self, choice: layer.NextLayer) -> None:
        """Tunnel by the host that the client asked for. mitmproxy's allow_hosts would also go by SNI and Host."""
        address = choice.context.server.address
        if address and address[0] not in self._hosts:
            choice.layer = layers.TCPLayer(choice.context, ignore=True)

    def requestheaders(self, flow: http.HTTPFlow) -> None:
        if flow.response or flow.error:
            return  # The gate has refused it.
        flow.request.stream = True
        if flow.request.host in self._hosts:
            inference = is_inference(flow.request.method, flow.request.path)
            flow.request.stream = tee = Tee(inference)
            self._copies[flow.id] = _Copy(flow, inference, tee, Tee(inference))

    def request(self, flow: http.HTTPFlow) -> None:
        if copy := self._copies.get(flow.id):
            self._emit_request(flow, copy, None)

    def responseheaders(self, flow: http.HTTPFlow) -> None:
        if flow.response:
            copy = self._copies.get(flow.id)
            flow.response.stream = copy.response if copy else True

    def response(self, flow: http.HTTPFlow) -> None:
        self._finish(flow, None)

    def error(self, flow: http.HTTPFlow) -> None:
        self._finish(flow, f"the connection broke: {_text(flow.error.msg) if flow.error else 'no reason given'}")

    def websocket_message(self, flow: http.HTTPFlow) -> None:
        # mitmproxy keeps every message of a connection for as long as it lasts.
        if flow.websocket:
            del flow.websocket.messages[:-1]

    def tcp_message(self, flow: tcp.TCPFlow) -> None:
        del flow.messages[:-1]

    def abandon(self) -> None:
        """Keep what has arrived of the replies that are still running when the proxy must stop."""
        for copy in list(self._copies.values()):
            self._finish(copy.flow, "anchorwatch stopped before the reply ended")

    def _emit_request(self, flow: http.HTTPFlow, copy: _Copy, problem: str | None) -> None:
        tee, copy.request = copy.request, None
        if tee is None:
            return
        url = _text(flow.request.url)
        self._emit(
            Request(
                id=flow.id,
                time=flow.request.timestamp_start,
                method=_text(flow.request.method),
                url=url if copy.inference else url.partition("?")[0],
                headers=_headers(flow.request) if copy.inference else [],
                body=tee.take(),
                size=tee.size,
                inference=copy.inference,
                problem=_TOO_LARGE if tee.too_large else problem,
            )
        )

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
                headers=_headers(flow.response) if flow.response and copy.inference else [],
                body=copy.response.take(),
                size=copy.response.size,
                problem=_TOO_LARGE if copy.response.too_large else problem,
            )
        )


def _headers(message: http.Message) -> Headers:
    return [(name.decode(errors="replace"), value.decode(errors="replace")) for name, value in message.headers.fields]


def _text(text: str) -> str:
    """mitmproxy passes bytes that are not UTF-8 as lone surrogates, which the spool cannot hold."""
    return text.encode(errors="replace").decode()
