"""AWS's binary event stream. Checksums are not verified: TLS has done that, and capture tools may have not."""

import struct
from collections.abc import Iterator

_PRELUDE = 12
_CHECKSUM = 4
_FIXED_SIZES = {0: 0, 1: 0, 2: 1, 3: 2, 4: 4, 5: 8, 8: 8, 9: 16}


def is_event_stream(body: bytes) -> bool:
    return body[:1] == b"\0" and b":message-type" in body[:400]


def frames(body: bytes) -> Iterator[tuple[str, bytes]]:
    """The name and payload of each whole frame."""
    at = 0
    while at + _PRELUDE <= len(body):
        length, headers_length = struct.unpack_from(">II", body, at)
        payload = at + _PRELUDE + headers_length
        if at + length > len(body) or payload > at + length - _CHECKSUM:
            return
        headers = dict(_headers(body[at + _PRELUDE : payload]))
        name = headers.get(b":event-type") or headers.get(b":exception-type") or b"unknownException"
        yield name.decode(errors="replace"), body[payload : at + length - _CHECKSUM]
        at += length


def _headers(data: bytes) -> Iterator[tuple[bytes, bytes]]:
    at = 0
    while at < len(data) and (kind_at := at + 1 + data[at]) < len(data):
        name, start, size = data[at + 1 : kind_at], kind_at + 1, _FIXED_SIZES.get(data[kind_at])
        if size is None:
            start, size = start + 2, int.from_bytes(data[start : start + 2])
        yield name, data[start : start + size]
        at = start + size
