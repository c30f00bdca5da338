"""CLAUDE.md and its kin, which Claude Code sends in reminders inside the conversation."""

import re

from ..records.call import Call, Message
from ..records.turn import Part
from .base import file_name, remembered
from .claude_reminders import reminders
from .claude_style import STYLE_SLOT, style_changes

_CARRIES_RULES = re.compile(r"^(?:# claudeMd$|Codebase and user instructions|Instruction files were re-read)", re.M)
_FILE = re.compile(r"^Contents of (?P<path>[^\n]{1,500}?)(?: \((?P<about>[^\n()]{0,200})\))?:[ \t]*$", re.M)
_REVOKED = re.compile(r"^Instructions no longer present: (.+)", re.M)
_AFTER_FILES = re.compile(
    r"^(?:# (?:currentDate|userEmail|gitStatus|important-instruction-reminders)$| *IMPORTANT: this context may"
    r"|Instructions no longer present: )",
    re.M,
)

type Change = tuple[str, Part | None]


def rule_files(call: Call) -> tuple[list[Part], dict[str, str]]:
    """The files in effect once later reminders are applied, and the slots of those that were revoked."""
    files: dict[str, Part | None] = {}
    for changes in filter(None, remembered(call.messages, "claude-code rules", _changes)):
        files.update(changes)
    revoked = {
        slot: "the output style was reset" if slot == STYLE_SLOT else "the file was deleted or emptied"
        for slot, part in files.items()
        if part is None
    }
    return [part for part in files.values() if part], revoked


def _changes(message: Message) -> list[Change]:
    changes: list[Change] = []
    for reminder in reminders(message):
        if _CARRIES_RULES.search(reminder):
            changes += _files(reminder, message.role)
            revoked = (path for line in _REVOKED.findall(reminder) for path in line.split(", "))
            changes += [(f"file:{path.strip()}", None) for path in revoked]
        else:
            changes += style_changes(reminder)
    return changes


def _files(reminder: str, role: str) -> list[Change]:
    headings = [match for match in _FILE.finditer(reminder) if re.match(r"[/~]|.:", match["path"])]
    changes: list[Change] = []
    for heading, following in zip(headings, [*headings[1:], None], strict=False):
        end = following or _AFTER_FILES.search(reminder, heading.end())
        text = reminder[heading.end() : end.start() if end else None].strip()
        name, slot = file_name(heading["path"]), f"file:{heading['path']}"
        if name == "MEMORY.md" or "auto-memory" in (heading["about"] or ""):
            changes.append((slot, Part(name=name, text=text, owner="agent", role=role)))
        elif text:
            mend = "Put {name} back, and resume from the folder that holds it."
            changes.append(
                (slot, Part(name=name, text=text, owner="operator", role=role, slot=slot, mend=mend, about="rules"))
            )
    return changes
