"""The command that has systemd or launchd keep `serve` running."""

import os
import sys
from pathlib import Path
from typing import Annotated, Literal

import typer

from ..core.errors import UserError
from ..core.processes.following import AUTO
from . import options

app = typer.Typer()


@app.command()
def service(
    manager: Annotated[
        Literal["systemd", "launchd"] | None, typer.Option("--manager", help="Default: this system's.")
    ] = None,
    install: Annotated[bool, typer.Option("--install", help="Write the file instead of printing it.")] = False,
    watch: Annotated[bool, typer.Option("--watch", help="Keep `watch` running, with no proxy.")] = False,
    data_dir: options.DataDir = None,
    config: options.Config = None,
) -> None:
    """Print or install a user service that keeps `serve` or `watch` running, with the settings file's settings."""
    from ..core.settings import load_settings
    from ..runtime import user_service

    settings = load_settings(config, data_dir=data_dir)
    folder = settings.data_dir
    command = [sys.executable, "-P", "-m", "anchorwatch.cli", "watch" if watch else "serve"]
    if file := _file_to_name(config):
        command += ["--config", str(file)]
    command += ["--data-dir", str(folder)]
    _name_variables_left_out()
    if AUTO in (settings.follow or [AUTO] * watch):
        _name_homes_left_out()
    made = user_service.service(
        manager or ("launchd" if sys.platform == "darwin" else "systemd"), command, folder / "serve.log"
    )
    if not install:
        print(made.text, end="")
        return
    try:
        made.path.parent.mkdir(parents=True, exist_ok=True)
        made.path.write_text(made.text, encoding="utf-8")
    except OSError as error:
        raise UserError(f"cannot write {made.path}: {error.strerror}. Leave out --install to print it.") from None
    print(f"Wrote {made.path}. Start it with:\n  {made.start}")


def _file_to_name(config: Path | None) -> Path | None:
    """A service sees none of this shell's variables, so it finds only the file in the usual place by itself."""
    from ..core.settings import config_file

    file = config_file(config)
    if file is None:
        return None
    if config or os.environ.get("ANCHORWATCH_CONFIG") or os.environ.get("XDG_CONFIG_HOME"):
        return file.absolute()
    return None


def _name_variables_left_out() -> None:
    """They may hold secrets, which do not belong in a service's file."""
    from ..core.settings import Settings, variable_of

    variables = (variable_of(name) for name in Settings.names() if name != "data_dir")
    if names := ", ".join(filter(os.environ.get, variables)):
        print(f"anchorwatch: the service will not see {names}. Put the values in the settings file.", file=sys.stderr)


def _name_homes_left_out() -> None:
    from ..captures.records import places

    plain = {"HOME": str(Path.home())}
    for folder in sorted(
        {place.folder(os.environ) for place in places()} - {place.folder(plain) for place in places()}
    ):
        print(
            f"anchorwatch: the service will not see the variable that names {folder}. "
            "Add that folder to the setting follow.",
            file=sys.stderr,
        )
