"""Gemini CLI's telemetry: a log event each for a call's history, its system text and its reply."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from cachetools import LRUCache

from ....core.bodies.digest import short_id
from ....core.records.exchange import STATED_ROLE
from ...entry import Entry, as_bytes, as_status, as_text
from ..shapes import Json, label, parsed
from . import genai
from .content import Content, entry_of
from .items import DETAILS, Item

VIA = "Gemini CLI's telemetry"

_MOST_OPEN = 256
_CUT_MARK = "[TRUNCATED: original length "
_NOT_WHOLE = (
    "Gemini CLI's telemetry left out or cut the request. Export its logs, with GEMINI_TELEMETRY_LOG_PROMPTS=true."
)


@dataclass
class _Call:
    request: Item
    details: Item | None = None

    @cached_property
    def entry(self) -> Entry:
        request = self.request
        entry = _entry(request, self.details, request.get("request_text"))
        entry_id = short_id(VIA, request.session, request.get("prompt_id"), request.started)
        return replace(entry, id=entry_id, via=VIA, status=None, reply=b"", problem=None)


class GeminiCli:
    def __init__(self) -> None:
        self._open: dict[tuple[str, ...], _Call] = {}
        self._last: LRUCache[str, tuple[str, ...]] = LRUCache(4096)
        """The newest call of each session that has log events. The spans of these sessions add nothing."""

    @staticmethod
    def fits(item: Item) -> bool:
        return "gemini-cli" in (item.scope, item.service)

    def take(self, item: Item) -> Iterator[Entry]:
        key = (item.session, label(item.get("prompt_id")), label(item.get("role")))
        if item.name == "gemini_cli.api_request":
            earlier = self._open.pop(key, None)
            self._open[key], self._last[item.session] = _Call(item), key
            if earlier and earlier.request.started != item.started:
                yield earlier.entry
            if len(self._open) > _MOST_OPEN:
                yield self._open.pop(next(iter(self._open))).entry
        elif item.name == DETAILS:
            call = self._open.get(self._last.get(item.session, ()))
            if call and not call.details:
                call.details = item
        elif item.name in ("gemini_cli.api_response", "gemini_cli.api_error") and key in self._open:
            yield _answered(self._open.pop(key).entry, item)
        elif item.name == "llm_call" and item.session not in self._last:
            yield _entry(item, item, item.get("gen_ai.input.messages"))

    def waiting(self) -> list[Entry]:
        return [replace(call.entry) for call in self._open.values() if call.details]


def _entry(item: Item, details: Item | None, history: Any) -> Entry:
    system = [as_text(part.get("content")) for part in genai.instructions(details)] if details else []
    contents = parsed(history)
    if not isinstance(contents, list):
        contents = []
    request: Json = {"contents": contents, "session_id": item.session}
    if system:
        request["systemInstruction"] = {"parts": [{"text": text} for text in system]}
    if isinstance(tools := parsed(item.get("gen_ai.tool.definitions")), list):
        request["tools"] = tools
    # GEMINI.md may be in the first message.
    is_cut = any(_CUT_MARK in text for text in [*system, as_text(contents[:1])])
    is_whole = system and contents and not is_cut
    entry = entry_of(item, Content(request=request, url="", unseen="" if is_whole else _NOT_WHOLE))
    # The name that its spans give every agent is the program's own.
    return replace(entry, agent="", headers=[("user-agent", "GeminiCLI"), (STATED_ROLE, label(item.get("role")))])


def _answered(entry: Entry, item: Item) -> Entry:
    if item.name == "gemini_cli.api_error":
        error = as_bytes({"error": {"message": as_text(item.get("error.message", "error"))}})
        return replace(entry, status=as_status(item.get("status_code")) or 500, reply=error, ended=item.started)
    chunks = parsed(item.get("response_text")) or []
    stream = b"".join(b"data: %b\n\n" % as_bytes(chunk) for chunk in (chunks if isinstance(chunks, list) else [chunks]))
    return replace(entry, status=200, reply=stream, ended=item.started)
