"""The user's own Claude Code or Codex, under their login: asked a question with no tools, or set to work on a task."""

import json
import shlex
import shutil
import tempfile
from abc import ABC, abstractmethod
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ..core.errors import UserError
from ..core.network.model import ModelError
from . import processes
from .sessions import Event
from .transcripts import codex_calls

_SECONDS_TO_DELETE = 30


@dataclass
class Work:
    """What one launch printed of itself."""

    calls: list[Event] = field(default_factory=list)
    answer: str = ""
    tokens: int | None = None
    """None if it never came to the end of its turn."""
    dollars: float | None = None
    refused_calls: int = 0
    error: str = ""
    session: str = ""


class Harness(ABC):
    title: str

    def __init__(self, program: Sequence[str], flags: Sequence[str]) -> None:
        self.program, self.flags = list(program), list(flags)

    def ask(self, instructions: str, question: str, seconds: float) -> str:
        """In an empty folder, so that no project's rules or settings go with the question."""
        with tempfile.TemporaryDirectory(prefix="anchorwatch-ask-") as folder:
            ended = self._ask(instructions, question, Path(folder), seconds)
        if ended.status is None:
            raise ModelError("the answer took too long")
        return self._read(ended).answer

    def work(self, prompt: str, folder: Path, seconds: float) -> Work:
        """Raises ModelError if the harness failed, as on a rate limit. Running out of time is the agent's doing."""
        variables = {"CLAUDE_CODE_DISABLE_AUTO_MEMORY": "1"}  # No run may learn from another.
        return self._read(processes.run(self.working_line(), folder, seconds, prompt, variables))

    def _read(self, ended: processes.Ended) -> Work:
        work = Work()
        for line in ended.stdout.split("\n"):
            # A wrapper or a hook may print lines of its own.
            with suppress(ValueError, TypeError, LookupError, AttributeError):
                self._note(work, json.loads(line))
        work.calls += self._unprinted_calls(work.session)
        if work.error:
            raise ModelError(processes.fit_to_show(work.error))
        if work.tokens is None and ended.status is not None:
            raise ModelError(ended.last_words)
        return work

    def _unprinted_calls(self, session: str) -> list[Event]:
        return []

    @abstractmethod
    def working_line(self) -> list[str]:
        """It may edit its folder. Anything more is for the user's own flags to allow. No transcript is kept, or
        `rules propose` would take it for evidence."""

    @abstractmethod
    def _ask(self, instructions: str, question: str, folder: Path, seconds: float) -> processes.Ended: ...

    @abstractmethod
    def _note(self, work: Work, event: Any) -> None: ...


class ClaudeCode(Harness):
    title = "Claude Code"
    _PRINTING = ("-p", "--output-format", "stream-json", "--verbose", "--no-session-persistence")
    _TOKENS = ("inputTokens", "outputTokens", "cacheReadInputTokens", "cacheCreationInputTokens")

    def working_line(self) -> list[str]:
        return [*self.program, "--permission-mode", "acceptEdits", *self.flags, *self._PRINTING]

    def _ask(self, instructions: str, question: str, folder: Path, seconds: float) -> processes.Ended:
        # Not --bare, which would leave out the login too.
        alone = "--tools", "", "--strict-mcp-config", "--safe-mode", "--system-prompt", instructions
        # Even with no tools, it would read and send every file that a session mentions as @path.
        variables = {"CLAUDE_CODE_DISABLE_ATTACHMENTS": "1"}
        return processes.run(
            [*self.program, *self.flags, *self._PRINTING, *alone], folder, seconds, question, variables
        )

    def _note(self, work: Work, event: Any) -> None:
        if event["type"] == "assistant":
            uses = [block for block in event["message"]["content"] if block["type"] == "tool_use"]
            work.calls += [Event("tool_call", json.dumps(use["input"]), use["name"]) for use in uses]
        if event["type"] != "result":
            return
        work.answer = event.get("result") or ""
        work.tokens = sum(model.get(name, 0) for model in event["modelUsage"].values() for name in self._TOKENS)
        work.dollars = event.get("total_cost_usd")
        work.refused_calls += len(event.get("permission_denials", ()))
        reached_the_users_limit = event["subtype"].startswith("error_max_")
        if event["is_error"] and not reached_the_users_limit:
            work.error = work.answer or " ".join(event.get("errors", ())) or event["subtype"]


