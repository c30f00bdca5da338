"""Splits a WebSocket into the model calls that it carried."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any, NamedTuple

from ..core.bodies import rawjson
from ..core.errors import DecodeError
from .entry import Entry, as_bytes

_LAST_EVENTS = ("response.completed", "response.done", "response.failed", "response.incomplete", "error")


class Frame(NamedTuple):
    from_client: bool
    data: bytes
    time: float | None = None


def calls(upgrade: Entry, frames: Iterable[Frame]) -> list[Entry]:
    """A socket that carried no model call is its upgrade request alone."""
    found: list[tuple[Entry, list[bytes]]] = []
    lanes: dict[str, list[tuple[Entry, list[bytes]]]] = {}
    for frame in frames:
        lane = lanes.setdefault(str(_field(frame.data, "stream_id")), [])
        if frame.from_client and _type(frame.data) == "response.create":
            started = frame.time or upgrade.started
            call = replace(upgrade, method="WEBSOCKET", body=frame.data, started=started, ended=None, id=None)
            found.append((call, []))
            lane.append(found[-1])
        elif found and not frame.from_client:
            call, replies = lane[0] if lane else found[-1]
            if lane and _type(frame.data) in _LAST_EVENTS:
                del lane[0]
            call.ended = frame.time
            replies.append(frame.data.replace(b"\r", b" ").replace(b"\n", b" "))
    return [replace(call, reply=b"\n".join(replies)) for call, replies in found] or [upgrade]


def interleave(sent: list[Any], received: list[Any]) -> Iterable[Frame]:
    """For a capture that lists each side apart: a call's reply runs up to the event that ends a response."""
    replies = iter(received)
    for data in map(as_bytes, sent):
        yield Frame(True, data)
        if _type(data) == "response.create":
            for reply in map(as_bytes, replies):
                yield Frame(False, reply)
                if _type(reply) in _LAST_EVENTS:
                    break


def _type(data: bytes) -> object:
    return _field(data, "type")


def _field(data: bytes, name: str) -> object:
    try:
        value = rawjson.fields(data).get(name)
        return None if value is None else rawjson.loads(value)
    except DecodeError:
        return None
