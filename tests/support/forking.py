"""Starts anchorwatch's processes by forking an interpreter that has already imported their libraries.

Importing is nine tenths of what a `serve` costs to start. The processes are as real as ever, each with its own id,
signals, pipes and environment. A test of the start itself runs `support.serving.ANCHORWATCH` instead.
"""

import gc
import multiprocessing
import os
import runpy
import signal
import subprocess
import sys
import tempfile
from functools import cache, partial
from multiprocessing import forkserver
from pathlib import Path
from unittest import mock

PRELUDE = "AUDITOR_PRELUDE"
"""A variable that holds code for the auditor to run first, to make faults that no input causes on demand."""

_PYTHON = [sys.executable, "-P", "-m"]
_context = multiprocessing.get_context("forkserver")
_context.set_forkserver_preload(["support.preloaded"])


@cache
def _start_first_process():
    """Python 3.12 does not hand it our `sys.path`."""
    with mock.patch.dict(os.environ, PYTHONPATH=str(Path(__file__).parent.parent)):
        forkserver.ensure_running()


class Forked:
    """A command in a process group of its own, with as much of `Popen` as the tests use."""

    def __init__(self, arguments, env, stdout, stderr, cwd=".", stdin=os.devnull):
        arguments = [str(argument) for argument in arguments]
        files = os.path.abspath(cwd), stdin, stdout, stderr
        _start_first_process()
        self._process = _context.Process(target=_command, args=(arguments, env, *files))
        self._process.start()
        self.pid, self.terminate, self.kill = self._process.pid, self._process.terminate, self._process.kill

    @property
    def returncode(self):
        return self._process.exitcode

    def poll(self):
        return self.returncode

    def wait(self, timeout=None):
        self._process.join(timeout)
        if self.returncode is None:
            raise subprocess.TimeoutExpired("anchorwatch", timeout)
        return self.returncode


def _command(arguments, env, cwd, stdin, stdout, stderr):
    gc.freeze()  # Collecting would copy every page that is shared with the first process.
    os.setpgrp()
    os.chdir(cwd)
    os.dup2(os.open(stdin, os.O_RDONLY), 0)
    for number, path in ((1, stdout), (2, stderr)):
        os.dup2(os.open(path, os.O_WRONLY | os.O_APPEND), number)
    command = [*_PYTHON, "anchorwatch.cli", *arguments]
    if "PYTHONIOENCODING" in env:  # Only a new interpreter reads it.
        os.execve(sys.executable, command, env)
    if arguments[:1] != ["watch"]:  # Its supervisor has the store open, which a child must not inherit.
        subprocess.Popen = _ForkingPopen
    _become(command, env)


class _ForkingPopen(subprocess.Popen):
    def __init__(self, command, *, env=None, **options):
        if command[-1] == "anchorwatch.audit.chores.pruner":
            pass  # It must not inherit the auditor's open store.
        elif command[:3] == _PYTHON:
            options["preexec_fn"] = partial(_become_child, command, dict(env or os.environ))
        elif command[-4:-1] == _PYTHON:  # Behind the shell that detaches a `serve`.
            options["preexec_fn"] = partial(_become_orphan, command[-4:], dict(env or os.environ))
        super().__init__(command, env=env, **options)


def _become_orphan(command, env):
    if os.fork():
        os._exit(0)
    _become_child(command, env)


def _become_child(command, env):
    """Runs between `Popen`'s fork and its exec, which never comes. Closing the other files tells `Popen` to go on."""
    os.closerange(3, 1024)
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.SIG_DFL)
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_IGN)  # As Python does when it starts.
    _become(command, env)


def _become(command, env):
    module, status = command[3], 0
    os.environ.clear()
    os.environ.update(env)
    tempfile.tempdir = None
    sys.path[:0] = env["PYTHONPATH"].split(os.pathsep) if "PYTHONPATH" in env else []
    sys.argv = command[3:]
    sys.stdin, sys.stdout, sys.stderr = (open(n, mode, 1, "utf-8", closefd=False) for n, mode in enumerate("rww"))  # noqa: SIM115
    try:
        if module == "anchorwatch.audit":
            exec(env.get(PRELUDE, ""), {})
        runpy.run_module(module, run_name="__main__")
    except SystemExit as ending:
        status = ending.code or 0
    except BaseException:
        status = 1
        sys.excepthook(*sys.exc_info())
    finally:
        os._exit(status)
