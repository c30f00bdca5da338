"""Holds each named subagent to the prompt that it last had under the same agent."""

from dataclasses import replace
from typing import Any

from ...core.bodies.digest import short_id
from ...core.harnesses import conversation, profile_of
from ...core.records.turn import Part, Turn
from ...core.texts.text import clip, squeeze
from . import revisions
from .baseline import EVERYWHERE
from .learning import Pace, learn
from .ledger import Ledger
from .memory import Situation
from .prompt import Prompt
from .verdict import Difference, judge

_REMEMBERED = 32


def note_delegations(turn: Turn, agent_state: dict[str, Any]) -> None:
    """A subagent's own calls do not name it. The tool call that gave it its task does."""
    profile = profile_of(turn.reading.inside or turn.reading.harness)
    for call in turn.reply.tool_calls if turn.reply else ():
        if delegation := profile.delegation(call):
            name, task = delegation
            known = agent_state.get("delegations", ())
            agent_state["delegations"] = [*known, [_task_key(task), clip(name, 100)]][-_REMEMBERED:]


def _task_key(task: str) -> str:
    return short_id(squeeze(task))[:8]


def name_of(situation: Situation) -> str:
    """Empty for a built-in subagent, and where one task went to several."""
    said = conversation(situation.turn.call)
    if situation.turn.reading.definition is None or not said:
        return ""
    key = _task_key(said[0].text)
    names = {name for task, name in situation.agent.delegations if task == key}
    return names.pop() if len(names) == 1 else ""


def with_definition(situation: Situation) -> Prompt:
    """The prompt with the subagent's definition as a source."""
    reading, name = situation.turn.reading, situation.thread.subagent
    if reading.definition is None or not reading.definition.text:
        return situation.prompt
    part = Part(
        name=f"definition of {name}",
        text=reading.definition.text,
        owner="operator",
        role="user",
        slot=_key(situation),
        mend=reading.definition.mend,
        about="subagent",
    )
    return Prompt(replace(reading, parts=[*reading.parts, part]), situation.turn.call)


def _key(situation: Situation) -> str:
    return f"subagent:{situation.thread.subagent}"


def _agents_ledger(situation: Situation) -> Ledger:
    """A subagent in a worktree of its own counts in the folder that its agent entered last."""
    ledgers, thread = situation.agent.ledgers, situation.thread
    if thread.folder not in ledgers:
        thread.folder = next((place for place in reversed(ledgers) if place != EVERYWHERE), thread.folder)
    return ledgers.setdefault(thread.folder, {})


def differences(situation: Situation) -> list[Difference]:
    key, prompt = _key(situation), situation.prompt
    entry = situation.thread.ledger.get(key) or _agents_ledger(situation).get(key)
    source = prompt.sources.get(key)
    if entry:
        return [judge(key, entry, source, prompt, situation.context.text)]
    return [Difference(key, None, source)] if source else []


def teach(situation: Situation, difference: Difference) -> None:
    """Only what is new to the thread, so that a subagent which is still at work does not undo a later edit."""
    thread, key = situation.thread, difference.key
    if difference.source is None or difference.is_loss:
        return
    thread.ledger[key] = learn(difference, Pace(is_later=False))
    seen = revisions.seen_as(difference.source, None)
    if thread.seen.get(key) != seen:
        thread.seen[key] = seen
        _agents_ledger(situation)[key] = thread.ledger[key]
        revisions.record_of_subagent(situation, difference)
