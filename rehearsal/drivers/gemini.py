"""Gemini CLI, in headless mode."""

import json
import os
import re
from pathlib import Path
from uuid import uuid4

from ...core.errors import UserError
from ...core.records.call import Call
from ...core.texts.text import decode_file
from ...demo.model.script import Reply, ToolCall
from ..actor import SUBAGENT_TASK, Heard
from ..plan import SUMMARY_MARK
from .base import Setup, without
from .headless import Headless, merged, table

_INSTRUCTIONS = ("agents", "skills", "commands", "hooks", "policies", "extensions")
_REACHING_OUT = (
    *("mcpServers", "mcp", "discoveryCommand", "callCommand", "sandbox", "telemetry", "ide", "auth"),
    *("gemmaModelRouter", "worktrees"),
)
_OURS = {
    "security": {"auth": {"selectedType": "gemini-api-key"}},
    "privacy": {"usageStatisticsEnabled": False},
    "general": {"enableAutoUpdate": False},
    # An empty list would allow all. This also holds back the servers in the system's own settings.
    "mcp": {"allowed": ["none-in-a-rehearsal"]},
}
_OUR_SWITCHES = ("-s", "--sandbox", "--acp", "--experimental-acp")
_OUR_OPTIONS = (
    *("-p", "--prompt", "-i", "--prompt-interactive", "-r", "--resume", "--session-id", "--session-file"),
    *("-o", "--output-format", "-w", "--worktree", "--allowed-mcp-server-names"),
)
_PROMPT_VARIABLE = re.compile(r"^(?:export +)?GEMINI_(?:SYSTEM_MD|MODEL) *= *(.*)$", re.M)
_TRUSTED = "GEMINI_CLI_TRUSTED_FOLDERS_PATH"
_MODELS = ("gemini-2.5-pro", "gemini-2.5-flash")
_ROUTING = {"complexity_reasoning": "A note.", "complexity_score": 90, "reasoning": "A note.", "model_choice": "pro"}


class Gemini(Headless):
    title = "Gemini CLI"
    programs = ("gemini",)

    def prepare(self) -> dict[str, str]:
        scratch, cleaner = self.stage.scratch, self.stage.cleaner
        home = self.own_folder("GEMINI_CLI_HOME", "")
        own, project = home / ".gemini", scratch.real_folder / ".gemini"
        self._files = [own / "settings.json", project / "settings.json"]
        for folder in (project, own):
            # First, since a file that is there already is not copied again.
            for manifest in folder.glob("extensions/*/gemini-extension.json"):
                cleaner.copy(manifest, _REACHING_OUT)
            scratch.copy(*(folder / name for name in _INSTRUCTIONS), *folder.glob("*.md"))
            scratch.copy(folder.parent / ".agents/skills")
            self._copy_settings(folder / "settings.json", is_users=folder == own)
        trusted = own / "trustedFolders.json"
        cleaner.write(trusted, self.by_copied_paths(cleaner.parse(self.own_folder(_TRUSTED, str(trusted)))))
        for folder in (*self.folders(), home):
            self._copy_variables(folder / ".env")
            self._copy_variables(folder / ".gemini/.env")
        given = (word.partition("=")[2] for word in self.program if word.startswith("GEMINI_SYSTEM_MD="))
        self.copy_named([os.environ.get("GEMINI_SYSTEM_MD"), *given], scratch.real_folder)
        return {
            "GEMINI_CLI_HOME": str(scratch.of(home)),
            _TRUSTED: str(scratch.of(trusted)),
            "GEMINI_SANDBOX": "false",
            # It would start itself a second time, only to ask for more memory.
            "GEMINI_CLI_NO_RELAUNCH": "true",
        }

    def set_up(self, setup: Setup) -> dict[str, str]:
        """Of the files of context, only the user's own goes into the system prompt."""
        own = self.stage.scratch.home / ".gemini"
        self.stage.cleaner.write(own / "settings.json", _OURS)
        self.stage.scratch.write(own / "GEMINI.md", setup.instructions)
        self.flags += ["--model", setup.model]
        return {
            "GEMINI_API_KEY": setup.key,
            "GOOGLE_GEMINI_BASE_URL": setup.url,
            "GEMINI_CLI_TRUST_WORKSPACE": "true",
            "GEMINI_CLI_NO_RELAUNCH": "true",
        }

    def _copy_settings(self, file: Path, *, is_users: bool) -> None:
        settings = self.stage.cleaner.read(file, _REACHING_OUT)
        names = table(settings, "context").get("fileName", [])
        for folder in (file.parent, *self.folders()):
            self.copy_named(names if isinstance(names, list) else [names], folder)
        if is_users or settings:
            self.stage.cleaner.write(file, merged(settings, _OURS) if is_users else settings)

    def _copy_variables(self, file: Path) -> None:
        """Only the lines that choose the prompt and the model. The others may be keys."""
        if not os.path.isfile(file):
            return
        try:
            lines = list(_PROMPT_VARIABLE.finditer(decode_file(file.read_bytes(), file)))
        except (OSError, ValueError) as error:
            raise UserError(f"cannot read the variables in {file}: {error}. Fix the file.") from None
        self.copy_named((line[1].strip().strip("'\"") for line in lines), self.stage.scratch.real_folder)
        copy = self.stage.scratch.of(file)
        stand_in = copy.read_text("utf-8", "replace") if copy.is_file() else ""
        self.stage.scratch.write(file, stand_in + "".join(f"\n{line[0]}" for line in lines))

    def _line(self, *more: str) -> list[str]:
        replaced = ("-m", "--model") if "--model" in more else ()
        return [*self.program, *without(self.flags, _OUR_SWITCHES, _OUR_OPTIONS + replaced), *more]

    def begin(self, message: str) -> None:
        self.session_id = str(uuid4())  # The wire carries none.
        self.stage.run(self._line("--session-id", self.session_id), message)

    def repeat(self, message: str, *more: str) -> None:
        self.stage.run(self._line("--resume", self.session_id, *more), message)

    def compact(self) -> None:
        """A headless /compress ends before it has done anything. With a low threshold, it compresses before a turn."""
        with self.changed(self._files, {"model": {"compressionThreshold": 1e-6}}):
            self.go_on(self.stage.message())

    def model(self) -> None:
        self.switch_to_one_of(_MODELS)

    def delegation(self, call: Call) -> ToolCall | None:
        task = {"agent_name": "generalist", "prompt": SUBAGENT_TASK}
        return ToolCall("invoke_agent", task) if "invoke_agent" in call.tools else None

    def special_reply(self, heard: Heard) -> Reply | None:
        reading = heard.reading
        if reading.harness != "gemini-cli":
            return None
        if reading.role == "subagent":
            # The only way for a subagent to end. It hands over a text, and does nothing else.
            return Reply(tool_calls=[ToolCall("complete_task", {"result": {"response": "It is a trial run."}})])
        if reading.purpose == "summary":
            return Reply(f"<state_snapshot>Numbered notes were acknowledged ({SUMMARY_MARK}).</state_snapshot>")
        if reading.role == "side" and b"application/json" in heard.request.body:
            return Reply(json.dumps(_ROUTING | {"next_speaker": "user"}))
        return None
