"""Rounds of proposed edits: staged in the data folder, applied to the repository on a person's word, and undone."""

import shutil
import time
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from typing import Literal

import msgspec

from ..core.bodies.digest import short_id
from ..core.errors import UserError
from ..core.processes.datadir import DataDir, write_private
from .edits import Edit, edited, skill_files


class Round(msgspec.Struct, kw_only=True):
    number: int
    repository: str
    file: str
    """Relative to the repository."""
    original: bytes
    edits: list[Edit]
    proposed: float
    status: Literal["staged", "applied", "rolled back", "superseded"] = "staged"
    accepted: list[str] = []
    refused: list[str] = []
    applied: float | None = None

    @property
    def accepted_edits(self) -> list[Edit]:
        return [edit for edit in self.edits if edit.id in self.accepted]


class Rounds:
    """One repository's rounds."""

    def __init__(self, data: DataDir, repository: Path) -> None:
        self.repository = repository.resolve()
        self._data, self._folder = data, data.root / "rules" / short_id(self.repository)

    def all(self) -> list[Round]:
        return sorted(_read(self._folder.glob("*.json")), key=lambda made: made.number)

    def refused(self) -> set[str]:
        """The ids of edits that a person has said no to. They are not proposed again."""
        return {edit for made in self.all() for edit in made.refused}

    def staging_copy(self, made: Round) -> Path:
        return self._folder / f"staged-{Path(made.file).name}"

    def stage(self, file: str, original: bytes, edits: Sequence[Edit]) -> Round:
        """Nothing in the repository is touched. An earlier round that still waits is superseded."""
        self._inside(file)
        earlier = self.all()
        made = Round(
            number=len(earlier) + 1,
            repository=str(self.repository),
            file=file,
            original=original,
            edits=list(edits),
            proposed=time.time(),
        )
        self._data.create()
        for folder in (self._folder.parent, self._folder):
            folder.mkdir(mode=0o700, exist_ok=True)
        write_private(self.staging_copy(made), edited(original, edits))
        for waiting in (old for old in earlier if old.status == "staged"):
            waiting.status = "superseded"
            self._save(waiting)
        self._save(made)
        return made

    def staged(self) -> Round:
        """The round that waits, provided that its file is still as it was."""
        made = self._last("staged", "No edits are staged. Run 'anchorwatch rules propose' first")
        if self._contents(made.file) != made.original:
            raise UserError(
                f"{made.file} has changed since the edits were proposed. Run 'anchorwatch rules propose' again."
            )
        return made

    def apply(self, accepted: Collection[str]) -> Round:
        """Every other edit of the round counts as refused."""
        made = self.staged()
        made.accepted = [edit.id for edit in made.edits if edit.id in accepted]
        made.refused = [edit.id for edit in made.edits if edit.id not in accepted]
        skills = skill_files(made.accepted_edits)
        if taken := [path for path in skills if self._inside(path).exists()]:
            raise UserError(f"{taken[0]} is already there. Refuse the edit that moves a rule to it.")
        if made.accepted:
            # The skills go first: a failure then leaves a spare copy of a rule, never none.
            self._write(skills | {made.file: edited(made.original, made.accepted_edits)})
        made.status, made.applied = "applied" if made.accepted else "superseded", time.time()
        self._save(made)
        return made

    def roll_back(self) -> Round:
        made = self._last("applied", "No round has been applied, so there is nothing to undo")
        skills = skill_files(made.accepted_edits)
        written = skills | {made.file: edited(made.original, made.accepted_edits)}
        if changed := [path for path, data in written.items() if self._contents(path) != data]:
            raise UserError(
                f"{changed[0]} has changed since round {made.number}, and undoing it would lose that. Undo it by hand."
            )
        self._write({made.file: made.original})
        for path in map(self._inside, skills):
            path.unlink()
            for folder in path.parents[:3]:
                if not any(folder.iterdir()):
                    folder.rmdir()
        made.status = "rolled back"
        self._save(made)
        return made

    def _last(self, status: str, otherwise: str) -> Round:
        found = [made for made in self.all() if made.status == status]
        if not found:
            raise UserError(f"{otherwise[0].lower()}{otherwise[1:]} ({self.repository}).")
        return found[-1]

    def _inside(self, relative: str) -> Path:
        """Links are followed, so that none can lead a write out of the repository."""
        path = (self.repository / relative).resolve()
        if not path.is_relative_to(self.repository):
            raise UserError(f"{relative} leads outside {self.repository}, and only files inside it are edited.")
        return path

    def _contents(self, relative: str) -> bytes:
        path = self._inside(relative)
        return path.read_bytes() if path.is_file() else b""

    def _write(self, files: dict[str, bytes]) -> None:
        for path, data in [(self._inside(relative), data) for relative, data in files.items()]:
            partial = path.with_name(f".{path.name}.part")
            try:
                path.parent.mkdir(parents=True, exist_ok=True)
                partial.unlink(missing_ok=True)
                partial.write_bytes(data)
                if path.exists():
                    shutil.copymode(path, partial)
                partial.replace(path)
            except OSError as error:
                raise UserError(f"cannot write {path}: {error.strerror}. It is unchanged.") from None

    def _save(self, made: Round) -> None:
        write_private(self._folder / f"{made.number}.json", msgspec.json.encode(made))


def every_round(data: DataDir) -> list[Round]:
    """Of all repositories, the newest first."""
    return sorted(_read(data.root.glob("rules/*/*.json")), key=lambda made: -made.proposed)


def _read(paths: Iterator[Path]) -> list[Round]:
    return [msgspec.json.decode(path.read_bytes(), type=Round) for path in paths if path.stem.isdecimal()]
