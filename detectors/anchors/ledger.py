"""The ledger: for each source, the sentences that it has sent, as fingerprints, and which of them are standing."""

from collections.abc import Callable

from msgspec import Struct

from ...core.turn import Subject
from .prompt import NEVER, PartName, by_fingerprint

type Ledger = dict[str, Entry]
type TextAt = Callable[[str], str]
"""Gives the text at an address. It is empty once the session that sent it has been deleted."""


class Line(Struct, frozen=True, array_like=True):
    """What is known of one sentence."""

    size: int
    section: str
    wait: int
    """For how many more runs it must stay before it is standing. `NEVER` for text that is filled in."""


class Whole(Struct, frozen=True, array_like=True):
    """The last turn that had all of some text, and the size of its prompt."""

    id: str
    chars: int


class Entry(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """One source, as it last stood when nothing was wrong with it."""

    parts: list[PartName]
    lines: dict[str, Line]
    role: str = "system"
    mend: str = ""
    about: Subject = ""
    persona: str | None = None
    identity: str = ""
    uncertain: list[str] = []
    eroded: int = 0
    """How much standing text has left by steps, less what has been added since."""
    before_erosion: Whole | None = None
    left: list[str] = []
    """Sentences and sections that have come and gone."""
    may_be_cut: bool = False
    """The operator has accepted that the harness cuts it."""
    sessions_wanted: int = 0
    """In an agent's ledger: how many more sessions must begin with it before all have to."""

    @property
    def name(self) -> str:
        return self.parts[0].name

    @property
    def has_own_text(self) -> bool:
        return any(line.wait != NEVER for line in self.lines.values())

    def wording(self, text_at: TextAt) -> dict[str, str]:
        """Its sentences under their fingerprints. They only refine a verdict, which never needs them."""
        found: dict[str, str] = {}
        for part in self.parts:
            found |= by_fingerprint(text_at(part.address))
        return found
