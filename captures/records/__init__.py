"""Readers of what harnesses, gateways and tracing libraries record by themselves, a file or package each."""

from functools import cache
from importlib import import_module
from typing import Any

from .base import Place, RecordReader

_MODULES: tuple[str, ...] = ("claude_code", "openclaw", "codex", "pi", "otlp", "litellm")
"""Each has READERS, and PLACES if its records are found unasked."""


@cache
def readers() -> list[type[RecordReader]]:
    return [reader for name in _MODULES for reader in import_module(f".{name}", __name__).READERS]


def places() -> list[Place]:
    return [place for name in _MODULES for place in getattr(import_module(f".{name}", __name__), "PLACES", ())]


def reader_for(record: dict[str, Any]) -> type[RecordReader] | None:
    return next((reader for reader in readers() if reader.fits(record)), None)
