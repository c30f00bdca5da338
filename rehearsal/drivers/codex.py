"""Codex, through `codex exec`."""

import json
import time
from collections.abc import Iterator
from pathlib import Path

from ...core.records.call import Call
from ...demo.model.script import Reply, ToolCall
from ..actor import SUBAGENT_TASK, Heard
from ..cleaning import KEY
from ..stage import SkipError
from .base import KEY_VARIABLE, Setup, values, without
from .headless import Headless, items, merged, table

_INSTRUCTIONS = ("AGENTS.md", "AGENTS.override.md", "skills", "prompts", "hooks", "hooks.json")
_REACHING_OUT = (
    *("mcp_servers", "plugins", "marketplaces", "apps", "notify", "otel", "auth", "sqlite_home", "log_dir"),
    *("forced_login_method", "forced_chatgpt_workspace_id", "cli_auth_credentials_store"),
)
_QUIET = {
    "check_for_update_on_startup": False,
    "analytics": {"enabled": False},
    "feedback": {"enabled": False},
    "features": {"apps": False, "plugins": False},
}
_OUR_SWITCHES = (
    *("--skip-git-repo-check", "--ephemeral", "--json", "--last", "--all", "--worktree", "--cloud"),
    *("--search", "--no-alt-screen", "--no-daemon"),
)
_OUR_OPTIONS = (
    *("-o", "--output-last-message", "--output-schema", "--env", "--remote", "--remote-auth-token-env"),
    *("-a", "--ask-for-approval", "-i", "--image"),
)
_SETTING = ("-c", "--config")
_TAKING_A_VALUE = (
    *(*_SETTING, "-m", "--model", "-p", "--profile", "-s", "--sandbox", "-C", "--cd", "--add-dir", "--color"),
    *("--enable", "--disable", "--local-provider", "--thread-source", "--cyber-access-program"),
)
_STOCK_PROMPT = "You are a helpful assistant."
_NO_SHELL = {"features": {"shell_tool": False}}
_SPAWN = "spawn_agent"
_SPAWNING_SECONDS = 20
"""Ample on a busy machine. It is only used up when no subagent starts."""


