"""The file of tasks that `rules compare --tasks` replays."""

from pathlib import Path
from typing import Annotated

import msgspec

from ..core import toml
from ..core.errors import UserError
from ..core.texts.text import decode_file, printable


class Task(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    prompt: str
    check: str
    """A shell command that exits with 0 if the task was done."""


class Tasks(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    tasks: Annotated[list[Task], msgspec.Meta(min_length=1)] = msgspec.field(name="task")
    setup: str = ""
    """A shell command that makes a fresh checkout ready for work."""
    timeout_seconds: Annotated[float, msgspec.Meta(gt=0, le=86_400)] = 900


def read_tasks(path: Path) -> Tasks:
    try:
        found = msgspec.convert(toml.loads(decode_file(path.read_bytes(), path)), Tasks)
    except OSError as error:
        raise UserError(f"cannot read {path}: {error.strerror}. Check --tasks.") from None
    except (ValueError, msgspec.ValidationError) as error:
        advice = "It is TOML, in which each [[task]] has a prompt and a check."
        raise UserError(printable(f"{path} is not a file of tasks: {error}. {advice}")) from None
    for number, task in enumerate(found.tasks, 1):
        # The shell takes an empty check for a success.
        if not task.prompt.strip() or not task.check.strip():
            raise UserError(f"task {number} of {path} has an empty prompt or check. Fill in both.")
        if "\0" in task.check + found.setup:
            raise UserError(f"a command in {path} holds a NUL character. Remove it.")
    return found
