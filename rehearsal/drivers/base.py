"""What every driver does. One for a new harness overrides what differs, and is listed in `__init__`."""

import itertools
import os
import re
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import ClassVar
from urllib.parse import urlsplit

from ...core.network.model import anthropic_base
from ...core.records.call import Call
from ...demo.model.script import Reply, ToolCall
from ..actor import Heard
from ..stage import SkipError, Stage

KEY_VARIABLE = "MODEL_API_KEY"
"""Settings name this variable, so that no file holds the key."""
_VERSION = re.compile(r"\d+\.\d+\.\d+[\w.-]*")


@dataclass(frozen=True, kw_only=True)
class Setup:
    """The model of one turn, and the operator's text for it."""

    url: str
    model: str
    key: str = field(repr=False)
    instructions: str
    """Empty on a turn that is to have none."""
    stock_prompt: str = ""
    """For a harness that takes instructions only in place of its own prompt."""

    @property
    def anthropic_url(self) -> str:
        return anthropic_base(self.url)

    @property
    def openai_url(self) -> str:
        return self.url if urlsplit(self.url).path else f"{self.url}/v1"

    @property
    def provider(self) -> dict[str, str]:
        """As pi and OpenClaw write one. Every host but Anthropic's is asked for Chat Completions."""
        if self.is_anthropic:
            return {"api": "anthropic-messages", "baseUrl": self.anthropic_url, "apiKey": f"${{{KEY_VARIABLE}}}"}
        return {"api": "openai-completions", "baseUrl": self.openai_url, "apiKey": f"${{{KEY_VARIABLE}}}"}

    @property
    def is_anthropic(self) -> bool:
        return urlsplit(self.url).hostname == "api.anthropic.com"


class Driver:
    """A method for each step. It need not check that the step happened: only the wire decides that."""

    title: ClassVar[str] = "This program"
    programs: ClassVar[tuple[str, ...]] = ()

    def __init__(self, stage: Stage, program: Sequence[str] = (), flags: Sequence[str] = ()) -> None:
        """`program` is the launch line up to the program's name, and `flags` the rest."""
        self.stage, self.program, self.flags = stage, list(program), list(flags)
        self.session_id = ""
        """Where the calls that were heard do not give it."""

    def prepare(self) -> dict[str, str]:
        """Copy the harness's instruction files and cleaned settings. Returns the variables that it needs."""
        return {}

    def set_up(self, setup: Setup) -> dict[str, str]:
        """In place of `prepare`, for one turn in an empty home. Returns the variables that it needs.

        The model may be a real one, so it must get no tool that changes the machine without being asked.
        """
        raise NotImplementedError

    def take_turn(self, message: str, session: str | None) -> None:
        """After `set_up`. None begins a session."""
        if session is None:
            self.begin(message)
            return
        self.session_id = session
        self.repeat(message)

    def ask_version(self) -> str:
        with suppress(SkipError):
            if number := _VERSION.search(self.stage.run([*self.program, "--version"])):
                return number[0]
        return ""

    def own_folder(self, variable: str, default: str) -> Path:
        """The user's real folder for this harness: where a variable says, or else at this path in their home."""
        return Path(os.environ.get(variable) or self.stage.scratch.real_home / default).expanduser()

    def version(self) -> str:
        """For a harness whose calls do not show its version, or show that of another inside it."""
        return ""

    def own_ports(self) -> set[int]:
        """Those on which the harness itself is to listen."""
        return set()

    def as_input(self, message: str) -> str:
        """The message as the user's line for later turns wants it on standard input."""
        return message

    def special_reply(self, heard: Heard) -> Reply | None:
        """For a call that the harness cannot go on from with an ordinary sentence."""
        return None

    def delegation(self, call: Call) -> ToolCall | None:
        """The call that starts a subagent on `SUBAGENT_TASK`, if the request offers such a tool."""
        return None

    def begin(self, message: str) -> None:
        """Send a message in a new session, with the user's launch line."""
        raise NotImplementedError

    def repeat(self, message: str, *more: str) -> None:
        """Send a message in the same session, with the user's flags and any further arguments."""
        raise NotImplementedError

    def session(self) -> str:
        if self.session_id:
            return self.session_id
        turns = self.stage.main_turns()
        return turns[-1].reading.session_key if turns else ""

    def go_on(self, message: str, *more: str) -> None:
        """A later turn, in the way that the user makes one."""
        if self.stage.plan.resume:
            self.stage.run_resume_line(message, self.session(), *more, as_input=self.as_input)
        else:
            self.repeat(message, *more)

    def first(self) -> None:
        self.begin(self.stage.message())

    def resume(self) -> None:
        self.go_on(self.stage.message())

    def compact(self) -> None:
        self.go_on("/compact")
        self.go_on(self.stage.message())

    def clear(self) -> None:
        self.begin(self.stage.message())

    def model(self) -> None:
        raise SkipError(f"no way is known to have {self.title} switch its model")

    def subagent(self) -> None:
        if not any(self.delegation(heard.call) for heard in self.stage.main_turns()):
            raise SkipError("its requests offer no known tool that starts a subagent")
        self.stage.actor.delegation = self.delegation
        self.go_on(self.stage.message())

    def heartbeat(self) -> None:
        raise SkipError(f"{self.title} has no heartbeat")


def without(flags: Sequence[str], switches: Collection[str] = (), options: Collection[str] = ()) -> list[str]:
    """Less these switches, and these options with the value after each, if one follows."""
    kept, follows_option = [], False
    for word in flags:
        is_its_value = follows_option and not word.startswith("-")
        follows_option = word in options
        if not is_its_value and word not in switches and word.partition("=")[0] not in options:
            kept.append(word)
    return kept


def values(flags: Sequence[str], names: Collection[str]) -> list[str]:
    """Each value of an option, whether it follows a space or an equals sign."""
    found = []
    for word, following in itertools.zip_longest(flags, flags[1:], fillvalue=""):
        name, equals, value = word.partition("=")
        if name in names:
            found.append(value if equals else following)
    return found
