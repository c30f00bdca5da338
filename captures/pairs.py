"""A `{request, response}` record, as claude-tap, claude-trace and home-made loggers write it, or a bare body."""

import base64
from contextlib import suppress
from typing import Any

from . import websocket
from .entry import Entry, as_bytes, as_headers, as_seconds, as_status, as_text, as_time, first, is_call

_BODY = ("body", "content", "body_raw", "json", "data", "payload", "text")
_TIME = ("timestamp", "timestamp_start", "started_at", "time", "ts")


def entries(record: dict[str, Any]) -> list[Entry]:
    """Empty if the record is no request."""
    if is_call(record) and "request" not in record:
        return [Entry(body=as_bytes(record))]
    asked = _message(given) if (given := first(record, "request", "req", "request_body", "requestBody")) else record
    answered = _message(first(record, "response", "res", "response_body", "responseBody") or {})
    about = record | asked
    url, body = _url(about), _body(asked)
    plainly_one = body.lstrip().startswith(b"{") or (url and about.get("method"))
    if not (plainly_one if asked is record else url or body):
        return []
    entry = Entry(
        method=as_text(about.get("method") or ("POST" if body else "GET")),
        url=url,
        headers=as_headers(first(about, "headers", "request_headers")),
        body=body,
        status=as_status(first(record | answered, "status_code", "status", "statusCode")),
        reply_headers=as_headers(answered.get("headers")),
        reply=_reply(answered),
        problem=as_text(answered.get("error") or first(record, "error", "note")) or None,
        started=as_time(first(about, *_TIME)),
        ended=as_time(first(answered, *_TIME)),
    )
    if entry.started and record.keys() & {"upstream_base_url", "turn"}:
        # claude-tap stamps a record when the reply has ended.
        entry.started, entry.ended = entry.started - as_seconds(record.get("duration_ms")), entry.started
    sent = asked.get("ws_events") or []
    calls = websocket.calls(entry, websocket.interleave(sent, answered.get("ws_events") or []))
    if len(calls) == 1:
        calls[0].reply, calls[0].ended = calls[0].reply or entry.reply, entry.ended
    return calls


def with_reply(entry: Entry, value: Any) -> None:
    """Add a reply that was saved apart, as JSON."""
    answered = _message(value)
    entry.status = as_status(first(answered, "status_code", "status", "statusCode"))
    entry.reply_headers, entry.reply = as_headers(answered.get("headers")), _reply(answered)


def _message(value: Any) -> dict[str, Any]:
    """Some loggers put the body itself where others put an object that holds it."""
    bare = not isinstance(value, dict) or is_call(value) or value.keys() & {"role", "choices", "output", "candidates"}
    return {"body": value} if bare else value


def _url(about: dict[str, Any]) -> str:
    url = as_text(first(about, "url", "path", "uri", "endpoint"))
    return as_text(about.get("upstream_base_url")).rstrip("/") + url if url.startswith("/") else url


def _body(message: dict[str, Any]) -> bytes:
    packed = first(message, "body_base64", "body_b64")
    body = as_bytes(packed or first(message, *_BODY))
    # Neither JSON nor an event stream is valid base64, so it need not be declared.
    if packed or len(body) > 16 or message.get("encoding") == "base64":
        with suppress(ValueError):
            return base64.b64decode(body, validate=True)
    return body


def _reply(message: dict[str, Any]) -> bytes:
    """The nearest to what travelled: the stream's text, then its events, then the reply that a tool assembled."""
    if raw := message.get("body_raw"):
        return as_bytes(raw)
    events = first(message, "sse_events", "ws_events", "events", "chunks") or first(message, *_BODY)
    return b"".join(map(_event, events)) if isinstance(events, list) else _body(message)


def _event(event: Any) -> bytes:
    if isinstance(event, str) and event.lstrip().startswith(("data:", "event:")):
        return as_bytes(event) + b"\n\n"
    data = event["data"] if isinstance(event, dict) and "data" in event and "type" not in event else event
    if isinstance(data, dict) and data is not event and "choices" not in data and event.get("event"):
        data = {"type": event["event"]} | data
    return b"data: " + as_bytes(data).replace(b"\n", b" ") + b"\n\n"
