"""The formats, as the command and the dashboard's form both offer them."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from ..store.engine.database import Connection
from ..store.reading.selection import Selection
from . import bundle, logs, report, table
from .output import Progress
from .privacy import Privacy


@dataclass(frozen=True)
class Format:
    write: Callable[[Connection, Selection, Privacy, Path, Progress], None]
    suffix: str
    media_type: str
    unit: str = "turn"
    """What it holds one of for each call. A log has the exchanges that are no turn too."""

    def count(self, connection: Connection, selection: Selection) -> int:
        return selection.count_exchanges(connection) if self.unit == "exchange" else selection.count_turns(connection)


FORMATS = {
    "jsonl": Format(logs.write_jsonl, "jsonl", "application/jsonl", "exchange"),
    "har": Format(logs.write_har, "har", "application/json", "exchange"),
    "csv": Format(table.write_csv, "csv", "text/csv"),
    "parquet": Format(table.write_parquet, "parquet", "application/vnd.apache.parquet"),
    "html": Format(report.write_html, "html", "text/html"),
    "bundle": Format(bundle.write_bundle, "zip", "application/zip"),
}
