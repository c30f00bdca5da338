"""A store to export from, and readers of what comes out."""

import csv
import io
import zipfile

from typer.testing import CliRunner

from anchorwatch.audit.pipeline import Auditor
from anchorwatch.cli.main import application
from anchorwatch.core.settings import Settings
from anchorwatch.store.engine.database import Database
from support.traffic import Audited


class Store:
    def __init__(self, folder):
        self.folder = folder
        (folder / "config.toml").write_text('mask_names = ["Marisol"]')

    def record(self, *traffic):
        settings = Settings.checked(data_dir=self.folder / "data")
        with Database.open(settings) as database:
            for events in traffic:
                Auditor(database, settings).handle(getattr(events, "events", events))
            return Audited(database)

    def export(self, name, *flags):
        where = ["--data-dir", str(self.folder / "data"), "--config", str(self.folder / "config.toml")]
        command = ["export", "--output", str(self.folder / name), *where, *flags]
        result = CliRunner().invoke(application(), command, catch_exceptions=False)
        assert result.exit_code == 0, result.output
        self.said = result.output
        return self.folder / name

    def rows(self, *flags):
        with self.export("turns.csv", *flags).open(encoding="utf-8-sig", newline="") as file:
            return list(csv.DictReader(file))


def outline(audited):
    fields = ("kind", "turn", "exchange", "chars_before", "chars_after")
    return [[found[name] for name in fields] for found in audited.findings], audited.states


def readable(data):
    if data.startswith(b"PAR1"):
        import pyarrow.parquet

        return str(pyarrow.parquet.read_table(io.BytesIO(data)).to_pylist())
    if data.startswith(b"PK"):
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            return "".join(readable(archive.read(name)) for name in archive.namelist())
    return data.decode(errors="replace")
