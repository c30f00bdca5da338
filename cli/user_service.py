"""The command that has systemd or launchd keep `serve` running."""

import sys
from typing import Annotated, Literal

import typer

from ..core.errors import UserError
from . import options

app = typer.Typer()


@app.command()
def service(
    manager: Annotated[
        Literal["systemd", "launchd"] | None, typer.Option("--manager", help="Default: this system's.")
    ] = None,
    install: Annotated[bool, typer.Option("--install", help="Write the file instead of printing it.")] = False,
    data_dir: options.DataDir = None,
    config: options.Config = None,
) -> None:
    """Print or install a user service that keeps `serve` running. Its settings come from the settings file."""
    from ..core.settings import load_settings
    from ..runtime import user_service

    folder = load_settings(config, data_dir=data_dir).data_dir
    command = [sys.executable, "-P", "-m", "anchorwatch.cli", "serve", "--data-dir", str(folder)]
    command += ["--config", str(config.expanduser().absolute())] if config else []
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
