"""The launch lines that `run` has seen, noted in the data folder for the auditor.

Nothing in a call names its launch, and a harness's tools may start others of its kind. So a launch is taken to be
that of the first session which then calls from its folder under its name, and of no other.
"""

import logging
import os
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

import msgspec

from ..errors import UserError
from ..harnesses import claude_launch
from ..records.meant import Intended, Meant, is_unexpanded, unsent
from ..texts.text import decode_file
from .datadir import DataDir, write_private

_SHORT_RUN = 30
"""Seconds. A command that has ended is still believed to have made a call so soon after its start."""
_KEPT = 3600


log = logging.getLogger(__name__)


class Launch(msgspec.Struct, kw_only=True):
    pid: int
    agent: str
    meant: Meant
    session: str | None = None


def complaints(command: Sequence[str]) -> Iterator[str]:
    """About a prompt argument that cannot be what was meant."""
    for flag in claude_launch.PROMPT_FLAGS:
        text = claude_launch.value_of(flag, command)
        if text is not None and not text.strip():
            yield f"{flag} is empty, so the agent gets no such prompt. Check the file or variable that it comes from."
        elif text and is_unexpanded(text):
            yield f"{flag} is the literal {text.strip()}, which no shell has expanded. Put it in double quotes."


def note(data: DataDir, command: Sequence[str], agent: str) -> None:
    """Call it in the process that will become the command."""
    words = claude_launch.arguments(command)
    if words is None:
        return
    meant = Meant(
        folder=os.getcwd(),
        sources=list(_flags(words)),
        launched=time.time(),
        keeps_rules_out=claude_launch.keeps_rules_out(words),
        resumes=claude_launch.resumes(words),
    )
    _folder(data).mkdir(mode=0o700, exist_ok=True)
    for file, earlier in _all(data):
        if not _is_running(earlier) and time.time() - (earlier.meant.launched or 0) > _KEPT:
            file.unlink(missing_ok=True)
    launch = Launch(pid=os.getpid(), agent=agent, meant=meant)
    write_private(_folder(data) / f"{time.time_ns()}-{launch.pid}", msgspec.json.encode(launch))


def _flags(words: Sequence[str]) -> Iterator[Intended]:
    for flag in claude_launch.PROMPT_FLAGS:
        if (text := claude_launch.value_of(flag, words)) is not None:
            yield Intended(name=flag, text=text)
        path = claude_launch.value_of(f"{flag}-file", words)
        # Reading a pipe would take its text from the harness.
        if path and os.path.isfile(path) and not os.path.abspath(path).startswith(("/dev/", "/proc/")):
            try:
                yield Intended(name=f"{flag}-file", text=decode_file(Path(path).read_bytes(), path))
            except OSError:
                continue  # The harness says so itself.
            except UserError as error:
                log.warning("%s-file is not compared with what is sent: %s", flag, error)


def of_call(data: DataDir, folder: str, agent: str, session: str, called: float, flat_prompt: str) -> Meant | None:
    """What the launch behind a call meant, if that can be told."""
    found = [(file, launch) for file, launch in _all(data) if _may_have_called(launch, folder, agent, called)]
    own = [launch for _, launch in found if launch.session == session]
    newer_than = (own[-1].meant.launched or 0) if own else 0
    free = [(file, launch) for file, launch in found if launch.session is None]
    # A session that is known has a new launch only if that resumes one.
    free = [pair for pair in free if (pair[1].meant.launched or 0) > newer_than and (pair[1].meant.resumes or not own)]
    if not free:
        return own[-1].meant if own else None
    # Of several that began together, the one that fits. Choosing the wrong one would cry wolf.
    file, launch = min(reversed(free), key=lambda pair: _misfit(pair[1].meant, flat_prompt))
    launch.session = session
    write_private(file, msgspec.json.encode(launch))
    return launch.meant


def _may_have_called(launch: Launch, folder: str, agent: str, called: float) -> bool:
    since = called - (launch.meant.launched or 0)
    if (launch.meant.folder, launch.agent) != (folder, agent) or since < 0:
        return False
    return since < _SHORT_RUN or _is_running(launch)


def _misfit(meant: Meant, flat_prompt: str) -> bool:
    return any(unsent(flag, flat_prompt) for flag in meant.sources)


def _is_running(launch: Launch) -> bool:
    try:
        os.kill(launch.pid, 0)
    except OSError:
        return False
    return True


def _folder(data: DataDir) -> Path:
    return data.root / "launches"


def _all(data: DataDir) -> list[tuple[Path, Launch]]:
    """The oldest first."""
    found = []
    for file in sorted(_folder(data).glob("[0-9]*")):
        with suppress(OSError, msgspec.DecodeError):
            found.append((file, msgspec.json.decode(file.read_bytes(), type=Launch)))
    return found
