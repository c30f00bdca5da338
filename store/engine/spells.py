"""Long work on the store, done in short spells of writing so that other writers never wait long."""

import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager

from .database import Connection, Database

SPELL = 0.015
"""Seconds. A transaction is committed at the first chance after this."""


class Spells:
    """`pause` is called after each spell. A dry run is one long spell, which is rolled back."""

    def __init__(self, database: Database, *, pause: Callable[[], object], dry_run: bool = False) -> None:
        self._database, self._pause, self._dry_run = database, pause, dry_run
        self._open = ExitStack()
        self._connection: Connection | None = None
        self._began = 0.0
        self.count = 0
        """How many have begun. Others may have written before each."""

    def writer(self) -> Connection:
        """Ask again before each small step."""
        if time.monotonic() - self._began > SPELL:
            self.end()
        if self._connection is None:
            self._connection = self._open.enter_context(self._database.write())
            self._began, self.count = time.monotonic(), self.count + 1
        return self._connection

    @contextmanager
    def reader(self) -> Iterator[Connection]:
        """Sees all that was written so far, and keeps nobody waiting."""
        if self._dry_run:
            yield self.writer()
            return
        self.end()
        with self._database.read() as connection:
            yield connection

    def end(self) -> None:
        if self._connection is not None and not self._dry_run:
            self._connection = None
            self._open.close()
            self._pause()

    @contextmanager
    def working(self) -> Iterator[None]:
        with self._open:
            yield
            if self._connection is not None and self._dry_run:
                self._connection.rollback()
