"""A driver for each harness, and the choice between them."""

import os
from collections.abc import Sequence
from pathlib import Path

from ...core.errors import UserError
from ..stage import Stage
from .any_program import AnyProgram
from .base import Driver
from .claude_code import ClaudeCode
from .codex import Codex
from .gemini import Gemini
from .openclaw import OpenClaw
from .opencode import Opencode
from .pi import Pi

__all__ = ["AnyProgram", "ClaudeCode", "Codex", "Gemini", "OpenClaw", "Opencode", "Pi"]

DRIVERS: tuple[type[Driver], ...] = (ClaudeCode, OpenClaw, Codex, Gemini, Pi, Opencode)


def prepared(stage: Stage) -> Driver:
    """Copies what the launch line needs, fills the stage's environment, and returns the driver."""
    command, scratch = stage.plan.command, stage.scratch
    for path in stage.plan.copy:
        scratch.copy_as_asked(Path(os.path.abspath(path)))
    scratch.copy_surroundings()
    scratch.copy_mentioned([*command, stage.plan.resume])
    driver = driver_for(stage, kind_of(command), command)
    # Harnesses nest, and a wrapper may start any of them. The one that is driven has the last word.
    variables: dict[str, str] = {}
    for other in (kind(stage) for kind in DRIVERS if not isinstance(driver, kind)):
        try:
            variables |= other.prepare()
        except UserError as error:
            scratch.notes.append(f"The settings of {other.title} were left out: {error}")
    variables |= driver.prepare()
    stage.variables = stage.cleaner.environment() | variables
    scratch.copy_mentioned([])
    driver.program[1:] = map(stage.cleaner.argument, driver.program[1:])
    driver.flags = [stage.cleaner.argument(word) for word in driver.flags]
    return driver


def driver_for(stage: Stage, kind: type[Driver], command: Sequence[str]) -> Driver:
    at = program_at(command)
    if kind is AnyProgram:
        return AnyProgram(stage, command, [other(stage) for other in DRIVERS])
    return kind(stage, command[: at + 1], [word for word in command[at + 1 :] if word != "{message}"])


def kind_of(command: Sequence[str]) -> type[Driver]:
    program = Path(command[program_at(command)]).name
    return next((kind for kind in DRIVERS if program in kind.programs), AnyProgram)


def program_at(command: Sequence[str]) -> int:
    """A launch line may begin with `env` and variables."""
    return next((index for index, word in enumerate(command) if word != "env" and "=" not in word), 0)
