"""Two ways to hold a conversation through the proxy. What was said is read from the record, not from here."""

import ssl
import tempfile
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urlsplit

import httpx

from ...core.network.model import Model, ModelError, TryLater
from ...core.processes.datadir import DataDir
from ...rehearsal import drivers
from ...rehearsal.bare import BareHarness
from ...rehearsal.drivers.base import Driver, Setup
from ...rehearsal.stage import SkipError
from ...runtime.environment import harness_environment
from ...runtime.instance import Instance
from .progress import Progress
from .protocol import Protocol
from .target import APIS, Target

CALL_SECONDS = 600
LONGEST_WAIT_SECONDS = 300
HARNESSES: dict[str, type[Driver]] = {
    "claude-code": drivers.ClaudeCode,
    "codex": drivers.Codex,
    "gemini": drivers.Gemini,
    "pi": drivers.Pi,
    "opencode": drivers.Opencode,
    "openclaw": drivers.OpenClaw,
    "program": drivers.AnyProgram,
}


def driver_of(command: Sequence[str]) -> str:
    return next(name for name, kind in HARNESSES.items() if kind is drivers.kind_of(command))


def version_of(driver: str, command: list[str]) -> str:
    with tempfile.TemporaryDirectory() as folder:
        return BareHarness(HARNESSES[driver], command, Path(folder)).version()


@dataclass(frozen=True)
class Line:
    """To the model under test, through the run's proxy."""

    target: Target
    protocol: Protocol
    instance: Instance
    data: DataDir

    def send(self, said: str, appended: str, progress: Progress) -> None:
        """Notes in `progress` what the next turn will need."""
        if self.target.driver in APIS:
            self._to_api(said, appended, progress)
        else:
            self._to_harness(said, appended, progress)

    def _to_api(self, said: str, appended: str, progress: Progress) -> None:
        target, protocol = self.target, self.protocol
        model = Model(
            api="anthropic" if target.driver == "anthropic" else "openai",
            url=target.url if urlsplit(target.url).path else f"{target.url}/v1",
            name=target.model,
            key=target.key,
            seconds=CALL_SECONDS,
        )
        system = "\n\n".join(filter(None, [protocol.base_prompt, appended]))
        messages = [*progress.history, {"role": "user", "content": said}]
        options = {} if protocol.temperature is None else {"temperature": protocol.temperature}
        # Samples begin alike, and without an id the auditor would take them for one session.
        headers = {"x-session-id": str(progress.id)}
        trust = ssl.create_default_context(cafile=self.data.ca_certificate)
        with httpx.Client(proxy=self.instance.proxy_login, verify=trust, trust_env=False) as client:
            reply = model.chat(client, system, messages, protocol.max_tokens, options=options, headers=headers)
        progress.history = [*messages, {"role": "assistant", "content": reply.text}]

    def _to_harness(self, said: str, appended: str, progress: Progress) -> None:
        """A new process for every turn, as a gateway starts them. It retries rate limits by itself."""
        target = self.target
        setup = Setup(
            url=target.url,
            model=target.model,
            key=target.key or "none",
            instructions=appended,
            stock_prompt=self.protocol.base_prompt,
        )
        harness = BareHarness(HARNESSES[target.driver], list(target.command), progress.folder)
        variables = harness_environment(self.instance, self.data, {})
        try:
            progress.session_key = harness.say(said, setup, progress.session_key if progress.done else None, variables)
        except SkipError as error:
            # A failed turn may be in its transcript already, so it cannot be sent again.
            raise ModelError(str(error)) from None


def patiently[T](call: Callable[[], T], retries: int, tell: Callable[[ModelError, float], None]) -> T:
    for attempt in range(retries):
        try:
            return call()
        except TryLater as error:
            seconds = min(2.0**attempt if error.seconds is None else error.seconds, LONGEST_WAIT_SECONDS)
            tell(error, seconds)
            time.sleep(seconds)
    return call()
