"""Reads what an export will hold, before it is written: whose names it declares, and what will be masked or stay."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from ..core import rawjson
from ..core.errors import DecodeError
from ..core.text import counted, listed
from ..store.database import Connection
from ..store.selection import Selection
from . import people
from .privacy import KINDS, Privacy

_STRING = re.compile(rb'"(?:[^"\\]++|\\.)*+"')
_MOST_NAMES = 2000
_SHOWN = 30


@dataclass
class Preview:
    masked: list[str]
    """Such as "3 secrets"."""
    names: list[str]
    staying: list[str]

    def lines(self) -> list[str]:
        return [
            f"Will be masked: {', '.join(self.masked) or 'nothing was found'}.",
            f"Names that will be masked: {listed(self.names, _SHOWN) if self.names else 'none'}.",
            f"Looks personal, and will stay: {listed(self.staying, _SHOWN) if self.staying else 'nothing was found'}.",
        ]


def learn_names(connection: Connection, selection: Selection, privacy: Privacy) -> None:
    """Have the names that the chosen calls declare masked wherever they stand."""
    if not privacy.raw:
        privacy.add_names(declared_names(_texts(connection, selection)))


def declared_names(texts: Iterator[str]) -> list[str]:
    found: dict[str, None] = {}
    for text in texts:
        if len(found) < _MOST_NAMES:
            found |= dict.fromkeys(name for name in people.declared_in(text) if people.parts_of(name))
    return list(found)


def preview(connection: Connection, selection: Selection, privacy: Privacy) -> Preview:
    """Call `learn_names` first. What stays is looked for in the start and end of each message and reply."""
    trial = privacy.afresh()
    for text in _texts(connection, selection):
        trial.label(text)
    masked = [counted(count, KINDS[kind]) for kind, count in trial.found().items() if kind != "name"]
    personas = [session["persona"] or "" for session in selection.iter_sessions(connection)]
    said = (text for turn in selection.iter_turns(connection) for text in (turn.said, turn.reply) if text)
    staying = [words for words in people.looking_personal(said, personas) if trial.label(words) == words]
    return Preview(masked, privacy.names, staying)


def _texts(connection: Connection, selection: Selection) -> Iterator[str]:
    for piece in selection.iter_pieces(connection):
        yield from strings_in(piece)


def strings_in(piece: bytes) -> Iterator[str]:
    """A piece is cut from a body between two values, so it need not be JSON by itself."""
    for string in _STRING.findall(piece):
        if len(string) > 12:
            try:
                yield rawjson.loads(string)
            except DecodeError:
                yield string.decode(errors="replace")
