"""OpenTelemetry's traces and logs, a batch to a record. Each convention or emitter has a file here."""

from collections.abc import Container, Iterator
from dataclasses import replace
from pathlib import Path

from cachetools import LRUCache

from ...entry import MALFORMED, Entry, Skip
from ..base import RecordReader
from ..shapes import Json
from . import genai, items, langfuse, openinference, openllmetry
from .claude_code import ClaudeCode
from .content import NOT_CAPTURED, Content, entry_of
from .gemini_cli import GeminiCli
from .items import Item
from .message_events import CHOICE, ROLES, Gathering

_CONVENTIONS = (openinference, langfuse, openllmetry, genai)
_REMEMBERED = 4096
_MALFORMED = "a span or log record has a part that is missing or of the wrong type"


class Otlp(RecordReader):
    def __init__(self, path: Path) -> None:
        super().__init__(path)
        self._harnesses = (ClaudeCode(), GeminiCli())
        self._gathering: LRUCache[str, Gathering] = LRUCache(_REMEMBERED)
        self._shown: LRUCache[str, bool] = LRUCache(_REMEMBERED)
        """Spans whose calls came with content."""
        self._empty: LRUCache[str, Item] = LRUCache(_REMEMBERED)
        """Spans that came with none, which their log events may yet bring."""
        self._has_logs = self._has_calls = False

    @staticmethod
    def fits(record: Json) -> bool:
        return not record.keys().isdisjoint(("resourceSpans", "resourceLogs", "resourceMetrics"))

    def take(self, record: Json, index: int) -> Iterator[Entry | Skip]:
        if record and not self.fits(record):
            yield Skip("it is no batch of OpenTelemetry's", index)
        found: list[Item] = []
        for parts in items.unpacked(record):
            try:
                found.append(items.item(*parts, index))
            except MALFORMED:
                yield Skip(_MALFORMED, index, calls=1)
        # A span ends after those inside it. Taken by their start, the outer of two that report one call comes first.
        found.sort(key=lambda item: (item.started or 0) if item.is_span else 0)
        for position, item in enumerate(found):
            try:
                entries = list(self._calls(item, position))
            except MALFORMED:
                yield Skip(_MALFORMED, index, calls=1)
                continue
            self._has_calls |= bool(entries)
            self._has_logs |= not item.is_span
            yield from entries

    def unanswered(self, but: Container[str | None] = ()) -> list[Entry]:
        """The calls whose requests are whole, less those with these ids."""
        return [entry for harness in self._harnesses for entry in harness.waiting() if entry.id not in but]

    def waiting(self) -> Iterator[Entry | Skip]:
        unanswered = self.unanswered()
        yield from unanswered
        for call in self._gathering.values():
            yield Skip("a call's events end with no reply, so some may be missing", call.first.index, calls=1)
        if not (self._has_calls or unanswered or self._gathering):
            yield Skip("its telemetry holds no model call")

    def _calls(self, item: Item, position: int) -> Iterator[Entry]:
        if harness := next((harness for harness in self._harnesses if harness.fits(item)), None):
            yield from harness.take(item)
        elif item.name in ROLES:
            call = self._gathering.setdefault(item.span, Gathering(item, may_lack_start=not self._has_logs))
            call.add(item, position)
        elif item.name == CHOICE:
            if answered := self._gathering.pop(item.span, None):
                yield self._entry(replace(answered.first, ended=item.started), answered.content(item))
        elif convention := next((convention for convention in _CONVENTIONS if convention.is_call(item)), None):
            content = convention.content(item)
            if not (content.unseen == NOT_CAPTURED and self._is_shown_elsewhere(item)):
                yield self._entry(item, content)

    def _is_shown_elsewhere(self, item: Item) -> bool:
        if item.span in self._gathering and not item.error:
            return True
        return item.span in self._shown or item.parent in self._shown

    def _entry(self, item: Item, content: Content) -> Entry:
        if not item.span:
            return entry_of(item, content)
        if not content.unseen:
            self._shown[item.span] = True
        elif content.unseen == NOT_CAPTURED and item.is_span:
            self._empty[item.span] = item
        if not item.is_span and (span := self._empty.get(item.span)):
            # With its span's start and reply id, the auditor puts this record in the place of that one.
            item = replace(item, attributes=span.attributes | item.attributes, started=span.started, ended=span.ended)
        return entry_of(item, content)


READERS = (Otlp,)
