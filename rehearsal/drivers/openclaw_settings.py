"""The scratch copy of an OpenClaw installation: what shapes the prompt, and nothing that reaches out."""

import json
import os
import re
from collections.abc import Mapping
from pathlib import Path
from string import Template
from typing import Any

from ...core.errors import UserError
from ..cleaning import KEY, Settings
from ..stage import Stage
from .base import without

_SECTIONS = ("agents", "models", "tools", "skills", "session", "env", "meta")
"""Kept whole. A list of what stays, so that a section which a later release adds is left out."""
_REACHING_OUT = (
    *("auth", "localService", "shellEnv", "sandbox", "mcp", "mcpServers", "request"),
    *("agentDir", "store", "activeHours", "modelPolicy"),
)
_OWN_FOLDERS = ("skills", "hooks")
_DEEPEST_INCLUDE = 10
_VARIABLE = re.compile(r"\$\{([A-Z_][A-Z0-9_]*)\}")
_NEVER_DUE = "24h"
_NO_INTERVAL = re.compile(r"0+[a-z]*")
_CLAUDE_PROVIDERS = ("anthropic", "claude-cli")
_CLAUDE_MODELS = ("claude-haiku-4-5", "claude-sonnet-4-5")
_CLAUDE_CODE_MODELS = ("claude-opus-5", "claude-sonnet-5")
"""For a model that OpenClaw does not list under Claude Code, it goes to the API instead."""
_APIS = {
    "anthropic": ("anthropic-messages", "https://api.anthropic.com"),
    "openai": ("openai-responses", "https://api.openai.com/v1"),
    "google": ("google-generative-ai", "https://generativelanguage.googleapis.com/v1beta"),
    "openrouter": ("openai-completions", "https://openrouter.ai/api/v1"),
}
_MOST_OUTPUT = 8192


