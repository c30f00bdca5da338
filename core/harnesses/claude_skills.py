"""The operator's skills in Claude Code: their entries in the list, and the text of those that were invoked."""

import re
from typing import NamedTuple

from ..records.call import Call, Message
from ..records.turn import Part
from .base import file_name, remembered
from .claude_reminders import reminders
from .skill_lists import entries_of, list_part

_LIST = re.compile(r"^The following skills are available[^\n]*\n\n?((?:[^\n]+\n?)+)", re.M)
# The harness's own entries stand together, around this one.
_LANDMARK = "- update-config: "
_OWN_ENTRIES = (
    _LANDMARK,
    "- claude-api: ",
    "- code-review: Review the current diff",
    "- dataviz: Use this skill whenever",
    "- fewer-permission-prompts: ",
    "- init: Initialize a new CLAUDE.md",
    "- keybindings-help: ",
    "- loop: Run a prompt or slash",
    "- plugin-authoring: Make a mod",
    "- review: Review a pull request",
    "- run: Launch and drive",
    "- security-review: Complete a security",
    "- simplify: Review the changed",
    "- verify: Verify that a code change",
    "- workflow-authoring: Reference for",
)
_OWN_NAMES = {entry.partition(":")[0] for entry in _OWN_ENTRIES}
"""A list that is over its budget gives some entries by name alone, and not always the same ones."""
_OF_OPENCLAW = "- openclaw-skills:"

_BASE = re.compile(r"^Base directory for this skill: ([^\n]+)\n", re.M)
_ATTACHED_AGAIN = re.compile(r"^The following skills were invoked", re.M)
_ATTACHED = re.compile(r"(?:\n---\n)?\n### Skill: ([^\n]+)\n(?:Path: ([^\n]*)\n)?")
_BUNDLED = re.compile(r"^(?:bundled|builtin):|[/\\]bundled-skills[/\\]")
_CUT = re.compile(r"\[[. ]*skill content truncated")


class _Listed(NamedTuple):
    text: str
    is_in_doubt: bool
    """It stands next to the harness's own entries, so it may be one of those that we do not know."""


def skills(call: Call) -> list[Part]:
    entries: dict[str, _Listed] = {}
    for listed in remembered(call.messages, "claude-code skill list", _listed):
        entries |= listed or {}  # A later list names only what is new.
    invoked = remembered(call.messages, "claude-code invoked skills", _invoked)
    parts = list({part.slot: part for of_message in invoked for part in of_message}.values())
    if not entries:
        return parts
    in_doubt = [entry.text for entry in entries.values() if entry.is_in_doubt]
    certain = [entry.text for entry in entries.values() if not entry.is_in_doubt]
    return [list_part([*in_doubt, *certain], ".claude/skills", doubt=len("\n".join(in_doubt))), *parts]


def lists_only_its_own(call: Call) -> bool:
    lists = remembered(call.messages, "claude-code skill list", _listed)
    return {} in lists and not any(lists)


def _listed(message: Message) -> dict[str, _Listed] | None:
    """None if the message has no list."""
    listings = [listing for reminder in reminders(message) for listing in _LIST.findall(reminder)]
    if not listings:
        return None
    return {name: entry for listing in listings for name, entry in _operators(entries_of(listing)).items()}


def _operators(named: dict[str, str]) -> dict[str, _Listed]:
    entries = list(named.values())
    own = {at for at, entry in enumerate(entries) if entry.startswith(_OWN_ENTRIES) or entry in _OWN_NAMES}
    landmark = next((at for at in own if entries[at].startswith(_LANDMARK)), None)
    if landmark is not None:
        own.update(range(landmark, max(own)))
    return {
        name: _Listed(entry, is_in_doubt=not own.isdisjoint((at - 1, at + 1)))
        for at, (name, entry) in enumerate(named.items())
        if at not in own and not entry.startswith(_OF_OPENCLAW)
    }


def _invoked(message: Message) -> list[Part]:
    if message.role == "assistant":
        return []
    found = [(file_name(base[1]), base[1], text) for text in message.texts if (base := _BASE.match(text))]
    for reminder in filter(_ATTACHED_AGAIN.search, reminders(message)):
        pieces = _ATTACHED.split(reminder)
        found += zip(pieces[1::3], pieces[2::3], pieces[3::3], strict=True)
    parts = (_skill(name, text) for name, origin, text in found if not _BUNDLED.search(origin or ""))
    return [part for part in parts if part.text]


def _skill(name: str, text: str) -> Part:
    name = name.rpartition(":")[2].strip()
    text = _BASE.sub("", text, count=1).partition("\n\nARGUMENTS: ")[0]
    kept, *after_cut = _CUT.split(text, maxsplit=1)
    return Part(
        name=f"skill {name}",
        text=kept.strip(),
        owner="operator",
        role="user",
        slot=f"skill:{name}",
        mend="Invoke /{key} again. Keep rules that must always hold in CLAUDE.md.",
        cut=bool(after_cut),
        about="invoked skill",
    )
