"""Runs a command inside the test's own process, which saves starting Python and importing everything again."""

import gc
import io
import os
import sys
from contextlib import chdir, redirect_stderr, redirect_stdout
from functools import cache
from subprocess import CompletedProcess
from unittest import mock

import typer.main

from anchorwatch.cli.main import main
from support.serving import clean_environment

# Typer builds every command anew at each call, which takes longer than most of them run.
_built_once = cache(typer.main.get_command)


def anchorwatch(*args, env=None, input="", stdin=None, cwd="."):
    """Gives what `support.serving.spawn` would. Use that where the process itself is the subject."""
    arguments = [str(argument) for argument in args]
    stdout, stderr, status = io.StringIO(), io.StringIO(), 0
    thresholds = gc.get_threshold()
    with (
        mock.patch.dict(os.environ, clean_environment(env), clear=True),
        mock.patch.multiple(sys, argv=["anchorwatch", *arguments], stdin=stdin or io.StringIO(input)),
        mock.patch.object(typer.main, "get_command", _built_once),
        redirect_stdout(stdout),
        redirect_stderr(stderr),
        chdir(cwd),
    ):
        try:
            main()
        except SystemExit as ending:
            status = ending.code or 0
        finally:
            gc.set_threshold(*thresholds)
    return CompletedProcess(arguments, status, stdout.getvalue(), stderr.getvalue())
