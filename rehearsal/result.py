"""The result of a rehearsal, as `--json` prints it and `--save` keeps it."""

from typing import Any, Literal

from msgspec import Struct

from ..core.records.turn import Owner
from .plan import StepName


class Step(Struct, kw_only=True):
    name: StepName
    result: Literal["kept", "lost", "skipped"]
    findings: list[dict[str, Any]] = []
    reason: str = ""
    """Why it was skipped."""
    anchors: dict[str, str] = {}
    """Each anchor's worst condition on the step's turns."""


class PromptPart(Struct, kw_only=True):
    name: str
    owner: Owner
    slot: str
    text: str
    doubt: int = 0
    """How many leading characters may be the harness's own."""


class Prompt(Struct, kw_only=True):
    """What the first turn sent."""

    parts: list[PromptPart]
    tools: list[str]
    tokens: dict[str, int]
    """Estimates, for `operator`, `harness` and `tools`."""


class Result(Struct, kw_only=True):
    harness: str
    version: str
    model: str
    steps: list[Step]
    isolated: bool
    """Whether the run had no network but loopback."""
    exposed: list[str] = []
    """What this system could not keep from the run: `network`, `files` or `sockets`."""
    left_out: list[str] = []
    inconclusive: str = ""
    """Why the run is no pass, even if nothing was lost."""
    refused: list[str]
    notes: list[str]
    prompt: Prompt

    @property
    def has_loss(self) -> bool:
        return any(step.result == "lost" for step in self.steps)
