"""What the writers share: progress, and a file that appears whole or not at all."""

import os
import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

type Progress = Callable[[int, int], None]
"""Told how many items are done, and how many there are."""


def quiet(done: int, total: int) -> None:
    """For a caller that shows no progress."""


def tracked[T](items: Iterable[T], total: int, progress: Progress) -> Iterator[T]:
    progress(0, total)
    for done, item in enumerate(items, 1):
        yield item
        progress(done, total)


@contextmanager
def private_file(path: Path) -> Iterator[BinaryIO]:
    """Only the user can read it. A pipe, a device or a link such as /dev/stdout is written to, never replaced."""
    if path.is_symlink() or (path.exists() and not path.is_file()):
        with open(path, "wb", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
            yield file
        return
    descriptor, partial = tempfile.mkstemp(dir=path.parent, prefix=".export-", suffix=".part")
    try:
        with open(descriptor, "wb") as file:
            yield file
        os.replace(partial, path)
    finally:
        Path(partial).unlink(missing_ok=True)
