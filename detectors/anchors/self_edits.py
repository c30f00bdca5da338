"""Notices that it was the agent's own tool call that changed its persona."""

import re
from contextlib import suppress
from typing import Any

from ...core import rawjson
from ...core.call import Block
from ...core.errors import DecodeError
from ...core.harnesses.sections import sections
from ...core.text import squeeze
from ...core.turn import Reading
from .compare import units_of
from .state import Change, Scene, is_demand, is_file

REMEMBERED = 4

_WRITES = re.compile(r"write|edit|patch|replace|update|insert|append|delete|remove|rethink|save|create|^set", re.I)
_SHELL_WRITES = re.compile(r"\b(?:sed|perl) +-\w*i|\b(?:tee|rm|mv|cp|truncate|apply_patch)\b|(?<![2&-])>(?! ?/dev/|&)")
_NAMES_THE_PERSONA = re.compile(r"persona\b|soul|identity", re.I)
_ABOUT_TONE = re.compile(r"manner|\btone\b|\bvibe\b", re.I)
_WORD = re.compile(r"[\u3000-\u9fff]|\w+")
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
    return any(len(unit) >= _TELLING and unit in text for unit in units_of(anchor))


def attribute(scene: Scene, found: list[Change]) -> None:
    """Mark each change that one of the agent's last tool calls explains, and forget the calls that are used up."""
    changed = [c for c in found if c.differs and c.condition != "whole" and not c.new and not is_demand(c.slot)]
    for write in list(scene.agent.writes) if changed else ():
        explained = [change for change in changed if _explains(scene.context.agent.text(write), change)]
        for change in explained:
            change.by_agent = True
        if explained:
            scene.agent.writes.remove(write)


def _explains(write: str, change: Change) -> bool:
    """A call that failed, or that made another change, does not hold the words that differ."""
    if is_file(change.slot) and change.watch.name not in write:
        return False
    if change.part is None and is_file(change.slot):
        return bool(re.search(r"\b(?:rm|mv|truncate)\b", write)) or (
            write.strip().endswith(change.watch.name) and (" " not in write)
        )
    old, new = _words(*change.outcome.changed), _words(*change.outcome.added)
    differing = (new - old) or (old - new)
    in_call = _words(write)
    if differing and len(differing & in_call) >= _MOST_WORDS * len(differing):
        return True
    is_written_whole = change.part is not None and _words(change.part.text) <= in_call
    # A command that deletes lines by a pattern names only some of their words.
    deletes_by_pattern = not new and bool(_SHELL_WRITES.search(write)) and bool(old & in_call)
    return is_written_whole or deletes_by_pattern


def _words(*texts: str) -> set[str]:
    return {word for text in texts for word in _WORD.findall(text.casefold())}


def is_self_edit(scene: Scene, change: Change, *, was_stock: bool) -> bool:
    """Whether the agent removed or rewrote a sentence of its persona. It may add to it, and fill in a template."""
    watch = change.watch
    if not (change.by_agent and change.condition == "edited" and change.outcome.changed) or was_stock:
        return False
    is_persona = watch.about in ("name", "character", "") or bool(watch.persona)
    return is_persona and not _only_retunes(scene, change)


def _only_retunes(scene: Scene, change: Change) -> bool:
    """Persona templates invite an agent to find its own tone. New words for that loosen no rule and no limit."""
    changed = change.outcome.changed
    if not change.outcome.added or any(re.search(r"\d", sentence) for sentence in changed):
        return False
    about_tone = (
        part.text for part in sections(scene.context.text(change.watch.text)) if _ABOUT_TONE.search(part.title)
    )
    return set(changed) <= {sentence for text in about_tone for sentence in units_of(text)}
