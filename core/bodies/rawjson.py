"""JSON read without copying or re-serialising, so that bodies stay evidence."""

import re
from functools import lru_cache
from typing import Any

import msgspec
from msgspec import Raw

from .. import limits
from ..errors import DecodeError

type Fields = dict[str, Raw]

_FIELDS = msgspec.json.Decoder(dict[str, Raw])
_ITEMS = msgspec.json.Decoder(list[Raw])
_ESCAPE = re.compile(rb"\\\\|\\u[dD][89abAB]\w\w\\u[dD][c-fC-F]\w\w|(\\u[dD][89a-fA-F]\w\w)")
# Each value but the first follows one of these three marks, where that stands outside a string.
_TO_NEXT_VALUE = rb'(?:[^",\[{]++|"(?:[^"\\]++|\\.)*+")*+[,\[{]'


def mended(data: bytes) -> bytes:
    """A copy of the same length that a strict parser accepts.

    JavaScript clients send half a surrogate pair when they cut a string, and some clients send a byte-order mark.
    """
    if data.startswith(b"\xef\xbb\xbf"):
        data = b"   " + data[3:]
    data = data.decode(errors="surrogateescape").encode(errors="replace")
    return _ESCAPE.sub(lambda match: rb"\ufffd" if match[1] else match[0], data)


def has_more_values(data: bytes, most: int) -> bool:
    """Tells without parsing. The JSON may be cut short."""
    if sum(map(data.count, b",[{")) < most:
        return False
    return re.match(rb"(?:%b){%d}+" % (_TO_NEXT_VALUE, most), data) is not None


def _check_size(data: bytes | Raw) -> None:
    if len(data) > limits.JSON_VALUES and has_more_values(bytes(data), limits.JSON_VALUES):
        raise DecodeError(limits.PAST_VALUES)


def _decode(decode: Any, data: bytes | Raw) -> Any:
    try:
        try:
            return decode(data)
        except msgspec.ValidationError:
            raise
        except ValueError:
            return decode(mended(bytes(data)))
    except RecursionError:
        raise DecodeError(limits.PAST_DEPTH) from None
    except ValueError as error:
        raise DecodeError(f"not the JSON expected: {error}") from None


def loads(data: bytes | Raw) -> Any:
    _check_size(data)
    return _decode(msgspec.json.decode, data)


@lru_cache(maxsize=1)
def fields(body: bytes) -> Fields:
    """The top-level fields of an object, each still unparsed. Scrubbing, storing and decoding ask in turn."""
    _check_size(body)
    found: Fields = _decode(_FIELDS.decode, body)
    if len(found) > limits.FIELDS:
        raise DecodeError(f"more top-level fields than the limit of {limits.FIELDS}")
    return found


def items(array: Raw) -> list[Raw]:
    found: list[Raw] = _decode(_ITEMS.decode, array)
    if len(found) > limits.MESSAGES:
        raise DecodeError(f"a list is longer than the limit of {limits.MESSAGES:,} items")
    return found


def checked(data: bytes) -> Any:
    """`loads`, held to the limit on depth. Short input cannot reach it, and most events of a stream are short."""
    value = loads(data)
    if len(data) > 2 * limits.JSON_DEPTH:
        check_depth(value)
    return value


def is_array(value: Raw) -> bool:
    return memoryview(value)[0] == ord("[")


def canonical(value: Any) -> str:
    """One spelling for equal values."""
    return msgspec.json.encode(value, order="sorted").decode()


def check_depth(value: Any) -> None:
    level = [value]
    for _ in range(limits.JSON_DEPTH + 1):
        level = [
            child
            for parent in level
            if isinstance(parent, dict | list)
            for child in (parent.values() if isinstance(parent, dict) else parent)
        ]
        if not level:
            return
    raise DecodeError(limits.PAST_DEPTH)
