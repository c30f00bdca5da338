"""`rules audit`."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from ...core.texts.text import counted, printable
from .. import options
from .options import Repository

if TYPE_CHECKING:
    from ...core.settings import Settings
    from ...rules.delivery import Delivery
    from ...rules.files import RuleFile

app = typer.Typer()


@app.command()
def audit(
    folder: Repository = Path(),
    budget: Annotated[int, typer.Option("--budget", min=1, help="Tokens for a file with its imports.")] = 5000,
    as_json: options.AsJson = False,
    data_dir: options.DataDir = None,
    database: options.Database = None,
    config: options.Config = None,
) -> None:
    """Find rule files that are empty, too long, stale, at odds or never sent. Exits with 1 on a problem."""
    from ...core.settings import load_settings
    from ...rules.audit import audit as problems_in
    from ...rules.files import find_rule_files
    from ...rules.history import History
    from ..output import print_json

    files = find_rule_files(folder)
    deliveries = _deliveries(load_settings(config, data_dir=data_dir, database=database), folder, files)
    problems = problems_in(folder, budget)
    if deliveries:
        from ...rules.delivery import at_recorded_lines

        problems = at_recorded_lines(folder, problems, deliveries)
        problems += [problem for sent in deliveries for problem in sent.problems]
    if files and History(folder).is_shallow:
        print("This clone is shallow, so dead paths may be missed. Run 'git fetch --unshallow'.", file=sys.stderr)
    costs = {sent.file.path: sent.tokens_last_week for sent in deliveries}
    if as_json:
        print_json(
            {
                "files": [{"path": f.path, "tokens": f.tokens, "tokens_last_week": costs.get(f.path)} for f in files],
                "problems": [{"kind": p.kind, "path": p.file, "line": p.line, "message": p.message} for p in problems],
            }
        )
    else:
        for file in files:
            cost = f", {costs[file.path]:,} sent last week" if file.path in costs else ""
            print(printable(f"{file.path}: about {counted(file.tokens, 'token')}{cost}"))
        for problem in problems:
            print(printable(f"{problem.file}:{problem.line or 1}: {problem.kind}: {problem.message}"))
        print(f"{counted(len(problems), 'problem')} in {counted(len(files), 'rule file')}.")
    raise typer.Exit(1 if problems else 0)


def _deliveries(settings: "Settings", folder: Path, files: "list[RuleFile]") -> "list[Delivery]":
    """Nothing where there is no store: opening one would create it."""
    from ...core.processes.datadir import DataDir

    if not files or not (settings.database or DataDir(settings.data_dir).database.is_file()):
        return []
    import time

    from ...rules.delivery import delivery
    from ...store.engine.database import Database

    with Database.existing(settings) as store, store.read() as connection:
        return delivery(connection, folder.resolve(), files, time.time())
