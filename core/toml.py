"""Reads TOML that a user wrote."""

import tomllib
from typing import Any

from . import limits


class TooDeepError(ValueError):
    def __init__(self) -> None:
        super().__init__(f"it is nested deeper than the limit of {limits.TOML_DEPTH}")


def loads(text: str) -> dict[str, Any]:
    """Raises `TOMLDecodeError` or `TooDeepError`, and a plain `ValueError` for a number of thousands of digits."""
    try:
        table = tomllib.loads(text)
    except RecursionError:
        raise TooDeepError from None
    # Dotted keys are parsed at any depth, and would overflow the stack of whatever reads the result.
    level: list[Any] = [table]
    for _ in range(limits.TOML_DEPTH + 1):
        level = [child for value in level for child in _children(value)]
    if level:
        raise TooDeepError
    return table


def _children(value: Any) -> list[Any]:
    if isinstance(value, dict):
        return list(value.values())
    return value if isinstance(value, list) else []
