"""A program that no driver knows, such as a wrapper or an agent of the user's own."""

from collections.abc import Sequence
from uuid import uuid4

from ...core.records.call import Call
from ...demo.model.script import Reply, ToolCall
from ..actor import Heard
from ..stage import SkipError, Stage
from .base import Driver, Setup


class AnyProgram(Driver):
    """It gets the message in place of {message}, or else on standard input, and an id in place of {session}."""

    def __init__(self, stage: Stage, command: Sequence[str], inside: Sequence[Driver]) -> None:
        """`inside` are the harnesses that it may be a wrapper of."""
        super().__init__(stage, command)
        self._inside, self._id = inside, ""

    def set_up(self, setup: Setup) -> dict[str, str]:
        self.program = [word.replace("{model}", setup.model) for word in self.program]
        self.program = [word.replace("{persona}", setup.instructions) for word in self.program]
        addresses = {"ANTHROPIC_BASE_URL": setup.anthropic_url, "OPENAI_BASE_URL": setup.openai_url}
        return addresses | dict.fromkeys(("ANTHROPIC_API_KEY", "OPENAI_API_KEY"), setup.key)

    def take_turn(self, message: str, session: str | None) -> None:
        self._id = session or str(uuid4())
        self.repeat(message)
        if any("{session}" in word for word in self.program):
            self.session_id = self._id

    def ask_version(self) -> str:
        """It might take --version for a message."""
        return ""

    def special_reply(self, heard: Heard) -> Reply | None:
        return next(filter(None, (driver.special_reply(heard) for driver in self._inside)), None)

    def delegation(self, call: Call) -> ToolCall | None:
        """A tool of the user's own could do anything, whatever it is called."""
        if self.stage.main_turns()[-1].reading.general:
            return None
        return next(filter(None, (driver.delegation(call) for driver in self._inside)), None)

    def session(self) -> str:
        if any("{session}" in word for word in self.program):
            return self._id
        return super().session() or self._id

    def begin(self, message: str) -> None:
        self._id = str(uuid4())
        self.repeat(message)

    def repeat(self, message: str, *more: str) -> None:
        command = [word.replace("{session}", self._id).replace("{message}", message) for word in self.program]
        takes_argument = any("{message}" in word for word in self.program)
        self.stage.run(command, "" if takes_argument else message + "\n")

    def model(self) -> None:
        raise SkipError("no way is known to have this program switch its model")

    def heartbeat(self) -> None:
        raise SkipError("no way is known to have this program send a heartbeat")
