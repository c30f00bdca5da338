"""Shrinks a session, with no model, to what bears on rules: what was said, what was run, and what failed."""

from collections.abc import Callable
from dataclasses import dataclass

from ..core.redact import REDACTED, mask_keys
from ..core.text import clip, clip_middle, squeeze
from .sessions import Event, Session

MASKED = "[masked]"
MOST_CHARACTERS = 12_000
_KEPT = {"person": 1000, "agent": 300, "tool_call": 160, "tool_result": 300}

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
    """A secret gets a mark and no pseudonym, so that a proposed rule which quotes it can be refused."""
    return lambda text: pseudonymise(mask_keys(text).replace(REDACTED, MASKED))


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
