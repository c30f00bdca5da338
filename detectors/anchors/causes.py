"""Why an anchor went, as far as the traffic shows it, and what to do about it."""

from ...core.harnesses.words import filled, profiles_words, stock_name
from ...core.records.agent import EXPECTED, is_requirement
from ...core.texts.commands import ACCEPT
from ...core.texts.wording import listing, ours, worded
from .memory import Situation
from .prompt import is_file
from .verdict import Difference

_MARKS = {
    "compaction": "the first after a compaction",
    "fork": "the first under a new session id, as after a fork",
    "retry": "a retry after an error",
    "upgrade": "the first on version {}",
    "model": "the first on {}",
}


def cause(situation: Situation, loss: Difference) -> str:
    """A clause, or nothing."""
    reading = situation.turn.reading
    if reason := reading.emptied.get(loss.key):
        return worded("because {}", profiles_words(reason))
    if loss.source and loss.source.is_cut:
        return ours("because it is over the harness's size limit")
    if loss.rule == "template":
        return ours("where the harness's stock template now stands")
    if loss.key == EXPECTED:
        return worded("though {}", profiles_words(reading.expected_because))
    if occasion := _occasion(situation):
        return occasion
    if loss.rule == "gone" and _is_only_the_file(situation, loss):
        return ours("because the file is empty, gone or no longer loaded")
    if loss.condition == "missing":
        return ""
    if not situation.has_had(loss.key):
        return ours("the first after a reset" if reading.after_reset else "though the agent's earlier sessions had it")
    if reading.fixed_at_launch and _came_with_the_launch(situation, loss):
        return ours("a resumed turn")
    return ""


def _occasion(situation: Situation) -> str:
    record = situation.turn.record
    marks = set(record.marks)
    if situation.is_upgraded:
        marks.add("upgrade")
    values = {"upgrade": [record.version], "model": [record.model]}
    return listing([worded(clause, *values.get(mark, ())) for mark, clause in _MARKS.items() if mark in marks])


def _is_only_the_file(situation: Situation, loss: Difference) -> bool:
    """As opposed to the whole prompt that carried it."""
    if not is_file(loss.key):
        return False
    if loss.entry and loss.entry.role == "user":
        return True
    return situation.turn.reading.harness == situation.turn.record.harness


def _came_with_the_launch(situation: Situation, loss: Difference) -> bool:
    if situation.turn.reading.harness != situation.turn.record.harness:
        return True  # A nested harness's prompt is appended to that of the one around it.
    return not is_file(loss.key) and loss.entry is not None and "--" in loss.entry.mend


def advice(situation: Situation, loss: Difference) -> str:
    if loss.source and loss.source.is_cut:
        return worded("Shorten {}, or raise the harness's limit.", stock_name(loss.source.parts[0].name))
    entry, reading = loss.entry, situation.turn.reading
    assert entry is not None
    template = entry.mend
    if "{name}" not in template and _is_only_the_file(situation, loss):
        template = "Put {name} back."
    began_without = not situation.has_had(loss.key)
    if began_without:
        template = template.replace("on every resume", "on every launch")
        template = template.replace(
            "on every call of the conversation", "in every conversation, and check the last deploy"
        )
    elif reading.replays_prompt and "--" in template:
        template = f"{template} {reading.replays_prompt}"
    mend = filled(template, name=entry.name, key=loss.key.partition(":")[2])
    if loss.condition == "demoted":
        return worded("{} Text in a user message has less authority, and goes at the next compaction.", mend)
    if loss.source or (began_without and not is_requirement(loss.key)):
        return worded("{} {}", mend, ours(ACCEPT))
    return mend
