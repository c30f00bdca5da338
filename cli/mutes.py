"""Commands that hold back alerts for a time."""

import re
import time
from typing import TYPE_CHECKING, Annotated

import typer

from ..core.errors import UserError
from ..core.texts.text import counted
from . import options
from .advice import runnable
from .records import writing

if TYPE_CHECKING:
    from ..store.engine.database import Connection

app = typer.Typer()

Kind = Annotated[str | None, typer.Option("--kind", metavar="KIND", help="A kind of finding, such as loop.")]
Session = Annotated[str | None, typer.Option("--session", metavar="ID", help="A session's id, its start, or its name.")]

_UNITS = {"s": 1, "m": 60, "h": 3600, "d": 86400}


@app.command()
def mute(
    kind: Kind = None,
    session: Session = None,
    length: Annotated[str | None, typer.Option("--for", metavar="TIME", help="30m, 8h, 2d. Default: 1h.")] = None,
    as_json: options.AsJson = False,
    data_dir: options.DataDir = None,
    database: options.Database = None,
    config: options.Config = None,
) -> None:
    """Hold back the alerts of a kind or a session for a time. With neither, list the mutes."""
    from ..store.decided import mutes
    from . import output

    if length and not (kind or session):
        raise UserError("there is nothing to mute. Give --kind, --session or both.")
    until = time.time() + _seconds(length or "1h")
    with writing(config, data_dir, database) as connection:
        if kind or session:
            mutes.add(connection, *_scope(connection, kind, session), until)
        active = mutes.active(connection)
    if as_json:
        output.print_json(active)
    elif active:
        rows = [(one["kind"] or "any", one["session"] or "any", output.local_time(one["until"])) for one in active]
        output.print_table(["kind", "session", "muted until"], rows)
    else:
        print("Nothing is muted. Give --kind or --session to mute something.")


@app.command()
def unmute(
    kind: Kind = None,
    session: Session = None,
    data_dir: options.DataDir = None,
    database: options.Database = None,
    config: options.Config = None,
) -> None:
    """End the mutes of a kind or a session, or all of them. Findings that are still open then alert."""
    from ..store.decided import mutes

    with writing(config, data_dir, database) as connection:
        count = mutes.remove(connection, *_scope(connection, kind, session))
    print(runnable(f"Ended {counted(count, 'mute')}." if count else "No such mute. 'anchorwatch mute' lists them."))


def _scope(connection: "Connection", kind: str | None, session: str | None) -> tuple[str, str]:
    from ..core.settings.checks import finding_kind
    from ..store.reading import views

    try:
        checked = finding_kind(kind) if kind else ""
    except ValueError as error:
        raise UserError(f"--kind {kind!r} {error}.") from None
    return checked, views.get_session(connection, session)["id"] if session else ""


def _seconds(length: str) -> float:
    match = re.fullmatch(r"([0-9]{1,5}(?:\.[0-9]+)?) ?([smhd])", length.strip().lower())
    if not match or not float(match[1]):
        raise UserError(f"--for {length!r} is not a length of time. Give one such as 30m, 8h or 2d.")
    return float(match[1]) * _UNITS[match[2]]
