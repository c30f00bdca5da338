"""What the writers share: progress, and a file that appears whole or not at all."""

import os
import shutil
import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

_SCRATCH = ".export-"

type Progress = Callable[[int, int], None]
"""Told how many items are done, and how many there are."""


def quiet(done: int, total: int) -> None:
    """For a caller that shows no progress."""


def tracked[T](items: Iterable[T], total: int, progress: Progress) -> Iterator[T]:
    progress(0, total)
    for done, item in enumerate(items, 1):
        yield item
        progress(done, total)


def scratch_prefix(folder: Path) -> str:
    """How the name of an unfinished export in a folder begins. What killed exports have left there goes first."""
    for path in folder.glob(f"{_SCRATCH}*"):
        with suppress(OSError, ValueError, OverflowError):
            try:
                os.kill(int(path.name.split("-")[1]), 0)
            except ProcessLookupError:
                _remove(path)
    return f"{_SCRATCH}{os.getpid()}-"


def remove_unfinished(folder: Path) -> None:
    """Even one that is being written, since it may hold what has just been deleted."""
    for path in folder.glob(f"{_SCRATCH}*"):
        _remove(path)


def _remove(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path, ignore_errors=True)
    else:
        path.unlink(missing_ok=True)


@contextmanager
def private_file(path: Path) -> Iterator[BinaryIO]:
    """Only the user can read it. A pipe, a device or a link such as /dev/stdout is written to, never replaced."""
    if path.is_symlink() or (path.exists() and not path.is_file()):
        with open(path, "wb", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
            yield file
        return
    descriptor, partial = tempfile.mkstemp(dir=path.parent, prefix=scratch_prefix(path.parent), suffix=".part")
    try:
        with open(descriptor, "wb") as file:
            yield file
        os.replace(partial, path)
    finally:
        Path(partial).unlink(missing_ok=True)
