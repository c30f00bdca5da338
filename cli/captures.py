"""Commands that read capture files."""

import json
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, NamedTuple

import typer

from ..core.errors import UserError
from ..core.network import naming
from ..core.texts import commands
from ..core.texts.text import counted, printable
from . import alerts, options

if TYPE_CHECKING:
    from ..audit.pipeline import Auditor
    from ..captures.files import Reading
    from ..core.records.exchange import Event
    from ..store.engine.database import Database

app = typer.Typer()

Paths = Annotated[list[Path], typer.Argument(metavar="PATH...", help="Capture files or folders.", show_default=False)]

_MOST_PRINTED = 20


@dataclass
class _Outcome:
    files: list[dict[str, Any]] = field(default_factory=list)
    skipped: list[dict[str, Any]] = field(default_factory=list)
    skipped_count: int = 0
    unparsed: list[dict[str, Any]] = field(default_factory=list)


class _Seen(NamedTuple):
    """Where an exchange stood."""

    source: str | None
    entry: int | None
    file: dict[str, Any]


@app.command()
def check(
    paths: Paths, agent: options.AgentName = None, as_json: options.AsJson = False, config: options.Config = None
) -> None:
    """Audit capture files. Stores nothing and alerts nobody.

    It exits 1 if a finding would alert, and 2 if most of a file's calls cannot be read.
    """
    from ..audit.pipeline import Auditor
    from ..core.settings import load_settings
    from ..store.derived import turns
    from ..store.engine.database import Database
    from ..store.evidence import exchanges
    from ..store.reading import views

    with Database.in_memory() as database:
        auditor = Auditor(database, load_settings(config))
        auditor.analysis.declared.check()
        outcome = _audit(paths, naming.checked(agent), auditor, database)
        with database.read() as connection:
            sessions = views.list_sessions(connection).items[::-1]
            findings = views.list_findings(connection).items[::-1]
            counts, unseen = exchanges.counts(connection), turns.unseen(connection)
    alerting = any(finding["severity"] != "info" for finding in findings)
    if as_json:
        found = {"sessions": sessions, "findings": findings, "exchanges": counts, "unseen": unseen}
        print(json.dumps(found | asdict(outcome), indent=2))
    elif not counts["recorded"] and not counts["unparsed"]:
        print("No model call could be read, so nothing was audited.")
    elif counts["recorded"]:
        from . import output

        output.print_sessions(sessions)
        print()
        output.print_findings([commands.unstored(finding) for finding in findings])
    for why, count in unseen.items():
        print(printable(f"anchorwatch: the prompt of {counted(count, 'turn')} is unknown. {why}"), file=sys.stderr)
    if alerting:
        raise typer.Exit(1)
    _refuse_to_pass_unread(outcome)
    if counts["recorded"] and not as_json:
        is_whole = not (outcome.skipped or outcome.unparsed or unseen)
        print("Nothing alerts." if is_whole else "Nothing alerts in what could be read.")


def _refuse_to_pass_unread(outcome: _Outcome) -> None:
    """A line that was cut leaves the rest to judge by. A file that is mostly unread shows nothing."""
    for file in outcome.files:
        unread, read = file["unread"], file["read"]
        if unread and not read:
            raise UserError(
                f"none of the {counted(unread, 'model call')} could be read in {file['path']}, so nothing was audited."
            )
        if unread > read:
            raise UserError(
                f"{unread:,} of the {unread + read:,} model calls in {file['path']} could not be read, "
                "which leaves too few to say that nothing was lost."
            )


@app.command("import")
def import_(
    paths: Paths,
    agent: options.AgentName = None,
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
    from ..core.texts.tokens import TokenCounter
    from ..store.engine.database import Database

    settings, counter = load_settings(config, data_dir=data_dir, database=database, webhook=webhook), TokenCounter()
    if alert:
        alerts.require_webhook(settings)
    elif webhook:
        raise UserError("import alerts nobody without --alert. Add it, or leave out --webhook.")
    counter.load()
    with Database.open(settings) as store:
        outcome = _audit(paths, naming.checked(agent), Auditor(store, settings, alert=alert, counter=counter), store)
        if alert:
            print(f"anchorwatch: {alerts.deliver(store, settings)}", file=sys.stderr)
    if as_json:
        print(json.dumps(asdict(outcome), indent=2))
        return
    for file in outcome.files:
        print(printable(f"{file['path']}: {counted(file['new'], 'new exchange')} of {file['exchanges']:,}"))


def _audit(paths: list[Path], agent: str, auditor: "Auditor", database: "Database") -> _Outcome:
    """Pass the captures to the auditor, and say on standard error what it did not get or could not read."""
    from ..captures.files import MOST_NAMED, Reading, describe
    from .batches import batches

    reading, outcome = Reading(), _Outcome()
    seen: dict[str, _Seen] = {}
    failures: list[UserError] = []
    for request in auditor.handle_batches(batches(_events(paths, agent, reading, outcome, seen, failures))):
        seen[request.id].file["new"] += 1
    if failures:
        raise failures[0]
    outcome.unparsed = _unparsed(database, seen)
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


def _events(
    paths: list[Path],
    agent: str,
    reading: "Reading",
    outcome: _Outcome,
    seen: dict[str, _Seen],
    failures: list[UserError],
) -> Iterator["Event"]:
    """A file that cannot be read ends the events, so that those before it are still committed."""
    from ..captures.files import read_capture
    from ..core.records.exchange import Request

    for path in paths:
        file: dict[str, Any] = {"path": str(path), "exchanges": 0, "model_calls": 0, "new": 0}
        outcome.files.append(file)
        skipped_before = reading.skipped_calls
        try:
            with _progress(path) as show:
                for event in read_capture(path, reading):
                    if isinstance(event, Request):
                        event.agent = agent or event.agent
                        seen.setdefault(event.id, _Seen(event.source, event.entry, file))
                        file["exchanges"] += 1
                        file["model_calls"] += event.inference
                        show(file["exchanges"])
                    yield event
        except UserError as error:
            failures.append(error)
            return
        file["read"], file["unread"] = file["model_calls"], reading.skipped_calls - skipped_before


def _unparsed(database: "Database", seen: dict[str, _Seen]) -> list[dict[str, Any]]:
    from ..store.evidence import exchanges

    with database.read() as connection:
        reasons = exchanges.unparsed_reasons(connection, list(seen))
    for name in reasons:
        seen[name].file["read"] -= 1
        seen[name].file["unread"] += 1
    return [
        {"reason": reasons[name], "entry": call.entry, "source": call.source}
        for name, call in seen.items()
        if name in reasons
    ]


def _warn(what: str, named: list[str], count: int) -> None:
    for line in named[:_MOST_PRINTED]:
        print(printable(f"anchorwatch: {what} {line}"), file=sys.stderr)
    if count > _MOST_PRINTED:
        print(f"anchorwatch: {what} {count - _MOST_PRINTED:,} more, {count:,} in all", file=sys.stderr)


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
