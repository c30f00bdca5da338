"""Is the operator's text still there? One ledger and one verdict judge every anchor.

`prompt` reads a turn as sources of sentences. `verdict` says how they differ from the thread's `ledger`, `incidents`
turns losses into findings, and `learning` makes the next ledger from the rest. `baseline` carries it between sessions.
"""

import msgspec

from ...core.records.agent import is_requirement
from ...core.records.turn import Turn
from ..base import Context, Detector
from . import (
    baseline,
    history_text,
    incidents,
    meant,
    reports,
    requirements,
    revisions,
    self_edits,
    subagents,
    timeline,
)
from .learning import Pace, learn
from .memory import AgentMemory, Situation, ThreadMemory, whole_on
from .prompt import AT_ONCE, GENERAL, ONE_RUN, Prompt
from .verdict import Difference, verdict


class Anchors(Detector):
    name = "anchors"
    priority = 10
    version = 4

    def on_request(self, turn: Turn, context: Context) -> None:
        if turn.call.prompt_unknown:
            timeline.describe_unknown(turn.record)
            return
        if turn.record.role == "subagent" and not _may_have_anchors(turn, context):
            return
        thread, agent = msgspec.convert(context.state, ThreadMemory), msgspec.convert(context.agent.state, AgentMemory)
        thread.folder = thread.folder or turn.folder
        situation = Situation(turn, _prompt(turn, context), context, thread, agent)
        incidents.take_up_decisions(situation)
        if turn.record.role == "main":
            _audit_main_turn(situation)
        else:
            _audit_subagent_turn(situation)
        context.state, context.agent.state = msgspec.to_builtins(thread), msgspec.to_builtins(agent)

    def on_reply(self, turn: Turn, context: Context) -> None:
        subagents.note_delegations(turn, context.agent.state)
        calls = turn.reply.tool_calls if turn.reply else []
        writes = [context.keep(text) for call in calls if (text := self_edits.written(call, turn.reading))]
        if writes:
            state = context.agent.state
            state["writes"] = [*state.get("writes", ()), *writes][-self_edits.REMEMBERED :]


def _may_have_anchors(subagents_turn: Turn, context: Context) -> bool:
    if context.declared():
        return True
    return subagents_turn.reading.definition is not None and bool(context.agent.state.get("delegations"))


def _prompt(turn: Turn, context: Context) -> Prompt:
    record, previous = turn.record, context.previous or context.agent.previous
    if previous is None:
        return Prompt(turn.reading, turn.call)
    is_other_harness = (previous.model, previous.version) != (record.model, record.version)
    # A tool server's instructions go with its tools.
    is_new_setup = is_other_harness or record.tools < previous.tools
    is_mid_run = previous is context.previous and record.kind == previous.kind == "tool_result"
    return Prompt(turn.reading, turn.call, is_new_setup=is_new_setup, is_mid_run=is_mid_run)


def _audit_main_turn(situation: Situation) -> None:
    thread = situation.thread
    if situation.begins:
        thread.ledger, thread.began = baseline.inherit(situation), situation.turn.record.time
        revisions.begin_anew_if_dormant(situation)
    baseline.catch_up(situation)
    found = verdict(thread.ledger, situation.prompt, situation.context.text)
    found = history_text.less_passing(situation, found) + requirements.differences(situation)
    found = incidents.less_waived(situation, found + _unsent(situation, found))
    by_agent = self_edits.by_agent(situation, found)
    incidents.settle(situation, found, by_agent)
    sources = [difference for difference in found if not is_requirement(difference.key)]
    _learn(situation, sources)
    timeline.describe(situation, found)
    # A turn that leaves the persona out by design says nothing of what the session began with.
    if "declared" in situation.turn.reading.omitted:
        return
    news = _note_seen(situation, sources)
    untaught = baseline.agents_entry(situation, GENERAL)
    baseline.teach(situation, {difference.key for difference in news})
    revisions.record(situation, sources, news, by_agent, untaught)
    thread.since = thread.since or situation.turn.record.time


def _unsent(situation: Situation, of_ledger: list[Difference]) -> list[Difference]:
    found = meant.differences(situation, of_ledger)
    notes = [difference for difference in found if meant.is_only_a_note(situation, difference)]
    if notes and situation.begins:
        report = reports.incident(situation, notes, None, by_agent=False)
        situation.context.note(msgspec.structs.replace(report, severity="info"))
    return [difference for difference in found if difference not in notes]


def _audit_subagent_turn(situation: Situation) -> None:
    thread, defined = situation.thread, []
    thread.subagent = thread.subagent or subagents.name_of(situation)
    if thread.subagent and situation.turn.reading.definition:
        situation.prompt = subagents.with_definition(situation)
        defined = subagents.differences(situation)
    found = incidents.less_waived(situation, defined + requirements.differences(situation))
    incidents.settle(situation, found, [])
    for difference in defined:
        subagents.teach(situation, difference)
    timeline.describe(situation, found)
    situation.thread.since = situation.thread.since or situation.turn.record.time


def _learn(situation: Situation, found: list[Difference]) -> None:
    """The ledger moves on where nothing is wrong."""
    ledger, is_later = situation.thread.ledger, situation.starts_run or situation.begins
    is_lost = timeline.gravity(situation.thread) == timeline.LOST
    for difference in found:
        source = difference.source
        if source is None:
            # A style that the operator has switched off is gone for good. Text that has only moved is still watched.
            if not difference.is_loss and difference.changes and difference.changes.gone:
                del ledger[difference.key]
            elif difference.entry and not difference.entry.lines:
                del ledger[difference.key]  # All of it has proved to be the harness's.
            continue
        if difference.entry and difference.is_loss:
            continue
        if difference.entry is None and is_lost:
            continue  # It may only stand in for what is lost, and leave when that is back.
        # With no profile, what comes in the middle of a run has to outlast the next one.
        least_wait = ONE_RUN + 1 if source.key == GENERAL and not is_later else AT_ONCE
        if source.key != difference.key:
            del ledger[difference.key]
        ledger[source.key] = learn(difference, Pace(is_later, least_wait, whole_on(situation.context.previous)))


def _note_seen(situation: Situation, found: list[Difference]) -> list[Difference]:
    """Returns the sources that this thread has not seen as they are now."""
    seen, news = situation.thread.seen, []
    for difference in found:
        if difference.condition == "omitted":
            continue
        source = difference.source
        learnt = None if difference.is_loss else situation.thread.ledger.get(difference.key)
        now = revisions.seen_as(source, learnt)
        if situation.begins or not situation.agent.sessions or now != seen.get(difference.key, ""):
            news.append(difference)
        if source and (situation.has_had(difference.key) or not difference.is_loss):
            seen[source.key] = now
        elif situation.has_had(difference.key):
            seen[difference.key] = now
    return news
