"""A turn: a call as a harness profile reads it, and what is remembered of it afterwards."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

from msgspec import Struct

from .call import Call, Reply
from .exchange import UNSEEN

if TYPE_CHECKING:
    from .meant import Meant

type Role = Literal["main", "subagent", "side"]
type Kind = Literal["human", "heartbeat", "scheduled", "tool_result", "agent"]
type State = Literal["anchored", "degraded", "lost", "guarded", "plain", "unknown"]
type Owner = Literal["operator", "harness", "agent"]
type Subject = Literal[
    "name", "character", "rules", "notes", "style", "skills", "invoked skill", "hook", "subagent", ""
]

HEALTHY = ("whole", "omitted")
"""The conditions in a turn's lanes that show no loss."""
_OWNERS_LEAST = 40


class Part(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """A stretch of the prompt in effect. The operator's parts are the anchors."""

    name: str
    text: str
    owner: Owner = "harness"
    role: str = "system"
    slot: str = ""
    """Names the anchor's place, the same on every turn."""
    mend: str = ""
    """What to do when this anchor goes. It holds no captured text: write `{name}`, or `{key}` for the slot's end."""
    cut: bool = False
    """The harness says, or its limit shows, that it sent only some of the text."""
    mutable: bool = False
    """A template or notes that the agent is meant to rewrite, so new text here is an edit."""
    doubt: int = 0
    """How many leading characters may be the harness's own."""
    general: bool = False
    """Counted as the operator's only because no profile knows better."""
    section: tuple[str, ...] = ()
    """For such a part, the titles of the sections that it stands in."""
    about: Subject = ""
    """What the harness keeps in this slot, or what its title suggests."""
    replaces_stock: bool = False
    """It stands in place of the harness's own prompt, which comes back when it goes."""
    holds_files: bool = False
    """Text of the harness that the operator's files are pasted into, so that they go when it does."""
    switchable: bool = False
    """One of several styles or modes that the operator chooses between, so a switch is an edit."""
    owners_size: int | None = None
    """For a file that began as the harness's template, how many of its characters are not the template's."""
    template: frozenset[str] = frozenset()
    """The sentences that are."""
    per_call: bool = False
    """A line of the harness's for the provider, such as for billing, which differs on every call."""
    read_by: tuple[str, ...] = ()
    """The hosts that know such a line, and leave it out of their cache. `mend` says how to drop it for others."""

    @property
    def is_template(self) -> bool:
        """Whether it is the harness's template, with next to nothing of the owner's in it."""
        return self.owners_size is not None and self.owners_size < _OWNERS_LEAST


class Definition(NamedTuple):
    """The part of a subagent's prompt that its definition supplies."""

    text: str
    mend: str


class ControlToken(NamedTuple):
    """A word that a model writes for the harness, not for a person."""

    text: str
    harness: str = ""
    """The title of the harness that strips it from a reply."""
    means: Literal["idle", "silence", ""] = ""
    """That a timer found nothing to do, or that a message needs no answer."""


@dataclass(frozen=True, kw_only=True)
class Traits:
    """What holds for every thread of a harness."""

    title: str = ""
    nests: bool = False
    """It may run inside another harness. It then shows only in its prompt, so a thread stays its own without that."""
    has_persona: bool = False
    """Its agents are always someone, whether or not the prompt names them."""


@dataclass(slots=True, kw_only=True)
class Reading:
    """What a profile makes of a call."""

    harness: str
    version: str = ""
    inside: str = ""
    """The harness whose requests carry this one's, when harnesses nest."""
    traits: Traits = Traits()
    general: bool = False
    """No profile knew the call, so the general rule read it."""
    fixed_at_launch: bool = False
    """The operator's flags cannot change while the harness runs, so a change shows that it was started again."""
    role: Role = "main"
    purpose: str = ""
    """What a side call is for."""
    session_key: str = ""
    """The harness's own id for the conversation."""
    agent: str = ""
    """Parts threads that look alike: the agent's name, or a subagent's id."""
    home: str = ""
    """For a harness that names its agents, what tells this one from every other: its name, host and workspace."""
    host: str = ""
    """The machine that the harness says it runs on."""
    installation: str = ""
    """Parts agents that share a folder: another machine's, or one that loads no rule files by default."""
    parts: list[Part] = field(default_factory=list)
    definition: Definition | None = None
    """For a subagent. It is the operator's text if the tool call that started it names one of theirs."""
    omitted: frozenset[str] = frozenset()
    """Slots that this turn leaves out by design."""
    emptied: dict[str, str] = field(default_factory=dict)
    """Slots that the traffic shows to hold none of the operator's text, each with the reason, if it gives one."""
    expected: Part | None = None
    """An anchor that the traffic shows should be here and is not."""
    expected_from: str = ""
    """The harness that should have sent it."""
    expected_because: str = ""
    summary: str = ""
    """The summary that stands in for compacted history."""
    reset: bool = False
    """The person asked for a new conversation."""
    after_reset: bool = False
    """The request holds the record of the command with which they did."""
    can_rewind: bool = False
    """The person can go back to before their first message, under the same session id."""
    replays_prompt: str = ""
    """What else it takes to mend a launch flag, where the harness replays the prompt that a session began with."""
    reset_commands: tuple[str, ...] = ()
    """What a person types to ask for one."""
    control_tokens: tuple[ControlToken, ...] = ()
    tools_deferred: bool = False
    """Tools may leave the list without being gone, since the model can search for them."""
    kind: Kind = "human"
    trigger: Kind = "human"
    """What started the run; differs from `kind` on the turns that return tool results."""
    said: str = ""
    """The message that started the run, without the harness's framing."""
    framed: str = ""
    """That message as it was sent."""
    also_said: str = ""
    """A person's message that came in the same run as a heartbeat, and is still unanswered."""
    unaddressed: bool = False
    """That message was written to a group, not to the agent."""

    def lasting(self, texts: Iterable[str]) -> list[str]:
        """These blocks of the prompt, less those that differ on every call."""
        per_call = {part.text for part in self.parts if part.per_call}
        return [text for text in texts if text not in per_call]

    @property
    def anchors(self) -> list[Part]:
        return [part for part in self.parts if part.owner == "operator"]


class TurnRecord(Struct, kw_only=True):
    """A row of the `turns` table."""

    id: str
    time: float
    session: str | None = None
    thread: str | None = None
    number: int = 0
    """The position among the session's main turns. Other turns take the number of the main turn before them."""
    role: Role = "main"
    purpose: str = ""
    parent: str | None = None
    link: str = ""
    """The evidence that put the turn in its thread."""
    kind: Kind = "human"
    harness: str = ""
    version: str = ""
    model: str = ""
    session_key: str = ""
    agent: str = ""
    """The harness's own name for the agent, or a subagent's id."""
    agent_id: str | None = None
    """The agent that it belongs to. A subagent's turn and a side call take that of their session."""
    own_agent: str | None = None
    """The one that the wire shows, before people have merged agents or moved sessions."""
    named: str = ""
    """The operator's name for that agent."""
    origin: str = ""
    """A fingerprint of the node, address, program and credential that the call came from."""
    via: str = ""
    """The proxy, a capture, or the kind of record that it was rebuilt from."""
    unseen: str = ""
    """Why that record does not show the whole prompt, and what would."""
    revision: str | None = None
    """The agent's revision that was first sent on this turn, if one was."""
    incidents: list[str] = []
    """The anchor findings that hold on this turn, whichever session opened them."""
    agent_memory: str = ""
    """The address of what the detectors know of the agent after this turn."""
    persona: str | None = None
    state: State = "plain"
    lanes: dict[str, str] = {}
    """Each anchor's name and its condition on this turn."""
    marks: list[str] = []
    """What changed since the turn before: compaction, fork, upgrade, model, retry, handoff, gap."""
    notable: bool = False
    """A timeline may not fold this turn away."""
    chars: int = 0
    tokens: int = 0
    estimated: bool = True
    messages: int = 0
    tools: int = 0
    prompt: str = ""
    """The address of the list of parts."""
    memory: str = ""
    """The address of the detectors' state after this turn."""
    opening: str = ""
    """Two fingerprints with a dot between: of who the prompt says is speaking, and of all its anchors."""
    summary: str = ""
    """A fingerprint of the compaction summary."""
    sketch: bytes = b""
    """Fingerprints of the last messages."""
    said: str = ""
    reply: str | None = None
    calls: list[str] = []
    """The tools that the reply called."""
    ended: float | None = None
    error: str | None = None
    signatures: list[str] = []
    """What the reply showed: kinds of finding, and who held the first person (p1, p2, h1 or h2)."""
    idle: dict[str, Any] = {}
    """The run that this turn belongs to, and its `finding` once it is called a loop."""
    input_tokens: int | None = None
    output_tokens: int | None = None
    cached_tokens: int | None = None

    @property
    def has_failed(self) -> bool:
        """Whether the provider gave an error, as opposed to a capture that left the reply out."""
        return bool(self.error) and self.error not in UNSEEN


@dataclass(slots=True)
class Turn:
    """What a detector is shown."""

    call: Call
    reading: Reading
    record: TurnRecord
    reply: Reply | None = None
    live: bool = False
    """Seen by the proxy, not read from a file."""
    folder: str = ""
    """The harness's working folder, on the first turn of a thread."""
    meant: "Meant | None" = None
    """What its prompt was meant to hold, if that could be seen."""

    @property
    def is_to_person(self) -> bool:
        """Whether a person, and not a timer or another agent, is waiting on this turn."""
        return self.record.role == "main" and self.reading.trigger == "human" and not self.record.idle.get("from_agent")
