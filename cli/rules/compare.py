"""`rules compare`."""

import os
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from ...core import extras
from ...core.errors import UserError
from ...core.texts.text import counted, printable
from .. import options
from ..records import reading
from .options import Harness, Repository
from .review import rounds_of

if TYPE_CHECKING:
    from ...rules.compare import Comparison, Estimate

app = typer.Typer()

File = Annotated[Path | None, typer.Option("--file", metavar="FILE", help="Only this rule file, as a path in DIR.")]
Tasks = Annotated[
    Path | None, typer.Option("--tasks", metavar="FILE", help="Replay these tasks under the old and the new rules.")
]
Runs = Annotated[int | None, typer.Option("--runs", min=1, help="Runs of each task on each side. Default: 3.")]
Before = Annotated[str | None, typer.Option("--before", metavar="COMMIT", help="Take the old rules from this commit.")]
Yes = Annotated[bool, typer.Option("--yes", help="Start the replay without asking.")]


@app.command()
def compare(
    root: Repository = Path(),
    file: File = None,
    tasks: Tasks = None,
    harness: Harness = None,
    runs: Runs = None,
    before: Before = None,
    yes: Yes = False,
    as_json: options.AsJson = False,
    data_dir: options.DataDir = None,
    database: options.Database = None,
    config: options.Config = None,
) -> None:
    """See whether a change of rules helped: in recorded sessions, or by replaying tasks."""
    if tasks is None and (harness or runs or before):
        raise UserError("--harness, --runs and --before belong to a replay. Name its tasks with --tasks FILE.")
    extras.require("research")
    name = Path(os.path.relpath(root / file, root)).as_posix() if file else None
    if tasks is None:
        _compare_sessions(root, name, as_json, config, data_dir, database)
        return
    if harness is None:
        raise UserError("a replay needs a harness to run the tasks. Give --harness claude or --harness codex.")
    from ...rules.harness import harness_of
    from ...rules.replay import Replay
    from ...rules.tasks import read_tasks
    from ...rules.versions import find_versions
    from .replay import replay_tasks

    wanted, program = read_tasks(tasks), harness_of(harness)
    versions = find_versions(rounds_of(root, config, data_dir), before, name)
    replay_tasks(Replay(root.resolve(), program, versions, wanted, runs or 3), yes, as_json)


def _compare_sessions(
    root: Path, name: str | None, as_json: bool, config: Path | None, data_dir: Path | None, database: str | None
) -> None:
    from ...rules import compare as comparing
    from .. import output

    with reading(config, data_dir, database) as connection:
        found = comparing.compare(connection, root, name)
    if as_json:
        output.print_json({"comparisons": [asdict(comparison) for comparison in found]})
        return
    if not found:
        print(f"Too little to tell: no recorded session of this repository carried {name or 'a rule file'}.")
        print("Record some with: anchorwatch run -- COMMAND")
    for comparison in found:
        _show(comparison)


def _show(found: "Comparison") -> None:
    from .. import output

    print(printable(f"{found.file}, as sent by {found.harness}"))
    if found.before and found.after:
        sides = {"before": found.before, "after": found.after}
        headings = [f"{when} ({side.version}, {counted(side.sessions, 'session')})" for when, side in sides.items()]
        rows = [(measure.name, mean_cell(measure.before), mean_cell(measure.after)) for measure in found.measures]
        output.print_table(["mean (95% interval)", *headings], rows)
    if found.left_out:
        print(f"Left out: {counted(found.left_out, 'session')} during which the file changed.")
    print(found.verdict, end="\n\n")


def mean_cell(estimate: "Estimate") -> str:
    shape = ",.0f" if estimate.mean >= 100 else ".1f"
    spread = " to ".join(format(end, shape) for end in estimate.interval) if estimate.interval else "no spread"
    return f"{estimate.mean:{shape}} ({spread})"
