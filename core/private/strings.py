"""The strings in JSON, read without parsing the whole."""

import re
from collections.abc import Iterator

from ..bodies import rawjson
from ..errors import DecodeError

_STRING = re.compile(rb'"(?:[^"\\]++|\\.)*+"')


def strings_in(piece: bytes) -> Iterator[str]:
    """A piece is cut from a body between two values, so it need not be JSON by itself."""
    for string in _STRING.findall(piece):
        if len(string) > 12:
            try:
                yield rawjson.loads(string)
            except DecodeError:
                yield string.decode(errors="replace")
