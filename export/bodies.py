"""Masks an exchange and leaves it in its API's format, so that it can be audited again."""

import base64
import re
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, NamedTuple

from msgspec.structs import replace

from ..core.bodies import rawjson
from ..core.errors import DecodeError
from ..core.private.placeholders import placeholder
from ..core.records.exchange import Headers, Request, Response
from ..core.wire import aws_events
from ..core.wire.streams import events
from . import payloads
from .privacy import Privacy, dumps

_STREAMED = frozenset(
    {"text", "content", "delta", "partial_json", "arguments", "input", "response"}
    | {"thinking", "reasoning", "reasoning_content", "refusal", "transcript"}
)
_PLACE = ("type", "index", "output_index", "content_index", "summary_index", "contentBlockIndex", "thought")
_PLAIN_HEADERS = frozenset({"content-type", "content-length", "content-encoding", "user-agent"})
_HAS_STRUCTURE = re.compile(r'\{\s*"|^content-disposition:', re.I | re.M)

type Json = dict[str, Any]
type Channel = tuple[tuple[str, str], ...]


class _Fragment(NamedTuple):
    channel: Channel
    """The fragments of one channel are one text."""
    text: str
    holder: Json
    """The object that holds its masked copy."""
    name: str
    is_payload: bool


def mask_request(request: Request, privacy: Privacy) -> Request:
    if privacy.raw:
        return request
    return replace(
        request,
        url=privacy.label(request.url if privacy.keeps_text else request.url.partition("?")[0]),
        headers=_headers(request.headers, privacy),
        body=mask_body(request.body, privacy),
        agent=privacy.label(request.agent),
        problem=request.problem and privacy.label(request.problem),
    )


def mask_response(response: Response, privacy: Privacy) -> Response:
    if privacy.raw:
        return response
    headers, body = _headers(response.headers, privacy), _reply(response.body, privacy)
    if aws_events.is_event_stream(response.body):
        headers = [(name, "text/event-stream" if name.lower() == "content-type" else value) for name, value in headers]
    return replace(response, headers=headers, body=body, problem=response.problem and privacy.text(response.problem))


def _headers(headers: Headers, privacy: Privacy) -> Headers:
    return [
        (name, privacy.label(value) if name.lower() in _PLAIN_HEADERS else privacy.value(value, name))
        for name, value in headers
    ]


def mask_body(body: bytes, privacy: Privacy) -> bytes:
    """One JSON value, or failing that, text. Other bytes cannot be searched, so they are left out."""
    if privacy.raw:
        return body
    with suppress(DecodeError, RecursionError):
        return _by_pieces(body, privacy)
    with suppress(DecodeError, RecursionError):
        return dumps(privacy.value(rawjson.loads(body)))
    if b"\0" in body:
        return b""
    text = body.decode(errors="replace")
    if privacy.withholds and _HAS_STRUCTURE.search(text):
        return placeholder(privacy.key, text).encode()  # Nothing shows where its payloads are.
    return privacy.text(text).encode()


def _by_pieces(body: bytes, privacy: Privacy) -> bytes:
    fields = []
    for name, raw in rawjson.fields(body).items():
        if rawjson.is_array(raw) and name != "tools":
            masked = b"[%b]" % b",".join([privacy.piece(item, name) for item in rawjson.items(raw)])
        else:
            masked = privacy.piece(raw, name)
        fields.append(b"%b:%b" % (dumps(privacy.field(name)), masked))
    return b"{%b}" % b",".join(fields)


def _reply(body: bytes, privacy: Privacy) -> bytes:
    """A stream is written anew from its whole events. Its comments, and a last event that was cut, are left out."""
    start = body.removeprefix(b"\xef\xbb\xbf").lstrip()[:1]
    try:
        found = list(events(body))
        if not found or (start == b"{" and len(found) == 1):
            return mask_body(body, privacy)
        masked = _events(found, privacy)
    except (DecodeError, RecursionError):
        return b""
    if start == b"[":
        return dumps(masked)
    if start == b"{":
        return b"\n".join(map(dumps, masked))
    return b"".join(map(_server_sent, masked)) + (b"data: [DONE]\n\n" if body.rstrip().endswith(b"[DONE]") else b"")


def _events(found: list[Json], privacy: Privacy) -> list[Json]:
    """A stream splits a key across events, where no pattern finds it. So a run of fragments is masked as one."""
    wrapped = [_unwrapped(event) for event in found]
    originals = [inner or event for inner, event in zip(wrapped, found, strict=True)]
    masked = [privacy.value(event) for event in originals]
    runs: dict[Channel, list[_Fragment]] = defaultdict(list)
    for original, copy in zip(originals, masked, strict=True):
        for fragment in _fragments(original, copy, (), privacy):
            runs[fragment.channel].append(fragment)
    for run in runs.values() if privacy.keeps_text else ():
        _mask_as_one(run, privacy)
    return [
        {"chunk": {"bytes": base64.b64encode(dumps(event)).decode()}} if inner else event
        for inner, event in zip(wrapped, masked, strict=True)
    ]


def _mask_as_one(run: list[_Fragment], privacy: Privacy) -> None:
    joined = "".join(fragment.text for fragment in run)
    whole = privacy.withholding.written_arguments(joined) if run[0].is_payload else privacy.text(joined)
    at = 0
    for fragment in run:
        fragment.holder[fragment.name] = whole[at : at + len(fragment.text)]
        at += len(fragment.text)
    run[-1].holder[run[-1].name] += whole[at:]  # A number may be spelled longer than it was.


def _fragments(original: Any, copy: Any, channel: Channel, privacy: Privacy, place: str = "") -> Iterator[_Fragment]:
    if isinstance(original, list) and isinstance(copy, list):
        for child, twin in zip(original, copy, strict=True):
            yield from _fragments(child, twin, channel, privacy, place)
    if not isinstance(original, dict) or not isinstance(copy, dict):
        return
    channel += tuple((name, str(original.get(name))) for name in _PLACE)
    if copy.get("logprobs"):
        copy["logprobs"] = None  # They spell the text out again, token by token.
    for name, child in original.items():
        inner = (*channel, ("field", name))
        is_streamed = isinstance(child, str) and name in _STREAMED and name in copy
        if privacy.withholds and payloads.is_payload(original, place, name):
            # Outside a delta it is whole, and withheld already. Only a call's first delta may give its type.
            if is_streamed and ("field", "delta") in inner:
                yield _Fragment(tuple(step for step in inner if step[0] != "type"), child, copy, name, True)
        elif is_streamed:
            yield _Fragment(inner, child, copy, name, False)
        elif isinstance(child, dict | list):
            yield from _fragments(child, copy.get(name), inner, privacy, name)


def _unwrapped(event: Json) -> Any:
    """Bedrock sends a model's own events in base64."""
    with suppress(KeyError, TypeError, ValueError, DecodeError):
        return rawjson.loads(base64.b64decode(event["chunk"]["bytes"]))
    return None


def _server_sent(event: Json) -> bytes:
    name = event.get("type")
    line = f"event: {name}\n".encode() if isinstance(name, str) and name.isprintable() else b""
    return line + b"data: " + dumps(event) + b"\n\n"
