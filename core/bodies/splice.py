"""Adds to a JSON body without touching any other byte of it. The caller checks the result by decoding it."""

import re
from typing import Any

import msgspec

from ..errors import DecodeError
from . import rawjson

_STRING = re.compile(rb'"(?:[^"\\]++|\\.)*+"')
_ESCAPE = re.compile(rb"\\u[dD][89abAB]..\\u....|\\u....|\\.")


def _span(body: bytes, name: str) -> tuple[int, int]:
    raw = rawjson.fields(body)[name]
    starts = (match.end() for match in re.finditer(rb'"%b"\s*:\s*' % name.encode(), body))
    start = next((at for at in starts if body.startswith(raw, at)), None)
    if start is None:
        raise DecodeError(f"the field {name} cannot be found in the bytes")
    return start, start + len(raw)


def with_field(body: bytes, name: str, value: Any) -> bytes:
    """Set a top-level field, in place of its present value if it has one."""
    if name in rawjson.fields(body):
        start, end = _span(body, name)
        return body[:start] + msgspec.json.encode(value) + body[end:]
    start = body.index(b"{") + 1
    return body[:start] + b'"%b":%b,' % (name.encode(), msgspec.json.encode(value)) + body[start:]


def with_item(body: bytes, name: str, index: int, value: Any) -> bytes:
    """Insert into a top-level list."""
    items, at = rawjson.items(rawjson.fields(body)[name]), _span(body, name)[0] + 1
    for item in items[:index]:
        at = body.index(item, at) + len(item)
    new = msgspec.json.encode(value)
    return body[:at] + (new if not items else b"," + new if index else new + b",") + body[at:]


def with_text(body: bytes, names: tuple[str, ...], string: str, offset: int, text: str) -> bytes:
    """Insert text at an offset into the first string, within these top-level fields, that equals `string`."""
    for name in (name for name in names if name in rawjson.fields(body)):
        for match in _STRING.finditer(body, *_span(body, name)):
            if len(match[0]) > len(string) and rawjson.loads(match[0]) == string:
                at = match.start() + 1 + _byte_offset(match[0][1:-1], offset)
                return body[:at] + msgspec.json.encode(text)[1:-1] + body[at:]
    raise DecodeError("the prompt's text cannot be found in the bytes")


def _byte_offset(spelt: bytes, characters: int) -> int:
    """Where a character starts in a string as JSON spells it."""
    at = 0
    for escape in _ESCAPE.finditer(spelt):
        plain = len(spelt[at : escape.start()].decode())
        if plain >= characters:
            break
        at, characters = escape.end(), characters - plain - 1
    return at + len(spelt[at:].decode()[:characters].encode())
