"""Walks JSON of any size, holding one value at a time.

Values go through the standard library's parser, which accepts what JavaScript and Python write (half a surrogate
pair, NaN, large integers) and takes linear time on a long string.
"""

import json
import re
from collections.abc import Iterator
from typing import IO, Any

from ..core import limits
from ..core.bodies import rawjson
from ..core.errors import DecodeError
from .entry import LimitError, too_large

# Python refuses an integer of thousands of digits, and that would cost the rest of the file.
_DECODER = json.JSONDecoder(strict=False, parse_int=lambda digits: int(digits) if len(digits) < 640 else float(digits))
_SPACE = re.compile(r"[\s\ufeff]*")
_LONGEST_TOKEN = 16
"""An error this near the end of the buffer may only be a literal or an escape that the buffer cuts."""


def parse(text: str, start: int = 0) -> tuple[Any, int]:
    """The value that starts here, and where it ends."""
    try:
        value, end = _DECODER.raw_decode(text, start)
        # Counting brackets is far quicker than walking the value, and clears most records.
        if text.count("{", start, end) + text.count("[", start, end) >= limits.JSON_DEPTH:
            rawjson.check_depth(value)
    except (RecursionError, DecodeError):
        raise LimitError(f"JSON is nested deeper than the limit of {limits.JSON_DEPTH}") from None
    return value, end


def check_size(entry: str) -> None:
    """Call it before parsing, on one entry or the start of one."""
    most = limits.CAPTURE_VALUES
    if len(entry) > most and rawjson.has_more_values(entry.encode(errors="replace"), most):
        raise LimitError(f"an entry has more JSON values than the limit of {most:,}")


def lines(file: IO[str]) -> Iterator[str | None]:
    """None stands for a line past the limit."""
    while line := file.readline(limits.CAPTURE_ENTRY + 1):
        if len(line) <= limits.CAPTURE_ENTRY:
            yield line
            continue
        yield None
        while line and not line.endswith("\n"):
            line = file.readline(limits.MB)


class Cursor:
    """Raises ValueError where the JSON is cut or broken."""

    def __init__(self, file: IO[str]) -> None:
        self._file, self._text, self._at = file, "", 0
        self._passed = 0

    def peek(self) -> str:
        """The next character that is not white space, or nothing at the end."""
        while True:
            if space := _SPACE.match(self._text, self._at):
                self._at = space.end()
            if self._at < len(self._text) or not self._read_on():
                return self._text[self._at : self._at + 1]

    def value(self) -> Any:
        self.peek()
        while True:
            try:
                value, end = parse(self._text, self._at)
            except json.JSONDecodeError as error:
                cut = error.msg.startswith("Unterminated") or error.pos > len(self._text) - _LONGEST_TOKEN
                if not (cut and self._read_on()):
                    raise
                continue
            if end - self._at > limits.CAPTURE_ENTRY:
                raise too_large()
            check_size(self._text[self._at : end])
            # A number may go on past the end of the buffer.
            if not isinstance(value, int | float) or end < len(self._text) - _LONGEST_TOKEN or not self._read_on():
                self._at = end
                return value

    def names(self) -> Iterator[str]:
        """The caller takes each key's value before it asks for the next key."""
        for _ in self._members("{", "}"):
            key = self.value()
            self._expect(":")
            yield str(key)

    def items(self) -> Iterator[Any]:
        for _ in self._members("[", "]"):
            yield self.value()

    def rest_to_read(self) -> float:
        """How many times as long as what has been read the rest of the file is. It leaves the file at its end."""
        rest = len(self._text) - self._at
        while more := self._file.read(limits.MB):
            rest += len(more)
        return rest / max(self._passed + self._at, 1)

    def after_closers(self) -> str:
        while self.peek() == "}":
            self._at += 1
        return self.peek()

    def _members(self, opener: str, closer: str) -> Iterator[None]:
        self._expect(opener)
        while self.peek() != closer:
            yield
            if self.peek() != closer:
                self._expect(",")
        self._at += 1

    def _expect(self, mark: str) -> None:
        if self.peek() != mark:
            raise ValueError(f"expected {mark}")
        self._at += 1

    def _read_on(self) -> bool:
        """Grows by a factor, so that parsing a long value again and again stays linear."""
        held = len(self._text) - self._at
        if held > limits.CAPTURE_ENTRY:
            raise too_large()
        check_size(self._text[self._at :])
        more = self._file.read(min(max(2 * held, limits.MB), limits.CAPTURE_ENTRY + 1 - held))
        if more:
            self._passed += self._at
            self._text, self._at = self._text[self._at :] + more, 0
        return bool(more)
