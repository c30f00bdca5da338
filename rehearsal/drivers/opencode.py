"""opencode, through `opencode run`."""

import glob
import json
import os
import re
from pathlib import Path

import json5

from ...core.errors import UserError
from ...core.records.call import Call
from ...demo.model.script import Reply, ToolCall
from ..actor import SUBAGENT_TASK, Heard
from ..cleaning import KEY, Settings
from ..stage import SkipError
from .base import KEY_VARIABLE, Setup, without
from .headless import Headless, items, table

_SETTINGS = ("config.json", "opencode.json", "opencode.jsonc")
_INSTRUCTIONS = ("AGENTS.md", "agent", "agents", "mode", "modes", "command", "commands", "skill", "skills")
_CODE = ("plugin", "plugins")
_REACHING_OUT = ("mcp", "plugin", "share", "autoshare", "enterprise", "server")
_OUR_SWITCHES = ("-c", "--continue", "--fork", "--share", "--mdns", "--mini", "--no-replay", "-i", "--interactive")
_OUR_OPTIONS = (
    *("-s", "--session", "--prompt", "--command", "--format", "--attach", "-p", "--password", "-u", "--username"),
    *("--port", "--hostname", "--mdns-domain", "--cors", "--replay-limit"),
)
_QUIET = ("OPENCODE_DISABLE_MODELS_FETCH", "OPENCODE_DISABLE_AUTOUPDATE", "OPENCODE_DISABLE_LSP_DOWNLOAD")
_NAMING_SETTINGS = ("OPENCODE_CONFIG", "OPENCODE_CONFIG_DIR")
_INSTALLED = {"packages": {"": {"dependencies": {"@opencode-ai/plugin": "*"}}}}
_INCLUDED = re.compile(r"\{file:([^}]+)\}")


