"""How a harness loads rule files from a folder."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, Protocol


class Files(Protocol):
    """A working tree. Paths are from its root, with forward slashes."""

    root: Path

    def has(self, path: str) -> bool: ...

    def text(self, path: str) -> str: ...

    def ending_in(self, path: str) -> list[str]: ...

    def real_path(self, path: str) -> str | None:
        """Of the file that a path leads to. None if there is none inside the tree."""


class Cut(NamedTuple):
    """The first line of a file that does not arrive whole, and why."""

    path: str
    line: int
    message: str


def _nothing[T](files: Files) -> Iterable[T]:
    return ()


@dataclass(frozen=True, kw_only=True)
class Loading:
    always: tuple[tuple[str, ...], ...] = ()
    """What every release loads unasked from the root. Of each group, only the first that is there."""
    optional: tuple[str, ...] = ()
    """What it may load from the root besides."""
    rules_folder: str = ""
    """It loads each Markdown file under this folder, unless the file's front matter has `paths:`."""
    follows_links: bool = True
    total_limit: int = 0
    """By default it sends so many characters of all its files together."""
    least_file_limit: int = 0
    """No release cuts a smaller file for its own size."""
    total_limit_advice: str = ""
    left_out_advice: str = "Start a new session, and check that no setting turns the project's instructions off."
    joins_files: bool = False
    """It sends several files as one part, whose name says nothing of which they were."""
    own_files: Callable[[Files], Iterable[str]] = _nothing
    """The files of a tree that it loads, beyond those with the names that harnesses share, such as AGENTS.md."""
    cuts: Callable[[Files], Iterable[Cut]] = _nothing
    """Where it stops loading, with its default settings."""
