"""OpenClaw, through a gateway of its own. Messages take the way that a chat's do."""

import os
import re
import shutil
import socket
import time
from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path
from uuid import uuid4

from ...core.harnesses.base import last_texts
from ...core.harnesses.openclaw import NAME
from ...core.records.call import Call
from ...core.texts.text import clip, squeeze
from ...demo.loopback import HOST
from ...demo.model.script import Reply, ToolCall
from ..actor import SUBAGENT_TASK, Heard
from ..cleaning import KEY
from ..plan import SUMMARY_MARK
from ..stage import SkipError, Stage
from .base import Driver, Setup
from .openclaw_gateway import Frame, Gateway
from .openclaw_settings import Installation, own_gateway

_QUIET = (
    *("SKIP_CHANNELS", "SKIP_CRON", "SKIP_GMAIL_WATCHER", "SKIP_BROWSER_CONTROL_SERVER", "SKIP_CANVAS_HOST"),
    *("DISABLE_BONJOUR", "NO_AUTO_UPDATE", "NO_RESPAWN"),
)
_PREFIXES = ("OPENCLAW_", "CLAWDBOT_")
_UNKNOWN_MODEL = re.compile(r"Unknown model: (\S+/\S*[^\s.])")
_ENDED = ("final", "error", "aborted")
_FILLER = "The rest of this message only makes the conversation long enough to compact.\n" * 1200
"""OpenClaw leaves the last 20,000 tokens as they are, and counts four characters to a token."""
_LONGEST_ANSWER = 300
_SPAWN = "sessions_spawn"
_BACKGROUND_SHARE = 0.25
"""Of the timeout: how long a subagent may take to start, and its result to reach the agent. Neither need happen."""


def lock_folders(command: Sequence[str]) -> list[Path]:
    """OpenClaw keeps the locks of its state in /tmp, wherever TMPDIR points. A wrapper may start it too."""
    if shutil.which("openclaw") or any("openclaw" in word for word in command):
        return [Path(f"/tmp/openclaw-state-locks-{os.getuid()}")]
    return []


