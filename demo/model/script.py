"""What a script for the scripted model is given, and what it answers, in terms common to every API."""

import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from ...core.bodies.codings import decompress
from ...core.errors import DecodeError


@dataclass
class Request:
    """A request as it arrived. Header names are in lower case; `sent` grows as the reply's body goes out."""

    method: str
    path: str
    headers: dict[str, str]
    body: bytes
    sent: bytes = b""
    kept_system: str = ""
    """The system text of the thread that it continues."""
    status: int = 0
    """Of the reply that it got."""

    @cached_property
    def json(self) -> dict[str, Any]:
        """The body as an object; empty when it is anything else."""
        try:
            value = json.loads(decompress(self.body, self.headers.get("content-encoding", "")))
        except (ValueError, DecodeError):
            return {}
        return value if isinstance(value, dict) else {}


@dataclass(frozen=True)
class ToolCall:
    name: str
    input: Mapping[str, Any] = field(default_factory=dict)
    namespace: str = ""
    """The group of tools that it is in. Only the Responses API has these."""
    code: str = ""
    """In the Responses API, the text for a custom tool, in place of `input`."""


@dataclass(frozen=True)
class Reply:
    """The model's answer. With a status of 400 or more, `text` is the error message.

    `gate` is called with each event's index and the number of events, before that event is sent: blocking in it
    holds the stream. `raw` gives the body's chunks outright, in place of the API's rendering.
    """

    text: str = ""
    tool_calls: Sequence[ToolCall] = ()
    thinking: str = ""
    status: int = 200
    stream_error: str = ""
    headers: Mapping[str, str] = field(default_factory=dict)
    delay: float = 0.0
    event_delay: float = 0.0
    gate: Callable[[int, int], object] | None = None
    raw: Sequence[bytes] | None = None


@dataclass(frozen=True)
class Rendered:
    """A reply's body in one API's format. Each chunk is written on its own."""

    chunks: Sequence[bytes]
    content_type: str = "application/json"


type Script = Callable[[Request], Reply | str]
