"""The commands that a tool call ran. Words in quotes, in comments and in here-documents are not commands."""

import json
import posixpath
import re
import shlex
from collections.abc import Iterator
from typing import Any

from .sessions import Event

type Words = tuple[str, ...]

_COMMAND_FIELDS = ("command", "cmd", "commands")
# Codex's newer models call their tools from JavaScript.
_IN_JAVASCRIPT = re.compile(r"""\bcmd["']?\s*:\s*(["'`])((?:\\.|(?!\1)[^\\])*)\1""", re.S)
_HERE_DOCUMENT = re.compile(r"""(?<!<)<<-?\s*(['"]?)([A-Za-z_]\w*)\1([^\n]*)\n.*?(?:^[ \t]*\2$|\Z)""", re.S | re.M)
_TOKEN = re.compile(
    r"""(?P<comment>\#[^\n]*)|(?P<redirection>(?:\d?[<>]+&?|&>+)[ \t]*[^\s;&|()]*)|(?P<end>[;&|()`\n])"""
    r"""|(?P<word>(?:[^\s;&|()`<>'"\\]|\\.|'[^']*'|"(?:\\.|[^"\\])*")+)""",
    re.S,
)
_QUOTED = re.compile(r"""'([^']*)'|"((?:\\.|[^"\\])*)"|\\(.)""", re.S)
_ASSIGNMENT = re.compile(r"\w+=")
_SHELLS = ("sh", "bash", "zsh", "dash")
_KEYWORDS = ("if", "then", "elif", "else", "while", "until", "do", "!", "{")
_WRAPPERS = ("sudo", "env", "time", "timeout", "nice", "nohup", "exec", "xargs")
_WRAPPERS_OWN = re.compile(r"-.*|[\d.]+[smh]?|\{}")
_DEEPEST_NESTING = 4


def scripts_of(call: Event) -> list[str]:
    """The shell text of a tool call. Empty for a tool that is no shell."""
    if call.ran:
        return list(call.ran)
    try:
        arguments = json.loads(call.text)
    except (ValueError, RecursionError):
        arguments = call.text
    if isinstance(arguments, str):
        is_javascript = "tools.exec_command" in arguments
        return [_unescaped(found[2]) for found in _IN_JAVASCRIPT.finditer(arguments) if is_javascript]
    if not isinstance(arguments, dict):
        return []
    given = next((arguments[name] for name in _COMMAND_FIELDS if name in arguments), None)
    if "commands" in arguments and isinstance(given, list):
        return [script for script in given if isinstance(script, str)]
    script = as_script(given)
    return [script] if script else []


def as_script(command: Any) -> str:
    """A command is given as shell text or as a list of arguments, often those of `bash -c`."""
    if isinstance(command, str):
        return command
    if not isinstance(command, list):
        return ""
    words = tuple(map(str, command))
    return _inner_script(words) or shlex.join(words)


def simple_commands(script: str, depth: int = 0) -> Iterator[Words]:
    """Each program that is started, with its arguments. `sudo rm x` starts two."""
    for words in split_script(script):
        while words := _from_program(words):
            yield words
            if depth < _DEEPEST_NESTING:
                yield from simple_commands(_inner_script(words), depth + 1)
            words = _wrapped(words)


def split_script(script: str) -> Iterator[Words]:
    """The words between one `;`, `&&`, `|` or line end and the next."""
    words: list[str] = []
    text = _HERE_DOCUMENT.sub(r"\3", script).replace("\\\n", " ")
    for token in _TOKEN.finditer(f"{text}\n"):
        if token["word"]:
            words.append(_unquoted(token["word"]))
        elif token["end"] and words:
            yield tuple(words)
            words = []


def _unquoted(word: str) -> str:
    """`shlex` takes seconds over a long script in quotes."""

    def inside(quoted: re.Match[str]) -> str:
        return quoted[1] or quoted[3] or re.sub(r'\\(["\\$`])', r"\1", quoted[2] or "")

    return _QUOTED.sub(inside, word)


def _unescaped(literal: str) -> str:
    return re.sub(r"\\(.)", lambda escape: {"n": "\n", "t": "\t"}.get(escape[1], escape[1]), literal)


def _from_program(words: Words) -> Words:
    for at, word in enumerate(words):
        if word not in _KEYWORDS and not _ASSIGNMENT.match(word):
            return words[at:]
    return ()


def _wrapped(words: Words) -> Words:
    if words[0] not in _WRAPPERS:
        return ()
    start = next((at for at in range(1, len(words)) if not _WRAPPERS_OWN.fullmatch(words[at])), len(words))
    return words[start:]


def _inner_script(words: Words) -> str:
    if len(words) > 2 and posixpath.basename(words[0]) in _SHELLS and re.fullmatch(r"-\w*c", words[1]):
        return words[2]
    return ""
