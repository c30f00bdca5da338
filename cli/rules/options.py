"""What the `rules` commands share."""

from pathlib import Path
from typing import Annotated

import typer

Repository = Annotated[Path, typer.Argument(metavar="[DIR]", help="The repository.", exists=True, file_okay=False)]
Harness = Annotated[
    str | None,
    typer.Option("--harness", metavar="COMMAND", help="Use your own claude or codex and its login, with any flags."),
]
