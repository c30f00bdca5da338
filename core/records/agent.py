"""An agent: what an operator runs and names, through all its sessions, restarts and upgrades."""

from typing import Literal, NamedTuple

from msgspec import Struct

from ..bodies.digest import short_id

type KnownBy = Literal["name", "harness", "folder", "guess"]
"""The operator's name; the harness's own; a coding harness's folder; or only the likeness of its calls."""

type Cause = Literal["operator", "agent", "upgrade", "harness", "unknown"]

type Notice = Literal["edited", "memory_emptied", "new_agent"]
"""Why the owner is told of a revision."""

NOTICE = "revision.created"
"""The type of the event that tells them."""

CAUSES = {
    "operator": "by the operator",
    "agent": "by the agent's own tool call",
    "upgrade": "with a harness upgrade",
    "harness": "by the harness",
    "unknown": "for a reason that the traffic does not show",
}


class AgentRecord(Struct, kw_only=True):
    """A row of the `agents` table."""

    id: str
    name: str
    known_by: KnownBy
    harness: str
    harness_name: str = ""
    """What its harness calls it."""
    host: str = ""
    """The machine on which it was first seen: as its harness names it, or else the caller's address or our node."""
    folder: str = ""
    """The working folder in which it was first seen."""


class Sent(Struct, frozen=True, array_like=True):
    """One anchor of a revision."""

    name: str
    address: str


class Change(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """What a revision did to one source. Sentences are given as fingerprints, so their text goes with their session."""

    name: str
    before: list[Sent] = []
    after: list[Sent] = []
    added: list[str] = []
    removed: list[str] = []
    filled: list[str] = []
    """Sentences that an earlier revision added, and that have turned out to be filled in by a program."""
    file: str = ""
    """The path on disk, where the file was seen to have changed too."""
    commit: str = ""
    """The commit that changed it, if git has one."""


class Revision(Struct, frozen=True, kw_only=True):
    kind: Literal["anchors", "harness", "memory"]
    """Whether the operator's text changed, or the harness's own text or version, or the agent's memory went."""
    cause: Cause
    changes: list[Change]
    version_before: str = ""
    """For an upgrade."""
    anchors: list[Sent] = []
    """All that the agent has from then on."""
    steady: list[str] = []
    """The fingerprints of their sentences, less those that are there to be rewritten."""


class Pin(NamedTuple):
    """A sentence that the operator wants in every main turn of an agent."""

    text: str
    after: float
    """The time of the agent's last turn before it was pinned."""


# How findings name the text that is required of an agent, as opposed to a slot of its prompt.
PINNED, DECLARED, MEANT, EXPECTED = "pinned:", "declared:", "meant:", "expected"


def is_requirement(slot: str) -> bool:
    return slot == EXPECTED or slot.startswith((DECLARED, PINNED, MEANT))


def pin_slot(text: str) -> str:
    """The name by which findings refer to a pinned sentence."""
    return PINNED + short_id(text)


def agent_id_of(*known_by: object) -> str:
    return short_id("agent", *known_by)[:12]
