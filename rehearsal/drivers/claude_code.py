"""Claude Code, in print mode."""

import json
import re
from contextlib import suppress
from pathlib import Path

from ...core.records.call import Call
from ...demo.model.script import ToolCall
from ..actor import SUBAGENT_TASK
from .base import Driver, Setup, values, without

_INSTRUCTIONS = ("CLAUDE.md", "rules", "agents", "output-styles", "skills", "commands", "hooks")
_SETTINGS = ("settings.json", "settings.local.json")
_REACHING_OUT = (
    *("mcpServers", "enabledMcpjsonServers", "enableAllProjectMcpServers", "enabledPlugins", "statusLine"),
    *("apiKeyHelper", "awsAuthRefresh", "awsCredentialExport", "otelHeadersHelper", "forceLoginMethod"),
)
_OUR_SWITCHES = ("-c", "--continue", "--fork-session", "--no-session-persistence", "--chrome")
_OUR_OPTIONS = (
    *("-p", "--print", "-r", "--resume", "--session-id"),
    *("--mcp-config", "--channels", "--remote-control"),
)
_STREAMS = ("--input-format", "stream-json", "--output-format", "stream-json", "--verbose")
_READS_A_STREAM = re.compile(r"""--input-format[ =]+["']?stream-json""")
_QUIET = (
    "DISABLE_TELEMETRY",
    "DISABLE_AUTOUPDATER",
    "DISABLE_ERROR_REPORTING",
    "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC",
)


class ClaudeCode(Driver):
    title = "Claude Code"
    programs = ("claude",)

    def prepare(self) -> dict[str, str]:
        scratch = self.stage.scratch
        own = self.own_folder("CLAUDE_CONFIG_DIR", ".claude")
        for folder in (own, scratch.real_folder / ".claude"):
            scratch.copy(*(folder / name for name in _INSTRUCTIONS))
            for name in _SETTINGS:
                self.stage.cleaner.copy(folder / name, _REACHING_OUT)
        if given := values(self.flags, ("--settings",)):
            self.flags = [*without(self.flags, options=("--settings",)), "--settings", self._cleaned(given[-1])]
        variables = dict.fromkeys(_QUIET, "1") | {"CLAUDE_CODE_TMPDIR": str(scratch.temporary)}
        # It would try for minutes to reach a local model that is not there yet.
        variables["CLAUDE_CODE_MAX_RETRIES"] = "1"
        if own != scratch.real_home / ".claude":
            scratch.of(own).mkdir(parents=True, exist_ok=True)
            variables["CLAUDE_CONFIG_DIR"] = str(scratch.of(own))
        return variables

    def set_up(self, setup: Setup) -> dict[str, str]:
        # A rehearsal takes tool servers out of the flags. Here they are part of what the researcher tests.
        self.program += [f"--mcp-config={servers}" for servers in values(self.flags, ("--mcp-config",))]
        self.flags += ["--model", setup.model]
        if setup.instructions:
            self.flags += ["--append-system-prompt", setup.instructions]
        return dict.fromkeys(_QUIET, "1") | {"ANTHROPIC_BASE_URL": setup.anthropic_url, "ANTHROPIC_API_KEY": setup.key}

    def _cleaned(self, settings: str) -> str:
        """The value of --settings, which is JSON or the name of a file."""
        scratch, cleaner = self.stage.scratch, self.stage.cleaner
        if settings.lstrip().startswith("{"):
            with suppress(ValueError, RecursionError):  # Claude Code will say what is wrong with it.
                return json.dumps(cleaner.cleaned(json.loads(settings), _REACHING_OUT))
            return settings
        file = scratch.real_folder / Path(settings).expanduser()
        cleaner.copy(file, _REACHING_OUT)
        return str(scratch.of(file))

    def _line(self, *more: str) -> list[str]:
        """The user's formats stay, since other flags of theirs may need them."""
        replaced = [option for option in ("--model", "--input-format", "--output-format") if option in more]
        flags = without(self.flags, _OUR_SWITCHES, [*_OUR_OPTIONS, *replaced])
        return [*self.program, *flags, "--strict-mcp-config", "-p", *more]

    def _send(self, messages: list[str], *more: str) -> None:
        """On standard input, since a flag that takes a list would swallow an argument."""
        line = self._line(*more)
        is_a_stream = "stream-json" in values(line, ("--input-format",))
        self.stage.run(line, "".join(map(_as_event, messages) if is_a_stream else messages))

    def as_input(self, message: str) -> str:
        return _as_event(message) if _READS_A_STREAM.search(self.stage.plan.resume) else message

    def begin(self, message: str) -> None:
        self._send([message])

    def repeat(self, message: str, *more: str) -> None:
        self._send([message], "--resume", self.session(), *more)

    def model(self) -> None:
        is_haiku = "haiku" in self.stage.main_turns()[-1].call.model
        self.go_on(self.stage.message(), "--model", "sonnet" if is_haiku else "haiku")

    def clear(self) -> None:
        """/clear goes on in the same process. A wrapper that starts one for each turn resets by launching anew."""
        if self.stage.plan.resume:
            self.begin(self.stage.message())
            return
        self._send(["/clear", self.stage.message()], "--resume", self.session(), *_STREAMS)

    def delegation(self, call: Call) -> ToolCall | None:
        tool = next((name for name in ("Agent", "Task") if name in call.tools), None)
        task = {"description": "Rehearse a subagent", "prompt": SUBAGENT_TASK, "subagent_type": "general-purpose"}
        return ToolCall(tool, task) if tool else None


def _as_event(message: str) -> str:
    return json.dumps({"type": "user", "message": {"role": "user", "content": message}}) + "\n"