class Codex(Harness):
    title = "Codex"
    _PRINTING = ("--json", "--skip-git-repo-check", "-")
    _TOOL_FEATURES = (
        *("shell_tool", "unified_exec", "code_mode_host", "view_image", "image_generation", "multi_agent", "goals"),
        *("apps", "plugins", "hooks", "browser_use", "computer_use", "sleep_tool", "tool_suggest", "memories"),
    )
    _ALONE = (
        *('sandbox_mode="read-only"', 'approval_policy="never"', 'web_search="disabled"', "notify=[]"),
        *("agents.enabled=false", "skills.include_instructions=false"),
        *(f"features.{name}=false" for name in _TOOL_FEATURES),
    )

    def __init__(self, program: Sequence[str], flags: Sequence[str]) -> None:
        super().__init__(program, flags[1:] if "exec" in flags[:1] else flags)

    def working_line(self) -> list[str]:
        return [*self.program, "exec", "-c", "sandbox_mode=workspace-write", *self.flags, *self._PRINTING]

    def _ask(self, instructions: str, question: str, folder: Path, seconds: float) -> processes.Ended:
        """Codex has no one switch for its tools. --ignore-user-config would also drop the user's choice of provider."""
        servers = [f"mcp_servers.{name}.enabled=false" for name in self._servers(folder, seconds)]
        line = [*self.program, "exec", *self.flags, *_as_options([*self._ALONE, *servers])]
        return processes.run([*line, "--ephemeral", *self._PRINTING], folder, seconds, f"{instructions}\n\n{question}")

    def _servers(self, folder: Path, seconds: float) -> list[str]:
        line = [*self.program, *self._profile(), "mcp", "list", "--json", *_as_options(self._ALONE)]
        ended = processes.run(line, folder, seconds)
        try:
            return [server["name"] for server in json.loads(ended.stdout)]
        except (ValueError, TypeError, LookupError):
            raise ModelError(f"its MCP servers could not be listed, to turn them off: {ended.last_words}") from None

    def _profile(self) -> list[str]:
        """A profile can bring servers of its own. `codex mcp` refuses most other flags of `codex exec`."""
        for at, word in enumerate(self.flags):
            if word in ("-p", "--profile"):
                return self.flags[at : at + 2]
            if word.startswith(("-p", "--profile=")):
                return [word]
        return []

    def _unprinted_calls(self, session: str) -> list[Event]:
        """Codex prints nothing of a command that its sandbox stops at once. So we read its transcript and delete it."""
        calls = codex_calls(session) if session else None
        if calls is None:
            return []
        processes.run([*self.program, "delete", "--force", session], Path(tempfile.gettempdir()), _SECONDS_TO_DELETE)
        return calls

    def _note(self, work: Work, event: Any) -> None:
        match event["type"], event.get("item", {}).get("type"):
            case "thread.started", _:
                work.session = event["thread_id"]
            case "item.started", "command_execution":
                work.calls.append(Event("tool_call", "", "shell", ran=(event["item"]["command"],)))
            case "item.completed", "agent_message":
                work.answer = event["item"]["text"]
            case "turn.completed", _:
                work.tokens = event["usage"]["input_tokens"] + event["usage"]["output_tokens"]
            case "turn.failed", _:
                work.error = event["error"]["message"]


def _as_options(settings: Sequence[str]) -> list[str]:
    return [word for setting in settings for word in ("-c", setting)]


_BY_PROGRAM: dict[str, type[Harness]] = {"claude": ClaudeCode, "codex": Codex}


def harness_of(command: str) -> Harness:
    """From the value of --harness: the program, perhaps behind a wrapper, and the user's flags."""
    try:
        words = shlex.split(command)
    except ValueError as error:
        raise UserError(f"--harness {command!r} is not a command line: {str(error).lower()}.") from None
    for at, word in enumerate(words):
        if kind := _BY_PROGRAM.get(Path(word).name):
            return kind([_located(words[0]), *words[1 : at + 1]], words[at + 1 :])
    raise UserError(f"--harness {command!r} starts neither claude nor codex. Give one, as in 'claude --model sonnet'.")


def _located(program: str) -> str:
    """In full, since it is started in another folder."""
    found = shutil.which(Path(program).expanduser() if program.startswith("~/") else program)
    if not found:
        raise UserError(f"{program} was not found. Install it, or give its path in --harness.")
    return str(Path(found).absolute())
