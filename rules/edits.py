"""Edits to a rule file, and the bytes that they give. Lines that no edit touches stay byte for byte."""

import json
import re
from collections.abc import Sequence
from typing import Literal

import msgspec

from ..core.bodies.digest import short_id
from ..core.errors import UserError
from ..core.texts.text import decode_file, squeeze
from .split import Rule, split_rules, words_of

_LINE = re.compile(r"[^\r\n]*(?:\r\n|\r|\n)|[^\r\n]+")


class Quote(msgspec.Struct, frozen=True):
    session: str
    text: str


class Edit(msgspec.Struct, frozen=True, kw_only=True):
    action: Literal["add", "remove", "rewrite", "move"]
    rule: str = ""
    """The id of the rule that is removed, rewritten or moved to a skill."""
    old: str = ""
    """That rule's text, or all of the section that it opens if the section moves."""
    new: str = ""
    """The added or rewritten rule; for a move, the skill's one-line description."""
    heading: str = ""
    """The section that an added rule joins. With none, or one that is not there, it goes at the end."""
    skill: str = ""
    reason: str = ""
    quotes: tuple[Quote, ...] = ()
    weakens: str = ""
    """The prohibition of the file that would no longer hold as it does now."""

    @property
    def id(self) -> str:
        """The same edit has the same id in every round, which is how a refusal is remembered."""
        return f"e{short_id(self.action, words_of(self.old), words_of(self.new) if self.action != 'move' else '')[:7]}"

    @property
    def skill_path(self) -> str:
        """Relative to the repository."""
        return f".agents/skills/{re.sub(r'[^a-z0-9]+', '-', self.skill.lower()).strip('-')[:60] or self.rule}/SKILL.md"


def editable_text(original: bytes, name: object = "the rule file") -> str:
    """Refuses a file that could not be written back as it is, such as one in big-endian UTF-16."""
    text, encoding = decode_file(original, name), json.detect_encoding(original)
    if original.decode(encoding).encode(encoding) != original:
        raise UserError(f"{name} cannot be edited without changing its encoding. Save it as UTF-8.")
    return text


def edited(original: bytes, edits: Sequence[Edit]) -> bytes:
    rules, encoding = split_rules(editable_text(original)), json.detect_encoding(original)
    lines: list[str] = _LINE.findall(original.decode(encoding))
    newline = "\r\n" if lines and lines[0].endswith("\r\n") else "\n"
    after: dict[int, str] = {}
    for edit in edits:
        if edit.action == "add":
            last = max(
                (rule.last_line for rule in rules if edit.heading and rule.heading == edit.heading), default=len(lines)
            )
            after[last] = after.get(last, "") + _written(_as_item(edit.new), newline)
            continue
        rule = _target(edit, rules)
        replacement = {"remove": "", "rewrite": _in_place_of(rule, edit.new), "move": _pointer(edit)}[edit.action]
        span = lines_of(edit, rule)
        lines[span.start - 1 : span.stop - 1] = [_written(replacement, newline), *[""] * (len(span) - 1)]
    text = after.get(0, "")
    for number, line in enumerate(lines, 1):
        unfinished = number in after and line and not line.endswith(("\n", "\r"))
        text += line + (newline if unfinished else "") + after.get(number, "")
    return text.encode(encoding)


def lines_of(edit: Edit, rule: Rule) -> range:
    """Those that the edit replaces, counted from 1. `rule` is the one that it names."""
    # The white space at a section's end is no part of it.
    before, _, after = edit.old.partition(rule.text.rstrip())
    if edit.action != "move":
        before = after = ""
    return range(rule.line - before.count("\n"), rule.last_line + after.count("\n") + 1)


def skill_files(edits: Sequence[Edit]) -> dict[str, bytes]:
    """The new file of each skill that rules move to."""
    files: dict[str, str] = {}
    for edit in (edit for edit in edits if edit.action == "move"):
        description = msgspec.json.encode(squeeze(edit.new) or edit.skill).decode()
        header = f"---\nname: {edit.skill_path.split('/')[2]}\ndescription: {description}\n---\n"
        files[edit.skill_path] = f"{files.get(edit.skill_path, header)}\n{edit.old}\n"
    return {path: text.encode() for path, text in files.items()}


def _target(edit: Edit, rules: list[Rule]) -> Rule:
    rule = next((rule for rule in rules if rule.id == edit.rule), None)
    if rule is None:
        raise UserError(f"the file has no rule {edit.rule}. Run 'anchorwatch rules propose' again.")
    return rule


def _as_item(text: str) -> str:
    return text.strip() if re.match(r"\s*(?:[-*+]|\d+[.)]) ", text) else f"- {text.strip()}"


def _in_place_of(rule: Rule, text: str) -> str:
    """A rewritten list item keeps its marker."""
    marker = re.match(r" *(?:[-*+]|\d+[.)]) +", rule.text)
    return marker[0] + re.sub(r"^(?:[-*+]|\d+[.)]) +", "", text.strip()) if marker else text.strip()


def _pointer(edit: Edit) -> str:
    return f"- {squeeze(edit.new).rstrip('.') or edit.skill}: see `{edit.skill_path}`."


def _written(text: str, newline: str) -> str:
    return "".join(line + newline for line in text.splitlines())
