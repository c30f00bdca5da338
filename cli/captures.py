"""Commands that read capture files."""

from itertools import batched
from pathlib import Path
from typing import Annotated

import typer

from . import options

app = typer.Typer()

Paths = Annotated[list[Path], typer.Argument(metavar="PATH...", help="Capture files.", show_default=False)]


@app.command()
def check(paths: Paths, as_json: options.AsJson = False, config: options.Config = None) -> None:
    """Audit capture files. Stores nothing and alerts nobody; exits 1 if a finding would alert."""
    from ..audit.pipeline import Auditor
    from ..audit.sources.files import read_capture
    from ..core.settings import load_settings
    from ..store import exchanges, views
    from ..store.database import Database
    from . import output

    with Database.in_memory() as database:
        auditor = Auditor(database, load_settings(config))
        auditor.analysis.declared.check()
        for path in paths:
            auditor.handle(read_capture(path))
        with database.read() as connection:
            sessions = views.list_sessions(connection).items[::-1]
            findings = views.list_findings(connection).items[::-1]
            counts = exchanges.counts(connection)
    alerting = any(finding["severity"] != "info" for finding in findings)
    if as_json:
        output.print_json({"sessions": sessions, "findings": findings, "exchanges": counts})
    else:
        output.print_sessions(sessions)
        print()
        output.print_findings(findings)
        if not alerting:
            print("Nothing alerts.")
    raise typer.Exit(int(alerting))


@app.command("import")
def import_(
    paths: Paths, data_dir: options.DataDir = None, database: options.Database = None, config: options.Config = None
) -> None:
    """Add capture files to the store. Importing a file twice adds nothing."""
    from ..audit.pipeline import Auditor
    from ..audit.sources.files import read_capture
    from ..core.settings import load_settings
    from ..core.tokens import TokenCounter
    from ..store.database import Database

    settings, counter = load_settings(config, data_dir=data_dir, database=database), TokenCounter()
    counter.load()
    with Database.open(settings) as store:
        auditor = Auditor(store, settings, counter=counter)
        for path in paths:
            new = sum(auditor.handle(batch) for batch in batched(read_capture(path), 32))
            print(f"{path}: {new} new exchanges")
