"""Chooses the sessions that a round is drawn from, and deals them into parts that a model can read."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import islice

from ..core.texts.text import squeeze
from .bans import Ban
from .gates import FEWEST_SESSIONS
from .sessions import Session
from .shrink import Mask, Shrunk, shrink

SAME_START_SECONDS = 120

type Part = list[Shrunk]
"""What one request holds: whole sessions, or a stretch of a long one."""


def distinct(stored: Iterable[Session], transcripts: Iterable[Session]) -> list[Session]:
    """The newest first. A session that is in both counts once, as stored, since that one has the prompts."""
    recorded = {session.id: session for session in stored}
    on_disk = {session.id: session for session in transcripts}
    unmatched = [session for name, session in recorded.items() if name not in on_disk]
    only_on_disk = [
        session
        for name, session in on_disk.items()
        if name not in recorded and not any(_are_one(other, session) for other in unmatched)
    ]
    return sorted([*recorded.values(), *only_on_disk], key=lambda session: -session.started)


def _are_one(stored: Session, transcript: Session) -> bool:
    """For harnesses that send no id. In doubt they are one: too few sessions only delay a rule.

    A transcript starts when the harness opens, which may be long before its first call, or before it is resumed
    through the proxy. So two that start apart are one too, if they also share the agent's first replies.
    """
    ours, theirs = _opening(stored, "person"), _opening(transcript, "person")
    if not ours or ours[:1] != theirs[:1]:
        return False
    if abs(stored.started - transcript.started) <= SAME_START_SECONDS:
        return True
    replies = _opening(stored, "agent")
    return (
        stored.started > transcript.started and bool(replies) and _start_alike(replies, _opening(transcript, "agent"))
    )


def _start_alike(ours: list[str], theirs: list[str]) -> bool:
    """One record may stop sooner. A short reply, such as "Done.", is common to many sessions."""
    shared = min(len(ours), len(theirs))
    return ours[:shared] == theirs[:shared] and sum(map(len, ours[:shared])) >= 40


def _opening(session: Session, kind: str) -> list[str]:
    return list(islice((squeeze(event.text[:400])[:200] for event in session.events if event.kind == kind), 3))


def shrunk_to_fit(sessions: Sequence[Session], mask: Mask, room: int, bans: Sequence[Ban] = ()) -> list[Shrunk]:
    """Whole sessions, from the first. Two are taken however long they are, since no edit passes on fewer."""
    kept: list[Shrunk] = []
    for session in sessions:
        one = shrink(session, f"s{len(kept) + 1}", mask, bans)
        room -= one.size
        if room < 0 and len(kept) >= FEWEST_SESSIONS:
            break
        if one.lines:
            kept.append(one)
    return kept


def in_parts(sessions: Sequence[Shrunk], size: int) -> list[Part]:
    """Every line is in one part, in order. A part is filled before the next is begun."""
    parts: list[Part] = []
    room = 0
    for one in sessions:
        start = 0
        for at, line in enumerate(one.lines):
            if len(line) >= room:
                if at > start:
                    parts[-1].append(replace(one, lines=one.lines[start:at]))
                parts.append([])
                start, room = at, size
            room -= len(line) + 1
        parts[-1].append(replace(one, lines=one.lines[start:]))
    return parts
