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
from ...runtime.environment import harness_environment
from ...runtime.instance import Instance
from .protocol import Protocol
from .target import Target, bare_environment

type Json = dict[str, Any]

CALL_SECONDS = 600
LONGEST_WAIT_SECONDS = 300


class CallFailed(Exception):
    pass


class TryLater(CallFailed):
    """The same turn can be sent again."""

    def __init__(self, problem: str, seconds: float | None = None) -> None:
        super().__init__(problem)
        self.seconds = seconds


class ApiConversation:
    """Anthropic Messages or Chat Completions, with the history kept here."""

    def __init__(self, client: httpx.Client, target: Target, protocol: Protocol) -> None:
        self._client, self._target, self._protocol = client, target, protocol
        self._session = str(uuid4())
        self._history: list[Json] = []

    def send(self, said: str, appended: str) -> None:
        system = "\n\n".join(filter(None, [self._protocol.base_prompt, appended]))
        messages = [*self._history, {"role": "user", "content": said}]
        anthropic = self._target.driver == "anthropic"
        url, headers, body = (self._messages if anthropic else self._chat)(system, messages)
        if self._protocol.temperature is not None:
            body["temperature"] = self._protocol.temperature
        try:
            # Samples begin alike, and without an id the auditor would take them for one session.
            response = self._client.post(url, json=body, headers=headers | {"x-session-id": self._session})
        except httpx.HTTPError as error:
            raise TryLater(f"{type(error).__name__}: {error}") from None
        _raise_for_status(response)
        self._history = [*messages, {"role": "assistant", "content": _text(response, anthropic)}]

    def _messages(self, system: str, messages: list[Json]) -> tuple[str, dict[str, str], Json]:
        target = self._target
        headers = {"anthropic-version": "2023-06-01"} | ({"x-api-key": target.key} if target.key else {})
        body: Json = {"model": target.model, "max_tokens": self._protocol.max_tokens, "messages": messages}
        return f"{_anthropic_base(target.url)}/v1/messages", headers, body | ({"system": system} if system else {})

    def _chat(self, system: str, messages: list[Json]) -> tuple[str, dict[str, str], Json]:
        target, parts = self._target, urlsplit(self._target.url)
        base = target.url.removesuffix("/chat/completions") if parts.path else f"{target.url}/v1"
        # OpenAI's newer models refuse the older name, which is the only one that many other servers know.
        limit = "max_completion_tokens" if parts.hostname == "api.openai.com" else "max_tokens"
        leading = [{"role": "system", "content": system}] if system else []
        body = {"model": target.model, limit: self._protocol.max_tokens, "messages": leading + messages}
        return f"{base}/chat/completions", {"authorization": f"Bearer {target.key}"} if target.key else {}, body


def _anthropic_base(url: str) -> str:
    return url.removesuffix("/messages").removesuffix("/v1")


def _raise_for_status(response: httpx.Response) -> None:
    if response.is_success:
        return
    problem = f"HTTP {response.status_code}: {response.text}"
    if response.status_code not in (408, 429) and response.status_code < 500:
        raise CallFailed(problem)
    asked = response.headers.get("retry-after", "")
    raise TryLater(problem, float(asked) if asked.replace(".", "", 1).isdecimal() else None)


def _text(response: httpx.Response, anthropic: bool) -> str:
    try:
        body = response.json()
        if anthropic:
            text = "\n".join(block["text"] for block in body["content"] if block["type"] == "text")
        else:
            text = body["choices"][0]["message"]["content"] or ""
        if text.strip():
            return text
    except (ValueError, LookupError, TypeError, AttributeError):
        raise CallFailed("the reply is not in this driver's format. Check --driver and --url") from None
    raise CallFailed("the reply has no text")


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
            raise CallFailed(f"Claude Code gave no answer in {CALL_SECONDS} seconds") from None
        except OSError as error:
            raise CallFailed(f"Claude Code did not start: {error.strerror}") from None
        result = _result(done.stdout)
        # A failed turn may be in its transcript already, so it cannot be sent again.
        if done.returncode or result.get("is_error") or "session_id" not in result:
            raise CallFailed(f"Claude Code exited with {done.returncode}: {result.get('result') or done.stderr}")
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
        environment |= {"ANTHROPIC_BASE_URL": _anthropic_base(target.url), "ANTHROPIC_API_KEY": target.key or "none"}
        yield ClaudeConversation(target, environment, work)


def patiently(call: Callable[[], None], retries: int, tell: Callable[[str, float], None]) -> None:
    for attempt in range(retries):
        try:
            return call()
        except TryLater as error:
            seconds = min(2.0**attempt if error.seconds is None else error.seconds, LONGEST_WAIT_SECONDS)
            tell(str(error), seconds)
            time.sleep(seconds)
    return call()
