"""Makes the commands that a command prints lead to the same store as it used."""

import sys
from itertools import pairwise, takewhile

from ..core.texts import commands

_REPEATED = ("--data-dir", "--database", "--config")


def given_flags() -> commands.Flags:
    """What the environment or the usual settings file says holds for the next command too, so it is not repeated."""
    words: list[str] = []
    for word in takewhile(lambda word: word != "--", sys.argv[1:]):
        words += word.split("=", 1) if word.startswith("--") else [word]
    flags = {flag: value for flag, value in pairwise(words) if flag in _REPEATED}
    if _may_hold_a_password(flags.get("--database", "")):
        flags["--database"] = "URL"
    return flags


def _may_hold_a_password(url: str) -> bool:
    login = url.partition("://")[2].rpartition("@")[0]
    return ":" in login or "password" in url.lower()


def runnable(advice: str) -> str:
    return commands.runnable(advice, given_flags())