class Opencode(Headless):
    title = "opencode"
    programs = ("opencode",)
    _is_overflowing = False

    def prepare(self) -> dict[str, str]:
        scratch = self.stage.scratch
        self._as_run()
        projects = self.folders(self.option("--dir"))
        own = [self.own_folder("XDG_CONFIG_HOME", ".config") / "opencode"]
        own += [folder / ".opencode" for folder in (scratch.real_home, *projects)]
        named = {name: Path(os.environ[name]) for name in _NAMING_SETTINGS if os.environ.get(name)}
        own += [path for path in named.values() if path.is_dir()]
        files = [folder / name for folder in own for name in _SETTINGS]
        files += [folder / name for folder in projects for name in _SETTINGS[1:]]
        self._files = [file for file in (*files, *named.values()) if file.is_file()]
        layers = [self._copy_settings(file, projects) for file in self._files]
        for folder in own:
            if folder.is_dir() or folder == own[0]:
                self._copy_folder(folder)
        scratch.copy(*(folder / ".agents/skills" for folder in (scratch.real_home, *projects)))
        variables = dict.fromkeys(_QUIET, "1") | {name: str(scratch.of(path)) for name, path in named.items()}
        if inline := os.environ.get("OPENCODE_CONFIG_CONTENT"):
            layers.append(self.stage.cleaner.cleaned(_inline_settings(inline), _REACHING_OUT))
            variables["OPENCODE_CONFIG_CONTENT"] = json.dumps(layers[-1])
        # The user's model may be newer than the list that opencode was built with.
        if (models := self.own_folder("XDG_CACHE_HOME", ".cache") / "opencode/models.json").is_file():
            variables["OPENCODE_MODELS_PATH"] = os.environ.get("OPENCODE_MODELS_PATH") or str(models)
        return variables | {
            "OPENCODE_AUTH_CONTENT": json.dumps(
                {name: {"type": "api", "key": KEY} for name in self._providers(layers)}
            ),
            "OPENCODE_AUTO_SHARE": "0",
            "OPENCODE_DISABLE_AUTOCOMPACT": "0",
            "OPENCODE_DB": str(scratch.temporary / "opencode.db"),
        }

    def set_up(self, setup: Setup) -> dict[str, str]:
        scratch = self.stage.scratch
        self._as_run()
        own = scratch.home / ".config/opencode"
        provider: Settings = {
            "npm": "@ai-sdk/anthropic" if setup.is_anthropic else "@ai-sdk/openai-compatible",
            "options": {"baseURL": setup.openai_url, "apiKey": f"{{env:{KEY_VARIABLE}}}"},
            "models": {setup.model: {}},
        }
        settings = {"provider": {"tested": provider}, "model": f"tested/{setup.model}", "permission": "deny"}
        self.stage.cleaner.write(own / "opencode.json", settings)
        self._seem_installed(own)
        scratch.write(own / "AGENTS.md", setup.instructions)
        # With no title, it would pay a model for one.
        self.flags += ["--title", "Conversation"]
        return dict.fromkeys(_QUIET, "1")

    def _seem_installed(self, folder: Path) -> None:
        """Otherwise opencode asks npm for its library at each start, and plug-ins wait for that."""
        self.stage.scratch.write(folder / "node_modules/.keep", "")
        self.stage.scratch.write(folder / "package-lock.json", json.dumps(_INSTALLED))

    def _as_run(self) -> None:
        """`opencode FOLDER` opens the terminal interface there. To `run`, that word would be a message."""
        if "run" in self.flags:
            self.flags.remove("run")
        elif self.flags and not self.flags[0].startswith("-"):
            self.flags.insert(0, "--dir")

    def _copy_folder(self, folder: Path) -> None:
        scratch = self.stage.scratch
        scratch.copy(*(folder / name for name in (*_INSTRUCTIONS, *_CODE)))
        self._seem_installed(folder)
        # The user's own libraries stand one folder down, where plug-ins find them and no install can reach them.
        for link in (scratch.of(folder / name / "node_modules") for name in _CODE):
            if link.parent.is_dir() and not os.path.lexists(link):
                link.symlink_to(folder / "node_modules")

    def _copy_settings(self, file: Path, projects: list[Path]) -> Settings:
        cleaner, scratch = self.stage.cleaner, self.stage.scratch
        self.note_left_out("plug-ins", items(cleaner.read(file), "plugin"))
        settings = cleaner.read(file, _REACHING_OUT)
        cleaner.write(file, settings)
        # Only the agents' and the commands' files. One that a provider includes is likely to be a key.
        prompts = json.dumps([settings.get(key) for key in ("agent", "mode", "command")], ensure_ascii=False)
        self.copy_named(_INCLUDED.findall(prompts), file.parent)
        for pattern in map(str, items(settings, "instructions")):
            if "://" in pattern:
                self.note_left_out("instructions from the web", [pattern])
            elif pattern.startswith("~/"):
                scratch.copy(*_matching(pattern[2:], scratch.real_home))
            elif not pattern.startswith("/"):
                scratch.copy(*(found for folder in projects for found in _matching(pattern, folder)))
        return settings

    def _providers(self, layers: list[Settings]) -> set[str]:
        """Those that the user may have logged in to, going by the models that they name or last used."""
        scratch, cleaner = self.stage.scratch, self.stage.cleaner
        used = cleaner.read(self.own_folder("XDG_STATE_HOME", ".local/state") / "opencode/model.json")
        if used:
            cleaner.write(scratch.real_home / ".local/state/opencode/model.json", used)
        agents = [table(layer, "agent", name) for layer in layers for name in table(layer, "agent")]
        models = [self.option("-m", "--model"), *(holder.get("model") for holder in (*layers, *agents))]
        models += [model.get("providerID") for model in items(used, "recent") if isinstance(model, dict)]
        return {str(model).partition("/")[0] for model in models if model}

    def _line(self, *more: str) -> list[str]:
        replaced = ("-m", "--model") if "--model" in more else ()
        return [*self.program, "run", *without(self.flags, _OUR_SWITCHES, _OUR_OPTIONS + replaced), *more]

    def begin(self, message: str) -> None:
        self.stage.run(self._line(), message)

    def repeat(self, message: str, *more: str) -> None:
        self.stage.run(self._line("--session", self.session(), *more), message)

    def compact(self) -> None:
        """`run` has no /compact. The model says once that the history is too long, and opencode compacts it."""
        self._is_overflowing = True
        try:
            with self.changed(self._files, {"compaction": {"auto": True}}):
                self.go_on(self.stage.message())
        except SkipError:
            # It goes on after the error, and still exits with 1 for it.
            if self._is_overflowing or self.stage.hang:
                raise
        finally:
            self._is_overflowing = False

    def special_reply(self, heard: Heard) -> Reply | None:
        if not self._is_overflowing or heard.reading.role != "main":
            return None
        self._is_overflowing = False
        return Reply("prompt is too long", status=400)

    def model(self) -> None:
        self.switch_to_one_of([line for line in self.stage.run([*self.program, "models"]).split() if "/" in line])

    def delegation(self, call: Call) -> ToolCall | None:
        task = {"description": "Rehearse a subagent", "prompt": SUBAGENT_TASK, "subagent_type": "general"}
        return ToolCall("task", task) if "task" in call.tools else None


def _matching(pattern: str, folder: Path) -> list[Path]:
    """Files only. `**` is taken for one level, since a search of a whole home folder could take minutes."""
    found = (folder / name for name in glob.glob(pattern, root_dir=folder))
    return [path for path in found if os.path.isfile(path)]


def _inline_settings(text: str) -> Settings:
    try:
        return dict(json5.loads(text))
    except (ValueError, TypeError, RecursionError):
        raise UserError("OPENCODE_CONFIG_CONTENT holds no table of settings. Fix the variable.") from None
