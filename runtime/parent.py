"""Lets `run` wait for its command, and still look from outside as if it had become it."""

import ctypes
import os
import resource
import signal
import sys
from collections.abc import Callable
from contextlib import suppress
from typing import NoReturn

_FROM_KEYS = {signal.SIGINT, signal.SIGQUIT}
_PASSED_ON = _FROM_KEYS | {
    signal.SIGTERM,
    signal.SIGHUP,
    signal.SIGUSR1,
    signal.SIGUSR2,
    signal.SIGPIPE,
    signal.SIGALRM,
}
_PR_SET_PDEATHSIG = 1


def stay_behind(afterwards: Callable[[], None]) -> None:
    """Returns in a child, which becomes the command. This process calls `afterwards`, and ends as the child did."""
    # Signals wait until each process has its handlers.
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, _PASSED_ON)
    inherited = signal.signal(signal.SIGCHLD, signal.SIG_DFL)  # If it is ignored, the exit status is thrown away.
    try:
        child = os.fork()
    except OSError:
        child = None  # With no room for a second process, the command still starts.
    if not child:
        if child == 0 and sys.platform == "linux":
            ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)  # That signal cannot be passed on.
        signal.signal(signal.SIGCHLD, inherited)
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)
        return
    for number in _PASSED_ON:
        signal.signal(number, lambda number, _: _pass_on(number, child))
    signal.pthread_sigmask(signal.SIG_SETMASK, mask)
    # The other end of a pipe must notice when the command closes it.
    nothing = os.open(os.devnull, os.O_RDWR)
    os.dup2(nothing, 0)
    os.dup2(nothing, 1)
    status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    try:
        for number in _PASSED_ON:
            signal.signal(number, lambda *_: _end_with(status))
        afterwards()
    finally:
        _end_with(status)


def _pass_on(number: int, child: int) -> None:
    # The terminal has sent it to the command too, and a second Ctrl-C makes many a harness quit.
    if number in _FROM_KEYS and _is_in_foreground():
        return
    with suppress(OSError):
        os.kill(child, number)


def _is_in_foreground() -> bool:
    with suppress(OSError), open("/dev/tty", "rb", buffering=0) as terminal:
        return os.tcgetpgrp(terminal.fileno()) == os.getpgrp()
    return False


def _end_with(status: int) -> NoReturn:
    if status < 0:
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # Ours could overwrite the command's.
        if -status != signal.SIGKILL:
            signal.signal(-status, signal.SIG_DFL)
        os.kill(os.getpid(), -status)
    # The first process of a container cannot signal itself, so it says what a shell would.
    os._exit(status if status >= 0 else 128 - status)
