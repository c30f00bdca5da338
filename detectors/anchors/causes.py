"""Why an anchor went, as far as the traffic shows it, and what to do about it."""

from ...core.records.agent import EXPECTED, is_requirement
from ...core.texts.commands import ACCEPT
from ...core.texts.text import listed
from .memory import Situation
from .prompt import is_file
from .verdict import Difference

_MARKS = {
    "compaction": "the first after a compaction",
    "fork": "the first under a new session id, as after a fork",
    "retry": "a retry after an error",
    "upgrade": "the first on version {version}",
    "model": "the first on {model}",
}


def cause(situation: Situation, loss: Difference) -> str:
    """A clause, or nothing."""
    reading = situation.turn.reading
    if reason := reading.emptied.get(loss.key):
        return f"because {reason}"
    if loss.source and loss.source.is_cut:
        return "because it is over the harness's size limit"
    if loss.rule == "template":
        return "where the harness's stock template now stands"
    if loss.key == EXPECTED:
        return f"though {reading.expected_because}"
    if occasion := _occasion(situation):
        return occasion
    if loss.rule == "gone" and _is_only_the_file(situation, loss):
        return "because the file is empty, gone or no longer loaded"
    if loss.condition == "missing":
        return ""
    if not situation.has_had(loss.key):
        return "the first after a reset" if reading.after_reset else "though the agent's earlier sessions had it"
    if reading.fixed_at_launch and _came_with_the_launch(situation, loss):
        return "a resumed turn"
    return ""


def _occasion(situation: Situation) -> str:
    record = situation.turn.record
    marks = set(record.marks)
    if situation.is_upgraded:
        marks.add("upgrade")
    clauses = [clause for mark, clause in _MARKS.items() if mark in marks]
    return listed([clause.format(version=record.version, model=record.model) for clause in clauses])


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
        return f"Shorten {loss.source.parts[0].name}, or raise the harness's limit."
    entry, reading = loss.entry, situation.turn.reading
    assert entry is not None
    mend = entry.mend.replace("{name}", entry.name)
    if "{name}" not in entry.mend and _is_only_the_file(situation, loss):
        mend = f"Put {entry.name} back."
    began_without = not situation.has_had(loss.key)
    if began_without:
        mend = mend.replace("on every resume", "on every launch")
        mend = mend.replace("on every call of the conversation", "in every conversation, and check the last deploy")
    elif reading.replays_prompt and "--" in mend:
        mend = f"{mend} {reading.replays_prompt}"
    if loss.condition == "demoted":
        return f"{mend} Text in a user message has less authority, and goes at the next compaction."
    if loss.source or (began_without and not is_requirement(loss.key)):
        return f"{mend} {ACCEPT}"
    return mend
