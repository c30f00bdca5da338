"""The oldest libraries that we accept, and a pooler in front of PostgreSQL."""

import json
import re
import shutil
import subprocess
import sys
import tomllib

import pytest

from anchorwatch.audit.pipeline import Auditor
from anchorwatch.core.settings import Settings
from anchorwatch.store.engine.database import Database
from support.harness import CACHE, ROOT, unavailable
from support.postgres import pooled
from support.released import unpack
from support.serving import ANCHORWATCH, clean_environment
from support.traffic import WREN, Audited, Chat, claude_code

pytestmark = pytest.mark.external


def run(*command, **env):
    done = subprocess.run(command, env=clean_environment(env), capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_the_oldest_typer_prints_the_help(tmp_path):
    needed = " ".join(tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"])
    oldest = re.search(r"typer>=([\d.]+)", needed)[1]
    subprocess.run([sys.executable, "-m", "pip", "install", "-q", "--target", tmp_path, f"typer=={oldest}"], check=True)
    assert "findings" in run(*ANCHORWATCH, "--help", PYTHONPATH=str(tmp_path))


def test_the_sqlite_of_rhel_9_migrates_and_prunes(tmp_path):
    library = CACHE / "old-sqlite/lib/libsqlite3.so.0"
    if not library.exists() or not shutil.which("cc"):
        unavailable("needs SQLite 3.34 in .cache/old-sqlite, and a C compiler")
    # A Python that was built for a later SQLite wants these two, though nothing here calls them.
    unused = b"void sqlite3_serialize(void) {} void sqlite3_deserialize(void) {}"
    subprocess.run(["cc", "-shared", "-x", "c", "-o", tmp_path / "unused.so", "-"], input=unused, check=True)
    env = {"LD_PRELOAD": f"{library}:{tmp_path}/unused.so", "ANCHORWATCH_DATA_DIR": str(tmp_path)}
    assert run(sys.executable, "-c", "import sqlite3; print(sqlite3.sqlite_version)", **env).startswith("3.34.")
    before = len(unpack("0.1.0", tmp_path).expected["sessions"])
    run(*ANCHORWATCH, "reanalyze", **env)
    run(*ANCHORWATCH, "prune", "--retention-mb", "0.001", **env)
    assert len(json.loads(run(*ANCHORWATCH, "sessions", "--json", **env))) < before


@pytest.mark.parametrize("query", ["", "?prepare_threshold=none"])
def test_pgbouncer_in_transaction_mode(tmp_path, postgres, query):
    chat = Chat(claude_code(WREN), session="s")
    for turn in range(12):
        chat.say(system=claude_code(WREN if turn < 9 else None))
    with pooled(postgres, postgres.new_database()) as url:
        settings = Settings.checked(data_dir=tmp_path, database=url + query)
        with Database.open(settings) as one, Database.open(settings) as two:
            auditors = [Auditor(one, settings), Auditor(two, settings)]
            for number, event in enumerate(chat.events):
                auditors[number // 2 % 2].handle([event])
            assert Audited(one).alerts == [("anchor_lost", 10)]
