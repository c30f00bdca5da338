"""An entry of a HAR file, as mitmproxy, browsers and other proxies write it."""

import base64
from contextlib import suppress
from typing import Any

from ..core.network import naming
from . import websocket
from .entry import Entry, as_bytes, as_headers, as_seconds, as_status, as_text, as_time, first

_BINARY_OPCODE = 2


def fits(record: dict[str, Any]) -> bool:
    asked = record.get("request")
    return isinstance(asked, dict) and ("startedDateTime" in record or "postData" in asked)


def entries(record: dict[str, Any]) -> list[Entry]:
    asked, answered = record["request"], record.get("response") or {}
    started = as_time(record.get("startedDateTime"))
    entry = Entry(
        method=as_text(asked.get("method") or "POST"),
        url=as_text(asked.get("url")),
        headers=as_headers(asked.get("headers")),
        body=_body(asked.get("postData") or {}),
        status=as_status(answered.get("status")),
        reply_headers=as_headers(answered.get("headers")),
        reply=_body(answered.get("content") or {}),
        problem=as_text(answered.get("_error")) or None,
        started=started,
        ended=started and started + as_seconds(record.get("time")),
    )
    if not entry.reply and (streamed := record.get("_eventSourceMessages")):
        # Chrome keeps a stream's events here, and not in the content.
        entry.reply = b"".join(b"data: %s\n\n" % as_bytes(event.get("data")).replace(b"\n", b" ") for event in streamed)
    if isinstance(own := record.get("_anchorwatch"), dict) and "started" in own:
        # Our own export: the bodies need no guess at their encoding, and the times are not rounded.
        entry.body, entry.reply = _exact(asked.get("postData") or {}), _exact(answered.get("content") or {})
        entry.started, entry.ended = as_time(own["started"]), as_time(own.get("ended"))
        entry.agent = as_text(own.get("agent"))[: naming.LONGEST]
        entry.url = as_text(own.get("url", entry.url))
    return websocket.calls(entry, map(_frame, record.get("_webSocketMessages") or []))


def _exact(content: dict[str, Any]) -> bytes:
    return _body(content) if "encoding" in content else as_bytes(content.get("text"))


def _body(content: dict[str, Any]) -> bytes:
    text = content.get("text")
    if not isinstance(text, str):
        return as_bytes(text)
    if first(content, "encoding", "_encoding") == "base64":
        with suppress(ValueError):
            return base64.b64decode(text + "==")
    # mitmproxy reads a body that names no charset as latin-1, be it binary or a stream in UTF-8.
    with suppress(UnicodeError):
        data = text.encode("latin-1")
        if "amazon.eventstream" not in str(content.get("mimeType")) and not data.startswith((b"\0", b"\x1f", b"(\xb5")):
            data.decode()
        return data
    return as_bytes(text)


def _frame(message: dict[str, Any]) -> websocket.Frame:
    encoding = "base64" if message.get("opcode") == _BINARY_OPCODE else None
    data = _body({"text": message.get("data"), "encoding": encoding})
    return websocket.Frame(message.get("type") == "send", data, as_time(message.get("time")))
