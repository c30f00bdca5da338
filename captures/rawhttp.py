"""HTTP saved as text: a request, then perhaps its reply. Lengths are not trusted, since editors change line ends."""

import re
from collections.abc import Iterator

from ..core.records.exchange import Headers, header
from .entry import Entry, as_text

REQUEST = re.compile(rb"^(GET|POST|PUT|PATCH|DELETE|HEAD|OPTIONS) +((?:/|https?://)\S*)(?: +HTTP/[\d.]+)?[ \r]*$", re.M)
STATUS = re.compile(rb"(?:^|(?<=\}))HTTP/[\d.]+ +(\d{3})\b.*$", re.M)
_HEADER = re.compile(rb"(:?[\w-]+):[ \t]*(.*?)\r?(?:\n|\Z)")
_GAP = re.compile(rb"(?:[ \t]*\r?\n)+")
_CHUNK = re.compile(rb"\s*([0-9a-fA-F]{1,8})\r?\n")
_MOST_STATUS_LINES = 16
"""Interim replies and a proxy's own come before the real one."""


def with_line_feeds(data: bytes) -> bytes:
    """For a file whose lines end in a carriage return alone."""
    return data if b"\n" in data.rstrip() else data.replace(b"\r", b"\n")


def entries(data: bytes) -> Iterator[Entry]:
    data = with_line_feeds(data)
    starts = list(REQUEST.finditer(data))
    for index, start in enumerate(starts):
        rest = data[start.end() + 1 : starts[index + 1].start() if index + 1 < len(starts) else None]
        status = STATUS.search(rest)
        headers, body = _message(rest[: status.start()] if status else rest)
        if body.startswith(b"{"):
            body = body[: body.rfind(b"}") + 1] or body  # Loggers rule a line between the two messages.
        url, host = as_text(start[2]), header(headers, "host") or header(headers, ":authority")
        url = f"https://{host}{url}" if host and url.startswith("/") else url
        entry = Entry(method=as_text(start[1]), url=url, headers=headers, body=body, index=index)
        if status:
            with_reply(entry, rest[status.start() :])
        yield entry


def with_reply(entry: Entry, data: bytes) -> None:
    """The reply may be a whole message or only its body."""
    entry.reply = with_line_feeds(data) if data.startswith(b"HTTP/") else data
    for _ in range(_MOST_STATUS_LINES):
        if not (status := STATUS.match(entry.reply)):
            break
        entry.status = int(status[1])
        entry.reply_headers, entry.reply = _message(entry.reply[status.end() + 1 :])


def _message(data: bytes) -> tuple[Headers, bytes]:
    headers, at = [], 0
    while line := _HEADER.match(data, at) or _header_after_gap(data, at):
        headers.append((as_text(line[1]), as_text(line[2])))
        at = line.end()
    body = data[at:].lstrip(b"\r\n")
    return headers, _unchunked(body) if "chunked" in header(headers, "transfer-encoding") else body


def _header_after_gap(data: bytes, at: int) -> re.Match[bytes] | None:
    """Loggers leave a blank line where they took a header out. A stream's first line looks like a header too."""
    gap = _GAP.match(data, at)
    line = _HEADER.match(data, gap.end()) if gap else None
    return line if line and line[1] not in (b"event", b"data", b"id", b"retry") else None


def _unchunked(body: bytes) -> bytes:
    """Most loggers join the chunks and keep the header."""
    chunks, at = [], 0
    while size := _CHUNK.match(body, at):
        at = size.end() + int(size[1], 16)
        chunks.append(body[size.end() : at])
    return b"".join(chunks) + body[at:].strip() if chunks else body
