"""With no profile, tells agents that share one transcript from one agent whose prompt was lost or replaced."""

import re

from ...core.records.turn import TurnRecord
from . import keys, side_calls
from .clues import Clues, voice_of
from .earlier import Earlier
from .placement import Placement

_HANDED_OVER_WITHIN = 120
"""Seconds."""
_MOST_SPEAKERS = 32


def whose_turn(clues: Clues, earlier: Earlier, found: Placement) -> Placement:
    """For a turn whose voice is not that of its parent, if it has one. Left with its parent, it is judged as a loss."""
    if found.link in ("task", "retry"):
        return found
    calling = _calling_a_tool(clues, earlier, found.followed)
    parent = calling or found.followed
    if parent is None:
        return found
    speakers = earlier.find(keys.speakers(parent.session), most=_MOST_SPEAKERS)
    if own := next(filter(clues.same_voice, speakers), None):
        return _as_speaker(earlier, own, parent, found)
    if _has_alternated(clues, earlier, parent):
        return Placement(parent.role, parent, "mode", "joins", ["handoff"])
    if clues.is_bare:
        return _next_in_turn(clues, earlier, parent, speakers, found)
    if own := _with_this_text(clues, earlier, speakers):
        placement = _as_speaker(earlier, own, parent, found)
    elif calling or _is_passed_on(clues, earlier, found):
        return Placement(parent.role, parent, "handoff", "joins", ["handoff"])
    else:
        placement = found
    if clues.persona or own is None:
        placement.publishes.append(keys.took_over(parent.own_agent, clues.voice))
    return placement


def _as_speaker(earlier: Earlier, own: TurnRecord, parent: TurnRecord, found: Placement) -> Placement:
    """The turn goes on in the thread of another."""
    if found.followed and own.thread == found.followed.thread:
        return found
    marks = [] if own.thread == parent.thread else ["handoff"]
    return Placement(own.role, earlier.head(own), "handoff", marks=marks)


def _calling_a_tool(clues: Clues, earlier: Earlier, parent: TurnRecord | None) -> TurnRecord | None:
    """The turn whose tool call came just before. A framework may filter that call out of the history."""
    if parent and parent.calls and not clues.has_new_message:
        return parent
    for other in earlier.find(keys.called_a_tool(clues.persons_last_key), within=_HANDED_OVER_WITHIN):
        # With no history to go by, a bare call may be any other program's.
        is_same_talk = other.session == parent.session if parent else other.origin == clues.origin and not clues.is_bare
        if is_same_talk and not clues.same_voice(other) and earlier.is_head(other):
            return other
    return None


def _is_passed_on(clues: Clues, earlier: Earlier, found: Placement) -> bool:
    """Whether the wire shows a program, and not a person or a timer, giving the turn to another agent."""
    assert found.followed is not None
    if clues.reading.trigger in ("heartbeat", "scheduled"):
        return False
    if clues.names_speakers or found.link in ("summary", "scratchpad", "closing question"):
        return True
    if clues.said and not clues.has_new_message:
        return True
    if _is_routed(clues, earlier, found.followed):
        return True
    # Several agents may be given the same messages at once.
    return earlier.head(found.followed).sketch == clues.sketch


def _is_routed(clues: Clues, earlier: Earlier, parent: TurnRecord) -> bool:
    """Whether a side call has just chosen anew. One whose choice has changed with no new speaker is no router."""
    asked = [said.key for said in clues.said if said.role == "user"]
    now = earlier.last(keys.verdict(asked[-1]), within=_HANDED_OVER_WITHIN) if len(asked) > 1 else None
    if now is None or now.session != parent.session:
        return False
    before = earlier.last(keys.verdict(asked[-2]))
    if before is None or _choices(before) == _choices(now):
        return False
    if "handoff" in parent.marks or len(asked) == 2:
        return True
    return _choices(earlier.last(keys.verdict(asked[-3])) or before) == _choices(before)


def _choices(verdict: TurnRecord) -> list[str]:
    """A label, or the labels in JSON. Scores and reasons differ each time."""
    reply = verdict.reply or ""
    return [text for text in [reply, *re.findall(r':\s*"([^" ]*)"', reply)] if side_calls.is_label(text)]


def _with_this_text(clues: Clues, earlier: Earlier, speakers: list[TurnRecord]) -> TurnRecord | None:
    """The speaker whose prompt this is, cut or changed."""
    for speaker in speakers:
        prompt = earlier.prompt_of(speaker)
        if clues.is_piece_of(prompt) or clues.keeps_most_of(prompt):
            return speaker
    return None


def _next_in_turn(
    clues: Clues, earlier: Earlier, parent: TurnRecord, speakers: list[TurnRecord], found: Placement
) -> Placement:
    """A bare prompt says nothing of whose it is, so it is taken for that of whoever last spoke in this place."""
    last = earlier.last(keys.spoke_after(parent.own_agent, clues.has_new_message))
    if last is None and clues.has_new_message and speakers:
        last = speakers[-1] if speakers[-1].thread != parent.thread and _is_in_rounds(earlier, parent) else None
    if last is None or last.role != "main" or last.own_agent == parent.own_agent:
        return found if found.followed else Placement(parent.role, parent, "history")
    if own := next((speaker for speaker in speakers if speaker.own_agent == last.own_agent), None):
        return _as_speaker(earlier, own, parent, found)
    return Placement(parent.role, parent, "handoff", "joins", ["handoff"], agent=last.own_agent)


def _is_in_rounds(earlier: Earlier, parent: TurnRecord) -> bool:
    """Whether the parent was given its turn by a program, which will begin the next round with the first speaker."""
    before = earlier.get(parent.parent)
    return before is not None and before.thread != parent.thread and not before.calls


def _has_alternated(clues: Clues, earlier: Earlier, parent: TurnRecord) -> bool:
    """Whether the agent has switched to this whole prompt before, and its own has returned."""
    first_time = earlier.last(keys.took_over(parent.own_agent, clues.voice))
    if first_time is None:
        return False
    return voice_of(earlier.head(first_time)) != clues.voice