class Codex(Headless):
    title = "Codex"
    programs = ("codex",)

    def prepare(self) -> dict[str, str]:
        scratch = self.stage.scratch
        own = self.own_folder("CODEX_HOME", ".codex")
        projects = self.folders(self.option("-C", "--cd"))
        profiles = [own / f"{name}.config.toml" for name in values(self.flags, ("-p", "--profile"))]
        self._variables = {"CODEX_HOME": str(scratch.of(own)), "CODEX_SQLITE_HOME": str(scratch.of(own))}
        self._files = [own / "config.toml", *profiles, *(folder / ".codex/config.toml" for folder in projects)]
        for file in self._files:
            if file.is_file() or file == self._files[0]:
                self._copy_settings(file, projects)
        for folder in (own, *(project / ".codex" for project in projects)):
            scratch.copy(*(folder / name for name in _INSTRUCTIONS), *folder.glob("*.md"))
            for role in folder.glob("agents/*.toml"):
                self.stage.cleaner.copy(role, _REACHING_OUT)
        scratch.copy(*(folder / ".agents/skills" for folder in (scratch.real_home, *projects)))
        self.copy_named(
            (setting.partition("=")[2].strip("'\"") for setting in values(self.flags, _SETTING)), projects[0]
        )
        return self._variables | {"CODEX_API_KEY": KEY}

    def set_up(self, setup: Setup) -> dict[str, str]:
        """A resume replays `developer_instructions` and AGENTS.md. Only the base prompt can be taken back."""
        own = self.stage.scratch.home / ".codex"
        prompt = "\n\n".join(filter(None, [setup.stock_prompt or _STOCK_PROMPT, setup.instructions]))
        self.stage.scratch.write(own / "prompt.md", prompt)
        settings = {
            "model": setup.model,
            "model_provider": "tested",
            "model_providers": {"tested": {"name": "tested", "base_url": setup.openai_url, "env_key": KEY_VARIABLE}},
            "model_instructions_file": str(own / "prompt.md"),
            "sandbox_mode": "read-only",
        }
        self.stage.cleaner.write(own / "config.toml", merged(merged(_QUIET, settings), _NO_SHELL))
        return {}

    def _copy_settings(self, file: Path, projects: list[Path]) -> None:
        cleaner = self.stage.cleaner
        self.note_left_out("plug-ins", table(cleaner.parse(file), "plugins"))
        settings = cleaner.read(file, _REACHING_OUT)
        self.copy_named([settings.get("model_instructions_file"), settings.get("model_catalog_json")], file.parent)
        for project in projects:
            self.copy_named(items(settings, "project_doc_fallback_filenames"), project)
        # Codex reads a project's settings, and runs a hook, only if the user has trusted it by its path.
        for holder, key in ((settings, "projects"), (table(settings, "hooks"), "state")):
            if key in holder:
                holder[key] = self.by_copied_paths(table(holder, key))
        for provider in table(settings, "model_providers"):
            name = table(settings, "model_providers", provider).get("env_key")
            if isinstance(name, str) and name.isidentifier():
                self._variables[name] = KEY
        cleaner.write(file, merged(settings, _QUIET) if file == self._files[0] else settings)

    def _options(self, *replaced: str) -> Iterator[str]:
        """The user's flags, less their subcommand, their prompt, and any tool server that they set."""
        words = iter(without(self.flags, _OUR_SWITCHES, _OUR_OPTIONS + replaced))
        for word in words:
            option = [word, next(words, "")] if word in _TAKING_A_VALUE else [word]
            keys = [setting.partition("=")[0].partition(".")[0].strip() for setting in values(option, _SETTING)]
            if word.startswith("-") and word not in ("-", "--") and not any(key in _REACHING_OUT for key in keys):
                yield from option

    def begin(self, message: str) -> None:
        self.stage.run([*self.program, "exec", *self._options(), "--skip-git-repo-check", "-"], message)

    def repeat(self, message: str, *more: str) -> None:
        options = self._options(*(("-m", "--model") if "--model" in more else ()))
        resume = "--skip-git-repo-check", "resume", self.session(), "-"
        self.stage.run([*self.program, "exec", *options, *more, *resume], message)

    def compact(self) -> None:
        """`codex exec` has no /compact. With a limit that any history is over, it compacts before the turn."""
        with self.changed(self._files, {"model_auto_compact_token_limit": 10}):
            self.go_on(self.stage.message())

    def model(self) -> None:
        try:
            catalogue = json.loads(self.stage.run([*self.program, "debug", "models"]))["models"]
            names = [model["slug"] for model in catalogue if model.get("visibility") == "list"]
        except (ValueError, LookupError, TypeError):
            raise SkipError("`codex debug models` gave no list of models") from None
        self.switch_to_one_of(names)

    def delegation(self, call: Call) -> ToolCall | None:
        if "collaboration" in call.tools:
            task = {"task_name": "rehearsal", "message": SUBAGENT_TASK, "fork_turns": "none"}
            return ToolCall(_SPAWN, task, "collaboration")
        # Some models are shown the tool only when they search for it, and can call it all the same.
        if "multi_agent_v1" in call.tools or "list_agent_models" in call.tools:
            return ToolCall(_SPAWN, {"message": SUBAGENT_TASK}, "multi_agent_v1")
        return ToolCall(_SPAWN, {"message": SUBAGENT_TASK}) if _SPAWN in call.tools else None

    def special_reply(self, heard: Heard) -> Reply | None:
        """Holds back the reply that ends the turn. Codex would exit on it before its subagent had made a call."""
        blocks = [block for message in heard.call.messages[-1:] for block in message.blocks]
        has_spawned = heard.reading.harness == "codex" and any(block.kind == "tool_result" for block in blocks)
        deadline = time.monotonic() + _SPAWNING_SECONDS
        while has_spawned and time.monotonic() < deadline:
            if any(other.reading.role == "subagent" for other in self.stage.actor.heard):
                break
            time.sleep(0.05)
        return None
