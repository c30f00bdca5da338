"""What the command line says of itself."""

from typing import Annotated, Any

import typer
from typer.core import TyperGroup, TyperOption


def _print_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(f"anchorwatch {version('anchorwatch')}")
        raise typer.Exit


Version = Annotated[bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version.")]


PANELS = {
    "Every day": ("run", "status", "agents", "findings", "diff", "accept", "mute", "unmute", "doctor", "stop"),
    "Try it and set it up": ("demo", "scan", "check", "rehearse", "serve", "watch", "env", "service", "alerts"),
    "Look closer": ("sessions", "history", "pin", "unpin", "release", "import", "export", "rules"),
    "Research": ("experiment", "probe", "judge", "coding", "stats", "verify"),
    "Upkeep": ("prune", "delete", "backup", "move", "reanalyze"),
}
_PANEL_OF = {name: panel for panel, names in PANELS.items() for name in names}


class Commands(TyperGroup):
    def list_commands(self, ctx: Any) -> list[str]:
        return [name for name in _PANEL_OF if name in self.commands] + sorted(self.commands.keys() - _PANEL_OF.keys())

    def format_help(self, ctx: Any, formatter: Any) -> None:
        for name, command in self.commands.items():
            command.rich_help_panel = _PANEL_OF.get(name)  # type: ignore[attr-defined]
        super().format_help(ctx, formatter)

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        _show_switches_bare(self, ctx)
        return super().parse_args(ctx, args)


def _show_switches_bare(command: Any, context: Any) -> None:
    """Typer's help gives each switch the value `<bool>`, though it takes none."""
    for parameter in command.get_params(context):
        if isinstance(parameter, TyperOption) and parameter.is_flag:
            parameter.metavar = ""
    for child in getattr(command, "commands", {}).values():
        _show_switches_bare(child, context)
