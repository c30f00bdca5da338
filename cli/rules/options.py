"""What the `rules` commands share."""

from pathlib import Path
from typing import Annotated

import typer

Repository = Annotated[Path, typer.Argument(metavar="[DIR]", help="The repository.", exists=True, file_okay=False)]
