"""A command that is given another store than `serve`'s, or none, or one that an earlier release is writing to."""

import json
import sqlite3
import time
from contextlib import closing
from functools import partial

import psycopg
import pytest

from anchorwatch.audit.pipeline import Auditor
from anchorwatch.core.processes.datadir import DataDir
from anchorwatch.core.processes.spool import Spool
from anchorwatch.core.settings import Settings
from support.cli import anchorwatch
from support.released import unpack
from support.serving import serving
from support.traffic import WREN, Audited, Chat, claude_code


def spooled(folder, turns):
    spool, chat = Spool(DataDir(folder).create()), Chat(claude_code(WREN), session="waiting")
    for _ in range(turns):
        chat.say()
    for event in chat.events:
        spool.put(event)
    return spool


def recorded(database):
    Auditor(database, Settings()).handle(Chat(claude_code(WREN), session="old").say().events)
    return Audited(database).sessions[0]["id"]


def test_deleting_from_a_copy_leaves_the_spool_to_its_own_store(database, tmp_path):
    run, session = partial(anchorwatch, env={"ANCHORWATCH_DATA_DIR": str(tmp_path / "data")}), recorded(database)
    assert run("backup", tmp_path / "copy.db").returncode == 0
    spool, copy = spooled(tmp_path / "data", 5), f"sqlite:///{tmp_path}/copy.db"
    assert run("delete", session, "--database", copy).returncode == 0
    assert (spool.pending(), json.loads(run("sessions", "--json", "--database", copy).stdout)) == (5, [])
    assert run("delete", session, "--database", f"sqlite:///{tmp_path}/data/../data/anchorwatch.db").returncode == 0
    assert (spool.pending(), Audited(database).counts["recorded"]) == (0, 5)


@pytest.mark.slow
def test_the_spool_is_for_the_store_that_serve_was_given(database, tmp_path):
    run, session = partial(anchorwatch, env={"ANCHORWATCH_DATA_DIR": str(tmp_path / "data")}), recorded(database)
    elsewhere = f"sqlite:///{tmp_path}/elsewhere.db"
    with serving(tmp_path / "data", "--database", elsewhere):
        pass
    spool = spooled(tmp_path / "data", 2)
    assert (run("delete", session).returncode, spool.pending()) == (0, 2)
    assert "2 calls in the spool" in run("findings", "--database", elsewhere).stderr


@pytest.mark.parametrize("command", ["findings", "sessions", "backup copy.db", "export -o a.jsonl"])
def test_calls_that_wait_in_the_spool_are_named(database, tmp_path, command):
    recorded(database)
    spooled(tmp_path / "data", 3)
    done = anchorwatch(*command.split(), "--data-dir", tmp_path / "data", cwd=tmp_path)
    assert (done.returncode, "leaves out 3 calls in the spool" in done.stderr) == (0, True)


COMMANDS = ["backup copy.db", "move --to sqlite:///moved.db", "findings", "prune", "reanalyze", "alerts log"]


@pytest.mark.parametrize("command", COMMANDS)
def test_a_mistyped_file_is_refused_and_not_made(tmp_path, command):
    done = anchorwatch(*command.split(), "--database", "sqlite:///typo.db", "--data-dir", "data", cwd=tmp_path)
    assert (done.returncode, "no store" in done.stderr, list(tmp_path.glob("*.db"))) == (2, True, [])


def test_a_postgresql_database_with_no_store_is_refused(tmp_path, postgres):
    url = postgres.new_database()
    done = anchorwatch("move", "--to", "sqlite:///moved.db", "--database", url, "--data-dir", "data", cwd=tmp_path)
    assert (done.returncode, "no store" in done.stderr) == (2, True)


def test_a_store_with_no_call_is_not_moved(database, tmp_path):
    done = anchorwatch("move", "--to", "sqlite:///moved.db", "--data-dir", "data", cwd=tmp_path)
    assert (done.returncode, "agrees" in done.stdout) == (2, False)


def format_in(connection):
    return connection.execute("SELECT version_num FROM alembic_version").fetchone()[0]


@pytest.mark.parametrize("kind", ["sqlite", pytest.param("postgresql", marks=pytest.mark.external)])
def test_no_command_migrates_a_store_under_an_earlier_serve(request, tmp_path, kind):
    """An auditor of any release keeps a connection open, and reports in `nodes`."""
    url = request.getfixturevalue("postgres").new_database() if kind == "postgresql" else None
    old, file = unpack("0.1.0", tmp_path / "data", url), tmp_path / "data/anchorwatch.db"
    with closing(psycopg.connect(url, autocommit=True) if url else sqlite3.connect(file, autocommit=True)) as auditor:
        if not url:
            auditor.execute("PRAGMA journal_mode = WAL")
        auditor.execute(f"UPDATE nodes SET heard = {time.time()}")
        done = anchorwatch("findings", "--data-dir", tmp_path / "data", *(["--database", url] if url else []))
        assert (done.returncode, "anchorwatch stop" in done.stderr, format_in(auditor)) == (2, True, "0001")
    assert len(old.run("findings", "--json")) == len(old.expected["findings"])


def test_a_backup_before_an_upgrade_keeps_the_old_format(tmp_path):
    old = unpack("0.1.0", tmp_path / "data")
    assert f"with {old.expected['rows']['exchanges']} calls" in old.run("backup", tmp_path / "copy.db")
    for file in (tmp_path / "copy.db", tmp_path / "data/anchorwatch.db"):
        with closing(sqlite3.connect(file)) as connection:
            assert format_in(connection) == "0001"
