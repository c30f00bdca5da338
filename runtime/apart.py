"""Does some work in a child process, so that what it imports does not stay in a process that lives for months."""

import os
import pickle
from collections.abc import Callable
from contextlib import suppress


def apart[T](work: Callable[[], T]) -> T:
    """Returns what it returns, and raises what it raises. Call it before there are threads."""
    reading, writing = os.pipe()
    child = os.fork()
    if child == 0:
        try:
            with open(writing, "wb") as pipe:
                pickle.dump(_outcome(work), pipe)
        finally:
            os._exit(0)
    os.close(writing)
    with open(reading, "rb") as pipe:
        outcome: T | Exception = pickle.load(pipe)
    with suppress(ChildProcessError):  # Whoever started us may have had SIGCHLD ignored.
        os.waitpid(child, 0)
    if isinstance(outcome, Exception):
        raise outcome
    return outcome


def _outcome[T](work: Callable[[], T]) -> T | Exception:
    try:
        return work()
    except Exception as error:
        return error
