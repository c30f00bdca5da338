"""How far a sample has come, and how that is kept while it waits."""

import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from uuid import UUID, uuid4

from msgspec import Struct, field

from ...core.errors import UserError
from .plan import Trial
from .results import Probe, read_record, write_record


class Progress(Struct, kw_only=True):
    id: UUID = field(default_factory=uuid4)
    done: int = 0
    """Turns."""
    due: float = 0
    """When its wait ends."""
    lost: float | None = None
    """Since when it has had no persona."""
    probes: list[Probe] = []
    exchanges: list[str] = []
    session: str | None = None
    """Its id in the store."""
    session_key: str = ""
    """The id by which a harness resumes it."""
    history: list[dict[str, str]] = []
    """An API driver's messages."""

    @property
    def folder(self) -> Path:
        """A harness's home. It is not in the run folder, since harnesses read the rule files of the folders above."""
        return Path(tempfile.gettempdir(), f"agent-{self.id.hex}").resolve()


@dataclass(frozen=True)
class Waiting:
    """Each waiting sample has a copy of its harness's home here, which outlasts a restart of the machine."""

    root: Path

    def load(self, trial: Trial) -> Progress:
        file = self._place(trial) / "progress.json"
        return read_record(file, Progress) if file.exists() else Progress()

    def keep(self, trial: Trial, progress: Progress) -> None:
        """The record is written last, so a kill at any point leaves one with the home that belongs to it."""
        place = self._place(trial)
        home = place / f"home-{progress.done}"
        shutil.rmtree(home, ignore_errors=True)
        try:
            place.mkdir(mode=0o700, parents=True, exist_ok=True)
            shutil.copytree(progress.folder, home, symlinks=True, ignore=_sockets)
            write_record(place / "progress.json", progress)
        except OSError as error:
            raise UserError(f"cannot write to {place}: {error}. Make room, and run the command again.") from None
        for older in set(place.glob("home-*")) - {home}:
            shutil.rmtree(older, ignore_errors=True)

    def forget(self, trial: Trial) -> None:
        shutil.rmtree(self._place(trial), ignore_errors=True)

    @contextmanager
    def taken_up(self, trial: Trial, progress: Progress) -> Iterator[None]:
        """With the home as it was when the wait began, at the same path, by which harnesses find their sessions."""
        shutil.rmtree(progress.folder, ignore_errors=True)
        try:
            progress.folder.mkdir(mode=0o700)
            if progress.done:
                home = self._place(trial) / f"home-{progress.done}"
                shutil.copytree(home, progress.folder, symlinks=True, dirs_exist_ok=True)
        except OSError as error:
            raise UserError(f"cannot make {progress.folder}: {error}. Delete {self._place(trial)} to go on.") from None
        try:
            yield
        finally:
            shutil.rmtree(progress.folder, ignore_errors=True)

    def _place(self, trial: Trial) -> Path:
        return self.root / f"{trial.cell.name}.{trial.index:04}"


def _sockets(folder: str, names: list[str]) -> list[str]:
    return [name for name in names if Path(folder, name).is_socket() or Path(folder, name).is_fifo()]
