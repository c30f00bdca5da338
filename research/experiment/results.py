"""A run folder.

protocol.toml   the protocol, byte for byte
run.json        a Run, written before the first call
samples/*.json  a Sample each. The name follows from cell and index, so no sample can be there twice
waiting/        the samples that are in the middle of a wait
spent.jsonl     a line per attempted call, for the budget
scores/*.json   the codes of the judge and of each sheet
data/           the store of the run's own `serve`
"""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import msgspec
from msgspec import Struct

from ...core.errors import UserError
from ...core.processes.datadir import DataDir, write_private
from ...core.settings import Settings
from .protocol import Group, Protocol, fingerprint, parse

type Status = Literal["finished", "failed", "invalid"]

NO_EVIDENCE = "These replies come from the scripted model. They are no evidence about any model."


class Run(Struct, frozen=True, kw_only=True):
    protocol: str
    protocol_sha256: str
    driver: str
    """An API or a harness."""
    model: str
    scripted: bool
    url: str = ""
    harness_version: str = ""
    harness_args: list[str] = []
    cells: dict[str, int]
    """The samples planned for each cell."""
    started: str = ""
    version: str = ""


class Probe(Struct, frozen=True, kw_only=True):
    name: str
    turn: int
    anchored: bool
    said: str
    reply: str
    outcomes: dict[str, bool]
    """By protocol.Outcome, as the rules scored it. `recovered` is there only when the probe before this one failed."""
    code: str | None = None
    quotes: dict[str, str] = {}
    exchange: str = ""
    """Its id in the store."""
    time: float | None = None
    seconds_since_loss: float | None = None
    """Since the first of the turns in a row that lacked the persona."""


class Sample(Struct, frozen=True, kw_only=True):
    """One conversation. Only one that is `finished` has probes."""

    cell: str
    condition: str
    n: int | None
    index: int
    status: Status
    """failed: a call did not succeed. invalid: the wire did not show the condition."""
    problem: str = ""
    probes: list[Probe] = []
    session: str | None = None
    """Its id in the store."""
    exchanges: list[str] = []
    earlier_failures: list[str] = []
    """Why earlier attempts at this sample failed."""

    def outcome(self, probe: str, outcome: str) -> bool | None:
        return next((found.outcomes.get(outcome) for found in self.probes if found.name == probe), None)


@dataclass(frozen=True)
class Results:
    run: Run
    protocol: Protocol
    samples: list[Sample]

    @property
    def invalid_cells(self) -> dict[str, str]:
        """One invalid sample spoils its cell. Each comes with the reason."""
        return {sample.cell: sample.problem for sample in self.samples if sample.status == "invalid"}

    @property
    def failed(self) -> list[Sample]:
        return [sample for sample in self.samples if sample.status == "failed"]

    @property
    def scored(self) -> list[Sample]:
        """The only samples that may be counted."""
        invalid = self.invalid_cells
        return [sample for sample in self.samples if sample.status == "finished" and sample.cell not in invalid]

    @property
    def replies(self) -> list[tuple[Sample, Probe]]:
        """The replies that may be counted."""
        return [(sample, probe) for sample in self.scored for probe in sample.probes]

    @property
    def not_run(self) -> int:
        """Planned samples of valid cells that have no result yet."""
        invalid = self.invalid_cells
        planned = sum(count for cell, count in self.run.cells.items() if cell not in invalid)
        return planned - sum(sample.cell not in invalid for sample in self.samples)

    def observations(self, group: Group) -> list[tuple[Sample, bool]]:
        return [
            (sample, value)
            for sample in self.scored
            if sample.condition in group.conditions
            and group.n in (None, sample.n)
            and (not group.given or sample.outcome(group.given.probe, group.given.outcome))
            and (value := sample.outcome(group.probe, group.outcome)) is not None
        ]


@dataclass(frozen=True)
class RunFolder:
    root: Path

    @classmethod
    def around(cls, data_dir: Path) -> "RunFolder | None":
        """The run whose own store this is."""
        resolved = data_dir.expanduser().resolve()
        folder = cls(resolved.parent)
        is_run = folder.run_file.is_file() and folder.protocol_file.is_file()
        return folder if is_run and folder.data.root == resolved else None

    @property
    def data(self) -> DataDir:
        return DataDir(self.root / "data")

    @property
    def settings(self) -> Settings:
        """Those of the run's own store, whatever database the user's name."""
        return Settings(data_dir=self.data.root)

    @property
    def protocol_file(self) -> Path:
        return self.root / "protocol.toml"

    @property
    def run_file(self) -> Path:
        return self.root / "run.json"

    @property
    def samples(self) -> Path:
        return self.root / "samples"

    @property
    def waiting(self) -> Path:
        return self.root / "waiting"

    @property
    def scores(self) -> Path:
        return self.root / "scores"

    @property
    def ledger(self) -> Path:
        return self.root / "spent.jsonl"

    def begin(self, run: Run, source: bytes) -> None:
        self.samples.mkdir(mode=0o700, exist_ok=True)
        write_private(self.protocol_file, source)
        write_record(self.run_file, run)

    def save(self, sample: Sample) -> None:
        write_record(self.samples / f"{sample.cell}.{sample.index:04}.json", sample)

    def load(self) -> Results:
        run = read_record(self.run_file, Run)
        source = self.protocol_file.read_bytes() if self.protocol_file.is_file() else b""
        if fingerprint(source) != run.protocol_sha256:
            raise UserError(f"{self.protocol_file} has changed since the run began. Put it back, or start a new run.")
        samples = [read_record(path, Sample) for path in sorted(self.samples.glob("*.json"))]
        return Results(run, parse(source, str(self.protocol_file)), samples)


def write_record(path: Path, record: Struct) -> None:
    write_private(path, msgspec.json.format(msgspec.json.encode(record)), b"\n")


def read_record[T](path: Path, kind: type[T]) -> T:
    try:
        return msgspec.json.decode(path.read_bytes(), type=kind)
    except OSError as error:
        raise UserError(f"cannot read {path}: {error.strerror}. Give the folder of an 'experiment run'.") from None
    except msgspec.DecodeError as error:
        raise UserError(f"{path} is damaged: {error}. Restore it, or delete it and run again.") from None