class OpenClaw(Driver):
    title = "OpenClaw"
    programs = ("openclaw",)

    def __init__(self, stage: Stage, program: Sequence[str] = (), flags: Sequence[str] = ()) -> None:
        """What the launch line says of OpenClaw's folders is read here, and must not lead it back to the real ones."""
        super().__init__(stage, [word for word in program if not word.startswith(_PREFIXES)], flags)
        given = dict(os.environ) | dict(word.split("=", 1) for word in program if "=" in word)
        if profile := "dev" if "--dev" in flags else _option(flags, "--profile"):
            given["OPENCLAW_PROFILE"] = profile
        self._installation = Installation(stage, given)
        self._agent = _option(flags, "--agent")
        self._port, self._token = 0, uuid4().hex
        self._key = ""

    def prepare(self) -> dict[str, str]:
        installation, scratch = self._installation, self.stage.scratch
        if self.program:
            # If it lies in the working folder, it was copied as it is.
            scratch.remove(installation.state)
            scratch.folder.mkdir(parents=True, exist_ok=True)
        variables = {name: "" for name in os.environ if name.startswith(_PREFIXES)}
        variables |= {f"OPENCLAW_{name}": "1" for name in _QUIET}
        if not self.program and not os.path.isfile(installation.file):
            return variables
        self._port = _free_port()
        variables |= installation.copy(self._port, self._token)
        self._log_claude_in()
        if self.program:
            scratch.notes += installation.notes
        return variables

    def set_up(self, setup: Setup) -> dict[str, str]:
        scratch = self.stage.scratch
        self._port = _free_port()
        agent = {
            "model": {"primary": f"tested/{setup.model}"},
            "workspace": str(scratch.folder),
            "skipBootstrap": True,
            "heartbeat": {"every": "0m"},
        }
        settings = {
            "agents": {"defaults": agent},
            "models": {
                "providers": {"tested": {**setup.provider, "models": [{"id": setup.model, "name": setup.model}]}}
            },
            "plugins": {"enabled": False},
            "tools": {"deny": ["*"]},
        }
        settings |= own_gateway(self._port, self._token, scratch.temporary)
        self.stage.cleaner.write(scratch.home / ".openclaw/openclaw.json", settings)
        scratch.write(scratch.folder / "SOUL.md", setup.instructions)
        return {f"OPENCLAW_{name}": "1" for name in _QUIET}

    def take_turn(self, message: str, session: str | None) -> None:
        """Each has a gateway of its own, which reads SOUL.md anew and goes on with the agent's main session."""
        self.begin(message)
        self._stop()

    def _log_claude_in(self) -> None:
        """OpenClaw takes the key out of the environment of the Claude Code that it starts."""
        cleaner, scratch = self.stage.cleaner, self.stage.scratch
        for folder in {self.own_folder("CLAUDE_CONFIG_DIR", ".claude"), scratch.real_home / ".claude"}:
            settings = cleaner.read(scratch.of(folder / "settings.json"))
            settings.setdefault("env", {})["ANTHROPIC_API_KEY"] = KEY
            cleaner.write(folder / "settings.json", settings)
            # For the turns on which OpenClaw has it read no settings.
            for place in (folder, scratch.real_home):
                cleaner.write(place / ".claude.json", {"primaryApiKey": KEY})

    def own_ports(self) -> set[int]:
        return {self._port}

    def _start(self) -> None:
        process = self.stage.start([*self.program, "gateway", "run"])
        self._gateway = Gateway(self.stage, process, self._port, self._token)

    def _stop(self) -> None:
        process = self._gateway.process
        self._gateway.close()
        process.popen.terminate()
        self.stage.wait_for(lambda: process.popen.returncode is not None, process)
        process.end()

    def _say(self, message: str) -> str:
        """Returns the answer."""
        gateway, run = self._gateway, uuid4().hex
        gateway.call("chat.send", sessionKey=self._key, message=message, idempotencyKey=run)

        def endings() -> list[Frame]:
            return [event for event in gateway.events("chat") if event.get("runId") == run and event["state"] in _ENDED]

        self.stage.wait_for(endings, gateway.process)
        ending = endings()[0]
        if ending["state"] != "final":
            raise SkipError(f"OpenClaw's turn failed: {ending.get('errorMessage') or ending['state']}")
        blocks = (ending.get("message") or {}).get("content", [])
        answer = " ".join(block.get("text", "") for block in blocks)
        self.stage.last_words = clip(squeeze(answer), _LONGEST_ANSWER) or gateway.process.last_words()
        return self.stage.last_words

    def begin(self, message: str) -> None:
        self._start()
        usual = self._gateway.hello.get("snapshot", {}).get("sessionDefaults", {})
        self._agent = self._agent or usual.get("defaultAgentId") or "main"
        self._key = f"agent:{self._agent}:{usual.get('mainKey', 'main')}"
        try:
            answer = self._say(message)
        except SkipError as failure:
            answer = str(failure)
            if not _UNKNOWN_MODEL.search(answer):
                raise
        if unknown := _UNKNOWN_MODEL.search(answer):
            self._begin_with_declared(unknown[1], message)

    def _begin_with_declared(self, model: str, message: str) -> None:
        self.stage.scratch.notes.append(f"OpenClaw does not know {model} offline, so the copy's settings declare it.")
        self._stop()
        self._installation.declare(model)
        self._start()
        self._say(message)

    def version(self) -> str:
        return self.ask_version()

    def repeat(self, message: str, *more: str) -> None:
        self._say(message)

    def session(self) -> str:
        """OpenClaw's own id. On the wire there may be none, or Claude Code's."""
        return str(self._gateway.call("chat.history", sessionKey=self._key, limit=1).get("sessionId", ""))

    def special_reply(self, heard: Heard) -> Reply | None:
        """OpenClaw throws away a summary that lacks the headings which it asked for."""
        if heard.reading.purpose != "summary" or heard.reading.harness != NAME:
            return None
        headings = dict.fromkeys(re.findall(r"^## .+", "\n".join(last_texts(heard.call)), re.M))
        return Reply("\n\n".join([*(f"{heading}\nNone." for heading in headings), f"That is all ({SUMMARY_MARK})."]))

    def resume(self) -> None:
        """After a restart, since some releases keep the prompt only while their Claude Code process lives."""
        self._stop()
        if self._hides_spawning():
            self._installation.allow_tool(_SPAWN)
        self._start()
        super().resume()

    def delegation(self, call: Call) -> ToolCall | None:
        tool = next((name for name in call.tools if name.endswith(_SPAWN)), None)
        return ToolCall(tool, {"task": SUBAGENT_TASK}) if tool else None

    def _hides_spawning(self) -> bool:
        """Newer releases have the model reach most tools by running code, which the scripted model never asks for."""
        call = self.stage.main_turns()[0].call
        can_invoke = "tools.invoke" in self._gateway.hello.get("features", {}).get("methods", [])
        return can_invoke and not self.delegation(call) and any(_SPAWN in text for text in call.leading())

    def subagent(self) -> None:
        """It runs in the background, and its result starts a turn, which must not fall into the next step."""
        heard, start = self.stage.actor.heard, len(self.stage.actor.heard)
        is_ours = self._hides_spawning()
        if is_ours:
            self._spawn()
        else:
            super().subagent()

        def wait_for(role: str, *kinds: str) -> bool:
            deadline = time.monotonic() + self.stage.plan.timeout * _BACKGROUND_SHARE

            def has_come() -> bool:
                readings = (call.reading for call in heard[start:])
                return any(reading.role == role and (not kinds or reading.kind in kinds) for reading in readings)

            self.stage.wait_for(lambda: has_come() or time.monotonic() > deadline, self._gateway.process)
            return has_come()

        if not wait_for("subagent"):
            return
        # The result of one that we started comes with the next message instead.
        if not is_ours:
            wait_for("main", "agent")
        self.go_on(self.stage.message())

    def _spawn(self) -> None:
        outcome = self._gateway.call("tools.invoke", name=_SPAWN, args={"task": SUBAGENT_TASK}, sessionKey=self._key)
        if not outcome.get("ok"):
            raise SkipError(f"OpenClaw refused {_SPAWN}: {outcome.get('error', {}).get('message')}")

    def heartbeat(self) -> None:
        if not self._installation.has_heartbeat(self._agent):
            raise SkipError("your settings give this agent no heartbeat")
        gateway = self._gateway
        gateway.call("wake", mode="now", text="A rehearsal is under way.")
        self.stage.wait_for(lambda: gateway.events("heartbeat"), gateway.process)
        outcome = gateway.events("heartbeat")[0]
        if outcome.get("status") in ("skipped", "failed"):
            raise SkipError(f"OpenClaw did not run it, and gave the reason '{outcome.get('reason')}'")

    def model(self) -> None:
        other = self._installation.other_model(self._installation.model_of(self._agent))
        if not other:
            raise SkipError("your settings name no second model of the same provider")
        self._gateway.call("sessions.patch", key=self._key, model=other)
        try:
            self.go_on(self.stage.message())
        finally:
            self._gateway.call("sessions.patch", key=self._key, model=None)

    def compact(self) -> None:
        self._say(f"{self.stage.message()}\n{_FILLER}")
        start = len(self.stage.actor.heard)
        answer = self._say("/compact")
        self.go_on(self.stage.message())
        if not any(call.reading.purpose == "summary" for call in self.stage.actor.heard[start:]):
            raise SkipError(f"OpenClaw asked for no summary, and answered /compact with: {answer}")

    def clear(self) -> None:
        self._say("/new")
        self.go_on(self.stage.message())


def _free_port() -> int:
    with socket.create_server((HOST, 0)) as free:
        return int(free.getsockname()[1])


def _option(flags: Sequence[str], name: str) -> str:
    words = [part for word in flags for part in word.split("=", 1)]
    return next((value for word, value in pairwise(words) if word == name), "")
