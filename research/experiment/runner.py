"""Takes the samples that a run folder still lacks."""

import fcntl
import json
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from importlib.metadata import version
from pathlib import Path
from urllib.parse import urlsplit

import msgspec

from ...core.errors import UserError
from ...core.network.model import ModelError, TryLater
from ...core.private.redact import mask_keys
from ...core.processes.datadir import write_private
from ...core.texts.text import clip, squeeze
from ...demo.model.server import ScriptedModel
from ...demo.stage import serving
from ...runtime.instance import stop
from ...store.engine.database import Database
from . import plan
from .budget import Budget, OverBudget
from .drivers import Line, patiently
from .plan import PlannedTurn, Trial
from .progress import Progress, Waiting
from .protocol import Protocol, fingerprint
from .rehearsal import script_for
from .results import Results, Run, RunFolder, Sample, Status
from .scoring import score
from .target import Target
from .wire_check import Recorded, recorded_since, violation

type Tell = Callable[[str], None]

FAILURES_IN_A_ROW = 3
CUT = "the reply was cut at the limit on output tokens"


def describe(protocol: Protocol, source: bytes, target: Target, cells: dict[str, int]) -> Run:
    """Everything that must be the same for a run to be resumed."""
    return Run(
        protocol=protocol.name,
        protocol_sha256=fingerprint(source),
        driver=target.driver,
        model=target.model,
        scripted=target.scripted,
        url=target.url,
        harness_version=target.version,
        harness_args=[mask_keys(word) for word in target.command[1:]],
        cells=cells,
    )


def default_folder(run: Run) -> Path:
    return Path("runs", f"{run.protocol}-{fingerprint(msgspec.json.encode(run))[:8]}")


@contextmanager
def claimed(folder: RunFolder, run: Run, source: bytes) -> Iterator[None]:
    """Keep other runs out of the folder, and record the protocol if this run is new."""
    try:
        folder.root.mkdir(mode=0o700, parents=True, exist_ok=True)
        if not folder.run_file.exists() and not (folder.root / ".lock").exists() and any(folder.root.iterdir()):
            raise UserError(f"{folder.root} holds other files. Give --output an empty or new folder.")
        lock = (folder.root / ".lock").open("wb")
    except OSError as error:
        raise UserError(f"cannot write to {folder.root}: {error.strerror}. Choose another with --output.") from None
    with lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise UserError(f"an experiment is running in {folder.root}. Wait for it, or end it.") from None
        if folder.run_file.exists():
            _require_same(folder, run)
        else:
            started = datetime.now(UTC).isoformat(timespec="seconds")
            folder.begin(msgspec.structs.replace(run, started=started, version=version("anchorwatch")), source)
        yield


def _require_same(folder: RunFolder, run: Run) -> None:
    earlier = folder.load().run
    for name in run.__struct_fields__:
        if name not in ("started", "version") and getattr(earlier, name) != getattr(run, name):
            if name == "protocol_sha256":
                raise UserError(
                    f"{folder.root} holds a run with another protocol. To go on with it, give {folder.protocol_file} "
                    "as the protocol. For a new run, give --output a new folder."
                )
            what = {"cells": "choice of cells or samples"}.get(name, name)
            raise UserError(
                f"{folder.root} holds a run with another {what.replace('_', ' ')}. "
                "That makes this a new run: give --output a new folder."
            )


def remaining(results: Results) -> list[Trial]:
    """Failed samples are taken again. Nothing more is spent on an invalid cell."""
    done, invalid = {(sample.cell, sample.index) for sample in results.scored}, results.invalid_cells
    planned = plan.trials(results.protocol, results.run.cells)
    return [trial for trial in planned if (trial.cell.name, trial.index) not in done and trial.cell.name not in invalid]


