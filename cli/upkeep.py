"""Commands that keep the store small, private and safe."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from ..core.errors import UserError
from ..core.texts.text import counted, printable
from . import options
from .advice import runnable
from .records import Session

if TYPE_CHECKING:
    from ..core.settings import Settings
    from ..store.engine.database import Database

app = typer.Typer()


@app.command()
def prune(
    days: Annotated[float | None, typer.Option("--retention-days", metavar="DAYS", help="Delete older calls.")] = None,
    megabytes: Annotated[
        float | None, typer.Option("--retention-mb", metavar="MB", help="Delete the oldest calls past this size.")
    ] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Say what would go, and delete nothing.")] = False,
    data_dir: options.DataDir = None,
    database: options.Database = None,
    config: options.Config = None,
) -> None:
    """Delete old calls now. Keeps what open incidents and live threads need."""
    from ..core import limits
    from ..core.settings import load_settings
    from ..store.upkeep import deletion, retention, room

    settings = load_settings(config, data_dir=data_dir, database=database, retention_days=days, retention_mb=megabytes)
    with room.opened_to_prune(settings) as store:
        pruned = retention.prune(store, settings, dry_run=dry_run)
    if pruned.problem == deletion.NO_ROOM:
        with room.opened_to_prune(settings) as store:  # What was deleted may have made the room.
            pruned.problem = deletion.compact(store)
    if settings.retention_days or settings.retention_mb:
        print(
            f"{'Would delete' if dry_run else 'Deleted'} {counted(pruned.exchanges, 'exchange')}, "
            f"{counted(pruned.sessions, 'whole session')} and {counted(pruned.findings, 'resolved finding')}."
        )
    else:
        print("No call is deleted, since no limit is set. Give --retention-days or --retention-mb.")
    if pruned.spared:
        print(f"Spared {counted(pruned.spared, 'old exchange')} that incidents or live threads need.")
    before, after = pruned.size_before / limits.MB, pruned.size_after / limits.MB
    print(f"Store: {before:,.1f} MB → {'about ' if dry_run else ''}{after:,.1f} MB.")
    if settings.retention_mb and after > settings.retention_mb:
        print(
            runnable("That is still over the limit. 'anchorwatch delete SESSION' removes a session whatever it holds.")
        )
    if pruned.problem == deletion.NO_ROOM:
        print(f"anchorwatch: {pruned.problem}", file=sys.stderr)  # On a full disk the aim is room, and that was made.
    elif pruned.problem:
        raise UserError(pruned.problem)


@app.command()
def delete(
    session: Session,
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Do not ask first at a terminal.")] = False,
    data_dir: options.DataDir = None,
    database: options.Database = None,
    config: options.Config = None,
) -> None:
    """Delete a session for good, with its exchanges and findings."""
    from ..core.settings import load_settings
    from ..export.output import remove_unfinished
    from ..store.derived import turns
    from ..store.engine.database import Database
    from ..store.reading import views
    from ..store.upkeep import deletion
    from .records import catch_up

    settings = load_settings(config, data_dir=data_dir, database=database)
    with Database.existing(settings) as store:
        with store.read() as connection:
            found = views.get_session(connection, session)
            last = turns.last_main(connection, found["id"])
        if not yes and sys.stdin.isatty():
            about = printable(f"{found['name'] or found['persona'] or found['harness']}")
            question = f"Delete session {found['id']} ({about}, {counted(found['turns'], 'turn')}) for good?"
            if not typer.confirm(question):
                return
        _empty_spool(store, settings)
        with store.write() as connection:
            count = deletion.delete_session(connection, found["id"], last)
        catch_up(store, settings)
        remove_unfinished(settings.data_dir)
        print(f"Deleted session {found['id']} with its {counted(count, 'exchange')}.")
        if problem := deletion.compact(store):
            raise UserError(problem)


def _empty_spool(store: "Database", settings: "Settings") -> None:
    """Calls that still wait may be the session's, and must be audited for that to show."""
    from ..audit.intake.drain import Drain, StoreError
    from ..audit.pipeline import Auditor
    from ..core.processes.datadir import DataDir
    from ..core.processes.spool import STILL_WAITING
    from ..runtime.instance import find
    from ..store.engine.spools import spool_for

    spool = spool_for(settings)
    if spool is None:
        return
    spool.sweep()
    if find(DataDir(settings.data_dir)):
        if not spool.wait_until_past(30):
            raise UserError(STILL_WAITING)
    elif spool.oldest():
        drain = Drain(spool, store, Auditor(store, settings, alert=True))
        try:
            while drain.batch():
                pass
        except StoreError as error:
            raise UserError(f"the store cannot be written: {error}. Nothing was deleted.") from None


@app.command()
def backup(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="The new file to write.")],
    data_dir: options.DataDir = None,
    database: options.Database = None,
    config: options.Config = None,
) -> None:
    """Write a consistent copy of the store. The proxy can keep running."""
    from ..core.settings import load_settings
    from ..store.engine.database import Database
    from ..store.upkeep.backup import back_up
    from .output import note_waiting_calls

    settings = load_settings(config, data_dir=data_dir, database=database)
    with Database.as_it_is(settings) as store:
        note_waiting_calls(settings)
        calls = back_up(store, file.expanduser())
    print(printable(f"Wrote {file}, with {counted(calls, 'call')}. It holds whole conversations, so keep it private."))
