"""What the operator meant a call's prompt to hold: the text of its launch line and of its files."""

import re
from typing import Literal

from msgspec import Struct

from ..harnesses.sections import said
from ..texts.text import sentences, squeeze

_FRONT_MATTER = re.compile(r"\A---[ \t]*\n(.*?)\n---[ \t]*(?:\n|\Z)", re.S)
_UNEXPANDED = re.compile(r"\$\(.{1,300}\)|`.{1,300}`|\$\w+|\$\{[^{}]+\}|%\w+%")


class Intended(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """One flag or file."""

    name: str
    path: str = ""
    """Empty for a flag."""
    state: Literal["read", "absent", "link", "unreadable"] = "read"
    """A link is one that the harness does not follow, and nor do we."""
    text: str = ""
    """Less what a harness leaves out by design."""
    changed: float = 0
    """When the file was last written or, if it is absent, its folder."""
    is_optional: bool = False
    """The harness need not load it. It can explain a loss, but is none."""
    is_scoped: bool = False
    """Its front matter has it loaded only for certain paths."""
    commit: str = ""
    """The one that last changed it, if git has it as it is."""


class Meant(Struct, frozen=True, kw_only=True, omit_defaults=True):
    folder: str = ""
    sources: list[Intended] = []
    launched: float | None = None
    """When `run` started the harness, if it did."""
    keeps_rules_out: str = ""
    """The option of the launch line that does."""
    resumes: bool = False


def split_front_matter(text: str) -> tuple[str, str]:
    found = _FRONT_MATTER.match(text)
    if found is None:
        return "", text
    return found[1], text[found.end() :]


def uncommented(text: str) -> str:
    """Without HTML comments, which some harnesses strip, and with every line still at its number."""
    first, *rest = text.replace("\r\n", "\n").split("<!--")
    pieces = (piece.partition("-->") for piece in rest)
    return first + "".join("\n" * head.count("\n") + tail if closed else f"<!--{head}" for head, closed, tail in pieces)


def is_unexpanded(text: str) -> bool:
    """Whether it is only what a shell should have replaced, such as $(cat persona.md)."""
    return bool(_UNEXPANDED.fullmatch(text.strip()))


def unsent(intended: Intended, flat_prompt: str) -> list[str]:
    """Its sentences that a prompt lacks. A harness may put an imported file in the place of the line that names it."""
    units = [unit for unit in said(intended.text) or sentences(intended.text) if not unit.startswith("@")]
    return [unit for unit in units if squeeze(unit) not in flat_prompt]


def is_mostly_unsent(intended: Intended, flat_prompt: str) -> bool:
    return 2 * sum(map(len, unsent(intended, flat_prompt))) > sum(map(len, said(intended.text)))
