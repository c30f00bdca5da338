"""Shrinks a session, with no model, to what bears on rules: what was said, what was run, and what failed."""

import json
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from ..core.private.redact import REDACTED, mask_keys
from ..core.texts.text import clip, clip_middle, squeeze
from .bans import Ban
from .breaches import breaks
from .sessions import Event, Session
from .shell import scripts_of, simple_commands

MASKED = "[masked]"
_KEPT = {"person": 1000, "agent": 300, "tool_call": 400, "tool_result": 300}
_KEPT_OF_ARGUMENT = 120
"""So that the text of a file that is written leaves room for its path."""
_AROUND_NAME = 40
_LONGEST_CYCLE = 6
"""In lines: a retry is a word from the agent, a call or two, and their failures."""

type Mask = Callable[[str], str]


@dataclass(frozen=True)
class Shrunk:
    session: Session
    label: str
    """Stands for the session's id, which the model has no need of."""
    lines: tuple[str, ...]

    @property
    def size(self) -> int:
        return sum(len(line) + 1 for line in self.lines)


def masker(pseudonymise: Mask) -> Mask:
    """A secret gets a mark and no pseudonym, so that a proposed rule which quotes it can be refused."""
    return lambda text: pseudonymise(mask_keys(text).replace(REDACTED, MASKED))


def shrink(session: Session, label: str, mask: Mask, bans: Sequence[Ban] = ()) -> Shrunk:
    """Every message, call and failure keeps a line, however long the session.

    The output of a tool that succeeded is left out whole. It is most of a session, and where files are quoted.
    """
    lines = []
    for event in session.events:
        if event.kind == "tool_call":
            lines.append(_call_line(event, mask, bans))
        elif event.kind != "tool_result":
            lines.append(f"{event.kind}: {_shortened(event, mask)}")
        elif event.failed:
            lines.append(f"failed: {_shortened(event, mask)}")
    return Shrunk(session, label, tuple(_folded(lines)))


def _shortened(event: Event, mask: Mask) -> str:
    # Masked before it is cut: half a key matches no pattern.
    return clip_middle(squeeze(mask(event.text)), _KEPT[event.kind])


def _call_line(call: Event, mask: Mask, bans: Sequence[Ban]) -> str:
    """What a rule forbids is put back if it fell in the part that is cut."""
    if scripts := scripts_of(call):
        masked = mask("\n".join(scripts)).strip()
        shown = clip_middle(squeeze(masked.replace("\\\n", " ").replace("\n", " ; ")), _KEPT[call.kind])
        forbidden = _forbidden_commands(masked, bans)
    else:
        masked = mask(call.text)
        shown = clip_middle(squeeze(_brief_arguments(masked)), _KEPT[call.kind])
        forbidden = _forbidden_names(masked, shown, bans)
    line = f"call: {clip(squeeze(mask(call.tool)), 60)} {shown}"
    if "…" not in shown:
        return line
    return " … ".join([line, *dict.fromkeys(text for text in forbidden if text not in shown)])


def _forbidden_commands(script: str, bans: Sequence[Ban]) -> Iterator[str]:
    for command in simple_commands(script):
        if any(breaks(command, ban) for ban in bans):
            yield clip_middle(squeeze(" ".join(command)), _KEPT["tool_call"])


def _forbidden_names(text: str, shown: str, bans: Sequence[Ban]) -> Iterator[str]:
    """Such as `console.log`, in a file that is written."""
    for name in (" ".join(ban.command) for ban in bans if not ban.needs):
        # In JSON, a name at the start of a line follows the n of an escape.
        found = re.search(rf"(?:(?<!\w)|(?<=\\[nt])){re.escape(name)}(?!\w)", text)
        if found and name not in shown:
            yield squeeze(text[max(0, found.start() - _AROUND_NAME) : found.end() + _AROUND_NAME])


def _brief_arguments(text: str) -> str:
    def brief(value: Any) -> Any:
        if isinstance(value, dict):
            return {name: brief(inner) for name, inner in value.items()}
        if isinstance(value, list):
            return [brief(inner) for inner in value]
        return clip_middle(value, _KEPT_OF_ARGUMENT) if isinstance(value, str) else value

    try:
        return json.dumps(brief(json.loads(text)), ensure_ascii=False)
    except (ValueError, RecursionError):
        return text


def _folded(lines: list[str]) -> Iterator[str]:
    """Lines that come round again at once stand once, with their count. The order of events is kept."""
    at = 0
    while at < len(lines):
        cycles = ((length, _rounds(lines, at, length)) for length in range(1, _LONGEST_CYCLE + 1))
        length, rounds = next((cycle for cycle in cycles if cycle[1] > 1), (1, 1))
        yield from lines[at : at + length]
        if rounds > 1:
            repeated = "line" if length == 1 else f"{length} lines"
            yield f"(the last {repeated} {rounds} times in all)"
        at += length * rounds


def _rounds(lines: list[str], at: int, length: int) -> int:
    cycle, rounds = lines[at : at + length], 1
    while lines[at + rounds * length : at + (rounds + 1) * length] == cycle:
        rounds += 1
    return rounds
