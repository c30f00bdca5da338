"""What the anchor detector remembers of a thread and of its agent."""

from dataclasses import dataclass

from msgspec import Struct

from ...core.records.agent import Sent
from ...core.records.turn import Turn, TurnRecord
from ..base import Context
from .ledger import Entry, Ledger, Whole
from .prompt import Prompt
from .verdict import Condition


class Incident(Struct, kw_only=True, omit_defaults=True):
    thread: str = ""
    """In the agent's copy, the one that opened it."""
    opened: float = 0
    conditions: dict[str, Condition]
    """Of each source and requirement that it is about."""
    shown: dict[str, Entry] = {}
    """What stood in those sources' slots. That becomes the baseline if it is accepted."""
    fingerprint: str = ""
    """Of that, and of what it is about. An acceptance names it."""
    persona: str | None = None
    """Whose text went."""
    folder: str = ""
    whole: Whole | None = None
    is_one_run: bool = False
    """Its session began without the text and has not gone on, like a job that ran once."""


class ThreadMemory(Struct, kw_only=True, omit_defaults=True):
    ledger: Ledger = {}
    seen: dict[str, str] = {}
    """A fingerprint of the text that it last had, for each source that it has had and each requirement that it met."""
    incidents: dict[str, Incident] = {}
    began: float = 0
    since: float | None = None
    """When it began, or last got an anchor back."""
    folder: str = ""
    subagent: str = ""
    """The operator's name for the subagent whose thread it is."""
    harness_seen: str = ""
    """A fingerprint of the harness's version and wording on its last turn."""
    notes_seen: str = ""
    """A fingerprint of the agent's own memory, as this thread last had it."""


class Recorded(Struct, frozen=True, array_like=True):
    """A source as the history last had it. Fingerprints are joined by spaces, which is cheaper to load than a list."""

    parts: list[Sent] = []
    marks: str = ""
    steady: str = ""
    """Those that are not there to be rewritten."""
    removed: str = ""
    """With no profile, the last that the history shows as removed, so that it can show their return."""


class Notes(Struct, frozen=True, array_like=True):
    """The memory that an agent keeps for itself, as it was last sent."""

    parts: list[Sent]
    marks: str
    session_key: str


class Layout(Struct, frozen=True, array_like=True):
    """The harness's own text on one kind of turn."""

    wording: str
    parts: list[Sent]


class HarnessMemory(Struct, kw_only=True, omit_defaults=True):
    version: str = ""
    layouts: dict[str, Layout] = {}
    varying: list[str] = []
    """Sections and sentences that have changed under this version."""
    switches: list[str] = []
    """The last changes of version."""


class AgentMemory(Struct, kw_only=True, omit_defaults=True):
    ledgers: dict[str, Ledger] = {}
    """The rule files of each folder, and under `EVERYWHERE` the other sources."""
    sessions: int = 0
    """Counted as far as it matters."""
    bare_sessions: int = 0
    """With no profile: how many in a row have begun without its standing text."""
    harmless_bare_sessions: int = 0
    """The longest such run that was short and ended by itself."""
    incidents: dict[str, Incident] = {}
    waived: list[str] = []
    """Sources and requirements whose absence was accepted, until they are back."""
    recorded: dict[str, Recorded] = {}
    harnesses: dict[str, HarnessMemory] = {}
    notes: dict[str, Notes] = {}
    """For each folder."""
    self_edits: dict[str, tuple[str, list[str]]] = {}
    """For each open finding, the source and the sentences that the agent took out of it."""
    delegations: list[tuple[str, str]] = []
    """A fingerprint of each of the last tasks that it gave to a named subagent, and that name."""
    writes: list[str] = []
    """The addresses of its last tool calls that may have changed an anchor."""


@dataclass
class Situation:
    """A turn with all that is remembered for it."""

    turn: Turn
    prompt: Prompt
    context: Context
    thread: ThreadMemory
    agent: AgentMemory

    @property
    def begins(self) -> bool:
        return self.thread.since is None

    @property
    def starts_run(self) -> bool:
        """A person or a timer started this turn, so whatever a program looks up has been looked up anew."""
        return self.turn.record.kind != "tool_result"

    @property
    def is_upgraded(self) -> bool:
        previous = self.context.previous or self.context.agent.previous
        if previous is None or not previous.version or not self.turn.record.version:
            return False
        return previous.version != self.turn.record.version

    def has_had(self, key: str) -> bool:
        """False for what the thread only knows from its agent."""
        return key in self.thread.seen


def whole_on(turn: TurnRecord | None) -> Whole | None:
    return Whole(turn.id, turn.chars) if turn else None
