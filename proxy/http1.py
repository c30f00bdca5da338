"""Interim replies and trailers, which mitmproxy's HTTP/1 layers lack.

It takes a 103 for the final reply, so the client waits for ever, and it raises on a trailer, which cuts the body's end.
There is no hook for either, so its two layers are replaced by subclasses.
"""

import re

import h11
from h11._receivebuffer import ReceiveBuffer
from mitmproxy import http
from mitmproxy.proxy import commands, events
from mitmproxy.proxy.layer import CommandGenerator
from mitmproxy.proxy.layers import http as layers
from mitmproxy.proxy.layers.http import _base, _events, _http1

_LAST_CHUNK = b"0\r\n"
_INTERIM = re.compile(rb"HTTP/1\.\d +(?!101)1\d\d\s")
"""101 is final: it switches the protocol."""


class _TrailerKeeper:
    """Stands for a body's reader, and keeps the trailer from mitmproxy."""

    def __init__(self, reader: _http1.TBodyReader) -> None:
        self.trailers = http.Headers()
        self.read_eof = reader.read_eof
        self._reader = reader

    def __call__(self, buffer: ReceiveBuffer) -> h11.Data | h11.EndOfMessage | None:
        event = self._reader(buffer)
        if not isinstance(event, h11.EndOfMessage):
            return event
        self.trailers = http.Headers(event.headers.raw_items())
        return h11.EndOfMessage()


class _WithTrailers(_http1.Http1Connection):
    ReceiveTrailers: type[_events.RequestTrailers | _events.ResponseTrailers]
    _unsent: http.Headers | None = None

    def _handle_event(self, event: events.Event) -> CommandGenerator[None]:
        if isinstance(event, _events.RequestTrailers | _events.ResponseTrailers):
            self._unsent = event.trailers
            return
        if self._unsent is None:
            yield from super()._handle_event(event)
            return
        for command in super()._handle_event(event):
            # A body that is not chunked has no last chunk, and no place for a trailer.
            if isinstance(command, commands.SendData) and command.data == _LAST_CHUNK + b"\r\n":
                command.data = _LAST_CHUNK + bytes(self._unsent) + b"\r\n"
            yield command
        if isinstance(event, _events.RequestEndOfMessage | _events.ResponseEndOfMessage):
            self._unsent = None

    def read_body(self, event: events.Event) -> CommandGenerator[None]:
        reader: _TrailerKeeper | _http1.TBodyReader = self.body_reader
        if not isinstance(reader, _TrailerKeeper):
            reader = self.body_reader = _TrailerKeeper(reader)  # type: ignore[assignment]
        for command in super().read_body(event):
            # The reader has just met the end, so this command announces it.
            if reader.trailers.fields and self.stream_id is not None:
                yield _base.ReceiveHttp(self.ReceiveTrailers(self.stream_id, reader.trailers))
                reader.trailers = http.Headers()
            yield command


class Server(_WithTrailers, _http1.Http1Server):
    ReceiveTrailers = _events.RequestTrailers


class Client(_WithTrailers, _http1.Http1Client):
    ReceiveTrailers = _events.ResponseTrailers

    def read_headers(self, event: events.ConnectionEvent) -> CommandGenerator[None]:
        while self.request and _INTERIM.match(bytes(self.buf)):
            lines = self.buf.maybe_extract_lines()
            if lines is None:
                break
            # HTTP/1.0 has no interim replies, and mitmproxy sends none over HTTP/2.
            if self.request.is_http11:
                yield commands.SendData(self.context.client, b"\r\n".join([*lines, b"", b""]))
        yield from super().read_headers(event)


def complete_http1() -> None:
    vars(layers).update(Http1Server=Server, Http1Client=Client)
