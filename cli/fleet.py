"""The command that moves the store to another database."""

from dataclasses import replace
from typing import Annotated

import typer

from ..core.errors import UserError
from . import options

app = typer.Typer()


@app.command()
def move(
    to: Annotated[str, typer.Option("--to", metavar="URL", help="An empty database, such as postgresql://host/name.")],
    data_dir: options.DataDir = None,
    database: options.Database = None,
    config: options.Config = None,
) -> None:
    """Copy the whole store into another database, and check the counts. The old store is left as it is."""
    from ..core.processes.datadir import DataDir
    from ..core.settings import load_settings
    from ..runtime.instance import find
    from ..store.engine.database import Database
    from ..store.upkeep.move import copy_store

    settings = load_settings(config, data_dir=data_dir, database=database)
    if find(DataDir(settings.data_dir)):
        raise UserError("serve is running, and its next calls would be left behind. Run 'anchorwatch stop' first.")
    if settings.database == to:
        raise UserError("the store is already that database. Name the old one with --database or --data-dir.")
    Database.as_it_is(settings).close()  # There must be a store to move, also in the data folder.
    with Database.open(settings) as source, Database.open(replace(settings, database=to)) as target:
        counts = dict(copy_store(source, target))
    print(", ".join(f"{count:,} {name}" for name, count in counts.items() if count))
    print("Every count agrees. Now set 'database' to the new URL.")
