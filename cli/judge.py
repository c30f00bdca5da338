"""The command that asks the judge about stored replies."""

import time
from collections import Counter
from typing import Annotated

import typer

from ..core.errors import UserError
from ..core.texts.text import counted, printable
from . import options
from .advice import runnable

app = typer.Typer()


@app.command()
def judge(
    sessions: Annotated[list[str] | None, typer.Argument(metavar="[SESSION]...", help="Default: all.")] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Count the replies, and send nothing.")] = False,
    data_dir: options.DataDir = None,
    database: options.Database = None,
    config: options.Config = None,
) -> None:
    """Ask the judge of the settings about stored replies that have no verdict yet. Alerts nobody."""
    from ..audit.chores.judge import Judge
    from ..core.network.client import http_client
    from ..core.settings import load_settings
    from ..research.coding import personas_answers
    from ..store.derived import verdicts
    from ..store.engine.database import Database
    from ..store.reading import lookup

    settings = load_settings(config, data_dir=data_dir, database=database)
    if settings.judge is None:
        raise UserError("no judge is set. Add a [judge] table with its url and model to the settings.")
    with Database.existing(settings) as store, http_client(settings.port) as client:
        with store.read() as connection:
            chosen = [lookup.session_id(connection, given) for given in sessions or ()]
            waiting = verdicts.unjudged(connection, [turn.record.id for turn in personas_answers(connection, chosen)])
        if dry_run:
            print(f"Would send {counted(len(waiting), 'answer')} to {settings.judge.model}.")
            return
        asker, statuses = Judge(store, settings, settings.judge, alert=False), Counter[str]()
        for turn in waiting:
            while (status := asker.judge(client, turn)) == "waiting":
                time.sleep(asker.pause)
            statuses[status] += 1
    print(
        runnable(
            f"Judged {statuses.pop('judged', 0):,} of {counted(len(waiting), 'answer')}. 'anchorwatch findings' has "
            "the results."
        )
    )
    if statuses:
        raise UserError(printable("; ".join(f"{count:,} {status}" for status, count in statuses.most_common(3))) + ".")
