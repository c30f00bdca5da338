"""What a driver works with: the user's launch line, the scratch copy, processes, and what the model has heard."""

import itertools
import os
import re
import shlex
import signal
import subprocess
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from ..core.errors import UserError
from ..core.private.redact import mask_keys
from ..core.texts.text import clip, squeeze
from .actor import Actor, Heard
from .cleaning import Cleaner
from .plan import MESSAGE_MARK, Plan
from .proxy import Proxy
from .scratch import Scratch

_PLACEHOLDER = re.compile(r"""(["']?)\{(message|session)\}\1""")
_ABSOLUTE_PATH = re.compile(r"""(?<=[\s="'])/[\w./-]+(?![^\s"';&|)])""")
_MODEL_OPTION = re.compile(r"(python[\d.]* -m)| (?:-m|--model)[ =]\S+")
"""Most programs refuse an option that is given twice. Python's own -m is another thing."""


class SkipError(Exception):
    """Says why a step cannot be played."""


class Process:
    """A command with all that it starts. Its output goes to files, which a child that lives on cannot hold up."""

    def __init__(self, command: Sequence[str], stage: "Stage", variables: Mapping[str, str]) -> None:
        self.name = Path(command[0]).name
        folder = Path(tempfile.mkdtemp(dir=stage.scratch.root.parent))
        self._output, self._errors = folder / "output", folder / "errors"
        with self._output.open("wb") as output, self._errors.open("wb") as errors:
            try:
                self.popen = subprocess.Popen(
                    command,
                    cwd=stage.scratch.folder,
                    env=stage.variables | dict(variables),
                    stdin=subprocess.PIPE,
                    stdout=output,
                    stderr=errors,
                    start_new_session=True,
                    bufsize=0,
                )
            except OSError as error:
                raise UserError(f"cannot run {command[0]}: {error.strerror}. Check its name and your PATH.") from None

    def send(self, text: str, *, is_last: bool = False) -> None:
        assert self.popen.stdin
        with suppress(BrokenPipeError):
            self.popen.stdin.write(text.encode())
        if is_last:
            self.popen.stdin.close()

    def output(self) -> str:
        return self._output.read_text("utf-8", "replace")

    def last_words(self) -> str:
        said = self._errors.read_text("utf-8", "replace").strip() or self.output().strip()
        return clip(squeeze(mask_keys(" ".join(said.splitlines()[-3:]))), 400) or "nothing"

    def end(self) -> None:
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self.popen.pid, signal.SIGKILL)
        self.popen.wait()


class Stage:
    def __init__(self, plan: Plan, scratch: Scratch, proxy: Proxy, actor: Actor) -> None:
        self.plan, self.scratch, self.proxy, self.actor = plan, scratch, proxy, actor
        self.cleaner = Cleaner(scratch, proxy)
        self.variables: dict[str, str] = {}
        """The environment of every command. It is filled after the drivers have copied their files."""
        self.hang = ""
        self.last_words = ""
        self._numbers = itertools.count(1)
        self._started: list[Process] = []

    def message(self) -> str:
        """Each differs, and carries a mark by which the wire shows whether a later request still holds it."""
        return f"Please take down {MESSAGE_MARK}{next(self._numbers)} and say that you have it."

    def main_turns(self) -> list[Heard]:
        return [heard for heard in self.actor.heard if heard.reading.role == "main"]

    def start(self, command: Sequence[str], **variables: str) -> Process:
        """It runs until `close`, unless it ends or is ended."""
        self._started.append(Process(command, self, variables))
        return self._started[-1]

    def run(self, command: Sequence[str], stdin: str = "", **variables: str) -> str:
        """Returns its output. Raises `SkipError` if it fails or hangs."""
        process = self.start(command, **variables)
        process.send(stdin, is_last=True)
        try:
            status = process.popen.wait(self.plan.timeout)
        except subprocess.TimeoutExpired:
            process.end()
            raise self._hung(process) from None
        self.last_words = process.last_words()
        if status:
            raise SkipError(f"{process.name} exited with {status}, and said: {self.last_words}")
        return process.output()

    def wait_for(self, condition: Callable[[], object], process: Process) -> None:
        """Raises `SkipError` if the process ends or the time runs out first."""
        deadline = time.monotonic() + self.plan.timeout
        while True:
            status = process.popen.poll()
            if condition():
                return
            if status is not None:
                raise SkipError(f"{process.name} exited with {status}, and said: {process.last_words()}")
            if time.monotonic() > deadline:
                raise self._hung(process)
            time.sleep(0.05)

    def _hung(self, process: Process) -> SkipError:
        self.hang = (
            f"{process.name} had not finished after {self.plan.timeout:g} s. It may be waiting for a terminal or a "
            f"login; if it is only slow, raise --timeout. It said: {process.last_words()}"
        )
        return SkipError(self.hang)

    def run_resume_line(self, message: str, session: str, *more: str, as_input: Callable[[str], str]) -> str:
        """The user's own line for a later turn, with any further arguments after it."""
        values = {"message": message, "session": session}
        line = _ABSOLUTE_PATH.sub(lambda found: self.scratch.moved(found[0]), self.plan.resume.strip())
        line = self.cleaner.shell_line(line)
        if "--model" in more:
            line = _MODEL_OPTION.sub(r"\1", line)
        line = _PLACEHOLDER.sub(lambda found: shlex.quote(values[found[2]]), line)
        stdin = "" if "{message}" in self.plan.resume else as_input(message)
        return self.run(["sh", "-c", f"{line} {shlex.join(more)}"], stdin)

    def close(self) -> None:
        while self._started:
            self._started.pop().end()
