"""What the command line says of itself."""

from importlib.metadata import version
from typing import Annotated, Any

import typer
from typer.core import TyperGroup, TyperOption


def _print_version(asked: bool) -> None:
    if asked:
        print(f"anchorwatch {version('anchorwatch')}")
        raise typer.Exit


Version = Annotated[bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version.")]


class Commands(TyperGroup):
    """Typer's help gives each switch the value `<bool>`, though it takes none."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        _show_switches_bare(self, ctx)
        return super().parse_args(ctx, args)


def _show_switches_bare(command: Any, context: Any) -> None:
    for parameter in command.get_params(context):
        if isinstance(parameter, TyperOption) and parameter.is_flag:
            parameter.metavar = ""
    for child in getattr(command, "commands", {}).values():
        _show_switches_bare(child, context)
