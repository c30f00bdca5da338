"""Puts placeholders in a payload and keeps its shape, so that equal calls and results still read as equal."""

import json
import re
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from ..core.bodies import rawjson
from ..core.errors import DecodeError
from ..core.private.placeholders import placeholder
from . import payloads

_PARAMETER = re.compile(r"[A-Za-z_-][\w-]{0,40}", re.A)


class Withholding:
    def __init__(self, key: bytes, mask: Callable[[str], str]) -> None:
        """`mask` is for the names of a tool's parameters, which stay."""
        self._key, self._mask = key, mask

    def payload(self, value: Any, name: str) -> Any:
        """`name` is the field that holds it."""
        if not payloads.is_arguments(name):
            return self._value(value)
        if isinstance(value, str):
            return self.written_arguments(value)
        return self._arguments(value)

    def written_arguments(self, text: str) -> str:
        """They are parsed first, since a harness spells them anew when it repeats the call as history."""
        with suppress(DecodeError):
            parsed = rawjson.checked(text.encode(errors="replace"))
            if isinstance(parsed, dict):
                return json.dumps(self._arguments(parsed), separators=(",", ":")).ljust(len(text))
        return placeholder(self._key, text)

    def _arguments(self, value: Any) -> Any:
        if not isinstance(value, dict):
            return self._value(value)
        return {self._parameter(name): self._value(child) for name, child in value.items()}

    def _parameter(self, name: str) -> str:
        return self._mask(name) if _PARAMETER.fullmatch(name) else placeholder(self._key, name)

    def _value(self, value: Any, name: str = "") -> Any:
        if isinstance(value, dict):
            return {self._field(inner): self._value(child, inner) for inner, child in value.items()}
        if isinstance(value, list):
            return [self._value(child) for child in value]
        if isinstance(value, str):
            return value if payloads.is_format_value(name, value) else placeholder(self._key, value)
        if value is None or isinstance(value, bool):
            return value
        return self._number(str(value))

    def _field(self, name: str) -> str:
        return name if name in payloads.FORMAT_FIELDS else placeholder(self._key, name)

    def _number(self, written: str) -> int:
        """No digit is 0, so that none is lost at the front."""
        letters = placeholder(self._key, written)
        return int("".join(str(ord(letter) % 9 + 1) for letter in letters))
