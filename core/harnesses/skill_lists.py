"""The operator's entries in a harness's list of skills, as one source."""

import html
import re
from collections.abc import Callable, Iterable

from msgspec.structs import replace

from ..records.turn import Part
from ..texts.text import between, squeeze

SKILLS_SLOT = "skills"

_ENTRY = re.compile(r"^(?=- \S+(?:: |$))", re.M)


def entries_of(listing: str) -> dict[str, str]:
    """Each `- name: description`, under its start."""
    entries = (entry.strip() for entry in _ENTRY.split(listing)[1:])
    return {entry.partition(": ")[0]: entry for entry in entries}


def list_part(entries: Iterable[str], folder: str, doubt: int = 0) -> Part:
    return Part(
        name="list of skills",
        text="\n".join(entries),
        owner="operator",
        # It counts in any role. The guard restores no such text, which is right: a deleted skill cannot be invoked.
        role="user",
        slot=SKILLS_SLOT,
        mend=f"Check that the skills are still in {folder}. If they are, start a new session.",
        about="skills",
        doubt=doubt,
    )


def with_skills(parts: Iterable[Part], is_operators: Callable[[str], object], folder: str) -> list[Part]:
    """Take the operator's `<skill>` entries, known by their location, out of the harness's own text."""
    kept: list[Part] = []
    entries: list[str] = []
    for part in parts:
        if part.owner != "harness" or "<available_skills>" not in part.text:
            kept.append(part)
            continue
        # Each piece stays as it was sent, since the guard and the history look for it in the request.
        rest = part.text
        for skill in between(part.text, "<skill>", "</skill>"):
            location = _field(skill, "location").replace("\\", "/")
            if location and is_operators(location):
                before, _, rest = rest.partition(f"<skill>{skill}</skill>")
                kept.append(replace(part, text=before))
                entries.append(_entry(skill))
        kept.append(replace(part, text=rest))
    return [*kept, list_part(entries, folder)] if entries else kept


def _field(skill: str, tag: str) -> str:
    return squeeze(html.unescape(next(iter(between(skill, f"<{tag}>", f"</{tag}>")), "")))


def _entry(skill: str) -> str:
    name, description = _field(skill, "name").replace(" ", "-"), _field(skill, "description")
    return f"- {name}: {description}" if description else f"- {name}"