class Installation:
    """`given` are the variables that OpenClaw would get from the user."""

    def __init__(self, stage: Stage, given: Mapping[str, str]) -> None:
        self._stage, self._scratch, self._given = stage, stage.scratch, given
        self._home = Path(given.get("OPENCLAW_HOME") or self._scratch.real_home).expanduser()
        profile = given.get("OPENCLAW_PROFILE", "")
        self._suffix = "" if profile in ("", "default") else f"-{profile}"
        self.state = self._real(given.get("OPENCLAW_STATE_DIR") or f"~/.openclaw{self._suffix}")
        self.file = self._real(given.get("OPENCLAW_CONFIG_PATH") or str(self.state / "openclaw.json"))
        self.settings: Settings = {}
        self.notes: list[str] = []

    def copy(self, port: int, token: str) -> dict[str, str]:
        """Returns the variables that lead OpenClaw to the copy."""
        try:
            theirs = self._read(self.file)
            self.settings = {name: theirs[name] for name in _SECTIONS if name in theirs}
            self._copy_folders(theirs)
            self._keep_own_code(theirs)
            self._quieten_agents()
            self._point_providers()
            self._offer_other_models()
        except (AttributeError, TypeError) as error:
            raise UserError(f"{self.file} is not as OpenClaw writes it ({error}). Run 'openclaw doctor'.") from None
        self.settings |= own_gateway(port, token, self._scratch.temporary)
        self._stage.cleaner.write(self.file, self.settings)
        places = {"HOME": self._home, "STATE_DIR": self.state, "CONFIG_PATH": self.file}
        return self._keys() | {f"OPENCLAW_{name}": str(self._scratch.of(real)) for name, real in places.items()}

    def agents(self) -> dict[str, Settings]:
        """By id. Older releases have a list of them."""
        section = self.settings.get("agents", {})
        return {**{agent.get("id", ""): agent for agent in section.get("list", [])}, **section.get("entries", {})}

    def has_heartbeat(self, agent: str) -> bool:
        own = {name: entry["heartbeat"] for name, entry in self.agents().items() if "heartbeat" in entry}
        if own and agent not in own:
            return False
        return bool((self._defaults()["heartbeat"] | own.get(agent, {}))["every"] == _NEVER_DUE)

    def model_of(self, agent: str) -> str:
        return _primary(self.agents().get(agent, {})) or _primary(self._defaults())

    def other_model(self, model: str) -> str:
        """One of the same provider, so that the later steps stay on the user's back end. Empty if none is known."""
        provider, _, name = model.partition("/")
        listed = [f"{provider}/{entry.get('id')}" for entry in self._providers().get(provider, {}).get("models", [])]
        for other in (*self._defaults().get("models", {}), *listed):
            if other != model and other.startswith(f"{provider}/") and "*" not in other:
                return str(other)
        if provider not in _CLAUDE_PROVIDERS:
            return ""
        has_runtime = "agentRuntime" in self._defaults().get("models", {}).get(model, {})
        choices = _CLAUDE_CODE_MODELS if has_runtime else _CLAUDE_MODELS
        return next(f"{provider}/{choice}" for choice in choices if not name.startswith(choice))

    def allow_tool(self, name: str) -> None:
        """Lets us call it through the gateway, from the next start. Older releases refuse the setting."""
        self._read_back()
        self.settings["gateway"]["tools"] = {"allow": [name]}
        self._stage.cleaner.write(self.file, self.settings)

    def _read_back(self) -> None:
        """OpenClaw adds to the file as it runs."""
        self.settings = self._stage.cleaner.parse(self._scratch.of(self.file))

    def declare(self, model: str) -> None:
        """For a model that OpenClaw knows only from a list on the network."""
        self._read_back()
        provider, _, name = model.partition("/")
        api, address = _APIS.get(provider, ("openai-completions", f"{self._stage.proxy.url}/v1"))
        providers = self.settings.setdefault("models", {}).setdefault("providers", {})
        entry = providers[provider] = {"api": api, "baseUrl": address, "apiKey": KEY} | providers.get(provider, {})
        entry.setdefault("models", []).append({"id": name, "name": name, "maxTokens": _MOST_OUTPUT})
        self._offer_other_models()
        self._stage.cleaner.write(self.file, self.settings)

    def _defaults(self) -> Settings:
        defaults: Settings = self.settings.setdefault("agents", {}).setdefault("defaults", {})
        return defaults

    def _providers(self) -> dict[str, Settings]:
        return dict(self.settings.get("models", {}).get("providers", {}))

    def _real(self, written: str) -> Path:
        """The user's own path, also for one that cleaning has moved already."""
        expanded = Template(written).safe_substitute(self._given)
        if expanded == "~" or expanded.startswith("~/"):
            return self._home / expanded[2:]
        path = self._scratch.real_folder / expanded
        return Path("/", path.relative_to(self._scratch.root)) if path.is_relative_to(self._scratch.root) else path

    def _read(self, file: Path, depth: int = 0) -> Settings:
        if depth > _DEEPEST_INCLUDE:
            raise UserError(f"the $include of {file} goes round in a circle. Fix the file.")
        return dict(self._resolved(self._stage.cleaner.read(file, _REACHING_OUT), file, depth))

    def _resolved(self, value: Any, file: Path, depth: int) -> Any:
        """With included files in place, and our key for each reference to a store of secrets."""
        if isinstance(value, list):
            return [self._resolved(item, file, depth) for item in value]
        if not isinstance(value, dict):
            return value
        if value.keys() - {"provider"} == {"source", "id"}:
            return KEY
        names = value.pop("$include", [])
        merged: Settings = {}
        for name in [names] if isinstance(names, str) else names:
            included = self._real(str(file.parent / name))
            if not os.path.isfile(included):
                raise UserError(f"{file} includes {included}, which is not there. Fix the file.")
            merged = _merged(merged, self._read(included, depth + 1))
        return _merged(merged, {key: self._resolved(item, file, depth) for key, item in value.items()})

    def _copy_folders(self, theirs: Settings) -> None:
        """Each setting that names a folder then names the copy, since OpenClaw writes to its workspace."""
        defaults = self._defaults()
        usual = self._given.get("OPENCLAW_WORKSPACE_DIR") or self._usual_workspace()
        defaults.setdefault("workspace", usual)
        for agent in self.agents().values() or [defaults]:
            if "workspace" in agent and not os.path.isdir(folder := self._real(agent["workspace"])):
                self.notes.append(f"There is no workspace at {folder}, so OpenClaw used its stock files.")
        for name, agent in {"": defaults, **self.agents()}.items():
            for key in agent.keys() & {"workspace", "cwd"}:
                agent[key] = self._copy_folder(self._real(agent[key]))
            if name and "workspace" not in agent:
                self._copy_folder(self.state / f"workspace-{name}")
        for section in (theirs.get("skills", {}), theirs.get("hooks", {}).get("internal", {})):
            folders = section.get("load", {}).get("extraDirs", [])
            folders[:] = [self._copy_folder(self._real(folder)) for folder in folders]
        self._scratch.copy(*(self.state / name for name in _OWN_FOLDERS), self._home / ".agents/skills")

    def _usual_workspace(self) -> str:
        """Older releases keep it under ~/.openclaw wherever the state is."""
        beside = self.state / "workspace"
        return str(beside if os.path.isdir(beside) else self._home / f".openclaw/workspace{self._suffix}")

    def _copy_folder(self, real: Path) -> str:
        self._scratch.copy_surroundings(real)
        self._scratch.of(real).parent.mkdir(parents=True, exist_ok=True)
        # It is a job that runs whenever the gateway starts.
        self._scratch.remove(real / "BOOT.md")
        return str(self._scratch.of(real))

    def _keep_own_code(self, theirs: Settings) -> None:
        """Hooks may add to the prompt, so they stay. So may a plug-in, but it may as well be a channel or a server."""
        if internal := theirs.get("hooks", {}).get("internal"):
            self.settings["hooks"] = {"internal": internal}
        plugins = theirs.get("plugins", {})
        self.settings["plugins"] = {"enabled": plugins.get("enabled", True)}
        if plugins.get("slots", {}).get("memory") == "none":
            self.settings["plugins"]["slots"] = {"memory": "none"}
        entries = plugins.get("entries", {})
        channels = theirs.get("channels", {})
        if names := [name for name in entries if entries[name].get("enabled", True) and name not in channels]:
            self.notes.append(
                f"The settings of these plug-ins were left out, and may change the prompt: {', '.join(names)}."
            )

    def _quieten_agents(self) -> None:
        """A heartbeat comes only when we ask for one, and goes to nobody."""
        defaults = self._defaults()
        defaults.setdefault("heartbeat", {}).setdefault("every", _NEVER_DUE)
        for agent in (defaults, *self.agents().values()):
            if "heartbeat" not in agent:
                continue
            heartbeat = {key: value for key, value in agent["heartbeat"].items() if key not in ("to", "accountId")}
            if "every" in heartbeat and not _NO_INTERVAL.fullmatch(heartbeat["every"]):
                heartbeat["every"] = _NEVER_DUE
            agent["heartbeat"] = heartbeat | {"target": "none"}
        for backend in defaults.get("cliBackends", {}).values():
            for key in backend.keys() & {"args", "resumeArgs"}:
                backend[key] = without(backend[key], options=("--mcp-config",))

    def _point_providers(self) -> None:
        for provider in self._providers().values():
            provider["apiKey"] = KEY
            if "headers" in provider:
                provider["headers"] = dict.fromkeys(provider["headers"], KEY)
            if "://" not in provider.get("baseUrl", "://"):
                address = Template(provider["baseUrl"]).safe_substitute(self._given)
                is_known = "://" in address
                provider["baseUrl"] = self._stage.cleaner.value("baseUrl", address if is_known else "http://model/v1")

    def _offer_other_models(self) -> None:
        """Gives each agent's model one to switch to, with the same settings. Only a listed model may be chosen."""
        for model in filter(None, map(self.model_of, ("", *self.agents()))):
            listed = self._providers().get(model.partition("/")[0], {}).get("models", [])
            if len(listed) == 1 and not self.other_model(model):
                listed.append(listed[0] | {"id": f"{listed[0].get('id')}-other"})
            if other := self.other_model(model):
                allowed = self._defaults().setdefault("models", {})
                own = allowed.setdefault(model, {})
                allowed.setdefault(other, {key: value for key, value in own.items() if key != "alias"})

    def _keys(self) -> dict[str, str]:
        """In place of those that the user keeps in OpenClaw's .env file and its store of logins."""
        named = set(_VARIABLE.findall(json.dumps(self.settings)))
        providers = {self.model_of(agent).partition("/")[0] for agent in ("", *self.agents())}
        keys = {re.sub(r"\W", "_", provider).upper() + "_API_KEY" for provider in providers if provider}
        return dict.fromkeys((named - os.environ.keys()) | keys, KEY)


def own_gateway(port: int, token: str, logs: Path) -> Settings:
    return {
        "gateway": {"mode": "local", "bind": "loopback", "port": port, "auth": {"mode": "token", "token": token}},
        "update": {"checkOnStart": False},
        "discovery": {"mdns": {"mode": "off"}},
        "logging": {"file": str(logs / "openclaw.log")},
    }


def _primary(agent: Settings) -> str:
    model = agent.get("model", "")
    return model if isinstance(model, str) else str(model.get("primary", ""))


def _merged(first: Any, second: Any) -> Any:
    if isinstance(first, list) and isinstance(second, list):
        return first + second
    if isinstance(first, dict) and isinstance(second, dict):
        return first | {key: _merged(first.get(key), value) for key, value in second.items()}
    return second