def take_samples(folder: RunFolder, target: Target, budget: Budget, retries: int, tell: Tell) -> str | None:
    """Returns why it stopped early, if it did."""
    results = folder.load()
    if not (trials := remaining(results)):
        return None
    earlier = {(sample.cell, sample.index): [*sample.earlier_failures, sample.problem] for sample in results.failed}
    failures, finished = 0, 0
    queue = _Queue(trials, Waiting(folder.waiting), tell)
    with _staged(folder, results.protocol, target) as (line, store):
        sampler = _Sampler(line, store, budget, retries, tell)
        while taken := queue.next():
            trial, progress = taken
            try:
                if not progress.done:
                    sampler.check_budget([taken, *queue.begun()])
                with queue.waiting.taken_up(trial, progress):
                    sample = sampler.go_on(trial, progress)
                    if sample is None:
                        queue.put_back(trial, progress)
                        continue
            except OverBudget as error:
                return str(error)
            sample = msgspec.structs.replace(sample, earlier_failures=earlier.get((sample.cell, sample.index), []))
            folder.save(sample)
            queue.waiting.forget(trial)
            finished += 1
            status = sample.status if sample.status == "finished" else f"{sample.status.upper()}, {sample.problem}"
            tell(f"[{finished}/{len(trials)}] {sample.cell} #{sample.index + 1}: {status}")
            if sample.status == "invalid":
                queue.drop(sample.cell)
            failures = failures + 1 if sample.status == "failed" else 0
            if failures == FAILURES_IN_A_ROW:
                mend = "Check the URL, the model's name and the key."
                if sample.problem.endswith(CUT):
                    mend = "For an API driver, raise max_tokens in a copy of the protocol."
                return f"{failures} samples in a row failed. {mend}"
    return None


class _Queue:
    """While one sample waits, the others go on, so a run takes little longer than its longest sample."""

    def __init__(self, trials: list[Trial], waiting: Waiting, tell: Tell) -> None:
        self.waiting, self._tell = waiting, tell
        self._left = [(trial, waiting.load(trial)) for trial in trials]

    def begun(self) -> list[tuple[Trial, Progress]]:
        return [(trial, progress) for trial, progress in self._left if progress.done]

    def next(self) -> tuple[Trial, Progress] | None:
        """The sample that is longest overdue, else a new one, else the next that is due, once it is."""
        if not self._left:
            return None
        now = time.time()
        trial, progress = min(self._left, key=lambda each: each[1].due or now)
        if progress.due > now:
            until = datetime.fromtimestamp(progress.due, UTC)
            self._tell(f"Waiting until {until:%Y-%m-%d %H:%M:%S} UTC. You can stop now: the same command goes on.")
        # In steps, since a sleep does not count the time for which the machine was suspended.
        while (seconds := progress.due - time.time()) > 0:
            time.sleep(min(seconds, 5))
        self._left.remove((trial, progress))
        return trial, progress

    def put_back(self, trial: Trial, progress: Progress) -> None:
        self.waiting.keep(trial, progress)
        self._left.append((trial, progress))

    def drop(self, cell: str) -> None:
        for trial, progress in [each for each in self._left if each[0].cell.name == cell]:
            self.waiting.forget(trial)
            self._left.remove((trial, progress))


@contextmanager
def _staged(folder: RunFolder, protocol: Protocol, target: Target) -> Iterator[tuple[Line, Database]]:
    with ExitStack() as stack:
        if target.scripted:
            model = stack.enter_context(ScriptedModel(script_for(protocol)))
            target = replace(target, url=model.url, upstream_ca=model.ca_file)
        data = folder.data.create()
        # A killed run leaves its `serve` behind.
        stop(data)
        settings = {
            "offline": True,
            "audit_host": [urlsplit(target.url).hostname],
            "control_tokens": [protocol.scoring.token],
            "upstream_ca": str(target.upstream_ca.absolute()) if target.upstream_ca else None,
            "upstream_proxy": target.upstream_proxy,
        }
        lines = [f"{name} = {json.dumps(value, ensure_ascii=False)}\n" for name, value in settings.items() if value]
        config = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="anchorwatch-")), "config.toml")
        write_private(config, "".join(lines).encode())
        _, instance = stack.enter_context(serving(data, ["--config", str(config)], folder.root / "serve.log"))
        yield Line(target, protocol, instance, data), stack.enter_context(Database.open(folder.settings))


