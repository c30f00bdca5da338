"""A command that the store stops says so in one line."""

import json
import sqlite3
from contextlib import closing

import pytest
from sqlalchemy import Engine, event

from anchorwatch.audit.pipeline import Auditor
from anchorwatch.core.settings import Settings
from support.cli import anchorwatch
from support.traffic import WREN, Audited, Chat, as_har


@pytest.fixture
def impatient():
    def shorten(connection, *_):
        connection.execute("PRAGMA busy_timeout = 20")

    event.listen(Engine, "checkout", shorten)
    yield
    event.remove(Engine, "checkout", shorten)


@pytest.mark.parametrize("command", ["import", "accept", "prune", "delete", "mute", "reanalyze"])
def test_a_locked_store_is_named_and_the_command_works_afterwards(database, tmp_path, impatient, command):
    Auditor(database, Settings()).handle(Chat(WREN).say().say(system=None).events)
    (capture := tmp_path / "more.har").write_text(json.dumps(as_har(Chat(WREN).say().events)))
    session = Audited(database).sessions[0]["id"]
    words = {"import": [capture], "accept": [session], "delete": [session], "mute": ["--kind", "loop"]}
    line = [command, *words.get(command, []), "--data-dir", database.file.parent]
    line += ["--retention-days", 1] * (command == "prune")
    with closing(sqlite3.connect(database.file)) as rival:
        rival.execute("BEGIN IMMEDIATE")
        done = anchorwatch(*line)
    assert (done.returncode, done.stdout, len(done.stderr.splitlines())) == (2, "", 1)
    assert "locked by another program" in done.stderr
    assert anchorwatch(*line).returncode == 0
