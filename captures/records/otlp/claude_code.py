"""Claude Code's telemetry. Only the log events with raw bodies show what was sent."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from typing import Any

from cachetools import LRUCache

from ....core.bodies.digest import short_id
from ...entry import Entry, as_bytes, as_seconds, as_text
from ..claude_code.headers import URL, headers
from ..shapes import Json, label, parsed
from .content import Content, entry_of
from .items import Item

VIA = "Claude Code's telemetry"

_MOST_OPEN = 256
_CUT = "Claude Code cut the request in its telemetry. Raise CLAUDE_CODE_OTEL_CONTENT_MAX_LENGTH."
_IN_A_FILE = "Claude Code wrote the request to a file. Read that folder, or set OTEL_LOG_RAW_API_BODIES=1."
_NO_BODIES = (
    "Claude Code's spans and usage events do not show the prompt that was sent. "
    "Export its logs with OTEL_LOG_RAW_API_BODIES=1."
)


class ClaudeCode:
    def __init__(self) -> None:
        self._open: dict[str, Entry] = {}
        self._with_bodies: LRUCache[str, bool] = LRUCache(4096)
        """Sessions whose other records add nothing."""

    @staticmethod
    def fits(item: Item) -> bool:
        return item.scope.startswith("com.anthropic.claude_code") or item.service == "claude-code"

    def take(self, item: Item) -> Iterator[Entry]:
        name, key = item.name.removeprefix("claude_code."), label(item.get("request_body_id") or item.session)
        if name == "api_request_body":
            self._with_bodies[item.session] = True
            entry, earlier = _asked(item), self._open.pop(key, None)
            self._open[key] = entry
            if earlier and earlier.id != entry.id:
                yield earlier
            if len(self._open) > _MOST_OPEN:
                yield self._open.pop(next(iter(self._open)))
        elif name == "api_response_body" and key in self._open:
            reply = as_bytes(item.get("body")) if parsed(item.get("body")) else b""
            yield replace(self._open.pop(key), status=200, reply=reply, ended=item.started)
        elif name in ("llm_request", "api_request") and not self._with_bodies.get(item.session):
            # A span's `gen_ai.system_instructions` is the launch's flag, whether or not that was sent.
            entry = _entry(item, Content(request={"messages": []}, unseen=_NO_BODIES))
            if item.started and not item.is_span:
                entry.started = item.started - as_seconds(item.get("duration_ms"))
            yield entry

    def waiting(self) -> list[Entry]:
        return [replace(entry) for entry in self._open.values()]


def _asked(item: Item) -> Entry:
    request, unseen = parsed(item.get("body")), ""
    if not isinstance(request, dict) or item.get("body_truncated") in (True, "true"):
        request, unseen = _before_the_cut(item.get("body")), _CUT if item.get("body") else _IN_A_FILE
    entry = _entry(item, Content(request=request, unseen=unseen))
    entry_id = short_id(VIA, item.session, item.get("request_body_id"), item.started)
    return replace(entry, id=entry_id, via=VIA, status=None, reply=b"", problem=None)


def _entry(item: Item, content: Content) -> Entry:
    entry = entry_of(item, replace(content, url=URL))
    entry.headers = headers(
        version=label(item.resource.get("service.version")),
        entrypoint=label(item.get("app.entrypoint")),
        session=item.session,
        source=label(item.get("query_source", "query_source_safe")),
        subagent=label(item.get("agent_id")),
    )
    return entry


def _before_the_cut(text: Any) -> Json:
    """The fields that are whole, and the names of tools, since they place the call in its thread and agent."""
    from pydantic_core import from_json

    fields: Json = {}
    with suppress(ValueError):
        fields = dict(from_json(as_text(text).rpartition("}")[0], allow_partial=True))
    if fields:
        name, value = fields.popitem()
        if name == "tools":
            fields[name] = [tool for tool in value if "name" in tool]
    return {"messages": []} | fields
