"""Two ways to hold a conversation through the proxy. What was said is read from the record, not from here."""

import json
import ssl
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit
from uuid import uuid4

import httpx

from ...core.datadir import DataDir
from ...core.model import Model, ModelError, TryLater, anthropic_base
from ...runtime.environment import harness_environment
from ...runtime.instance import Instance
from .protocol import Protocol
from .target import Target, bare_environment

type Json = dict[str, Any]

CALL_SECONDS = 600
LONGEST_WAIT_SECONDS = 300


class ApiConversation:
    """Anthropic Messages or Chat Completions, with the history kept here."""

    def __init__(self, client: httpx.Client, target: Target, protocol: Protocol) -> None:
        self._client, self._protocol = client, protocol
        url = target.url if urlsplit(target.url).path else f"{target.url}/v1"
        self._model = Model(
            api="anthropic" if target.driver == "anthropic" else "openai",
            url=url,
            name=target.model,
            key=target.key,
            seconds=CALL_SECONDS,
        )
        # Samples begin alike, and without an id the auditor would take them for one session.
        self._headers = {"x-session-id": str(uuid4())}
        self._history: list[Json] = []

    def send(self, said: str, appended: str) -> None:
        protocol = self._protocol
        system = "\n\n".join(filter(None, [protocol.base_prompt, appended]))
        messages = [*self._history, {"role": "user", "content": said}]
        options = {} if protocol.temperature is None else {"temperature": protocol.temperature}
        reply = self._model.chat(
            self._client, system, messages, protocol.max_tokens, options=options, headers=self._headers
        )
        self._history = [*messages, {"role": "assistant", "content": reply.text}]


class ClaudeConversation:
    """A new process for every turn, as a gateway starts them. It retries rate limits by itself."""

    def __init__(self, target: Target, environment: dict[str, str], folder: Path) -> None:
        self._target, self._environment, self._folder = target, environment, folder
        self._resume: list[str] = []

    def send(self, said: str, appended: str) -> None:
        target = self._target
        command = [target.claude, "-p", "--output-format", "json", "--model", target.model, *self._resume]
        command += ["--append-system-prompt", appended] if appended else []
        try:
            done = subprocess.run(
                [*command, *target.claude_args],
                input=said,
                env=self._environment,
                cwd=self._folder,
                capture_output=True,
                encoding="utf-8",
                errors="replace",
                timeout=CALL_SECONDS,
            )
        except subprocess.TimeoutExpired:
            raise ModelError(f"Claude Code gave no answer in {CALL_SECONDS} seconds") from None
        except OSError as error:
            raise ModelError(f"Claude Code did not start: {error.strerror}") from None
        result = _result(done.stdout)
        # A failed turn may be in its transcript already, so it cannot be sent again.
        if done.returncode or result.get("is_error") or "session_id" not in result:
            raise ModelError(f"Claude Code exited with {done.returncode}: {result.get('result') or done.stderr}")
        self._resume = ["--resume", result["session_id"]]


def _result(output: str) -> Json:
    try:
        value = json.loads(output)
    except ValueError:
        return {}
    # With --verbose it prints every event, and the result last.
    last = value[-1] if isinstance(value, list) and value else value
    return last if isinstance(last, dict) else {}


type Conversation = ApiConversation | ClaudeConversation


@contextmanager
def conversation(target: Target, protocol: Protocol, instance: Instance, data: DataDir) -> Iterator[Conversation]:
    if target.driver != "claude-code":
        trust = ssl.create_default_context(cafile=data.ca_certificate)
        with httpx.Client(proxy=instance.proxy_login, verify=trust, trust_env=False, timeout=CALL_SECONDS) as client:
            yield ApiConversation(client, target, protocol)
        return
    # Not in the run folder: Claude Code would read the rule files of the folders above it.
    with tempfile.TemporaryDirectory(prefix="agent-", ignore_cleanup_errors=True) as scratch:
        home, work = Path(scratch, "home"), Path(scratch, "work")
        home.mkdir()
        work.mkdir()
        environment = bare_environment(home) | harness_environment(instance, data, {})
        environment |= {"ANTHROPIC_BASE_URL": anthropic_base(target.url), "ANTHROPIC_API_KEY": target.key or "none"}
        yield ClaudeConversation(target, environment, work)


def patiently[T](call: Callable[[], T], retries: int, tell: Callable[[ModelError, float], None]) -> T:
    for attempt in range(retries):
        try:
            return call()
        except TryLater as error:
            seconds = min(2.0**attempt if error.seconds is None else error.seconds, LONGEST_WAIT_SECONDS)
            tell(error, seconds)
            time.sleep(seconds)
    return call()
