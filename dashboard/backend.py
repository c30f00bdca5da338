"""The dashboard's way to the store, which may be away while the dashboard is up."""

import threading
from collections.abc import Iterator
from typing import Annotated

from fastapi import Depends, Request

from ..core.errors import UserError
from ..core.settings import Settings
from ..store.engine.database import Connection, Database
from ..store.engine.files import OpenFiles
from ..store.reading.health import Health, health


class Backend:
    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self._database: Database | None = None
        self._files: OpenFiles | None = None
        self._opening = threading.Lock()

    @property
    def database(self) -> Database:
        with self._opening:
            if self._files and self._files.are_gone():
                self._files.let_go()
                self._database = self._files = None
            if self._database is None:
                self._database = Database.open(self.settings)
                self._files = OpenFiles(self._database)
            return self._database

    def health(self) -> Health:
        try:
            return health(self.database, self.settings)
        except UserError as error:
            return health(None, self.settings, str(error))


def _backend(request: Request) -> Backend:
    backend: Backend = request.app.state.backend
    return backend


TheBackend = Annotated[Backend, Depends(_backend)]


def _reader(backend: TheBackend) -> Iterator[Connection]:
    with backend.database.read() as connection:
        yield connection


Reader = Annotated[Connection, Depends(_reader)]


def _writer(backend: TheBackend) -> Iterator[Connection]:
    with backend.database.write() as connection:
        yield connection


# Committed before the answer leaves, so that the next request sees the change.
Writer = Annotated[Connection, Depends(_writer, scope="function")]
