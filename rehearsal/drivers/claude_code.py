"""Claude Code, in print mode."""

import json

from ...core.call import Call
from ...demo.model.script import ToolCall
from ..actor import SUBAGENT_TASK
from .base import Driver, without

_INSTRUCTIONS = ("CLAUDE.md", "rules", "agents", "output-styles", "skills", "commands", "hooks")
_SETTINGS = ("settings.json", "settings.local.json")
_REACHING_OUT = (
    *("mcpServers", "enabledMcpjsonServers", "enableAllProjectMcpServers", "enabledPlugins", "statusLine"),
    *("apiKeyHelper", "awsAuthRefresh", "awsCredentialExport", "otelHeadersHelper", "forceLoginMethod"),
)
_OUR_SWITCHES = ("-c", "--continue", "--fork-session", "--no-session-persistence", "--chrome", "--verbose")
_OUR_OPTIONS = (
    *("-p", "--print", "-r", "--resume", "--session-id", "--output-format", "--input-format"),
    *("--mcp-config", "--channels", "--remote-control"),
)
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
        variables = dict.fromkeys(_QUIET, "1") | {"CLAUDE_CODE_TMPDIR": str(scratch.temporary)}
        if own != scratch.real_home / ".claude":
            variables["CLAUDE_CONFIG_DIR"] = str(scratch.of(own))
        return variables

    def _line(self, *more: str) -> list[str]:
        replaced = ("--model",) if "--model" in more else ()
        flags = without(self.flags, _OUR_SWITCHES, _OUR_OPTIONS + replaced)
        return [*self.program, *flags, "--strict-mcp-config", "-p", *more]

    def begin(self, message: str) -> None:
        # On standard input, since a flag that takes a list would swallow an argument.
        self.stage.run(self._line(), message)

    def repeat(self, message: str, *more: str) -> None:
        self.stage.run(self._line("--resume", self.session(), *more), message)

    def model(self) -> None:
        is_haiku = "haiku" in self.stage.main_turns()[-1].call.model
        self.go_on(self.stage.message(), "--model", "sonnet" if is_haiku else "haiku")

    def clear(self) -> None:
        """/clear goes on in the same process. A wrapper that starts one for each turn resets by launching anew."""
        if self.stage.plan.resume:
            self.begin(self.stage.message())
            return
        streams = "--input-format", "stream-json", "--output-format", "stream-json", "--verbose"
        said = ({"role": "user", "content": text} for text in ("/clear", self.stage.message()))
        lines = "".join(json.dumps({"type": "user", "message": message}) + "\n" for message in said)
        self.stage.run(self._line("--resume", self.session(), *streams), lines)

    def delegation(self, call: Call) -> ToolCall | None:
        tool = next((name for name in ("Agent", "Task") if name in call.tools), None)
        task = {"description": "Rehearse a subagent", "prompt": SUBAGENT_TASK, "subagent_type": "general-purpose"}
        return ToolCall(tool, task) if tool else None
