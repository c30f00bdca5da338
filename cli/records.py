"""Commands that read the store, and those that record a decision in it."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from ..core.errors import UserError
from ..core.texts import commands
from ..core.texts.text import counted, printable
from . import options
from .advice import given_flags, runnable

if TYPE_CHECKING:
    from ..core.settings import Settings
    from ..store.engine.database import Connection, Database

app = typer.Typer()

Session = Annotated[str, typer.Argument(metavar="SESSION", help="A session's id, the start of it, or its name.")]
Limit = Annotated[int | None, typer.Option("--limit", min=1, help="Show at most this many, the newest.")]


OfAgent = Annotated[str | None, typer.Option("--agent", metavar="NAME", help="Only this agent's.")]

_SERVE_SECONDS = 5


def _filter(flag: str, metavar: str, help: str) -> Any:
    return typer.Option(flag, metavar=metavar, help=help, show_default=False)


def catch_up(store: "Database", settings: "Settings") -> None:
    """Have the audit do what an upgrade or a decision has left for it."""
    from ..core.processes.datadir import DataDir
    from ..runtime.instance import holder
    from ..store.derived import staleness

    def is_due() -> bool:
        with store.read() as connection:
            return bool(staleness.agents(connection))

    # A running `serve` does it, since it may have webhooks that only its flags name.
    deadline = time.monotonic() + _SERVE_SECONDS
    while is_due() and holder(DataDir(settings.data_dir)) is not None and time.monotonic() < deadline:
        time.sleep(0.05)
    if is_due():
        from ..audit.pipeline import Auditor

        Auditor(store, settings, alert=True).catch_up()


@contextmanager
def _opened(config: Path | None, data_dir: Path | None, database: str | None) -> Iterator["Database"]:
    from ..core.settings import load_settings
    from ..store.engine.database import Database
    from .output import note_waiting_calls

    settings = load_settings(config, data_dir=data_dir, database=database)
    with Database.existing(settings) as store:
        note_waiting_calls(settings)
        catch_up(store, settings)
        yield store
        catch_up(store, settings)


@contextmanager
def reading(config: Path | None, data_dir: Path | None, database: str | None) -> Iterator["Connection"]:
    with _opened(config, data_dir, database) as store, store.read() as connection:
        yield connection


@contextmanager
def writing(config: Path | None, data_dir: Path | None, database: str | None) -> Iterator["Connection"]:
    with _opened(config, data_dir, database) as store, store.write() as connection:
        yield connection


@app.command()
def sessions(
    agent: OfAgent = None,
    state: Annotated[str, _filter("--state", "STATE", "Only those in this state, such as lost.")] = "",
    harness: Annotated[str, _filter("--harness", "NAME", "Only this harness's.")] = "",
    persona: Annotated[str, _filter("--persona", "NAME", "Only those with this persona.")] = "",
    since: Annotated[str, _filter("--since", "TIME", "Active since this time, or for a span such as 24h or 7d.")] = "",
    until: Annotated[str, _filter("--until", "TIME", "Begun by this time. A date takes in its day.")] = "",
    search: Annotated[str, _filter("--search", "WORDS", "Only those that hold these words.")] = "",
    as_json: options.AsJson = False,
    limit: Limit = None,
    data_dir: options.DataDir = None,
    database: options.Database = None,
    config: options.Config = None,
) -> None:
    """List sessions, the most recently active first."""
    from ..store.reading import views
    from ..store.reading.filters import SessionFilter
    from . import output

    chosen = SessionFilter(
        agent=agent or "",
        state=state,
        harness=harness,
        persona=persona,
        since=_in_utc(since),
        until=_in_utc(until, end=True),
        words=search,
    )
    with reading(config, data_dir, database) as connection:
        found = views.list_sessions(connection, chosen, limit=limit).items
    if as_json:
        output.print_json(found)
    elif found:
        output.print_sessions(found)
    elif chosen != SessionFilter():
        print("No session matches these filters.")
    else:
        print(runnable("No sessions yet. Start an agent with 'anchorwatch run -- COMMAND', or import a capture."))


def _in_utc(given: str, *, end: bool = False) -> str:
    """The list shows local times, so a time is read as local, as `export` reads it. The filter takes UTC."""
    from ..store.reading.selection import parse_time

    moment = parse_time(given, end=end)
    if moment is None:
        return ""
    return datetime.fromtimestamp(moment, UTC).isoformat()


@app.command()
def findings(
    session: Annotated[str | None, typer.Option("--session", metavar="ID", help="Only this session's.")] = None,
    agent: OfAgent = None,
    only_open: Annotated[bool, typer.Option("--open", help="Only those that are not resolved.")] = False,
    as_json: options.AsJson = False,
    limit: Limit = None,
    data_dir: options.DataDir = None,
    database: options.Database = None,
    config: options.Config = None,
) -> None:
    """List findings, the newest last."""
    from ..store.reading import views
    from ..store.reading.filters import FindingFilter
    from . import output

    with reading(config, data_dir, database) as connection:
        chosen = FindingFilter(held_in=session, agent=agent, open=only_open or None)
        found = views.list_findings(connection, chosen, limit=limit).items[::-1]
        has_sessions = bool(views.list_sessions(connection, limit=1).items)
    if as_json:
        output.print_json(found)
    elif found:
        output.print_findings([commands.completed(finding, given_flags()) for finding in found])
    elif has_sessions:
        print("No findings.")
    else:
        # An agent that bypasses the proxy must not look healthy.
        print(
            runnable("No findings, but no session is recorded either. If your agent has run, try 'anchorwatch doctor'.")
        )


@app.command()
def diff(
    session: Session,
    before: Annotated[int | None, typer.Option("--from", metavar="TURN", help="Default: the last whole turn.")] = None,
    after: Annotated[int | None, typer.Option("--to", metavar="TURN", help="Default: the last incident's.")] = None,
    everything: Annotated[bool, typer.Option("--all", help="Show the harness's own changes too.")] = False,
    data_dir: options.DataDir = None,
    database: options.Database = None,
    config: options.Config = None,
) -> None:
    """Show how the prompt changed between two turns of a session."""
    from ..store.reading import comparison, views
    from . import output

    with reading(config, data_dir, database) as connection:
        found = comparison.compare_turns(connection, views.get_session(connection, session), before, after)
    out, old, new = output.console(), found.before, found.after
    elsewhere = "" if old.session == new.session else f" of session {old.session}"
    out.print(
        f"Turn {old.number}{elsewhere} → turn {new.number}: {old.chars:,} → {new.chars:,} characters", style="bold"
    )
    shown = [section for section in found.sections if everything or section.owner == "operator"]
    for section in shown:
        out.print(printable(f"\n@@ {section.name} ({section.owner}'s text, {section.change})"), style="cyan")
        for line in section.lines():
            style = {"-": "red", "+": "green"}.get(line.sign, "dim")
            out.print(f"{line.sign} {printable(line.text)}", style=style, soft_wrap=True)
    if not any(section.owner == "operator" for section in found.sections):
        out.print("\nThe operator's text is the same on both.")
    if hidden := len(found.sections) - len(shown):
        out.print(f"\nAlso changed: {counted(hidden, 'section')} of the harness's own. --all shows them.")


@app.command()
def accept(
    what: Annotated[str, typer.Argument(metavar="ID", help="A finding, or a session for all its open changes.")],
    undo: Annotated[bool, typer.Option("--undo", help="Take back the acceptance of this finding.")] = False,
    data_dir: options.DataDir = None,
    database: options.Database = None,
    config: options.Config = None,
) -> None:
    """Accept what a finding shows as its agent's new baseline, which resolves the finding."""
    from ..store.decided import decisions
    from ..store.errors import NotFoundError
    from ..store.reading import views

    with writing(config, data_dir, database) as connection:
        if undo:
            decisions.undo_accept(connection, finding := views.get_finding(connection, what))
            print(f"{finding['kind']} {finding['id']} is no longer accepted. The earlier baseline holds again.")
            return
        try:
            found = [views.get_finding(connection, what)]
        except NotFoundError:
            found = decisions.open_changes(connection, views.get_session(connection, what)["id"])
        if not found:
            raise UserError(f"session {what} has no open change to accept. 'anchorwatch findings --open' lists them.")
        for finding in found:
            decisions.accept(connection, finding)
            print(f"Accepted {finding['kind']} {finding['id']}. What it shows is now the agent's baseline.")
            print(runnable(f"To take that back, run 'anchorwatch accept --undo {finding['id']}'."))


