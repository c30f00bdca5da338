"""Shrinks a session, with no model, to what bears on rules: what was said, what was run, and what failed."""

import re
from collections.abc import Callable
from dataclasses import dataclass

from ..core.text import clip, clip_middle, squeeze
from .sessions import Event, Session

MASKED = "[masked]"
MOST_CHARACTERS = 12_000
_KEPT = {"person": 1000, "agent": 300, "tool_call": 160, "tool_result": 300}
# What a shell session shows and the export's patterns do not know: secrets told by their place, not by their shape.
_SECRETS = (
    re.compile(r"()-----BEGIN [A-Z ]*PRIVATE KEY-----.*?(?:-----END [A-Z ]*PRIVATE KEY-----|\Z)", re.S),
    re.compile(r"(://[^\s/:@]{0,100}:)[^\s/]{1,200}(?=@)"),
    re.compile(r"(\b(?:Bearer|Authorization: *Basic) +)[\w.~+/=-]{8,}", re.I),
    re.compile(
        r"""((?:pass(?:word|wd|phrase)|secret|token|(?:api|access|secret|private)[_-]?key)\\?["']?[ \t]*[=:][ \t]*"""
        r"""|--(?:password|token|secret|api-key)[ \t]+)(?:\\?"[^"\n]{1,500}"|'[^'\n]{1,500}'|[^\s"'`]{4,})""",
        re.I,
    ),
)

type Mask = Callable[[str], str]


@dataclass(frozen=True)
class Shrunk:
    session: Session
    label: str
    """Stands for the session's id, which the model has no need of."""
    lines: tuple[str, ...]

    @property
    def text(self) -> str:
        return "\n".join((f"## session {self.label}", *self.lines))


def masker(pseudonymise: Mask) -> Mask:
    def mask(text: str) -> str:
        for pattern in _SECRETS:
            text = pattern.sub(rf"\1{MASKED}", text)
        return pseudonymise(text)

    return mask


def shrink(session: Session, label: str, mask: Mask) -> Shrunk:
    """The output of a tool that succeeded is left out whole. It is most of a session, and where files are quoted."""
    lines: list[str] = []
    for event in session.events:
        if event.text.strip() and (event.kind != "tool_result" or event.failed):
            line = _line(event, mask)
            if lines[-1:] != [line]:
                lines.append(line)
    return Shrunk(session, label, _fitted(lines))


def saving(shrunk: list[Shrunk]) -> tuple[int, int]:
    """The characters before and after."""
    return sum(one.session.raw_size for one in shrunk), sum(len(one.text) for one in shrunk)


def _line(event: Event, mask: Mask) -> str:
    # Masked before it is cut: half a key matches no pattern.
    text, length = squeeze(mask(event.text)), _KEPT[event.kind]
    if event.kind == "tool_call":
        return f"call: {clip(squeeze(mask(event.tool)), 60)} {clip(text, length)}"
    return f"{'failed' if event.kind == 'tool_result' else event.kind}: {clip_middle(text, length)}"


def _fitted(lines: list[str]) -> tuple[str, ...]:
    """A long session keeps the person's words first, then failures, then what led to either."""
    telling = [line.startswith(("person:", "failed:")) for line in lines] + [False]

    def rank(index: int) -> int:
        return 0 if lines[index].startswith("person:") else 1 if telling[index] else 2 if telling[index + 1] else 3

    kept, room = [], MOST_CHARACTERS
    for index in sorted(range(len(lines)), key=rank):
        if len(lines[index]) <= room:
            kept.append(index)
            room -= len(lines[index])
    return tuple(lines[index] for index in sorted(kept))
