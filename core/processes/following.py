"""What is known of the records that are followed: how far each file was read, and what other processes are told."""

import os
from contextlib import suppress
from pathlib import Path

import msgspec

from ..errors import UserError
from .datadir import DataDir, write_private

AUTO = "auto"
"""In the setting `follow`: every place where a known harness keeps its records."""

GIVEN = "Records"
"""The title of a path that the user gave."""

NO_LINES = (".har", ".gz", ".zst", ".pb", ".binpb", ".flow", ".flows", ".mitm")


class Position(msgspec.Struct, kw_only=True, omit_defaults=True):
    """Amounts are bytes in a file of lines, and the reader's indexes in a database."""

    path: str
    stamp: str = ""
    """Its size and time when it was last looked at."""
    is_due: bool = False
    """Whether there is more to do, though it has not changed since."""
    head: str = ""
    """A hash of its first line, by which it is known under another name."""
    mark: str = ""
    """A hash of the last bytes that were seen, which shows whether it has only grown."""
    old: int = 0
    """How much it held at the first start."""
    old_until: float = 0
    """When the last of those calls began, in a database."""
    taken: int = 0
    newest: float = 0
    """When the latest call that was taken began."""
    rewritten_after: float = 0
    """The calls up to this time were taken before the file was written anew."""
    asked: list[str] = []
    """The calls that were taken while their replies were still to come."""


class Followed(msgspec.Struct):
    title: str
    path: str
    files: int


class Progress(msgspec.Struct):
    sources: list[Followed] = []
    behind: int = 0
    """How many files wait to be read."""
    problems: list[str] = []


def check(source: str) -> None:
    """A path that is not there yet is waited for."""
    if source == AUTO or not os.path.exists(source):
        return
    if not os.access(source, os.R_OK):
        raise UserError(f"cannot read {source}: permission denied. Check its owner and mode.")
    if os.path.isdir(source):
        return
    if not os.path.isfile(source) or source.endswith(NO_LINES):
        raise UserError(
            f"cannot follow {source}: it is neither a file of JSON lines nor a harness's database. "
            "Use 'anchorwatch import --alert' for it."
        )


def _file(data: DataDir) -> Path:
    return data.root / "following.json"


def write_progress(data: DataDir, progress: Progress) -> None:
    with suppress(OSError):
        write_private(_file(data), msgspec.json.encode(progress))


def read_progress(data: DataDir) -> Progress:
    try:
        return msgspec.json.decode(_file(data).read_bytes(), type=Progress)
    except (OSError, ValueError):
        return Progress()
