"""The command that prints a harness's variables."""

import json
import os
from typing import Annotated

import typer

from ..core.errors import UserError
from ..core.network import naming
from ..core.processes import datadir
from .options import AgentName, AsJson, Config, DataDir

app = typer.Typer()

Format = Annotated[
    str, typer.Option("--format", metavar="NAME", help="posix, fish, powershell, systemd (a drop-in) or dotenv.")
]


@app.command()
def env(
    style: Format = "posix",
    agent: AgentName = None,
    data_dir: DataDir = None,
    config: Config = None,
    as_json: AsJson = False,
) -> None:
    """Print the variables that send a shell's agents through the running proxy."""
    from ..core.settings import load_settings
    from ..runtime.env_formats import format_named, render
    from ..runtime.environment import harness_environment
    from ..runtime.instance import find

    style, name = format_named(style), naming.checked(agent)
    data = datadir.DataDir(load_settings(config, data_dir=data_dir).data_dir)
    instance = find(data)
    if instance is None:
        raise UserError(f"nothing is serving from {data.root}. Start 'anchorwatch serve', or check --data-dir.")
    variables = harness_environment(instance, data, os.environ, name)
    print(json.dumps(variables, indent=2) if as_json else render(variables, style))
