"""An agent: what an operator runs and names, through all its sessions, restarts and upgrades."""

from typing import Literal, NamedTuple

from msgspec import Struct

from .digest import short_id

type KnownBy = Literal["name", "harness", "folder", "guess"]
"""The operator's name; the harness's own; a coding harness's folder; or only the likeness of its calls."""

type Cause = Literal["operator", "agent", "upgrade"]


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


class Pin(NamedTuple):
    """A sentence that the operator wants in every main turn of an agent."""

    text: str
    after: float
    """The time of the agent's last turn before it was pinned."""


# How findings name the text that is required of an agent, as opposed to a slot of its prompt.
PINNED, DECLARED, EXPECTED = "pinned:", "declared:", "expected"


def is_requirement(slot: str) -> bool:
    return slot == EXPECTED or slot.startswith((DECLARED, PINNED))


def pin_slot(text: str) -> str:
    """The name by which findings refer to a pinned sentence."""
    return PINNED + short_id(text)


def agent_id_of(*known_by: object) -> str:
    return short_id("agent", *known_by)[:12]
