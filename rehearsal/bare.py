"""A harness with none of the user's files or variables, which takes one turn at a time with a model that we name."""

import os
import shutil
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path

from ..core.errors import UserError
from ..core.network.hosts import AuditedHosts
from .actor import Actor
from .drivers import driver_for, program_at
from .drivers.base import KEY_VARIABLE, Driver, Setup
from .plan import Plan
from .proxy import Proxy
from .scratch import Scratch
from .stage import Stage

_TURN_SECONDS = 600


@dataclass(frozen=True)
class BareHarness:
    kind: type[Driver]
    command: list[str]
    folder: Path
    """All that it keeps between turns is in here."""

    def say(self, message: str, setup: Setup, session: str | None, variables: Mapping[str, str]) -> str:
        """In a new session if `session` is None. Returns its id, if we chose that. Raises `SkipError` if it fails.

        `variables` lead it through the caller's proxy.
        """
        with self._driver() as driver:
            driver.stage.variables |= {KEY_VARIABLE: setup.key, **driver.set_up(setup), **variables}
            driver.take_turn(message, session)
            return driver.session_id

    def version(self) -> str:
        with self._driver() as driver:
            return driver.ask_version()

    @contextmanager
    def _driver(self) -> Iterator[Driver]:
        scratch = Scratch(self.folder, is_copy=False)
        # No setting of the user's is read, so there is no address to turn to a scripted model.
        proxy = Proxy("", Path(), AuditedHosts(()))
        with closing(Stage(Plan(command=self.command, timeout=_TURN_SECONDS), scratch, proxy, Actor())) as stage:
            stage.variables = {
                "PATH": os.environ.get("PATH", os.defpath),
                "HOME": str(scratch.home),
                "PWD": str(scratch.folder),
                "TMPDIR": str(scratch.temporary),
                "LANG": "C.UTF-8",
                "DO_NOT_TRACK": "1",
            }
            yield driver_for(stage, self.kind, self.command)


def located(command: list[str]) -> list[str]:
    """With the program's absolute path, since it will run in another folder."""
    at = program_at(command)
    found = shutil.which(command[at])
    if found is None:
        raise UserError(f"cannot find {command[at]}. Install it, or give its path in a launch line after --.")
    return [*command[:at], os.path.abspath(found), *command[at + 1 :]]
