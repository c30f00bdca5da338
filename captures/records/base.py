"""What a reader of records must do, so that `check`, `import`, `scan` and `watch` can all use it.

Each entry that it gives has a `via`, a start time and an id that is the same whenever the call is read.
"""

import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

from ..entry import Entry, Found, Skip, as_time


class RecordReader(ABC):
    """Is given the JSON records of one file in order, and keeps what later ones refer to."""

    def __init__(self, path: Path) -> None:
        self.path = path

    @staticmethod
    @abstractmethod
    def fits(record: dict[str, Any]) -> bool:
        """Whether this record shows the file to be of its kind. It is then given that record and all later ones."""

    @abstractmethod
    def take(self, record: dict[str, Any], index: int) -> Iterable[Entry | Skip]:
        """The calls that this record completes. Each has the index of the record that began it."""

    def waiting(self) -> Iterable[Entry | Skip]:
        """What would be left to give if the file ended here. It changes nothing, since the file may yet grow."""
        return ()


class Source(Protocol):
    """Records that are no file of JSON lines, such as a harness's database."""

    def read_on(self) -> Found:
        """Whatever was added since the last call. An entry's index is never less than those of earlier calls."""

    def waiting(self) -> Iterable[Entry | Skip]: ...


@dataclass(frozen=True, kw_only=True)
class Place:
    """Where a harness keeps its records."""

    title: str
    folder: Callable[[Mapping[str, str]], Path]
    """From the environment, since each harness has a variable that moves its home."""
    patterns: tuple[str, ...]
    """Under that folder. They have no `**`, so that a watcher can tell which folders to look at."""
    open: Callable[[Path], Source] | None = None
    """None for files of JSON lines."""
    why_unusable: str = ""
    """What its records lack and what would help, for the places in `unusable.py`."""

    def files(self, environment: Mapping[str, str] = os.environ) -> list[Path]:
        folder = self.folder(environment)
        return sorted(path for pattern in self.patterns for path in folder.glob(pattern) if path.is_file())


def home(environment: Mapping[str, str], variable: str, usual: str = "") -> Path:
    """The folder that a harness's variable names, or else the usual one under the user's home."""
    own = Path(environment.get("HOME") or Path.home())
    given = environment.get(variable, "").strip()
    if given == "~" or given.startswith("~/"):
        return own / given[2:]
    return Path(given) if given else own / usual


def time_of(value: Any) -> float:
    """For a record that begins a call. With no time, an old call would pass for one just made."""
    time = as_time(value)
    if time is None:
        raise ValueError("the record has no time")
    return time
