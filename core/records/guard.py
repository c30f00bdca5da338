"""What the proxy asks the auditor before a guarded request leaves, and what it is told."""

import struct
from typing import Literal

import msgspec

from .exchange import Request

SOCKET = "guard.sock"
"""In the data folder, and always named relative to it: a socket's whole path may have only about 100 bytes."""

LENGTH = struct.Struct(">I")


class Question(msgspec.Struct):
    request: Request
    signed: bool
    """A signature covers the body, so the body must not change."""
    deadline: float


class Answer(msgspec.Struct):
    action: Literal["pass", "restore", "refuse"] = "pass"
    body: bytes = b""
    """The request's new body, or the refusal's."""
    status: int = 0


def framed(message: Question | Answer) -> bytes:
    data = msgspec.msgpack.encode(message)
    return LENGTH.pack(len(data)) + data
