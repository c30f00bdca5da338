"""A run is all that an agent, or a group, does between two messages of a person or a timer."""

from typing import NamedTuple

import msgspec

from ...core.records.turn import Turn, TurnRecord
from ...core.texts.text import squeeze
from ..base import Context
from .steps import Step, mark_of_message, without_speaker, written_call
from .wording import STALE_STEPS

_FASTER_THAN_A_PERSON = 15
ANSWERS_WITHIN = 600


class Run(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    """Each turn keeps its run so far in `idle`, so that the run can go on in another thread."""

    seen: str = ""
    """The marks of its latest steps."""
    from_agent: bool = False
    """Its last message was an agent's reply."""
    spent_turns: int = 0
    spent_tokens: int = 0
    stale: int = 0
    """Steps in a row that it had seen before."""
    empty: int = 0
    """How long its talk has said nothing, by the wording."""
    turns: int = 0
    """Since the last progress by either measure. So are the next three."""
    tokens: int = 0
    agents: dict[str, str] = {}
    """The threads that took part, each with its agent's name or role."""
    patience: int = STALE_STEPS
    """The most stale steps that any of them allows."""
    finding: str = ""
    stopped: float = 0
    """Since when the guard is to stop it."""

    @classmethod
    def of(cls, record: TurnRecord) -> "Run":
        return msgspec.convert(record.idle, cls)


class Link(NamedTuple):
    before: TurnRecord
    from_agent: bool = False


def link(turn: Turn, step: Step, context: Context) -> Link | None:
    """The turn whose run this one goes on with. None where a person or a timer has spoken."""
    record, previous = turn.record, context.previous
    if record.kind == "heartbeat":
        return None
    if step.tools:
        before = _last_speaker(record, previous, context) if "handoff" in record.marks else previous
        return Link(before, Run.of(before).from_agent) if before else None
    if found := _by_message(turn, step, context):
        return found
    return Link(previous, from_agent=True) if previous and record.kind == "agent" else None


def _last_speaker(record: TurnRecord, source: TurnRecord | None, context: Context) -> TurnRecord | None:
    """On a shared history, another agent or a router may have had a turn since."""
    later = (other for other in context.just_before(ANSWERS_WITHIN) if not source or other.time > source.time)
    return next((other for other in later if other.session == record.session), source)


def _by_message(turn: Turn, step: Step, context: Context) -> Link | None:
    record, previous, message = turn.record, context.previous, step.talk[-1]
    nearby = context.just_before(ANSWERS_WITHIN)
    for other in [*nearby, *context.passed_on(ANSWERS_WITHIN)]:
        if passes_on(message, other) and (other.thread != record.thread or _is_echo(message, other, record)):
            return Link(_last_speaker(record, other, context) or other, from_agent=True)
    mark = mark_of_message(message)
    for other in [*nearby, *filter(None, [previous])]:
        run = Run.of(other)
        if _is_quick(other, record) and mark in run.seen and _is_taken_up(step, other, context):
            return Link(other, run.from_agent)
    return None


def _is_echo(message: str, own: TurnRecord, record: TurnRecord) -> bool:
    """A person may quote the reply that they answer, but says more, and takes longer."""
    return _is_quick(own, record) and squeeze(without_speaker(message)) == squeeze(without_speaker(own.reply or ""))


def _is_taken_up(step: Step, other: TurnRecord, context: Context) -> bool:
    """Many people open with the same words. So the same message again needs a reason to be the same run's."""
    if other == context.previous:
        return True
    if other.reply is None or other.has_failed:
        return False
    if other.calls or written_call(other.reply):
        # A restart wipes the history of a run that was still at work.
        is_last = context.agent.last_turn_of(other.thread or "") == other
        return context.previous is None and is_last and Run.of(other).spent_turns > 0
    if not other.reply.strip():
        return True
    # A supervisor is shown the last reply, and then asked its one question.
    shown = step.talk[-2:][0]
    return passes_on(shown, other) and not (context.previous and passes_on(shown, context.previous))


def _is_quick(before: TurnRecord, record: TurnRecord) -> bool:
    return pause(before, record) < _FASTER_THAN_A_PERSON


def pause(before: TurnRecord, record: TurnRecord) -> float:
    return record.time - (before.ended or before.time)


def passes_on(message: str, other: TurnRecord) -> bool:
    said, reply = squeeze(message[-2000:]), squeeze(other.reply or "")
    if len(reply) > 20:
        return reply[-80:] in said
    # A word or a dot turns up anywhere, so it must be all that follows the speaker's name.
    follows_a_name = said.endswith((f": {reply}", f"] {reply}", f"：{reply}", f"> {reply}"))
    return bool(reply) and (said == reply or follows_a_name or f">{reply}</" in said)
