"""Commands that read capture files."""

import json
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from ..core import limits
from ..core.errors import UserError
from ..core.text import counted, printable
from . import alerts, options

if TYPE_CHECKING:
    from ..audit.pipeline import Auditor
    from ..core.exchange import Event
    from ..store.database import Database

app = typer.Typer()

Paths = Annotated[list[Path], typer.Argument(metavar="PATH...", help="Capture files or folders.", show_default=False)]

# A batch holds the store's write lock, which a running auditor needs too.
_BATCH_EVENTS = 128
_BATCH_BYTES = 8 * limits.MB
_MOST_PRINTED = 20


@dataclass
class _Outcome:
    files: list[dict[str, Any]] = field(default_factory=list)
    skipped: list[dict[str, Any]] = field(default_factory=list)
    skipped_count: int = 0
    unparsed: list[dict[str, Any]] = field(default_factory=list)


@app.command()
def check(paths: Paths, as_json: options.AsJson = False, config: options.Config = None) -> None:
    """Audit capture files. Stores nothing and alerts nobody; exits 1 if a finding would alert."""
    from ..audit.pipeline import Auditor
    from ..core.settings import load_settings
    from ..store import exchanges, views
    from ..store.database import Database

    with Database.in_memory() as database:
        auditor = Auditor(database, load_settings(config))
        auditor.analysis.declared.check()
        outcome = _audit(paths, auditor, database)
        with database.read() as connection:
            sessions = views.list_sessions(connection).items[::-1]
            findings = views.list_findings(connection).items[::-1]
            counts = exchanges.counts(connection)
    alerting = any(finding["severity"] != "info" for finding in findings)
    if as_json:
        print(json.dumps({"sessions": sessions, "findings": findings, "exchanges": counts} | asdict(outcome), indent=2))
    elif not counts["recorded"]:
        print("No model call could be read, so nothing was audited.")
    else:
        from . import output

        output.print_sessions(sessions)
        print()
        output.print_findings(findings)
        if not alerting:
            print("Nothing alerts in what could be read." if outcome.skipped or outcome.unparsed else "Nothing alerts.")
    raise typer.Exit(int(alerting))


@app.command("import")
def import_(
    paths: Paths,
    alert: Annotated[bool, typer.Option("--alert", help="Send the new findings to the webhooks.")] = False,
    webhook: alerts.Webhooks = None,
    as_json: options.AsJson = False,
    data_dir: options.DataDir = None,
    database: options.Database = None,
    config: options.Config = None,
) -> None:
    """Add capture files to the store. Importing a file twice adds nothing. Alerts nobody without --alert."""
    from ..audit.pipeline import Auditor
    from ..core.settings import load_settings
    from ..core.tokens import TokenCounter
    from ..store.database import Database

    settings, counter = load_settings(config, data_dir=data_dir, database=database, webhook=webhook), TokenCounter()
    if alert:
        alerts.require_webhook(settings)
    elif webhook:
        raise UserError("import alerts nobody without --alert. Add it, or leave out --webhook.")
    counter.load()
    with Database.open(settings) as store:
        outcome = _audit(paths, Auditor(store, settings, alert=alert, counter=counter), store)
        if alert:
            print(f"anchorwatch: {alerts.deliver(store, settings)}", file=sys.stderr)
    if as_json:
        print(json.dumps(asdict(outcome), indent=2))
        return
    for file in outcome.files:
        print(printable(f"{file['path']}: {counted(file['new'], 'new exchange')} of {file['exchanges']:,}"))


def _audit(paths: list[Path], auditor: "Auditor", database: "Database") -> _Outcome:
    """Pass the captures to the auditor, and say on standard error what it did not get or could not read."""
    from ..captures.files import MOST_NAMED, Reading, describe, read_capture
    from ..core.exchange import Request

    reading, outcome = Reading(), _Outcome()
    for path in paths:
        total = calls = new = 0
        with _progress(path) as show:
            for batch in _batches(read_capture(path, reading)):
                new += auditor.handle(batch)
                requests = [event for event in batch if isinstance(event, Request)]
                total, calls = total + len(requests), calls + sum(request.inference for request in requests)
                outcome.unparsed += _unparsed(database, {request.id: request for request in requests})
                show(total)
        outcome.files.append({"path": str(path), "exchanges": total, "model_calls": calls, "new": new})
    if reading.skipped and not reading.entries:
        raise UserError(f"{describe(reading.skipped[0])}. Check that the capture tool saw the agent's traffic.")
    outcome.skipped, outcome.skipped_count = [asdict(skip) for skip in reading.skipped], reading.skipped_count
    _warn("skipped", [describe(skip) for skip in reading.skipped], reading.skipped_count)
    unparsed = [f"entry {call['entry']} of {call['source']}: {call['reason']}" for call in outcome.unparsed]
    _warn("could not parse", unparsed, len(unparsed))
    del outcome.unparsed[MOST_NAMED:]
    idle = [f"{f['path']}, among {counted(f['exchanges'], 'request')}" for f in outcome.files if not f["model_calls"]]
    _warn("found no model call in", idle, len(idle))
    return outcome


def _unparsed(database: "Database", requests: dict[str, Any]) -> list[dict[str, Any]]:
    from ..store import exchanges

    with database.read() as connection:
        reasons = exchanges.unparsed_reasons(connection, list(requests))
    return [
        {"reason": reasons[name], "entry": request.entry, "source": request.source}
        for name, request in requests.items()
        if name in reasons
    ]


def _warn(what: str, named: list[str], count: int) -> None:
    for line in named[:_MOST_PRINTED]:
        print(printable(f"anchorwatch: {what} {line}"), file=sys.stderr)
    if count > _MOST_PRINTED:
        print(f"anchorwatch: {what} {count - _MOST_PRINTED:,} more, {count:,} in all", file=sys.stderr)


def _batches(events: Iterable["Event"]) -> Iterator[list["Event"]]:
    batch, size = [], 0
    for event in events:
        batch.append(event)
        size += len(event.body)
        if len(batch) >= _BATCH_EVENTS or size >= _BATCH_BYTES:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch


@contextmanager
def _progress(path: Path) -> Iterator[Callable[[int], None]]:
    """A running count on one line of a terminal, wiped at the end."""

    def show(text: str) -> None:
        if sys.stderr.isatty():
            print(f"\r{text:<70}\r", end="", file=sys.stderr, flush=True)

    try:
        yield lambda total: show(f"{printable(path.name)[-40:]}: {counted(total, 'exchange')} read")
    finally:
        show("")
