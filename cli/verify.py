"""Checks a bundle against its manifest."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from ..core.texts.text import counted, printable, squeeze
from .options import AsJson

app = typer.Typer()


@app.command()
def verify(
    path: Annotated[Path, typer.Argument(metavar="BUNDLE", help="A bundle's folder or zip.")], as_json: AsJson = False
) -> None:
    """Check that no file of a bundle was changed, removed or added. Exit status 1 if one was."""
    from ..export import manifest

    found = manifest.verify(path)
    if as_json:
        print(json.dumps(asdict(found), indent=2))
    elif found.problems:
        for problem in found.problems:
            print(f"{problem.kind:8} {printable(squeeze(problem.path))}")
        print("This is not the bundle as it was made. Get a fresh copy, or export it again.")
    else:
        print(f"Intact: {counted(found.files, 'file')} as sealed. The manifest's SHA-256 is {found.sha256}.")
    raise typer.Exit(1 if found.problems else 0)
