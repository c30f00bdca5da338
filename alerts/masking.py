"""Takes the personal details out of an alert, as a default export does."""

import logging
from collections.abc import Callable
from typing import Any

from ..core.private import people
from ..core.private.cuts import without_cut_words
from ..core.private.pseudonyms import Pseudonyms, stored_key
from ..core.processes.datadir import DataDir
from ..core.records.agent import NOTICE
from ..core.settings import Settings
from ..store.engine.database import Connection
from ..store.reading import quotes
from ..store.sending import notices
from . import message, notice
from .message import OWN_FIELDS, Event

_OWN_EVIDENCE = ("last_whole_turn", "threads")

log = logging.getLogger(__name__)


def masked(connection: Connection, settings: Settings, events: list[Event]) -> list[Event]:
    try:
        return _masked(connection, settings, events)
    except Exception as error:  # The alert matters more than its quotes, as when a full disk leaves no key.
        log.warning("an alert goes without its captured text, which could not be masked: %s", type(error).__name__)
        return [without_captured_text(event) for event in events]


def without_captured_text(event: Event) -> Event:
    if event["type"] == NOTICE:
        return notice.without_captured_text(event)
    return message.without_captured_text(event)


def _masked(connection: Connection, settings: Settings, events: list[Event]) -> list[Event]:
    """People are those of the settings, and those that the quoted turns declare."""
    key = stored_key(DataDir(settings.data_dir))
    ids: set[str] = set()
    shown: list[Any] = []
    for event in events:
        if event["type"] == NOTICE:
            quoted = notices.turns_quoted(connection, event["data"])
            shown.append(quotes.notice_without_notes(connection, event["data"], quoted, key))
        else:
            quoted = quotes.turns_around(connection, event["data"])
            shown.append(quotes.without_notes(connection, event["data"], key))
        ids.update(quoted)
    personas = [event["data"]["persona"] for event in events if event["data"]["persona"]]
    declared = people.named_in(lambda: quotes.texts_of(connection, ids), personas)
    pseudonyms = Pseudonyms(key, [*settings.mask_names, *declared], personas)

    def mask(text: str) -> str:
        return without_cut_words(pseudonyms.mask(text))

    return [event | {"data": _value(data, mask)} for event, data in zip(events, shown, strict=True)]


def _value(value: Any, mask: Callable[[str], str], name: str = "") -> Any:
    if name in OWN_FIELDS or name in _OWN_EVIDENCE:
        return value
    if isinstance(value, dict):
        return {inner: _value(child, mask, inner) for inner, child in value.items()}
    if isinstance(value, list):
        return [_value(child, mask) for child in value]
    return mask(value) if isinstance(value, str) else value
