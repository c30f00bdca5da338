"""Reads what an export will hold, before it is written: whose names it declares, and what will be masked or stay."""

from collections.abc import Iterator
from dataclasses import dataclass

from ..core.private import people
from ..core.private.strings import strings_in
from ..core.texts.text import counted, listed
from ..store.engine.database import Connection
from ..store.reading import quotes
from ..store.reading.selection import Selection
from .privacy import KINDS, Privacy

_SHOWN = 30
_UNKNOWN = "This is no all-clear: secrets and details that fit no pattern stay, and cannot be listed here."


@dataclass
class Preview:
    masked: list[str]
    """Such as "3 secrets"."""
    names: list[str]
    staying: list[str]
    scope: str
    """What is withheld, in a sentence."""
    caveat: str = _UNKNOWN

    def lines(self) -> list[str]:
        return [
            f"Will be masked: {', '.join(self.masked) or 'no pattern matched'}. {self.scope}",
            f"Names that will be masked: {listed(self.names, _SHOWN) if self.names else 'none'}.",
            f"Will stay: {listed([*self.staying[:_SHOWN], 'all other text'], _SHOWN + 1)}. {self.caveat}",
        ]


def learn_names(connection: Connection, selection: Selection, privacy: Privacy) -> None:
    """Have the names that the chosen sessions declare masked wherever they stand, in turns of other days too."""
    if privacy.raw:
        return
    sessions = list(selection.iter_sessions(connection))
    personas = {session["persona"] for session in sessions if session["persona"]}
    quoted = {id for finding in selection.iter_findings(connection) for id in quotes.turns_around(connection, finding)}
    outside = sorted(id for id in quoted if not selection.holds(connection, id))

    def texts() -> Iterator[str]:
        for piece in selection.iter_pieces(connection, whole_sessions=True):
            yield from strings_in(piece)
        yield from quotes.texts_of(connection, outside)

    privacy.add_names(people.named_in(texts, personas), personas)


def preview(connection: Connection, selection: Selection, privacy: Privacy) -> Preview:
    """Call `learn_names` first. What stays is looked for in the start and end of each message and reply."""
    trial = privacy.afresh()
    for text in _texts(connection, selection):
        trial.label(text)
    masked = [counted(count, KINDS[kind]) for kind, count in trial.found().items() if kind != "name"]
    personas = [session["persona"] or "" for session in selection.iter_sessions(connection)]
    said = (text for turn in selection.iter_turns(connection) for text in (turn.said, turn.reply) if text)
    staying = [words for words in people.looking_personal(said, personas) if trial.label(words) == words]
    return Preview(masked, privacy.names, staying, privacy.scope)


def _texts(connection: Connection, selection: Selection) -> Iterator[str]:
    for piece in selection.iter_pieces(connection):
        yield from strings_in(piece)
