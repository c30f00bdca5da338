"""The command line. Each command imports what it needs when it runs, so that the others start fast."""

import atexit
import errno
import gc
import io
import os
import sys
from typing import NoReturn

import typer

from ..core.errors import UserError
from ..core.texts.text import printable, squeeze
from . import (
    agents,
    alerts,
    captures,
    demo,
    doctor,
    env,
    experiment,
    export,
    fleet,
    judge,
    mutes,
    probe,
    records,
    rehearse,
    rules,
    scan,
    service,
    stats,
    upkeep,
    user_service,
    verify,
)
from .advice import runnable
from .help import Commands, Version

_EXAMPLES = """Examples:

anchorwatch demo

anchorwatch scan

anchorwatch run --agent wren -- claude

anchorwatch doctor
"""

app = typer.Typer(
    cls=Commands,
    help="Tells you when an agent's persona leaves its system prompt.",
    epilog=_EXAMPLES,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
for module in (
    agents,
    alerts,
    captures,
    demo,
    doctor,
    env,
    experiment,
    export,
    fleet,
    judge,
    mutes,
    probe,
    records,
    rehearse,
    rules,
    scan,
    service,
    stats,
    upkeep,
    user_service,
    verify,
):
    app.add_typer(module.app)


@app.callback()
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
        app(prog_name="anchorwatch")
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
