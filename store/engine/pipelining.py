"""Sends a write to PostgreSQL together with the next statement whose answer is needed, which saves a round trip.

The error of such a write is raised there too.
"""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from sqlalchemy import Connection

from ..errors import as_database_error


class _Unanswered(ExitStack):
    is_open = False


@contextmanager
def pipelined(connection: Connection) -> Iterator[None]:
    notes = connection.info
    notes[_Unanswered] = unanswered = _Unanswered()
    try:
        with as_database_error(connection), unanswered:
            yield
    finally:
        notes.pop(_Unanswered, None)


def do_not_wait(connection: Connection) -> None:
    """For the statements from now until `settle`. Outside `pipelined` this does nothing."""
    unanswered = connection.info.get(_Unanswered)
    if unanswered is not None and not unanswered.is_open:
        unanswered.enter_context(connection.connection.pipeline())
        unanswered.is_open = True


def settle(connection: Connection, *_: Any) -> None:
    unanswered = connection.info.get(_Unanswered)
    if unanswered is not None and unanswered.is_open:
        unanswered.is_open = False
        with as_database_error(connection):
            unanswered.close()
