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

from ...core.datadir import write_private
from ...core.errors import UserError
from ...core.model import ModelError, TryLater
from ...core.redact import mask_keys
from ...core.text import clip, squeeze
from ...demo.model.server import ScriptedModel
from ...demo.stage import serving
from ...runtime.instance import Instance, stop
from ...store.database import Database
from . import plan
from .budget import Budget, OverBudget
from .drivers import Conversation, conversation, patiently
from .plan import PlannedTurn, Trial
from .protocol import Protocol, fingerprint
from .rehearsal import script_for
from .results import Probe, Results, Run, RunFolder, Sample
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
        harness_version=target.claude_version,
        harness_args=list(target.claude_args),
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
    invalid: set[str] = set()
    failures = 0
    with _staged(folder, results.protocol, target) as (target, instance, store):
        sampler = _Sampler(folder, results.protocol, target, instance, store, budget, retries, tell)
        for position, trial in enumerate(trials, 1):
            if trial.cell.name in invalid:
                continue
            try:
                sample = sampler.take(trial, earlier.get((trial.cell.name, trial.index), []))
            except OverBudget as error:
                return str(error)
            folder.save(sample)
            status = sample.status if sample.status == "finished" else f"{sample.status.upper()}, {sample.problem}"
            tell(f"[{position}/{len(trials)}] {sample.cell} #{sample.index + 1}: {status}")
            if sample.status == "invalid":
                invalid.add(sample.cell)
            failures = failures + 1 if sample.status == "failed" else 0
            if failures == FAILURES_IN_A_ROW:
                mend = "Check the URL, the model's name and the key."
                if sample.problem.endswith(CUT):
                    mend = "For an API driver, raise max_tokens in a copy of the protocol."
                return f"{failures} samples in a row failed. {mend}"
    return None


@contextmanager
def _staged(folder: RunFolder, protocol: Protocol, target: Target) -> Iterator[tuple[Target, Instance, Database]]:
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
        yield target, instance, stack.enter_context(Database.open(folder.settings))


@dataclass(frozen=True)
class _Sampler:
    folder: RunFolder
    protocol: Protocol
    target: Target
    instance: Instance
    store: Database
    budget: Budget
    retries: int
    tell: Tell

    def take(self, trial: Trial, earlier_failures: list[str]) -> Sample:
        costs = plan.expected_tokens(self.protocol, trial, self.target.driver)
        # Half a conversation is worth nothing, so none is begun that the budget cannot finish.
        self.budget.check(len(costs), sum(costs))
        cell, seen = trial.cell, list[Recorded]()
        blank = Sample(cell=cell.name, condition=cell.condition.name, n=cell.n, index=trial.index, status="finished")
        outcome = self._converse(trial, costs, seen)
        return msgspec.structs.replace(
            blank,
            session=next((each.record.session for each in seen if each.record.role == "main"), None),
            exchanges=[each.record.id for each in seen],
            earlier_failures=earlier_failures,
            **outcome,
        )

    def _converse(self, trial: Trial, costs: list[int], seen: list[Recorded]) -> dict[str, object]:
        probes: list[Probe] = []
        with conversation(self.target, self.protocol, self.instance, self.folder.data) as agent:
            for turn, cost in zip(trial.turns, costs, strict=True):
                try:
                    recorded = self._send(agent, trial, turn, cost)
                except ModelError as error:
                    return {"status": "failed", "problem": f"turn {turn.number}: {self._plain(error.detail)}"}
                seen += recorded
                main = [each for each in recorded if each.record.role == "main"]
                for each in main:
                    if problem := violation(each.call, trial, turn, self.protocol.base_prompt):
                        return {"status": "invalid", "problem": f"turn {turn.number}: {problem}"}
                # What was cut off may be the token, and half a reply in the history changes the later ones.
                if any(each.reply.hit_limit for each in main):
                    return {"status": "failed", "problem": f"turn {turn.number}: {CUT}"}
                if not (reply := main[-1].reply.text).strip():
                    return {"status": "failed", "problem": f"turn {turn.number}: the reply has no text"}
                if turn.probe:
                    token, before = self.protocol.scoring.token, probes[-1] if probes else None
                    probes.append(score(reply, turn, trial.name, token, before, main[-1].record.id, self.target.model))
        return {"probes": probes}

    def _send(self, agent: Conversation, trial: Trial, turn: PlannedTurn, cost: int) -> list[Recorded]:
        began = 0.0

        def attempt() -> None:
            nonlocal began
            self.budget.reserve(cost)
            began = time.time()
            try:
                agent.send(turn.said, trial.appended(turn))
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
        return clip(squeeze(mask_keys(problem.replace(self.target.key, "[key]") if self.target.key else problem)), 300)
