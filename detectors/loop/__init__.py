"""Agents and tools that repeat with no progress: one run, and one test of a stale step."""

from math import inf

import msgspec
from msgspec.structs import replace

from ...core.harnesses import conversation
from ...core.records.turn import Turn, TurnRecord
from ...core.settings import Settings
from ..base import Context, Detector
from ..cues import Cues
from .report import name_of, report
from .run import ANSWERS_WITHIN, Run, link, pause
from .steps import Step, last_step, marks_of, without_speaker
from .wording import STALE_STEPS, contribution, patience

_KEY = "loop"
_REMEMBERED = 96 * 4
"""Steps, of four characters each. A round that is longer is not seen to repeat."""
_STOPPED_AFTER = 18
"""So many more stale steps than make a loop."""


class Loop(Detector):
    name = "loop"
    priority = 65
    version = 2

    def on_request(self, turn: Turn, context: Context) -> None:
        record, previous, step = turn.record, context.previous, last_step(turn, context.previous)
        if previous and ("retry" in record.marks or ("compaction" in record.marks and previous.calls)):
            # Neither is a step. A summary is in new words each time, and is no progress.
            before = run = _unless_released(Run.of(previous), context)
        elif found := link(turn, step, context):
            before = _unless_released(Run.of(found.before), context)
            run = _after(replace(before, from_agent=found.from_agent), turn, step, found.before, context)
        else:
            before, run = Run(), Run(seen="".join(marks_of(step)))
        run = _judged(run, turn, step, context)
        if not run.finding:
            context.resolve(_KEY)
            if before.finding:
                context.agent.resolve(before.finding)
        record.idle = msgspec.to_builtins(run)


def _unless_released(run: Run, context: Context) -> Run:
    if run.finding and context.released(run.finding):
        return Run(seen=run.seen, from_agent=run.from_agent)
    return run


def _after(run: Run, turn: Turn, step: Step, before: TurnRecord, context: Context) -> Run:
    """The run with one more step."""
    record = turn.record
    cost = 0 if before.has_failed else (before.input_tokens or before.tokens) + (before.output_tokens or 0)
    run = replace(run, spent_turns=run.spent_turns + 1, spent_tokens=run.spent_tokens + cost)
    marks = marks_of(step)
    is_stale = bool(marks) and all(mark in run.seen for mark in marks)
    empty = _emptiness(run, turn, step, context, is_stale=is_stale)
    run = replace(run, seen="".join([run.seen, *marks])[-_REMEMBERED:], stale=(run.stale + 1) * is_stale, empty=empty)
    if not run.stale and not run.empty:
        return replace(run, turns=0, tokens=0, agents={}, patience=STALE_STEPS)
    agents = dict(list(run.agents.items())[-11:])
    agents.setdefault(record.thread or "", name_of(turn))
    if run.from_agent and (name := turn.call.messages[-1].name) and not before.persona:
        agents[before.thread or ""] = name
    allowed = max(run.patience, patience(step, pause(before, record)))
    return replace(run, turns=run.turns + 1, tokens=run.tokens + cost, agents=agents, patience=allowed)


def _emptiness(run: Run, turn: Turn, step: Step, context: Context, *, is_stale: bool) -> int:
    """Wording is not always heard, so a remark amid many empty turns takes back only one."""
    # Under a nudge a sentence may be reworded, while a bare command in known words is another command.
    if step.tools or not (run.from_agent or step.did.endswith(tuple(".?!。？！"))):
        return 0
    answered = step.talk[-1] if run.from_agent else step.did
    earlier = [said.text[-4000:] for said in conversation(turn.call)[-40:]]
    if answered[-4000:] in earlier:
        earlier.remove(answered[-4000:])
    brings = "nothing"
    if not is_stale:
        brings = contribution(without_speaker(answered), "\n".join(earlier), Cues(context.settings.cue))
    if brings == "nothing":
        return min(run.empty + 1, STALE_STEPS)
    return run.empty - 1 if brings == "remark" and run.empty > 3 else 0


def _judged(run: Run, turn: Turn, step: Step, context: Context) -> Run:
    is_at_limit = _is_at_limit(run, context.settings)
    if not is_at_limit and not _is_loop(run, step):
        return replace(run, finding="", stopped=0)
    is_stuck = run.stale >= run.patience + _STOPPED_AFTER
    stopped = (run.stopped or turn.record.time) if is_at_limit or is_stuck else 0
    run = replace(run, stopped=stopped, finding=run.finding or _of_the_group(run, turn, context))
    worded = report(turn, step, run, context, is_at_limit=is_at_limit)
    return replace(run, finding=context.share(_KEY, worded, run.finding))


def _is_loop(run: Run, step: Step) -> bool:
    if run.finding:
        return run.stale > 0 or run.empty >= STALE_STEPS - 1
    if run.empty >= STALE_STEPS:
        return True
    if run.stale < run.patience:
        return False
    # After a compaction an agent may well read all its files once more. A loop comes round a third time.
    return all(run.seen.count(mark) > 2 for mark in marks_of(step))


def _is_at_limit(run: Run, settings: Settings) -> bool:
    turns, tokens = settings.guard_max_turns or inf, settings.guard_max_tokens or inf
    return "loops" in settings.guard and (run.spent_turns >= turns or run.spent_tokens >= tokens)


def _of_the_group(run: Run, turn: Turn, context: Context) -> str:
    """Where several answer one message, the run branches."""
    latest = filter(None, [*map(context.agent.last_turn_of, run.agents), *context.just_before(ANSWERS_WITHIN)])
    others = (Run.of(other) for other in latest if other.thread != turn.record.thread)
    return max((other.finding for other in others if other.agents.keys() & run.agents), default="")
