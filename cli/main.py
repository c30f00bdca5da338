"""The command line. Each command imports what it needs when it runs, so that the others start fast."""

import atexit
import errno
import gc
import io
import os
import sys
from functools import cache
from importlib import import_module
from typing import NoReturn

import typer

from ..core.errors import UserError
from ..core.texts.text import printable, squeeze
from .advice import runnable
from .help import PANELS, Commands, Version

_EXAMPLES = """Examples:

anchorwatch demo

anchorwatch scan

anchorwatch run --agent wren -- claude

anchorwatch doctor
"""

_SHARED_MODULES = {
    "agents": ("history", "pin", "unpin"),
    "captures": ("check", "import"),
    "fleet": ("move",),
    "mutes": ("mute", "unmute"),
    "records": ("sessions", "findings", "diff", "accept", "release", "reanalyze"),
    "serve": ("watch",),
    "stats": ("coding",),
    "status": ("stop",),
    "upkeep": ("prune", "delete", "backup"),
    "user_service": ("service",),
}
"""Any other command has a module of its own name."""
_MODULE_OF = {command: command for commands in PANELS.values() for command in commands}
_MODULE_OF |= {command: module for module, commands in _SHARED_MODULES.items() for command in commands}


@cache
def application(command: str = "") -> typer.Typer:
    """With only this command's module if there is one, since building all takes a tenth of a second."""
    app = typer.Typer(
        cls=Commands,
        help="Tells you when an agent's persona leaves its system prompt.",
        epilog=_EXAMPLES,
        no_args_is_help=True,
        pretty_exceptions_enable=False,
        context_settings={"help_option_names": ["-h", "--help"]},
        callback=_options,
    )
    for module in [_MODULE_OF[command]] if command in _MODULE_OF else sorted(set(_MODULE_OF.values())):
        app.add_typer(import_module(f".{module}", __package__).app)
    return app


def _options(version: Version = False) -> None:
    pass


def main() -> None:
    # Most of a short command's time goes on imports, whose objects live to the end. Collecting them finds nothing.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    if isinstance(sys.stdout, io.TextIOWrapper):
        # Captured text comes in every script, whatever the locale can show.
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        application(*sys.argv[1:2])(prog_name="anchorwatch")
    except UserError as error:
        _refuse(str(error))
    except BrokenPipeError:
        # The reader of a pipe left early, as `head` does. Python would complain again when it flushes at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except Exception as error:
        from ..store.errors import explain, is_store_trouble

        if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
            _refuse(f"cannot write {error.filename or 'the output'}: {error.strerror}. Make room, and try again.")
        if is_store_trouble(error):
            _refuse(explain(error))
        raise


def _refuse(message: str) -> NoReturn:
    print(f"anchorwatch: {printable(runnable(squeeze(message)))}", file=sys.stderr)
    sys.exit(2)
