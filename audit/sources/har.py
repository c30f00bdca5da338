"""HAR files."""

import base64
from collections.abc import Iterator
from datetime import UTC, datetime
from typing import IO, Any

import ijson

from ...core import wire
from ...core.digest import digest, short_id
from ...core.exchange import Event, Headers, Request, Response


def read_har(file: IO[bytes], source: str) -> Iterator[Event]:
    for index, entry in enumerate(ijson.items(file, "log.entries.item", use_float=True)):
        asked, answered = entry["request"], entry["response"]
        started = datetime.fromisoformat(entry["startedDateTime"])
        time = (started if started.tzinfo else started.replace(tzinfo=UTC)).timestamp()
        body = _body(asked.get("postData") or {})
        exchange = short_id(time, asked["url"], digest(body).hex())
        inference = wire.is_inference(asked["method"], asked["url"])
        yield Request(
            id=exchange,
            time=time,
            method=asked["method"],
            url=asked["url"],
            size=len(body),
            inference=inference,
            headers=_headers(asked) if inference else [],
            body=body if inference else b"",
            source=source,
            entry=index,
        )
        yield Response(
            id=exchange,
            time=time + entry.get("time", 0) / 1000,
            status=answered["status"] or None,
            headers=_headers(answered) if inference else [],
            body=_body(answered["content"]) if inference else b"",
        )


def _headers(message: dict[str, Any]) -> Headers:
    return [(item["name"], item["value"]) for item in message.get("headers", [])]


def _body(content: dict[str, Any]) -> bytes:
    text = content.get("text") or ""
    return base64.b64decode(text) if content.get("encoding") == "base64" else text.encode()
