"""pi, in print mode."""

import base64
import json
from pathlib import Path
from uuid import uuid4

from ..cleaning import KEY, Settings
from ..stage import SkipError
from .base import Setup, values, without
from .headless import Headless, items, table

_INSTRUCTIONS = ("extensions", "skills", "prompts")
_REACHING_OUT = ("packages", "sessionDir", "httpProxy")
_OUR_SWITCHES = ("-p", "--print", "-c", "--continue", "-r", "--resume", "--no-session", "--")
_OUR_OPTIONS = ("--mode", "--session", "--session-id", "--session-dir", "--fork", "--api-key", "--agent-dir")
_NAMING_FILES = ("--system-prompt", "--append-system-prompt", "-e", "--extension", "--skill", "--prompt-template")
_QUIET = {"PI_OFFLINE": "1", "PI_TELEMETRY": "0"}
# With more room reserved than any model has, every history is too long.
_COMPACTING = {"compaction": {"enabled": True, "reserveTokens": 100_000_000, "keepRecentTokens": 1}}


class Pi(Headless):
    title = "pi"
    programs = ("pi",)

    def prepare(self) -> dict[str, str]:
        scratch, cleaner = self.stage.scratch, self.stage.cleaner
        own = self.own_folder("PI_CODING_AGENT_DIR", ".pi/agent")
        if given := self.option("--agent-dir"):
            own = scratch.real_folder / Path(given).expanduser()
        project = scratch.real_folder / ".pi"
        self._files = [own / "settings.json", project / "settings.json"]
        layers = [self._copy_folder(own, is_users=True), self._copy_folder(project, is_users=False)]
        scratch.copy(*(folder / ".agents/skills" for folder in (scratch.real_home, *self.folders())))
        self.copy_named(values(self.flags, _NAMING_FILES), scratch.real_folder)
        cleaner.copy(own / "models.json")
        cleaner.write(own / "trust.json", self.by_copied_paths(cleaner.parse(own / "trust.json")))
        prefix, slash, _ = self.option("--model").partition("/")
        providers = [
            *(prefix if slash else "", self.option("--provider"), *(layer.get("defaultProvider") for layer in layers)),
            *table(cleaner.parse(own / "models.json"), "providers"),
        ]
        cleaner.write(own / "auth.json", {str(name): _login(name) for name in providers if name})
        return {
            "PI_CODING_AGENT_DIR": str(scratch.of(own)),
            "PI_CODING_AGENT_SESSION_DIR": str(scratch.of(own / "sessions")),
            **_QUIET,
        }

    def set_up(self, setup: Setup) -> dict[str, str]:
        provider = {**setup.provider, "models": [{"id": setup.model}]}
        self.stage.cleaner.write(self.stage.scratch.home / ".pi/agent/models.json", {"providers": {"tested": provider}})
        # pi runs any command without asking.
        self.flags += ["--provider", "tested", "--model", setup.model, "--no-tools"]
        if setup.instructions:
            self.flags += ["--append-system-prompt", setup.instructions]
        return dict(_QUIET)

    def _copy_folder(self, folder: Path, *, is_users: bool) -> Settings:
        cleaner, file = self.stage.cleaner, folder / "settings.json"
        self.stage.scratch.copy(*(folder / name for name in _INSTRUCTIONS), *folder.glob("*.[mM][dD]"))
        packages = items(cleaner.read(file), "packages")
        self.note_left_out("packages", (item.get("source") if isinstance(item, dict) else item for item in packages))
        settings = cleaner.read(file, _REACHING_OUT)
        for kind in _INSTRUCTIONS:
            self.copy_named(items(settings, kind), folder)
        # A project's settings file would make pi ask for trust, so none is made where there was none.
        if is_users or file.is_file():
            # No mcp.json is copied, but an extension can name a tool server too.
            extensions = [name for name in items(settings, "extensions") if "builtin:mcp" not in str(name)]
            cleaner.write(file, settings | {"extensions": [*extensions, "-builtin:mcp"]})
        return settings

    def _line(self, *more: str) -> list[str]:
        replaced = ("--model", "--provider") if "--model" in more else ()
        return [*self.program, *without(self.flags, _OUR_SWITCHES, _OUR_OPTIONS + replaced), *more, "-p"]

    def begin(self, message: str) -> None:
        self.session_id = str(uuid4())  # Only one of pi's APIs carries it.
        self.stage.run(self._line("--session-id", self.session_id), message)

    def repeat(self, message: str, *more: str) -> None:
        self.stage.run(self._line("--session", self.session_id, *more), message)

    def compact(self) -> None:
        """Print mode has no /compact, so a turn is made to end in an automatic one."""
        with self.changed(self._files, _COMPACTING):
            self.go_on(self.stage.message())
        self.go_on(self.stage.message())

    def model(self) -> None:
        rows = [line.split() for line in self.stage.run([*self.program, "--list-models"]).splitlines()[1:]]
        self.switch_to_one_of(["/".join(row[:2]) for row in rows if len(row) > 1])

    def subagent(self) -> None:
        raise SkipError("pi has no subagents of its own")


def _login(provider: object) -> Settings:
    """A made-up one. For a ChatGPT subscription, pi reads an account's id out of the token before it calls."""
    if provider != "openai-codex":
        return {"type": "api_key", "key": KEY}
    claims = json.dumps({"https://api.openai.com/auth": {"chatgpt_account_id": "rehearsal"}})
    token = f"none.{base64.b64encode(claims.encode()).decode()}.none"
    return {"type": "oauth", "access": token, "refresh": KEY, "expires": 2**50}
