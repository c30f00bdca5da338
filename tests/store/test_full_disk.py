"""`prune` on a disk that is truly full: a small tmpfs, in a mount namespace of the test's own."""

import os
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing, suppress
from pathlib import Path

import pytest

from anchorwatch.audit.pipeline import Auditor
from anchorwatch.core import limits
from anchorwatch.core.processes.datadir import DataDir
from anchorwatch.core.settings import Settings
from anchorwatch.demo.model.server import ScriptedModel
from anchorwatch.store.engine.database import Database
from support.cli import anchorwatch
from support.harness import unavailable
from support.serving import eventually, serving
from support.traffic import WREN, Audited, Chat

SESSIONS = 40


def noise(size):
    return os.urandom(size // 2).hex()


def make_store(folder):
    """Old sessions that do not compress, and so fill more than the reserve."""
    with Database.open(Settings(data_dir=folder)) as database:
        for number in range(SESSIONS):
            chat = Chat(WREN, session=f"s{number}").say(call=("Read", {})).result(noise(600_000))
            Auditor(database, Settings()).handle(chat.events)


def fill(disk):
    with suppress(OSError), open(disk / "filler", "ab", buffering=0) as filler:
        while True:
            filler.write(bytes(65_536))
    assert shutil.disk_usage(disk).free == 0


def prune(folder, *limit):
    done = anchorwatch("prune", *limit, "--data-dir", folder)
    assert done.returncode == 0, done.stderr
    with closing(sqlite3.connect(DataDir(folder).database)) as store:
        assert store.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
    return done


def with_nothing_running(disk):
    folder = disk / "data"
    make_store(folder)
    fill(disk)
    refused = anchorwatch("mute", "--kind", "loop", "--data-dir", folder)
    assert (refused.returncode, len(refused.stderr.splitlines())) == (2, 1)
    assert "make room with 'anchorwatch prune" in refused.stderr
    assert "Would delete 80" in anchorwatch("prune", "--retention-days", 1, "--dry-run", "--data-dir", folder).stdout
    assert "no room to rewrite" in prune(folder, "--retention-mb", 11).stderr
    with Database.open(Settings(data_dir=folder)) as database:
        assert 0 < len(Audited(database).sessions) < SESSIONS
    fill(disk)
    assert prune(folder, "--retention-days", 1).stderr == ""
    assert shutil.disk_usage(disk).free > 8 * limits.MB


def under_a_serve_that_has_filled_its_log(disk):
    folder = disk / "data"
    make_store(folder)
    with ScriptedModel() as model, serving(folder, "--audit-host", model.host, "--upstream-ca", model.ca_file) as serve:

        def call():
            body = {"model": "m", "max_tokens": 9, "messages": [{"role": "user", "content": noise(200_000)}]}
            with serve.client() as client:
                client.post(f"{model.url}/v1/messages", json=body).raise_for_status()

        call()
        serve.wait_until_idle(2 * SESSIONS + 1)
        assert list(folder.glob("*-reserve"))
        fill(disk)
        os.truncate(disk / "filler", (disk / "filler").stat().st_size - limits.MB)
        eventually(lambda: call() or serve.health()["store_error"], "the store to be full")
        fill(disk)
        assert "Deleted 80 exchanges" in prune(folder, "--retention-days", 1).stdout
        before = serve.wait_until_idle()["recorded"]
        call()
        assert serve.wait_until_idle(before + 1)["store_error"] is None
    assert not list(folder.glob("*-reserve"))


@pytest.mark.external
@pytest.mark.parametrize("scene", [with_nothing_running, under_a_serve_that_has_filled_its_log])
def test_prune_makes_room(tmp_path, scene):
    mounted = ["unshare", "--map-root-user", "--mount", "sh", "-c", 'mount -t tmpfs -o size=64m none "$0" && exec "$@"']
    if not shutil.which("unshare") or subprocess.run([*mounted, tmp_path, "true"], capture_output=True).returncode:
        unavailable("needs Linux namespaces and unshare (util-linux)")
    env = os.environ | {"PYTHONPATH": str(Path(__file__).parent.parent)}
    command = [*mounted, tmp_path, sys.executable, "-P", __file__, scene.__name__, tmp_path]
    done = subprocess.run(command, env=env, capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stderr


if __name__ == "__main__":
    globals()[sys.argv[1]](Path(sys.argv[2]))
