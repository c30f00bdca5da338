"""What every reader of captures yields, and the small conversions that they share."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any

from ..core import limits
from ..core.errors import DecodeError
from ..core.records.exchange import Headers

ID = re.compile(r"[\w-]{1,64}", re.ASCII)
"""What an exchange's id may be: it is part of addresses and file names."""

MALFORMED = (AttributeError, LookupError, TypeError, ValueError, OverflowError)
"""What reading a record of the wrong shape raises."""


class LimitError(DecodeError):
    """Input that would cost too much to read."""


def too_large() -> LimitError:
    return LimitError(f"an entry is larger than the limit of {limits.CAPTURE_ENTRY // limits.MB} MB")


@dataclass(kw_only=True)
class Entry:
    """One request and its reply, with whatever the capture left out still missing."""

    method: str = "POST"
    url: str = ""
    headers: Headers = field(default_factory=list)
    body: bytes = b""
    status: int | None = None
    reply_headers: Headers = field(default_factory=list)
    reply: bytes = b""
    problem: str | None = None
    started: float | None = None
    ended: float | None = None
    id: str | None = None
    agent: str = ""
    source: str = ""
    index: int = 0
    via: str = ""
    """The kind of record that it was rebuilt from, such as "Claude Code's transcript". Empty for a capture."""
    unseen: str = ""
    """Why the record does not show the whole prompt, and which switch would: one or two sentences."""
    session: str = ""
    """The record's id for the conversation."""


@dataclass
class Skip:
    """Something that could not be read. With no entry, it is a whole file or the end of one."""

    reason: str
    entry: int | None = None
    source: str = ""
    calls: int = 0
    """How many calls it may have held."""


type Found = Iterator[Entry | Skip]


def as_bytes(value: Any) -> bytes:
    """A body given as text or as parsed JSON. Half a surrogate pair becomes the JSON escape that it came from."""
    if value is None or isinstance(value, bytes):
        return value or b""
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, separators=(",", ":"))
    return text.encode(errors="backslashreplace")


def as_text(value: Any) -> str:
    return as_bytes(value).decode(errors="replace")


def as_headers(value: Any) -> Headers:
    """From a mapping, a list of pairs or a list of `{name, value}`."""
    if isinstance(value, dict):
        pairs = list(value.items())
    else:
        items = value if isinstance(value, list) else []
        pairs = [(item.get("name"), item.get("value")) if isinstance(item, dict) else item for item in items]
    return [
        (as_text(name), as_text(one))
        for name, given in pairs
        for one in (given if isinstance(given, list) else [given])
    ]


def as_status(value: Any) -> int | None:
    code = str(value)[:3]
    return int(code) if code.isdecimal() and int(code) >= 100 else None


def as_time(value: Any) -> float | None:
    """From ISO 8601 (UTC unless it says otherwise), or from seconds or a finer unit since 1970."""
    with suppress(TypeError, ValueError, OverflowError):
        number = float(value)
        return next((number / unit for unit in (1, 1e3, 1e6, 1e9) if 0 < number / unit < 1e11), None)
    with suppress(TypeError, ValueError):
        moment = datetime.fromisoformat(value)
        seconds = (moment if moment.tzinfo else moment.replace(tzinfo=UTC)).timestamp()
        return seconds if 0 < seconds < 1e11 else None
    return None


def as_seconds(milliseconds: Any) -> float:
    return milliseconds / 1000 if isinstance(milliseconds, int | float) and 0 < milliseconds < 1e10 else 0


def first(record: dict[str, Any], *names: str) -> Any:
    """The first of these fields that holds something."""
    return next((record[name] for name in names if record.get(name)), None)


def is_call(body: Any) -> bool:
    """Whether parsed JSON looks like the body of a request to a model."""
    if not isinstance(body, dict):
        return False
    if isinstance(body.get("messages"), list) or isinstance(body.get("contents"), list):
        return True
    return "input" in body and ("model" in body or "instructions" in body)
