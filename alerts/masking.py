"""Takes the personal details out of an alert, as a default export does."""

import logging
from collections.abc import Callable, Mapping
from typing import Any

from ..core.datadir import DataDir
from ..core.private import people
from ..core.private.cuts import without_cut_words
from ..core.private.pseudonyms import Pseudonyms, stored_key
from ..core.settings import Settings
from ..store import quotes
from ..store.database import Connection
from .message import OWN_FIELDS, Event, without_captured_text

_OWN_EVIDENCE = ("last_whole_turn", "threads")

log = logging.getLogger(__name__)


def masked(
    connection: Connection, settings: Settings, events: list[Event], agents: Mapping[str, str]
) -> tuple[list[Event], dict[str, str]]:
    """The events and the agents' names."""
    try:
        return _masked(connection, settings, events, agents)
    except Exception as error:  # The alert matters more than its quotes, as when a full disk leaves no key.
        log.warning("an alert goes without its captured text, which could not be masked: %s", type(error).__name__)
        return [without_captured_text(event) for event in events], {}


def _masked(
    connection: Connection, settings: Settings, events: list[Event], agents: Mapping[str, str]
) -> tuple[list[Event], dict[str, str]]:
    """People are those of the settings, and those that the quoted turns declare."""
    key = stored_key(DataDir(settings.data_dir))
    ids = {id for event in events for id in quotes.turns_around(connection, event["data"])}
    personas = [event["data"]["persona"] for event in events if event["data"]["persona"]]
    declared = people.named_in(lambda: quotes.texts_of(connection, ids), personas)
    pseudonyms = Pseudonyms(key, [*settings.mask_names, *declared], personas)

    def mask(text: str) -> str:
        return without_cut_words(pseudonyms.mask(text))

    shown = []
    for event in events:
        finding = quotes.without_notes(connection, event["data"], key)
        shown.append(event | {"data": _value(finding, mask)})
    return shown, {id: mask(name) for id, name in agents.items()}


def _value(value: Any, mask: Callable[[str], str], name: str = "") -> Any:
    if name in OWN_FIELDS or name in _OWN_EVIDENCE:
        return value
    if isinstance(value, dict):
        return {inner: _value(child, mask, inner) for inner, child in value.items()}
    if isinstance(value, list):
        return [_value(child, mask) for child in value]
    return mask(value) if isinstance(value, str) else value
