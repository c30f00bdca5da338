"""The stores that earlier releases wrote. They are never made again: see `promises/make_store.py`."""

import gzip
import json
import re
import shutil
from dataclasses import dataclass
from pathlib import Path

import psycopg
from sqlalchemy import MetaData, func, select

from anchorwatch.core.settings import Settings
from anchorwatch.store.engine.database import Database
from support.cli import anchorwatch

STORES = Path(__file__).parent.parent / "promises" / "stores"
RELEASES = sorted(path.name for path in STORES.iterdir())


@dataclass
class Released:
    settings: Settings
    expected: dict

    def run(self, *command):
        database = ["--database", self.settings.database] if self.settings.database else []
        done = anchorwatch(*command, "--data-dir", self.settings.data_dir, *database)
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout) if "--json" in command else done.stdout


def unpack(release, data_dir, database=None):
    """A data folder as the release left it. `database` is the URL of an empty PostgreSQL database."""
    source = STORES / release / ("postgresql" if database else "sqlite")
    shutil.copytree(source / "spool", data_dir / "spool")
    if database:
        dump = gzip.decompress((source / "store.sql.gz").read_bytes()).decode()
        with psycopg.connect(database) as connection:
            # These two lines are meant for psql, not for the server.
            connection.execute(re.sub(r"^\\(?:un)?restrict .*", "", dump, flags=re.M))
    else:
        (data_dir / "anchorwatch.db").write_bytes(gzip.decompress((source / "anchorwatch.db.gz").read_bytes()))
    expected = json.loads((source / "expected.json").read_text("utf-8"))
    return Released(Settings.checked(data_dir=data_dir, database=database), expected)


def row_counts(settings):
    with Database.open(settings) as store, store.read() as connection:
        schema = MetaData()
        schema.reflect(connection)
        return {name: connection.scalar(select(func.count()).select_from(t)) for name, t in schema.tables.items()}
