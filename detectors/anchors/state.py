"""What the anchor detector remembers, of one thread and of its agent."""

from dataclasses import dataclass
from functools import cached_property

from msgspec import Struct

from ...core.agent import PINNED, Sent
from ...core.digest import address
from ...core.persona import persona_name
from ...core.turn import Part, Subject, Turn
from ..base import Context
from .compare import Condition, Outcome, Places

HEALTHY = ("whole", "edited")
GRAVITY = {"whole": 0, "edited": 0, "truncated": 1, "demoted": 1, "replaced": 2, "lost": 2, "missing": 2}

# Slots that no part of a prompt has.
DECLARED = "declared:"
EXPECTED = "expected"
STANDING = "standing"
"""With no profile: the agent's standing text as a whole, in a session that began without it."""


def is_demand(slot: str) -> bool:
    """Whether a slot stands for text that is asked for, as opposed to text that was seen."""
    return slot == EXPECTED or slot.startswith((DECLARED, PINNED))


def is_file(slot: str) -> bool:
    return slot.startswith("file:")


class Whole(Struct, frozen=True):
    """The last turn on which an anchor was whole."""

    id: str
    number: int
    chars: int


class Watch(Struct, kw_only=True, omit_defaults=True):
    """One anchor, followed from turn to turn."""

    name: str
    text: str
    """The address of its last healthy text."""
    seen: str = ""
    """The address of what last stood in the slot."""
    largest: int = 0
    """Its greatest size, so that shrinking by steps adds up."""
    owners_size: int | None = None
    """The same for the owner's share of a file that began as a template."""
    role: str = "system"
    mend: str = ""
    about: Subject = ""
    persona: str | None = None
    mutable: bool = False
    switchable: bool = False
    doubt: int = 0
    condition: Condition = "whole"
    incidents: list[str] = []
    """The open findings about it, the newest last."""
    whole: Whole | None = None
    """Unset while the turn before is that turn, so that a healthy thread's state does not change."""
    inherited: bool = False
    """It comes from the agent. This thread has never had it."""
    cut_accepted: bool = False
    stand_in: bool = False
    """It appeared while another anchor was away, and may leave when that one returns."""

    # Only for the general rule.
    general: bool = False
    calm: int = 0
    """For how many runs it has stayed the same, counted as far as it matters."""
    late: bool = False
    """It appeared in mid-conversation."""
    proven: bool = False
    """`text` has stood long enough to be standing text."""
    varies: bool = False
    """A program fills in some of this section."""


class ThreadState(Struct, kw_only=True, omit_defaults=True):
    watches: dict[str, Watch] = {}
    since: float | None = None
    """When it began, or last got an anchor back."""
    folder: str = ""
    awaited: list[str] = []
    """The agent's slots that every turn so far has left out by design."""
    filled_in: list[str] = []
    """With no profile: the slots of the filled-in sections on the turn before."""


class Standing(Struct, kw_only=True, omit_defaults=True):
    """An anchor as the agent has it."""

    watch: Watch
    required: bool = False
    """A session that begins without it has lost it."""
    folder: str = ""


class Incident(Struct, kw_only=True, omit_defaults=True):
    thread: str
    """The one that opened it."""
    opened: float
    gravity: int
    shown: dict[str, Watch | None]
    """For each slot, what the finding shows there. That becomes the baseline if it is accepted."""
    personas: dict[str, str | None] = {}
    sections: list[Sent] = []
    """The same as `shown`, for a prompt that no profile knows."""
    one_run: bool = False
    """Its session began without the text and has not gone on, like a job that ran once."""


class SelfEdit(Struct):
    slot: str
    sentences: list[str]
    """The fingerprints of those that went."""


class Record(Struct, kw_only=True, omit_defaults=True):
    """With no profile: what the agent's sessions have agreed on. Sentences are kept as fingerprints."""

    sections: list[Sent] = []
    """Those of the last session that had the standing text."""
    sessions: int = 0
    confirmed: bool = False
    """They were seen on more than one run."""
    largest: int = 0
    fresh: list[str] = []
    """Sentences that only that session had."""
    left: list[str] = []
    filled_in: list[str] = []
    """Sentences that have left and come back."""
    just_changed: bool = False
    bare_run: int = 0
    """How many sessions in a row have begun without the standing text."""
    harmless_run: int = 0
    """The longest such run that ended by itself, with no incident."""


class AgentState(Struct, kw_only=True, omit_defaults=True):
    standing: dict[str, Standing] = {}
    sent: dict[str, tuple[Sent, str]] = {}
    """The current revision: each anchor, with a fingerprint that leaves out dates and ids."""
    record: Record | None = None
    incidents: dict[str, Incident] = {}
    self_edits: dict[str, SelfEdit] = {}
    accepted: dict[str, dict[str, Watch | None]] = {}
    """What the last accepted findings showed, for the threads that have yet to take it up."""
    waived: list[str] = []
    """Slots whose absence was accepted, until they are whole again."""
    pins_seen: list[str] = []
    writes: list[str] = []
    """The addresses of its last tool calls that may have changed an anchor."""


@dataclass(eq=False)
class Change:
    """How one anchor fares on this turn."""

    slot: str
    watch: Watch
    outcome: Outcome
    part: Part | None = None
    new: bool = False
    """The thread has not had this slot before."""
    by_agent: bool = False
    """The agent's own tool call made it."""

    @property
    def condition(self) -> Condition:
        return self.outcome.condition

    @property
    def healthy(self) -> bool:
        return self.condition in HEALTHY

    @property
    def address(self) -> str:
        """Of what stands in the slot now."""
        return address(self.part.text) if self.part else ""

    @property
    def differs(self) -> bool:
        """Whether the thread sees this text in the slot for the first time."""
        return self.new or self.address != self.watch.seen


@dataclass
class Scene:
    """A turn with all that is remembered for it."""

    turn: Turn
    context: Context
    thread: ThreadState
    agent: AgentState
    restored: bool = False
    """An incident closed on this turn because its text is back."""

    @property
    def is_upgraded(self) -> bool:
        previous, version = self.context.previous or self.context.agent.previous, self.turn.record.version
        return previous is not None and bool(previous.version and version) and previous.version != version

    @property
    def begins(self) -> bool:
        return self.thread.since is None

    @property
    def starts_run(self) -> bool:
        """A person or a timer started this turn, so whatever a program looks up has been looked up anew."""
        return self.turn.record.kind != "tool_result"

    @cached_property
    def places(self) -> Places:
        return Places(self.turn)

    def watch(self, part: Part) -> Watch:
        """One that begins with this text."""
        kept = self.context.keep(part.text)
        return Watch(
            name=part.name,
            text=kept,
            seen=kept,
            largest=len(part.text),
            owners_size=part.owners_size,
            role=part.role,
            mend=part.mend,
            about=part.about,
            persona=persona_in(part),
            mutable=part.mutable,
            switchable=part.switchable,
            doubt=part.doubt,
            general=part.general,
        )


def persona_in(part: Part) -> str | None:
    if part.about == "notes":
        return None
    return persona_name(part.text, first_person=part.about != "rules")
