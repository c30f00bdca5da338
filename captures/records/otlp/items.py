"""The spans and log records of an OTLP batch, as plain records."""

import base64
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from ...entry import as_time, first
from ..shapes import Json, label

DETAILS = "gen_ai.client.inference.operation.details"
_SIGNALS = (("resourceSpans", "scopeSpans", "spans"), ("resourceLogs", "scopeLogs", "logRecords"))


@dataclass(kw_only=True)
class Item:
    """A span or a log record."""

    is_span: bool
    name: str
    attributes: Json
    body: Any
    resource: Json
    scope: str
    """The library that made it."""
    span: str
    """The ids of its trace and its span. Empty for a log record outside any span."""
    parent: str
    started: float | None
    ended: float | None
    error: str
    has_dropped: bool
    """Whether the SDK left out attributes, for being too many."""
    index: int

    def get(self, *names: str) -> Any:
        return first(self.attributes, *names)

    @property
    def session(self) -> str:
        names = ("gen_ai.conversation.id", "session.id", "langfuse.session.id")
        return label(self.get(*names, "traceloop.association.properties.session_id"))

    @property
    def service(self) -> str:
        name = label(self.resource.get("service.name"))
        return "" if name.startswith("unknown_service") else name


def unpacked(batch: Json) -> Iterator[tuple[Json, Json, str, bool]]:
    """The arguments of `item`, for each span and log record."""
    for resources, scopes, records in _SIGNALS:
        for group in batch.get(resources) or ():
            resource = _attributes((group.get("resource") or {}).get("attributes"))
            for scoped in group.get(scopes) or ():
                scope = label((scoped.get("scope") or {}).get("name"))
                for record in scoped.get(records) or ():
                    yield record, resource, scope, records == "spans"


def item(record: Json, resource: Json, scope: str, is_span: bool, index: int) -> Item:
    attributes = _attributes(record.get("attributes"))
    for event in record.get("events") or ():
        if event.get("name") == DETAILS:
            attributes |= _attributes(event.get("attributes"))
    times = [as_time(record.get(name)) for name in ("startTimeUnixNano", "timeUnixNano", "observedTimeUnixNano")]
    status = record.get("status") or {}
    has_failed = status.get("code") in (2, "STATUS_CODE_ERROR")
    return Item(
        is_span=is_span,
        name=label(first(record, "name", "eventName") or attributes.get("event.name")),
        attributes=attributes,
        body=_value(record.get("body")),
        resource=resource,
        scope=scope,
        span=_span_key(record, "spanId"),
        parent=_span_key(record, "parentSpanId"),
        started=next(filter(None, times), None),
        ended=as_time(record.get("endTimeUnixNano")),
        error=label(status.get("message") or "the call failed") if has_failed else label(attributes.get("error.type")),
        has_dropped=int(record.get("droppedAttributesCount") or 0) > 0,
        index=index,
    )


def _span_key(record: Json, name: str) -> str:
    return f"{_hex(record.get('traceId'))}/{_hex(record[name])}" if record.get(name) else ""


def _hex(given: Any) -> str:
    """OTLP's JSON has ids in hex, and protobuf's own mapping in base64, which for these lengths is always padded."""
    text = label(given)
    return base64.b64decode(text).hex() if text.endswith("=") else text.lower()


def _attributes(pairs: Any) -> Json:
    return {label(pair.get("key")): _value(pair.get("value")) for pair in pairs or ()}


def _value(wrapped: Any) -> Any:
    match wrapped:
        case {"kvlistValue": inner}:
            return _attributes(inner.get("values"))
        case {"arrayValue": inner}:
            return [_value(one) for one in inner.get("values") or ()]
        case {"intValue": number}:
            return int(number)
        case {"stringValue": plain} | {"boolValue": plain} | {"doubleValue": plain} | {"bytesValue": plain}:
            return plain
    return None
