"""A row per turn, as CSV or Parquet."""

import csv
import io
import re
from collections.abc import Iterator
from datetime import UTC, datetime
from functools import cache
from itertools import batched
from pathlib import Path
from typing import Any, Literal, NamedTuple

from ..core import extras
from ..core.bodies.digest import short_id
from ..core.records.turn import TurnRecord
from ..store.derived import findings
from ..store.engine.database import Connection
from ..store.reading.selection import Selection
from ..store.reading.views import iso
from .output import Progress, private_file, quiet, tracked
from .privacy import Privacy


class Column(NamedTuple):
    name: str
    type: Literal["text", "integer", "number", "boolean", "time"]
    description: str


_FLAGS = ("token_leak", "channel_failure", "identity_dissociation", "identity_reverted")

COLUMNS = (
    Column("exchange", "text", "The id of the request and its reply, as in the logs."),
    Column("session", "text", "The session's id. Empty for a side call that belongs to none."),
    Column("thread", "text", "The id of the thread within the session."),
    Column("turn", "integer", "The position among the session's main turns. Other turns take the number before them."),
    Column("time", "time", "When the request left, in UTC."),
    Column("role", "text", "main, subagent or side."),
    Column("purpose", "text", "What a side call is for."),
    Column("kind", "text", "What started the turn: human, heartbeat, scheduled, tool_result or agent."),
    Column("harness", "text", "The harness that sent the request."),
    Column("version", "text", "The harness's version, if it gives one."),
    Column("model", "text", "The model that was asked for."),
    Column("agent", "text", "The agent's name, or a subagent's id."),
    Column("persona", "text", "The persona's name, if one was found."),
    Column("prompt_chars", "integer", "Characters of system text."),
    Column("prompt_tokens", "integer", "Tokens of system text, by our own count."),
    Column("tokens_estimated", "boolean", "Whether prompt_tokens is an estimate, made without a vocabulary."),
    Column("state", "text", "The anchor's state: anchored, degraded, lost, guarded or plain."),
    Column(
        "marks",
        "text",
        "What changed on this turn, with spaces between: compaction, fork, upgrade, model, retry, handoff, gap.",
    ),
    Column("messages", "integer", "Messages in the request."),
    Column("tools", "integer", "Tools offered to the model."),
    Column("tool_calls", "integer", "Tool calls in the reply."),
    Column("signatures", "text", "What the rules saw in the reply, with spaces between."),
    *(Column(flag, "boolean", f"Whether the signatures hold {flag}. Empty if the call failed.") for flag in _FLAGS),
    Column("input_tokens", "integer", "Input tokens as the provider counted them, cached ones included."),
    Column("output_tokens", "integer", "Output tokens as the provider counted them."),
    Column("cached_tokens", "integer", "Input tokens that were read from the provider's cache."),
    Column("seconds", "number", "From the request to the end of the reply."),
    Column("error", "text", "Why the call failed or the reply is partial."),
    Column("said", "text", "An excerpt of the message that started the run. The logs hold it whole."),
    Column("reply", "text", "An excerpt of the reply. The logs hold it whole."),
    Column("sheet_id", "text", "The id that the reply has on a blind coding sheet."),
    Column(
        "seconds_since_loss", "number", "Since the oldest anchor finding that holds on this turn opened, if any does."
    ),
)

_FORMULA = re.compile(r"[\t\r\n]|[\s\ufeff]*[=+\-@＝＋－＠]")
_ROW_GROUP = 4096


def iter_rows(
    connection: Connection, selection: Selection, privacy: Privacy, progress: Progress = quiet
) -> Iterator[dict[str, Any]]:
    """By the names and in the order of COLUMNS. What is unknown or empty is None, and time is in seconds."""

    @cache
    def opened(finding: str) -> float | None:
        return findings.opened_at(connection, finding)

    for turn in tracked(selection.iter_turns(connection), selection.count_turns(connection), progress):
        derived = _derived(turn, privacy)
        ages = [turn.time - time for time in map(opened, turn.incidents) if time is not None]
        derived["seconds_since_loss"] = round(max(0.0, *ages), 3) if ages else None
        values = ((name, derived[name] if name in derived else getattr(turn, name)) for name, _, _ in COLUMNS)
        yield {name: None if value == "" else value for name, value in values}


def _derived(turn: TurnRecord, privacy: Privacy) -> dict[str, Any]:
    answered = turn.ended is not None and not turn.error
    return {
        "exchange": turn.id,
        "sheet_id": sheet_id(turn.id),
        "turn": turn.number,
        "prompt_chars": turn.chars,
        "prompt_tokens": turn.tokens,
        "tokens_estimated": turn.estimated,
        "marks": " ".join(turn.marks),
        "tool_calls": len(turn.calls),
        "signatures": " ".join(turn.signatures),
        "seconds": None if turn.ended is None else round(turn.ended - turn.time, 3),
        **{flag: flag in turn.signatures if answered or flag in turn.signatures else None for flag in _FLAGS},
        **{name: privacy.label(getattr(turn, name)) for name in ("model", "version")},
        **{name: privacy.excerpt(getattr(turn, name) or "") for name in ("agent", "persona", "error", "said", "reply")},
    }


def sheet_id(exchange: str) -> str:
    """Tells a coder nothing, and starts with a letter so that no spreadsheet takes it for a number."""
    return f"r{short_id('coding', exchange)}"


def defused(cell: Any) -> Any:
    """A spreadsheet takes a cell that starts with an apostrophe as text."""
    return f"'{cell}" if isinstance(cell, str) and _FORMULA.match(cell) else cell


def write_csv(
    connection: Connection, selection: Selection, privacy: Privacy, path: Path, progress: Progress = quiet
) -> None:
    # The byte-order mark tells Excel the encoding. Text is always quoted, as readers guess the dialect from a sample.
    with private_file(path) as file, io.TextIOWrapper(file, encoding="utf-8-sig", newline="") as text:
        csv.writer(text).writerow(column.name for column in COLUMNS)
        writer = csv.writer(text, quoting=csv.QUOTE_STRINGS)
        for row in iter_rows(connection, selection, privacy, progress):
            writer.writerow(map(defused, (row | {"time": iso(row["time"])}).values()))


def write_parquet(
    connection: Connection, selection: Selection, privacy: Privacy, path: Path, progress: Progress = quiet
) -> None:
    extras.require("research")
    import pyarrow as pa
    from pyarrow import parquet

    types = {"text": pa.string(), "integer": pa.int64(), "number": pa.float64(), "boolean": pa.bool_()}
    types["time"] = pa.timestamp("ms", "UTC")
    schema = pa.schema(pa.field(name, types[kind], metadata={"description": about}) for name, kind, about in COLUMNS)
    with private_file(path) as file, parquet.ParquetWriter(file, schema, compression="zstd") as writer:
        for batch in batched(iter_rows(connection, selection, privacy, progress), _ROW_GROUP):
            rows = [row | {"time": datetime.fromtimestamp(row["time"], UTC)} for row in batch]
            writer.write_table(pa.Table.from_pylist(rows, schema))
        writer.add_key_value_metadata({"anchorwatch.privacy": privacy.notice})
