"""The ledger: for each source, the sentences that it has sent, as fingerprints, and which of them are standing."""

from collections.abc import Callable, Mapping
from functools import lru_cache

from msgspec import Struct, json

from ...core.records.turn import Subject
from ...core.texts.fingerprints import by_fingerprint
from .prompt import PartName

type Ledger = dict[str, Entry]
type TextAt = Callable[[str], str]
"""Gives the text at an address. It is empty once the session that sent it has been deleted."""


class Line(Struct, frozen=True, array_like=True):
    """What is known of one sentence."""

    size: int
    section: str
    wait: int
    """For how many more runs it must stay before it is standing. `NEVER` for text that is filled in."""


def pack(lines: Mapping[str, Line]) -> str:
    return json.encode(lines).decode()


@lru_cache(maxsize=128)
def _unpack(packed: str) -> dict[str, Line]:
    return json.decode(packed or "{}", type=dict[str, Line])


class Whole(Struct, frozen=True, array_like=True):
    """The last turn that had all of some text, and the size of its prompt."""

    id: str
    chars: int


class Entry(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """One source, as it last stood when nothing was wrong with it."""

    parts: list[PartName]
    packed: str = ""
    """Its `lines`. Most turns change none, and one string is far cheaper to load and store than hundreds of records."""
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
    def lines(self) -> Mapping[str, Line]:
        """Under the sentences' fingerprints, in order."""
        return _unpack(self.packed)

    def wording(self, text_at: TextAt) -> dict[str, str]:
        """Its sentences under their fingerprints. They only refine a verdict, which never needs them."""
        found: dict[str, str] = {}
        for part in self.parts:
            found |= by_fingerprint(text_at(part.address))
        return found
