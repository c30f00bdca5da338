"""The `export` command."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from ..core.errors import UserError
from ..core.texts.text import counted, printable
from . import options

if TYPE_CHECKING:
    from ..export.privacy import Privacy
    from ..store.engine.database import Connection
    from ..store.reading.selection import Selection

app = typer.Typer()


class Format(StrEnum):
    JSONL = "jsonl"
    HAR = "har"
    CSV = "csv"
    PARQUET = "parquet"
    HTML = "html"
    BUNDLE = "bundle"


@app.command()
def export(
    output: Annotated[Path, typer.Option("--output", "-o", metavar="PATH", help="Where to write.")],
    format: Annotated[
        Format | None, typer.Option("--format", case_sensitive=False, help="Default: by the output's suffix.")
    ] = None,
    session: Annotated[list[str] | None, typer.Option(metavar="ID", help="Only this session. May be repeated.")] = None,
    since: Annotated[str | None, typer.Option(metavar="TIME", help="A date, a time, or an age such as 7d.")] = None,
    until: Annotated[str | None, typer.Option(metavar="TIME", help="A date takes in that whole day.")] = None,
    harness: Annotated[str | None, typer.Option(metavar="NAME", help="Only this harness's sessions.")] = None,
    agent: Annotated[str | None, typer.Option(metavar="NAME", help="Only this agent's sessions.")] = None,
    finding: Annotated[str | None, typer.Option(metavar="KIND|ID", help="Only sessions with this finding.")] = None,
    raw: Annotated[bool, typer.Option("--raw", help="Mask nothing: bodies are byte for byte.")] = False,
    all_text: Annotated[
        bool, typer.Option("--all-text", help="Keep tool data, attachments and notes about the user, masked.")
    ] = False,
    no_text: Annotated[bool, typer.Option("--no-text", help="Keep only hashes, sizes and structure.")] = False,
    mask_name: Annotated[
        list[str] | None, typer.Option("--mask-name", metavar="NAME", help="Mask this name too. May be repeated.")
    ] = None,
    preview: Annotated[
        bool, typer.Option("--preview", help="Say what would be masked and stay; write nothing.")
    ] = False,
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Do not ask for more names at a terminal.")] = False,
    data_dir: options.DataDir = None,
    database: options.Database = None,
    config: options.Config = None,
) -> None:
    """Write logs, a table of turns, a report or a bundle. Private text is withheld or masked."""
    from ..core.settings import load_settings
    from ..export import survey
    from ..export.formats import FORMATS
    from ..export.privacy import Privacy
    from ..store.engine.database import Database
    from ..store.reading.selection import Selection, parse_time
    from .output import note_waiting_calls

    output = output.expanduser()
    name = format.value if format else _format_of(output)
    start, end = parse_time(since), parse_time(until, end=True)
    selection = Selection(sessions=session or (), since=start, until=end, harness=harness, agent=agent, finding=finding)
    settings = load_settings(config, data_dir=data_dir, database=database)
    chosen = FORMATS[name]
    note_waiting_calls(settings)
    with Database.existing(settings) as store, store.read() as connection:
        if store.file and output.resolve() == store.file.resolve():
            raise UserError(f"{output} is the store itself. Choose another --output.")
        count = chosen.count(connection, selection)
        if not count:
            mend = "Import a capture, or check --data-dir" if selection == Selection() else "Widen the filters"
            raise UserError(f"there is nothing to export. {mend}.")
        try:
            privacy = Privacy.from_settings(settings, raw, not no_text, all_text=all_text)
            privacy.add_names(mask_name or ())
            survey.learn_names(connection, selection, privacy)
            if preview:
                print(_preview(connection, selection, privacy))
                return
            if privacy.mode == "masked" and not yes and sys.stdin.isatty() and sys.stderr.isatty():
                _ask_for_names(connection, selection, privacy)
            with _progress() as progress:
                chosen.write(connection, selection, privacy, output, progress)
        except BrokenPipeError:
            raise
        except OSError as error:
            raise UserError(f"cannot write {output}: {error.strerror or error}. Choose another --output.") from None
    print(printable(f"Wrote {counted(count, chosen.unit)} to {output}."), file=sys.stderr)
    print(privacy.notice, file=sys.stderr)


def _preview(connection: "Connection", selection: "Selection", privacy: "Privacy") -> str:
    from ..export import survey

    if privacy.mode != "masked":
        return privacy.notice
    return printable("\n".join(survey.preview(connection, selection, privacy).lines()))


def _ask_for_names(connection: "Connection", selection: "Selection", privacy: "Privacy") -> None:
    print(_preview(connection, selection, privacy), file=sys.stderr)
    more = typer.prompt(
        "More to mask, with commas between, or Enter to go on", default="", show_default=False, err=True
    )
    privacy.add_names(more.split(","))


def _format_of(output: Path) -> str:
    suffix = output.suffix.lower().removeprefix(".")
    if suffix not in (*Format, "zip"):
        raise UserError(f"the name {output.name!r} shows no format. Give --format {'|'.join(Format)}.")
    return "bundle" if suffix == "zip" else suffix


@contextmanager
def _progress() -> Iterator[Callable[[int, int], None]]:
    from rich.console import Console
    from rich.progress import Progress

    console = Console(stderr=True)
    with Progress(console=console, transient=True, disable=not console.is_terminal) as bar:
        task = bar.add_task("Exporting", total=None)
        yield lambda done, total: bar.update(task, completed=done, total=total)
