import json
import sqlite3
from contextlib import closing

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from hypothesis import given
from hypothesis import strategies as st
from sqlalchemy import func, select

from anchorwatch.core.errors import UserError
from anchorwatch.core.records.turn import TurnRecord
from anchorwatch.core.settings import Settings
from anchorwatch.store import tables
from anchorwatch.store.derived import turns
from anchorwatch.store.engine import migrating
from anchorwatch.store.engine.database import Database
from anchorwatch.store.evidence import pieces

pytestmark = pytest.mark.both_databases

values = st.recursive(
    st.none() | st.integers() | st.text(max_size=300),
    lambda inner: st.lists(inner, max_size=40) | st.dictionaries(st.text(max_size=5), inner, max_size=5),
    max_leaves=80,
)
bodies = st.builds(
    lambda value, indent, ascii_only: json.dumps(value, indent=indent, ensure_ascii=ascii_only).encode(),
    st.dictionaries(st.sampled_from(["system", "messages", "tools", "x"]), values),
    st.sampled_from([None, 0, 2, "\t"]),
    st.booleans(),
)


def round_trip(body):
    with Database.in_memory() as database, database.write() as connection:
        return pieces.get_body(connection, pieces.put_body(connection, body))


@pytest.mark.slow
@given(bodies | st.binary(max_size=600))
def test_any_body_comes_back_byte_for_byte(body):
    assert round_trip(body) == body


@pytest.mark.parametrize(
    "body",
    [
        b'{"a":[%b],"b":1,"a":[%b]}' % (b",".join([b"[1]"] * 100), b" ,\r\n".join([b"[2]"] * 300)),
        b'{"messages":[%b]}' % b",".join([b'"half a pair \\ud83d and \xff"'] * 40),
        b'\xef\xbb\xbf{"messages":[%b]}' % b",".join([b"1.50"] * 5000),
    ],
    ids=["repeated key", "broken text", "mark and three levels"],
)
def test_odd_json_comes_back_byte_for_byte(body):
    assert round_trip(body) == body


def test_a_growing_history_stores_each_message_once(database):
    messages = [{"role": "user", "content": f"message {number} " * 30} for number in range(120)]
    with database.write() as connection:
        for count in range(1, 121):
            body = json.dumps({"system": "rules " * 500, "messages": messages[:count]}).encode()
            manifest = pieces.put_body(connection, body)
        assert pieces.get_body(connection, manifest) == body
        assert connection.scalar(select(func.count()).select_from(tables.pieces)) < 140
    assert len(pieces.entries_of(manifest)) < 25


def test_the_migrations_make_the_tables_that_a_new_store_has(database):
    with database.write() as connection:
        assert migrating.revision(connection) == migrating.REVISION
        tables.metadata.drop_all(connection)
        connection.exec_driver_sql("DROP TABLE alembic_version")
        migrating.upgrade(connection)
        context = MigrationContext.configure(connection, opts={"compare_type": False})
        assert compare_metadata(context, tables.metadata) == []
        assert context.get_current_revision() == migrating.REVISION


def test_sqlite_is_in_wal_mode(tmp_path):
    with Database.open(Settings(data_dir=tmp_path)) as database, database.read() as connection:
        assert connection.exec_driver_sql("PRAGMA journal_mode").scalar() == "wal"


def test_a_store_from_a_newer_release_is_refused_untouched(tmp_path):
    Database.open(Settings(data_dir=tmp_path)).close()
    with closing(sqlite3.connect(tmp_path / "anchorwatch.db")) as connection, connection:
        connection.execute("UPDATE alembic_version SET version_num = '9999'")
    before = (tmp_path / "anchorwatch.db").read_bytes()
    with pytest.raises(UserError, match=r"newer release.*Upgrade"):
        Database.open(Settings(data_dir=tmp_path))
    assert (tmp_path / "anchorwatch.db").read_bytes() == before


@pytest.mark.parametrize("count", [0, 3, 100])
def test_the_lanes_of_a_turn_come_back_in_their_order(database, count):
    lanes = {f"Abschnitt {count - n} über 船": "lost" if n == 1 else "whole" for n in range(count)}
    with database.write() as connection:
        turns.add(connection, TurnRecord(id="one", time=1, role="side", lanes=lanes))
        assert list(turns.get(connection, "one").lanes.items()) == list(lanes.items())
        assert turns.since(connection, 0)[0].lanes == lanes
