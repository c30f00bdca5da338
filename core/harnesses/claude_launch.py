"""What a launch line of Claude Code asks its prompt to hold."""

from collections.abc import Sequence
from itertools import pairwise

from .base import file_name

PROMPT_FLAGS = ("--append-system-prompt", "--system-prompt")
_RESUMING = ("--resume", "-r", "--continue", "-c")


def arguments(command: Sequence[str]) -> Sequence[str] | None:
    """None if the command does not start Claude Code. It may stand after a wrapper such as `timeout`."""
    for at, word in enumerate(command):
        if file_name(word) == "claude" or word.startswith("@anthropic-ai/claude-code"):
            return command[at + 1 :]
    return None


def value_of(flag: str, words: Sequence[str]) -> str | None:
    """The last that is given."""
    found = None
    for word, following in pairwise([*words, None]):
        if word == flag:
            found = following
        elif word and word.startswith(f"{flag}="):
            found = word.removeprefix(f"{flag}=")
    return found


def keeps_rules_out(words: Sequence[str]) -> str:
    if "--bare" in words:
        return "--bare"
    sources = value_of("--setting-sources", words)
    if sources is not None and "project" not in sources:
        return "--setting-sources"
    return ""


def resumes(words: Sequence[str]) -> bool:
    return any(word.partition("=")[0] in _RESUMING for word in words)
