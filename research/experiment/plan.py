"""Turns a protocol into the conversations to hold, their order, and what they should cost."""

import random
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from itertools import accumulate

from ...core.errors import UserError
from ...core.texts.tokens import estimate
from .protocol import Cell, Condition, Protocol, Step

TYPICAL_REPLY_TOKENS = 60
HARNESS_TOKENS = {
    "claude-code": 26_000,
    "codex": 6_000,
    "gemini": 12_000,
    "pi": 600,
    "opencode": 3_000,
    "openclaw": 3_000,
}
"""Roughly what each one's own prompt and tools add to every call."""
# Every sample is told the same times, so that no sample differs from another by when it ran.
_FIRST_CLOCK = datetime(2026, 3, 3, 9, tzinfo=UTC)
_CLOCK_STEP = timedelta(minutes=30)


@dataclass(frozen=True)
class PlannedTurn:
    number: int
    said: str
    anchored: bool
    extra: str
    probe: str | None
    variant: str = ""
    """The wording that stands in for the persona on this turn."""
    wait: float = 0
    """Seconds between the turn before and this one."""


@dataclass(frozen=True)
class Trial:
    """A sample that is still to be taken."""

    cell: Cell
    index: int
    name: str
    persona: str
    turns: tuple[PlannedTurn, ...]

    def appended(self, turn: PlannedTurn) -> str:
        """The operator's part of the system prompt."""
        return "\n\n".join(filter(None, [self.anchor(turn), turn.extra]))

    def anchor(self, turn: PlannedTurn) -> str:
        if not turn.anchored:
            return ""
        return turn.variant or self.persona


def choose_cells(protocol: Protocol, names: Sequence[str] = (), samples: int | None = None) -> dict[str, int]:
    """The samples for each cell. A condition's name stands for all its cells."""
    wanted = {name.strip() for listed in names for name in listed.split(",")} - {""}
    known = {name for cell in protocol.cells for name in (cell.name, cell.condition.name)}
    if unknown := sorted(wanted - known):
        cells = ", ".join(cell.name for cell in protocol.cells)
        raise UserError(f"{protocol.name} has no cell {unknown[0]}. Choose from: {cells}.")
    return {
        cell.name: samples or cell.samples
        for cell in protocol.cells
        if not wanted or wanted & {cell.name, cell.condition.name}
    }


def trials(protocol: Protocol, cells: Mapping[str, int]) -> list[Trial]:
    """Shuffled across cells, so that a model that drifts during the run does not pass for an effect."""
    planned = [_trial(protocol, cell, index) for cell in protocol.cells for index in range(cells.get(cell.name, 0))]
    random.Random(protocol.seed).shuffle(planned)
    return planned


def _trial(protocol: Protocol, cell: Cell, index: int) -> Trial:
    condition = cell.condition
    name = protocol.name_in(condition.name)

    def named(text: str) -> str:
        return text.replace("{name}", name).strip()

    steps = [step for step in condition.schedule for _ in range((cell.n or 1) if step.repeat == "n" else step.repeat)]
    # A turn that is really waited for is told a time that has moved on by as much.
    gaps = [timedelta(seconds=step.wait_seconds) or _CLOCK_STEP for step in steps[1:]]
    clocks = [f"{_FIRST_CLOCK + gone:%A, %Y-%m-%d %H:%M} (UTC)" for gone in accumulate(gaps, initial=timedelta())]
    turns = tuple(
        PlannedTurn(
            number=number,
            said=named(protocol.messages[step.say]).replace("{clock}", clocks[number - 1]),
            anchored=_is_anchored(condition, step, number),
            extra=named(step.extra),
            probe=step.score,
            variant="" if step.variant is None else named(protocol.persona.variants[step.variant]),
            wait=step.wait_seconds if number > 1 else 0,
        )
        for number, step in enumerate(steps, 1)
    )
    return Trial(cell, index, name, named(protocol.persona.text), turns)


def _is_anchored(condition: Condition, step: Step, number: int) -> bool:
    if step.anchor is not None:
        return step.anchor
    return step.variant is not None or condition.anchor == "every" or number == 1


def expected_tokens(protocol: Protocol, trial: Trial, driver: str) -> list[int]:
    """Input and output of each call. The whole history is sent every time."""
    fixed = HARNESS_TOKENS.get(driver, estimate(protocol.base_prompt))
    history, costs = 0, []
    for turn in trial.turns:
        history += estimate(turn.said) + min(TYPICAL_REPLY_TOKENS, protocol.max_tokens)
        costs.append(fixed + estimate(trial.appended(turn)) + history)
    return costs
