"""What a detector is, and what it may ask for. Detectors do no I/O."""

from collections.abc import Collection, Sequence
from typing import Any, NamedTuple, Protocol

from ..core.records.agent import AgentRecord, Notice, Pin, Revision
from ..core.records.finding import Report
from ..core.records.turn import Turn, TurnRecord
from ..core.settings import Anchor, Settings


class Declared(NamedTuple):
    """A declared anchor as it stands now."""

    anchor: Anchor
    text: str
    changed: float
    """When its file was last written."""


class Agent(Protocol):
    """A detector's view of the agent that a thread belongs to. Its findings are the agent's, not one thread's."""

    state: dict[str, Any]
    """The detector's own memory of this agent. The addresses in it do not keep their texts in the store."""

    @property
    def record(self) -> AgentRecord: ...

    @property
    def previous(self) -> TurnRecord | None:
        """The agent's main turn before this one, in any session."""

    def inherited(self) -> dict[str, Any]:
        """On the first turn after a reset, the detector's state in the session that the same process ran before."""

    def names(self) -> Collection[str]:
        """What the operator may call it."""

    def pins(self) -> Sequence[Pin]: ...

    def last_anchored(self) -> TurnRecord | None:
        """Its last main turn that had all its anchors."""

    def last_turn_of(self, thread: str) -> TurnRecord | None: ...

    def open(self, report: Report) -> str:
        """Returns the finding's id."""

    def extend(self, finding: str) -> None:
        """Note that the condition holds on this turn. A finding that was closed opens again."""

    def resolve(self, finding: str) -> None: ...

    def is_stored(self, finding: str) -> bool:
        """A finding goes when its session is deleted."""

    def accepted(self, finding: str) -> bool:
        """Whether the operator had accepted it before this turn."""

    def accepted_as(self, shown: str, opened: float) -> bool:
        """Whether, between that time and this turn, they had accepted a finding with this `shown` in its evidence."""

    def revise(self, revision: Revision, notice: Notice | None = None) -> None:
        """Record that this turn is the first to show a change of the prompt, and why its owner should hear of it."""

    def text(self, address: str) -> str:
        """Empty if the text has been deleted."""


class Context(Protocol):
    """A detector's view of one thread."""

    settings: Settings
    state: dict[str, Any]
    """The detector's own memory of this thread: small, and fit for JSON."""
    previous: TurnRecord | None
    """The turn that this one follows."""
    agent: Agent

    def open(self, key: str, report: Report) -> None:
        """Open an incident under a key of the detector's choice, or extend the one that is open under it."""

    def share(self, key: str, report: Report, finding: str | None) -> str:
        """Like `open`, for an incident that spans threads: join `finding` if it is open, and keep its text current.

        Returns the finding's id.
        """

    def released(self, finding: str) -> bool:
        """Whether a person or the cool-down has released this loop."""

    def recent(self) -> Sequence[TurnRecord]:
        """The last 40 turns of all sessions before this one, newest first."""

    def turns_of(self, threads: Collection[str]) -> Sequence[TurnRecord]:
        """The last 40 turns of these threads before this one, newest first."""

    def just_before(self, within: float) -> Sequence[TurnRecord]:
        """The last few turns of the last seconds from this turn's origin, side calls aside. Newest first."""

    def passed_on(self, within: float) -> Sequence[TurnRecord]:
        """Turns of the last seconds, in any session, whose reply this turn's message may hold. Newest first."""

    def extend(self, key: str) -> None:
        """Note that the condition still holds."""

    def resolve(self, key: str) -> None:
        """Close the incident, if one is open under this key."""

    def is_open(self, key: str) -> bool: ...

    def accepted(self, key: str) -> bool:
        """Whether the operator has accepted the change that this incident is about."""

    def note(self, report: Report) -> None:
        """Record a finding that is over as soon as it is made."""

    def keep(self, text: str) -> str:
        """Store a text too large for the state, and return its address."""

    def text(self, address: str) -> str: ...

    def declared(self) -> Sequence[Declared]: ...


class Detector:
    """Told of each request and each reply of main and subagent threads."""

    name: str
    priority = 500
    """The lowest runs first. The default is after the built-in ones, which set the turn's state and persona."""
    version = 1
    """Raise it when the state's layout changes: older state is then dropped."""

    def on_request(self, turn: Turn, context: Context) -> None:
        pass

    def on_reply(self, turn: Turn, context: Context) -> None:
        pass
