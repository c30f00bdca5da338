"""`scan`: a verdict on what this machine's harnesses have recorded."""

import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import asdict, replace
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from ..core.texts import commands
from ..core.texts.text import counted, printable
from . import options

if TYPE_CHECKING:
    from ..captures.scanning import Surveyed
    from ..core.records.exchange import Event
    from ..store.engine.database import Database

app = typer.Typer()

_MOST_SKIPS_PRINTED = 5


@app.command()
def scan(
    since: Annotated[
        str, typer.Option("--since", metavar="TIME", help="How far to look back: a date, or a span such as 7d.")
    ] = "30d",
    dashboard: Annotated[
        bool, typer.Option("--dashboard", help="Then show the result in a dashboard, until Ctrl-C.")
    ] = False,
    as_json: options.AsJson = False,
    config: options.Config = None,
) -> None:
    """Audit what this machine's harnesses have recorded. Stores nothing and alerts nobody.

    It exits 1 if a finding would alert.
    """
    from ..audit.pipeline import Auditor
    from ..captures import scanning
    from ..core.settings import load_settings
    from ..store.engine.database import Database
    from ..store.reading.selection import parse_time
    from . import output
    from .batches import batches
    from .scratch_dashboard import show_in_dashboard

    start, settings = parse_time(since) or 0, load_settings(config)
    found = scanning.survey(start)
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="scan-")))
        in_folder = replace(settings, data_dir=folder, database=None)
        with Database.open(in_folder) if dashboard else Database.scratch() as store:
            auditor = Auditor(store, settings)
            auditor.analysis.declared.check()
            for _ in auditor.handle_batches(batches(_with_progress(found))):
                pass
            result = _result(store, start) | {"records": [_described(surveyed) for surveyed in found]}
        result["unusable"] = {place.title: place.why_unusable for place in scanning.unusable(start)}
        if as_json:
            output.print_json(result)
        else:
            _show(result, found, start)
        if dashboard:
            show_in_dashboard(folder)
    if any(finding["severity"] != "info" for finding in result["findings"]):
        raise typer.Exit(1)


def _with_progress(found: list["Surveyed"]) -> Iterator["Event"]:
    from rich.console import Console
    from rich.progress import Progress

    from ..captures import scanning

    with Progress(console=Console(stderr=True), transient=True, disable=not sys.stderr.isatty()) as progress:
        task = progress.add_task("Reading records", total=sum(len(surveyed.files) for surveyed in found))
        yield from scanning.events(found, lambda: progress.advance(task))


def _result(store: "Database", start: float) -> dict[str, Any]:
    from ..store.derived import turns
    from ..store.evidence import exchanges
    from ..store.reading import agent_views, views

    def is_recent(time: str) -> bool:
        return datetime.fromisoformat(time).timestamp() >= start

    with store.read() as connection:
        sessions = [found for found in views.list_sessions(connection).items[::-1] if is_recent(found["updated"])]
        findings = [found for found in views.list_findings(connection).items[::-1] if is_recent(found["last_seen"])]
        active = {session["agent_id"] for session in sessions}
        return {
            "agents": [agent for agent in agent_views.list_agents(connection) if agent["id"] in active],
            "sessions": sessions,
            "findings": findings,
            "exchanges": exchanges.counts(connection),
            "unseen": turns.unseen(connection),
        }


def _described(surveyed: "Surveyed") -> dict[str, Any]:
    return {
        "title": surveyed.place.title,
        "folder": str(surveyed.folder),
        "files": len(surveyed.files),
        "older_files": surveyed.older_files,
        "calls": surveyed.calls,
        "skipped": [asdict(skip) for skip in surveyed.skipped],
        "skipped_count": surveyed.skipped_count,
    }


def _show(result: dict[str, Any], found: list["Surveyed"], start: float) -> None:
    from . import output

    print(f"Records since {datetime.fromtimestamp(start):%Y-%m-%d %H:%M}:")
    rows = [(one.place.title, len(one.files), one.older_files, one.calls, one.folder) for one in found]
    output.print_table(["records", "files", "older files", "calls", "in"], rows)
    gaps = list(_gaps(result, found))
    for gap in gaps:
        print(printable(gap))
    if not result["sessions"]:
        print("\nNo call was found, so nothing was audited. Try a longer --since, or 'anchorwatch check FILE'.")
        return
    print()
    output.print_agents(result["agents"])
    alerting = [finding for finding in result["findings"] if finding["severity"] != "info"]
    for agent in result["agents"]:
        if own := [commands.unstored(finding) for finding in alerting if finding["agent_id"] == agent["id"]]:
            print(printable(f"\n{agent['label']}:"))
            output.print_findings(own)
    if alerting:
        print("\nTo hear of the next one as it happens, run 'anchorwatch watch --webhook URL'.")
    else:
        print("\nNothing alerts in what could be read." if gaps else "\nNothing alerts.")


def _gaps(result: dict[str, Any], found: list["Surveyed"]) -> Iterator[str]:
    from ..captures.files import describe

    for why, count in result["unseen"].items():
        yield f"The prompt of {counted(count, 'turn')} is unknown. {why}"
    for title, why in result["unusable"].items():
        yield f"Could not use {title}. {why}"
    if unparsed := result["exchanges"]["unparsed"]:
        yield f"{counted(unparsed, 'call')} could not be decoded."
    for surveyed in found:
        for skip in surveyed.skipped[:_MOST_SKIPS_PRINTED]:
            yield f"Could not use {describe(skip)}."
        if (more := surveyed.skipped_count - _MOST_SKIPS_PRINTED) > 0:
            yield f"Could not use {more:,} more of {surveyed.place.title}. --json lists them."
