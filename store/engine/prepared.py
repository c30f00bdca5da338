"""Statements that run for every call. SQLAlchemy compiles each once, and it then goes straight to the driver.

SQLAlchemy's own work on each execution takes several times as long as SQLite's.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any

from sqlalchemy import ClauseElement, Connection, Dialect, Double, LargeBinary, Select, text
from sqlalchemy.sql.compiler import SQLCompiler

from ..errors import DatabaseError, as_database_error, is_store_trouble
from .pipelining import do_not_wait, settle

type Values = Mapping[str, Any]
type Convert = Callable[[Any], Any]


@dataclass
class _Compiled:
    sql: str
    constants: Values
    converters: list[tuple[str, Convert]]
    order: Sequence[str] | None
    """Of the parameters, where the driver takes them by position."""
    places: list[str]
    """The parameters that the statement's list was spread over."""

    def parameters(self, values: Values, listed: Sequence[Any] = ()) -> Any:
        bound = {**self.constants, **values}
        for name, convert in self.converters:
            bound[name] = convert(bound[name])
        if listed:
            bound.update(zip(self.places, listed, strict=True))
        return bound if self.order is None else [bound[name] for name in self.order]


class Prepared:
    """An insert or update sets the columns that its values name. `listed` names the one parameter that is a list."""

    def __init__(self, statement: ClauseElement, *, listed: str = "") -> None:
        self._statement, self._listed = statement, listed
        self._compiled: dict[tuple[object, ...], _Compiled] = {}
        self._readers: dict[str, list[tuple[int, Convert]]] = {}

    def rows(self, connection: Connection, values: Values) -> list[list[Any]]:
        with as_database_error(connection):
            cursor = self._start(connection, values)
            settle(connection)
            rows = list(map(list, cursor.fetchall()))
        for index, convert in self._readers_for(connection.dialect, cursor) if rows else ():
            for row in rows:
                row[index] = convert(row[index])
        return rows

    def first(self, connection: Connection, values: Values) -> list[Any] | None:
        return next(iter(self.rows(connection, values)), None)

    def scalar(self, connection: Connection, values: Values) -> Any:
        row = self.first(connection, values)
        return row and row[0]

    def run(self, connection: Connection, values: Values) -> int:
        """Returns how many rows changed."""
        with as_database_error(connection):
            cursor = self._start(connection, values)
        settle(connection)
        return int(cursor.rowcount)

    def send(self, connection: Connection, *rows: Values) -> None:
        """Run it with each of some values, with no need for an answer. See `pipelining`."""
        with as_database_error(connection):
            do_not_wait(connection)
            if len(rows) == 1:
                self._start(connection, rows[0])
            else:
                compiled = self._compiled_for(connection.dialect, rows[0], 0)
                connection.connection.cursor().executemany(compiled.sql, list(map(compiled.parameters, rows)))

    def _start(self, connection: Connection, values: Values) -> Any:
        listed = _padded(values[self._listed]) if self._listed else []
        compiled, cursor = self._compiled_for(connection.dialect, values, len(listed)), connection.connection.cursor()
        cursor.execute(compiled.sql, compiled.parameters(values, listed))
        return cursor

    def _compiled_for(self, dialect: Dialect, values: Values, length: int) -> _Compiled:
        key = dialect.name, length, *values
        if key not in self._compiled:
            self._compiled[key] = self._compile(dialect, values, length)
        return self._compiled[key]

    def _compile(self, dialect: Dialect, values: Values, length: int) -> _Compiled:
        compiled = self._statement.compile(dialect=dialect, column_keys=list(values))
        assert isinstance(compiled, SQLCompiler)
        state = compiled.construct_expanded_state({**values, self._listed: [None] * length})
        types = {name: bind.type for bind, name in compiled.bind_names.items() if name != self._listed}
        # Both drivers take bytes and numbers as they are.
        types = {name: kind for name, kind in types.items() if not isinstance(kind, LargeBinary | Double)}
        converters = {name: kind.dialect_impl(dialect).bind_processor(dialect) for name, kind in types.items()}
        return _Compiled(
            sql=state.statement,
            constants={name: value for name, value in state.parameters.items() if name not in values},
            converters=[(name, convert) for name, convert in converters.items() if convert],
            order=state.positiontup,
            places=state.parameter_expansion.get(self._listed, []),
        )

    def _readers_for(self, dialect: Dialect, cursor: Any) -> list[tuple[int, Convert]]:
        if dialect.name not in self._readers:
            assert isinstance(self._statement, Select)
            pairs = zip(self._statement.selected_columns, cursor.description, strict=True)
            found = (column.type.dialect_impl(dialect).result_processor(dialect, sent[1]) for column, sent in pairs)
            self._readers[dialect.name] = [(index, convert) for index, convert in enumerate(found) if convert]
        return self._readers[dialect.name]


def _padded(items: Sequence[Any]) -> list[Any]:
    """To a power of two, since each length of list is a statement of its own. No value equals NULL."""
    length = 1 << (len(items) - 1).bit_length()
    return [*items, *[None] * (length - len(items))]


_SAVE, _UNDO, _RELEASE = (Prepared(text(f"{verb}SAVEPOINT part")) for verb in ("", "ROLLBACK TO ", "RELEASE "))


@contextmanager
def savepoint(connection: Connection) -> Iterator[None]:
    """An exception undoes what was written inside, and the transaction can go on."""
    _SAVE.run(connection, {})
    try:
        yield
        _RELEASE.run(connection, {})
    except Exception as error:
        if not is_store_trouble(error):  # Or the whole transaction may be gone already.
            with suppress(DatabaseError):
                settle(connection)
            _UNDO.run(connection, {})
            _RELEASE.run(connection, {})
        raise
