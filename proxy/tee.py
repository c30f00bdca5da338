"""Copies of what passes through the proxy."""

from mitmproxy import http

from ..core import limits
from ..core.records.exchange import Headers


class Tee:
    """A stream callback. mitmproxy drops a chunk if this raises, so it does as little as it can.

    mitmproxy keeps no streamed body, and its `store_streamed_bodies` loses one that is cut. The chunks are still
    compressed; the auditor decodes them, since mitmproxy cannot decode a cut br or zstd stream.
    """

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


def headers_of(message: http.Message) -> Headers:
    return [(name.decode(errors="replace"), value.decode(errors="replace")) for name, value in message.headers.fields]


def spoolable(text: str) -> str:
    """mitmproxy passes bytes that are not UTF-8 as lone surrogates, which the spool cannot hold."""
    return text.encode(errors="replace").decode()
