"""With no profile, tells agents that share one transcript from one agent whose prompt was replaced."""

import re

from ...core.turn import TurnRecord
from . import keys
from .clues import Clues
from .earlier import HOUR, Earlier
from .placement import Placement

_HANDOFF = re.compile(
    r"(?:transfer|hand_?off|handover|delegate|switch|route|escalate)_?(?:back_?)?(?:to|agent|$)", re.I
)
_WHOLE_PROMPT = 200
"""A prompt that names nobody and is shorter than this is a fallback, not a mode."""


def hands_off(tools: list[str]) -> bool:
    return any(map(_HANDOFF.match, tools))


def other_speaker(clues: Clues, earlier: Earlier, found: Placement) -> Placement | None:
    """For a turn whose voice is not that of its parent, if it has one."""
    handing = _handing_off(clues, earlier, found.followed)
    parent = handing or found.followed
    if parent is None:
        return None
    own = earlier.last(keys.speaker(parent.session, clues.voice))
    if own and own.thread != parent.thread and own.thread == own.id:
        return Placement(own.role, earlier.head(own), "handoff", marks=["handoff"])
    if handing:
        return Placement(parent.role, parent, "handoff", "joins", ["handoff"])
    if _is_known_mode(clues, earlier, parent):
        return Placement(parent.role, parent, "mode", "joins", ["handoff"])
    return None


def _handing_off(clues: Clues, earlier: Earlier, parent: TurnRecord | None) -> TurnRecord | None:
    """The turn whose reply passed the conversation on. A framework may filter that call out of the history."""
    if parent and hands_off([*parent.calls, *clues.last_tool_calls]):
        return parent
    for other in earlier.find(keys.handed_off(clues.persons_last_key), within=HOUR):
        is_same_talk = other.session == parent.session if parent else other.origin == clues.origin
        if is_same_talk and not clues.same_voice(other) and earlier.is_head(other):
            return other
    return None


def _is_known_mode(clues: Clues, earlier: Earlier, parent: TurnRecord) -> bool:
    """Whether the agent has switched to this whole prompt before, and come back."""
    if not clues.persona and clues.prompt_size < _WHOLE_PROMPT:
        return False
    if earlier.head(parent).state != "anchored":
        return False
    first_time = earlier.last(keys.took_over(parent.agent_id, clues.voice))
    return first_time is not None and first_time.state == "lost" and not clues.same_voice(earlier.head(first_time))
