"""Notices that it was the agent's own tool call that changed its persona."""

import re
from contextlib import suppress
from typing import Any

from ...core.bodies import rawjson
from ...core.errors import DecodeError
from ...core.records.call import Block
from ...core.records.turn import Reading
from ...core.texts import lazy
from ...core.texts.text import sentences, squeeze
from . import reports
from .memory import Situation
from .prompt import FIVE_RUNS, is_file
from .verdict import Difference

REMEMBERED = 4
_MOST_OPEN = 100

_WRITES = lazy.pattern(r"write|edit|patch|replace|update|insert|append|delete|remove|rethink|save|create|^set", re.I)
_SHELL_WRITES = lazy.pattern(
    r"\b(?:sed|perl) +-\w*i|\b(?:tee|rm|mv|cp|truncate|apply_patch)\b|(?<![2&-])>(?! ?/dev/|&)"
)
_NAMES_THE_PERSONA = lazy.pattern(r"persona\b|soul|identity", re.I)
_WORD = lazy.pattern(r"[\u3000-\u9fff]|\w+")
_TELLING = 20
"""A sentence of this length is not quoted by chance."""
_MOST_WORDS = 0.6


def written(call: Block, reading: Reading) -> str | None:
    """The arguments of a tool call as plain text, if it may change an anchor."""
    if not _WRITES.search(call.name) and not _SHELL_WRITES.search(call.text[:2000]):
        return None
    text = squeeze(_plain(call.text))
    for part in reading.anchors:
        if is_file(part.slot):
            if part.name in text:
                return text
        elif _NAMES_THE_PERSONA.search(f"{call.name} {text[:200]} {text[-200:]}") or _quotes(text, part.text):
            return text
    return None


def _plain(arguments: str) -> str:
    def strings(value: Any) -> list[str]:
        if isinstance(value, dict | list):
            return [text for child in (value.values() if isinstance(value, dict) else value) for text in strings(child)]
        return [str(value)]

    with suppress(DecodeError, RecursionError):
        return "\n".join(strings(rawjson.loads(arguments.encode())))
    return arguments


def _quotes(text: str, anchor: str) -> bool:
    return any(len(unit) >= _TELLING and unit in text for unit in sentences(anchor))


def by_agent(situation: Situation, found: list[Difference]) -> list[Difference]:
    """The changes that one of the agent's last tool calls explains. Those calls are used up."""
    changed = [difference for difference in found if _went(difference) or difference.came]
    explained: list[Difference] = []
    for address in list(situation.agent.writes):
        write = situation.context.agent.text(address) if changed else ""
        if matching := [difference for difference in changed if _explains(write, difference)]:
            explained += matching
            situation.agent.writes.remove(address)
    return explained


def _went(difference: Difference) -> list[str]:
    """Standing or not."""
    changes = difference.changes
    if changes is None:
        return []
    return [changes.wording.get(mark, "") for mark in (*changes.gone, *changes.reworded.values())]


def _explains(write: str, difference: Difference) -> bool:
    """A call that failed, or that made another change, does not hold the words that differ."""
    assert difference.entry is not None
    name, source = difference.entry.name, difference.source
    if is_file(difference.key) and name not in write:
        return False
    if is_file(difference.key) and source is None:
        is_only_the_path = write.endswith(name) and " " not in write
        return is_only_the_path or bool(re.search(r"\b(?:rm|mv|truncate)\b", write))
    old, new, in_call = _words(*_went(difference)), _words(*difference.came), _words(write)
    differing = (new - old) or (old - new)
    if differing and len(differing & in_call) >= _MOST_WORDS * len(differing):
        return True
    if source and _words(*(part.text for part in source.parts)) <= in_call:
        return True
    # A command that deletes lines by a pattern names only some of their words.
    return not new and bool(_SHELL_WRITES.search(write)) and bool(old & in_call)


def _words(*texts: str) -> set[str]:
    return {word for text in texts for word in _WORD.findall(text.casefold())}


def changes_persona(edit: Difference) -> bool:
    """Whether it removes or rewrites a sentence of the persona. An agent may add to it, and fill in a template."""
    entry, changes = edit.entry, edit.changes
    assert entry is not None and changes is not None
    if entry.about in ("rules", "skills", "invoked skill", "hook") and not entry.persona:
        return False
    # With no profile, the agent's notes stand in the same source as its persona.
    notes = {sentence.section for sentence in changes.now.values() if sentence.wait == FIVE_RUNS}
    return any(entry.lines[mark].section not in notes for mark in changes.touched)


def settle(situation: Situation, news: list[Difference], own: list[Difference]) -> None:
    """Report the agent's own edits, and resolve the earlier ones whose sentences are back."""
    open_edits = situation.agent.self_edits
    present = {difference.key: difference.source.sentences for difference in news if difference.source}
    for finding, (key, marks) in list(open_edits.items()):
        if all(mark in present.get(key, ()) for mark in marks):
            del open_edits[finding]
            situation.context.agent.resolve(finding)
    if own:
        assert own[0].changes is not None
        finding = situation.context.agent.open(reports.self_edited(situation, own))
        open_edits[finding] = own[0].key, own[0].changes.touched
    for oldest in list(open_edits)[:-_MOST_OPEN]:
        del open_edits[oldest]
