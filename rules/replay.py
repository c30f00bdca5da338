"""Runs the same tasks under the old and the new rules, each run in a checkout of its own."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from ..core.errors import UserError
from ..core.texts.text import decode_file, squeeze
from . import processes
from .bans import Ban, bans_in
from .breaches import breaches_in
from .files import is_prose
from .harness import Harness, Work
from .scratch import checkout, commit_files
from .sessions import Session
from .split import split_rules
from .tasks import Task, Tasks
from .versions import Versions, rule_paths

type Side = Literal["old", "new"]


@dataclass(frozen=True)
class Run:
    task: int
    """Its place in the file, from 1."""
    rules: Side
    passed: bool
    failure: str
    broken: list[str]
    """The rules whose forbidden commands it ran."""
    tokens: int | None
    dollars: float | None
    refused_calls: int


@dataclass(frozen=True)
class Replay:
    root: Path
    harness: Harness
    versions: Versions
    tasks: Tasks
    repeats: int

    @property
    def launches(self) -> int:
        return 2 * self.repeats * len(self.tasks.tasks)

    def runs(self) -> Iterator[Run]:
        """In pairs, so that a replay that is stopped is still fair. The sides take turns to go first."""
        bans = _bans(self.versions)
        for repeat in range(self.repeats):
            for number, task in enumerate(self.tasks.tasks, 1):
                sides: tuple[Side, Side] = ("old", "new") if (repeat + number) % 2 else ("new", "old")
                for side in sides:
                    work, failure = self._attempt(task, side)
                    broken = _broken(work, bans)
                    yield Run(number, side, not failure, failure, broken, work.tokens, work.dollars, work.refused_calls)

    def _attempt(self, task: Task, side: Side) -> tuple[Work, str]:
        """Also gives why the task failed, or nothing if it passed."""
        files = self.versions.old if side == "old" else self.versions.new
        seconds = self.tasks.timeout_seconds
        with checkout(self.root, self.versions.head) as copy:
            known = rule_paths(copy) | self.versions.old.keys() | self.versions.new.keys()
            commit_files(copy, {path: files.get(path) for path in sorted(known)})
            setup = processes.run(["sh", "-c", self.tasks.setup], copy, seconds)
            if setup.status != 0:
                raise UserError(f"the setup command failed in a fresh checkout: {setup.last_words}.")
            work = self.harness.work(task.prompt, copy, seconds)
            if work.tokens is None:
                return work, "the agent ran out of time"
            if not copy.is_dir():
                return work, "the agent removed its checkout"
            check = processes.run(["sh", "-c", task.check], copy, seconds)
        return work, "" if check.status == 0 else check.last_words


def _bans(versions: Versions) -> list[Ban]:
    """Both sides are held to the bans of both, or deleting a rule would end its breaches."""
    # Skills bring scripts and pictures with them.
    texts = {
        decode_file(file.data, path)
        for files in (versions.old, versions.new)
        for path, file in files.items()
        if is_prose(path)
    }
    return [ban for text in sorted(texts) for ban in bans_in(split_rules(text)) if ban.is_whole]


def _broken(work: Work, bans: list[Ban]) -> list[str]:
    session = Session(id="", source="replay", started=0, events=work.calls, raw_size=0, prompts=None, tokens=0)
    return sorted({squeeze(breach.ban.rule.text) for breach in breaches_in(session, bans)})
