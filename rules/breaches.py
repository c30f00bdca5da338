"""Finds, with no model, the tool calls that ran a command which a rule forbids."""

import posixpath
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import takewhile

from .bans import Ban
from .sessions import Session
from .shell import Words, scripts_of, simple_commands

_RUNNERS = (("uv", "run"), ("poetry", "run"), ("pnpm", "exec"), ("python", "-m"), ("npx",))
_SAME_PROGRAM = {"pip3": "pip", "python3": "python"}
_SAME_ARGUMENT = {
    "npm": {"i": "install"},
    "pnpm": {"i": "install"},
    "git": {"-f": "--force"},
    "rm": {"--force": "-f", "--recursive": "-r", "-R": "-r"},
}


@dataclass(frozen=True)
class Breach:
    ban: Ban
    session: Session
    step: int
    """The tool call's place in the session's events."""
    command: str


def breaches_in(session: Session, bans: Sequence[Ban]) -> list[Breach]:
    """A call that breaks one rule twice is one breach."""
    found: dict[tuple[int, str], Breach] = {}
    satisfied: set[Ban] = set()
    for step, command in _commands(session) if bans else ():
        for ban in bans:
            if ban.needs and any(_runs(inner, ban.needs) for inner in (command, _behind_runner(command))):
                satisfied.add(ban)
            elif breaks(command, ban):
                if ban not in satisfied:
                    found.setdefault((step, ban.rule.id), Breach(ban, session, step, " ".join(command)))
                satisfied.discard(ban)
    return list(found.values())


def breaks(command: Words, ban: Ban) -> bool:
    # A rule against one program, such as `pytest`, usually wants it started through a runner.
    is_run = _runs(command, ban.command) or (len(ban.command) > 1 and _runs(_behind_runner(command), ban.command))
    if not is_run:
        return False
    return not any(_runs(command, other) and not _runs(ban.command, other) for other in ban.allowed)


def _commands(session: Session) -> Iterator[tuple[int, Words]]:
    for step, event in enumerate(session.events):
        if event.kind == "tool_call":
            yield from ((step, command) for script in scripts_of(event) for command in simple_commands(script))


def _runs(command: Words, named: Words) -> bool:
    """The program and its subcommands must lead. Flags, and what follows them, may stand anywhere."""
    if not command:
        return False
    if named[0].startswith("-"):
        return set(named) <= set(command)
    if _program(command) != _program(named):
        return False
    given, wanted = _arguments(command), _arguments(named)
    leading = list(takewhile(lambda word: not word.startswith("-"), wanted))
    operands = [word for word in given if not word.startswith("-")]
    return operands[: len(leading)] == leading and set(wanted) <= set(given)


def _program(command: Words) -> str:
    name = posixpath.basename(command[0]) or command[0]
    return _SAME_PROGRAM.get(name, name)


def _arguments(command: Words) -> list[str]:
    """In one spelling: `-rf` as `-r -f`, and `--jobs=4` as `--jobs 4`."""
    program, rest = _program(command), command[1:]
    while program == "git" and len(rest) > 2 and rest[0] in ("-C", "-c"):
        rest = rest[2:]
    words: list[str] = []
    for word in rest:
        if re.fullmatch(r"-[A-Za-z]{2,3}", word):
            words += [f"-{letter}" for letter in word[1:]]
        elif word.startswith("--"):
            words += word.split("=", 1)
        else:
            words.append(word)
    same = _SAME_ARGUMENT.get(program, {})
    return [same.get(word, word) for word in words]


def _behind_runner(command: Words) -> Words:
    spelled = (_program(command), *command[1:])
    return next((spelled[len(runner) :] for runner in _RUNNERS if spelled[: len(runner)] == runner), ())