@app.command()
def release(
    finding: Annotated[str, typer.Argument(metavar="FINDING", help="The loop's id, as the refusal gives it.")],
    data_dir: options.DataDir = None,
    database: options.Database = None,
    config: options.Config = None,
) -> None:
    """Let the agents of a loop that the guard has stopped go on."""
    from ..store.decided import decisions
    from ..store.reading import views

    with writing(config, data_dir, database) as connection:
        decisions.release(connection, views.get_finding(connection, finding))
    print("Released. The guard stops them again if they still get nowhere.")


@app.command()
def reanalyze(
    data_dir: options.DataDir = None, database: options.Database = None, config: options.Config = None
) -> None:
    """Work out threads and findings again from the stored exchanges. Keeps your decisions and alerts nobody."""
    from rich.console import Console
    from rich.progress import track

    from ..audit.pipeline import Auditor
    from ..core.settings import load_settings
    from ..core.texts.tokens import TokenCounter
    from ..store.engine.database import Database
    from ..store.reading import views

    settings, counter = load_settings(config, data_dir=data_dir, database=database), TokenCounter()
    counter.load()
    progress = Console(stderr=True)
    with Database.existing(settings) as store:
        auditor = Auditor(store, settings, counter=counter)
        auditor.analysis.declared.check()
        count = auditor.reanalyze(
            lambda ids: track(ids, "Reanalysing", console=progress, transient=True, disable=not progress.is_terminal)
        )
        with store.read() as connection:
            totals = len(views.list_sessions(connection).items), len(views.list_findings(connection).items)
    print(f"Reanalysed {counted(count, 'exchange')}: {counted(totals[0], 'session')}, {counted(totals[1], 'finding')}.")
    if auditor.scrubbed:
        print(
            f"Removed credentials from {counted(auditor.scrubbed, 'exchange')}. Earlier backups and exports still "
            "hold them."
        )
    if auditor.leftover:
        raise UserError(auditor.leftover)
