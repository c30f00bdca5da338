"""`rules compare`."""

import os
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from ...core import extras
from ...core.text import counted, printable
from .. import options
from ..records import reading
from .options import Repository

if TYPE_CHECKING:
    from ...rules.compare import Comparison, Estimate

app = typer.Typer()

File = Annotated[Path | None, typer.Option("--file", metavar="FILE", help="Only this rule file, as a path in DIR.")]


@app.command()
def compare(
    root: Repository = Path(),
    file: File = None,
    as_json: options.AsJson = False,
    data_dir: options.DataDir = None,
    database: options.Database = None,
    config: options.Config = None,
) -> None:
    """Set recorded sessions before and after a rule file's last change side by side."""
    extras.require("research")
    from ...rules import compare as comparing
    from .. import output

    name = Path(os.path.relpath(root / file, root)).as_posix() if file else None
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
        rows = [(measure.name, _cell(measure.before), _cell(measure.after)) for measure in found.measures]
        output.print_table(["mean (95% interval)", *headings], rows)
    if found.left_out:
        print(f"Left out: {counted(found.left_out, 'session')} during which the file changed.")
    print(found.verdict, end="\n\n")


def _cell(estimate: "Estimate") -> str:
    shape = ",.0f" if estimate.mean >= 100 else ".1f"
    spread = " to ".join(format(end, shape) for end in estimate.interval) if estimate.interval else "no spread"
    return f"{estimate.mean:{shape}} ({spread})"