@dataclass(frozen=True)
class _Sampler:
    line: Line
    store: Database
    budget: Budget
    retries: int
    tell: Tell

    def check_budget(self, samples: list[tuple[Trial, Progress]]) -> None:
        """Half a conversation is worth nothing, so none is begun that the budget cannot finish beside the others."""
        costs = [cost for trial, progress in samples for cost in self._costs(trial)[progress.done :]]
        self.budget.check(len(costs), sum(costs))

    def _costs(self, trial: Trial) -> list[int]:
        return plan.expected_tokens(self.line.protocol, trial, self.line.target.driver)

    def go_on(self, trial: Trial, progress: Progress) -> Sample | None:
        """To the sample's end, or to its next wait. None in that case."""
        ending = None
        while ending is None:
            ending = self._take_turn(trial, trial.turns[progress.done], progress)
            if ending is None and (wait := trial.turns[progress.done].wait):
                progress.due = time.time() + wait
                return None
        status, problem = ending
        return Sample(
            cell=trial.cell.name,
            condition=trial.cell.condition.name,
            n=trial.cell.n,
            index=trial.index,
            status=status,
            problem=problem and f"turn {progress.done + 1}: {problem}",
            probes=progress.probes if status == "finished" else [],
            session=progress.session,
            exchanges=progress.exchanges,
        )

    def _take_turn(self, trial: Trial, turn: PlannedTurn, progress: Progress) -> tuple[Status, str] | None:
        """Returns how the sample ended, if it did."""
        protocol = self.line.protocol
        try:
            recorded = self._send(trial, turn, progress)
        except ModelError as error:
            return "failed", self._plain(error.detail)
        main = [each for each in recorded if each.record.role == "main"]
        last = main[-1].record
        progress.exchanges += [each.record.id for each in recorded]
        progress.session = progress.session or last.session
        progress.session_key = progress.session_key or last.session_key
        for each in main:
            if problem := violation(each.call, trial, turn, protocol.base_prompt):
                return "invalid", problem
        # What was cut off may be the token, and half a reply in the history changes the later ones.
        if any(each.reply.hit_limit for each in main):
            return "failed", CUT
        if not (reply := main[-1].reply.text).strip():
            return "failed", "the reply has no text"
        progress.lost = None if turn.anchored else progress.lost or last.time
        if turn.probe:
            before = progress.probes[-1] if progress.probes else None
            probe = score(reply, turn, trial.name, protocol.scoring.token, before, last.id, self.line.target.model)
            since = progress.lost and round(last.time - progress.lost, 3)
            progress.probes.append(msgspec.structs.replace(probe, time=last.time, seconds_since_loss=since))
        progress.done += 1
        return ("finished", "") if progress.done == len(trial.turns) else None

    def _send(self, trial: Trial, turn: PlannedTurn, progress: Progress) -> list[Recorded]:
        cost = self._costs(trial)[progress.done]
        began = 0.0

        def attempt() -> None:
            nonlocal began
            self.budget.reserve(cost)
            began = time.time()
            try:
                self.line.send(turn.said, trial.appended(turn), progress)
            except TryLater:
                self.budget.add(0, -cost)
                raise

        def waiting(error: ModelError, seconds: float) -> None:
            self.tell(f"  again in {seconds:g} s: {self._plain(error.detail)}")

        patiently(attempt, self.retries, waiting)
        recorded = recorded_since(self.store, began)
        used = sum((each.reply.usage.input or 0) + (each.reply.usage.output or 0) for each in recorded)
        self.budget.add(len(recorded) - 1, (used or cost) - cost)
        return recorded

    def _plain(self, problem: str) -> str:
        """Some APIs quote the key that they refuse."""
        key = self.line.target.key
        return clip(squeeze(mask_keys(problem.replace(key, "[key]") if key else problem)), 300)
