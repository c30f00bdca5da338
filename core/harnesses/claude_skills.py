"""The operator's skills in Claude Code: their entries in the list, and the text of those that were invoked."""

import re

from ..call import Call, Message
from ..turn import Part
from .base import file_name, remembered
from .claude_reminders import reminders

_LIST = re.compile(r"^The following skills are available[^\n]*\n\n?((?:[^\n]+\n?)+)", re.M)
_ENTRY = re.compile(r"^(?=- \S+(?:: |$))", re.M)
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
_OF_OPENCLAW = "- openclaw-skills:"

_BASE = re.compile(r"^Base directory for this skill: ([^\n]+)\n", re.M)
_ATTACHED_AGAIN = re.compile(r"^The following skills were invoked", re.M)
_ATTACHED = re.compile(r"(?:\n---\n)?\n### Skill: ([^\n]+)\n(?:Path: ([^\n]*)\n)?")
_BUNDLED = re.compile(r"^(?:bundled|builtin):|[/\\]bundled-skills[/\\]")
_CUT = re.compile(r"\[[. ]*skill content truncated")

_LIST_MEND = "Check that the skills are still in .claude/skills. If they are, start a new session."


def skills(call: Call) -> list[Part]:
    entries: dict[str, str] = {}
    for listed in remembered(call.messages, "claude-code skill list", _listed):
        entries |= listed  # A later list names only what is new.
    invoked = remembered(call.messages, "claude-code invoked skills", _invoked)
    parts = list({part.slot: part for of_message in invoked for part in of_message}.values())
    if not entries:
        return parts
    text = "\n".join(entries.values())
    listing = Part(
        name="list of skills", text=text, owner="operator", role="user", slot="skills", mend=_LIST_MEND, about="skills"
    )
    return [listing, *parts]


def _listed(message: Message) -> dict[str, str]:
    found: dict[str, str] = {}
    for reminder in reminders(message):
        for listing in _LIST.findall(reminder):
            entries = [entry.strip() for entry in _ENTRY.split(listing)[1:]]
            found |= {entry.partition(": ")[0]: entry for entry in _operators(entries)}
    return found


def _operators(entries: list[str]) -> list[str]:
    own = {at for at, entry in enumerate(entries) if entry.startswith(_OWN_ENTRIES)}
    landmark = next((at for at in own if entries[at].startswith(_LANDMARK)), None)
    if landmark is not None:
        own.update(range(landmark, max(own)))
    return [entry for at, entry in enumerate(entries) if at not in own and not entry.startswith(_OF_OPENCLAW)]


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
        mend=f"Invoke /{name} again. Keep rules that must always hold in CLAUDE.md.",
        cut=bool(after_cut),
        about="invoked skill",
    )
