"""Flags that several commands share."""

from pathlib import Path
from typing import Annotated

import typer

Config = Annotated[Path | None, typer.Option("--config", metavar="FILE", help="A TOML settings file.")]
DataDir = Annotated[Path | None, typer.Option("--data-dir", metavar="DIR", help="Holds the store, spool and CA.")]
Database = Annotated[
    str | None, typer.Option("--database", metavar="URL", help="A database URL. Default: SQLite in the data folder.")
]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]
AgentName = Annotated[
    str | None, typer.Option("--agent", metavar="NAME", help="Name the agent, so that its sessions are compared.")
]
