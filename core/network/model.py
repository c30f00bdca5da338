"""The one client for our own calls to a model: the judge's, and those of probes, experiments and `rules propose`."""

import json
import os
import re
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from email.utils import mktime_tz, parsedate_tz
from typing import Any, Literal

import httpx

from .. import limits, wire
from ..records.call import Reply
from ..records.exchange import Response
from ..settings import Endpoint

type Json = dict[str, Any]

AT_THE_LIMIT = "the model reached its limit on output tokens, in which its thinking counts, before it had answered"

_LARGEST_REPLY = 16 * limits.MB
_OPENAI_HOST = re.compile(r"(?:^|\.)api\.openai\.com$|\.openai\.azure\.com$")
_NEWER_OPENAI_MODEL = re.compile(r"gpt-[5-9]|o\d")
# Servers word their refusal of a schema in too many ways to tell it from that of any other field.
_BAD_REQUEST = (400, 422)


class ModelError(Exception):
    """No usable answer. The message names no URL and no key. `detail` may quote either, so mask it to show it."""

    def __init__(self, message: str, detail: str = "") -> None:
        super().__init__(message)
        self.detail = detail or message


class TryLater(ModelError):
    """The same call may be sent again, after `seconds` if the server said how long to wait."""

    def __init__(self, message: str, detail: str = "", seconds: float | None = None) -> None:
        super().__init__(message, detail)
        self.seconds = seconds


class BadRequest(ModelError):
    """The server did not accept the body."""


class CutShort(ModelError):
    """The reply stopped at the limit on output tokens, so what came of it is no answer."""

    def __init__(self) -> None:
        super().__init__(AT_THE_LIMIT)


@dataclass(frozen=True, kw_only=True)
class Model:
    """A model that is reached over Chat Completions or Anthropic Messages."""

    api: Literal["openai", "anthropic"]
    url: str = field(repr=False)
    name: str
    key: str = field(default="", repr=False)
    seconds: float

    @classmethod
    def of(cls, endpoint: Endpoint) -> "Model":
        key = os.environ.get(endpoint.key_env, "") if endpoint.key_env else ""
        if endpoint.key_env and not key:
            raise ModelError(f"the variable {endpoint.key_env}, which should hold the key, is not set")
        return cls(api=endpoint.api, url=endpoint.url, name=endpoint.model, key=key, seconds=endpoint.timeout_seconds)

    def chat(
        self,
        client: httpx.Client,
        instructions: str,
        messages: Sequence[Json],
        most_tokens: int,
        *,
        options: Json | None = None,
        headers: Mapping[str, str] | None = None,
    ) -> Reply:
        """`options` are further fields of the body."""
        build = self._messages if self.api == "anthropic" else self._chat_completion
        api, url, own_headers, body = build(instructions, list(messages), most_tokens)
        content = json.dumps({"model": self.name} | body | (options or {})).encode()
        return send(client, api, url, own_headers | dict(headers or {}), content, self.seconds)

    def structured(self, schema: Json) -> Json:
        """The options that hold a reply to a JSON schema."""
        if self.api == "anthropic":
            return {"output_config": {"format": {"type": "json_schema", "schema": schema}}}
        named = {"name": "answer", "strict": True, "schema": schema}
        return {"response_format": {"type": "json_schema", "json_schema": named}}

    def _messages(self, system: str, messages: list[Json], most: int) -> tuple[str, str, dict[str, str], Json]:
        headers = {"anthropic-version": "2023-06-01"}
        if self.key:
            headers["x-api-key"] = self.key
        body: Json = {"max_tokens": most, "messages": messages}
        if system:
            body["system"] = system
        return "anthropic", f"{anthropic_base(self.url)}/v1/messages", headers, body

    def _chat_completion(self, system: str, messages: list[Json], most: int) -> tuple[str, str, dict[str, str], Json]:
        url = self.url.rstrip("/").removesuffix("/chat/completions") + "/chat/completions"
        headers = {"authorization": f"Bearer {self.key}"} if self.key else {}
        # OpenAI's newer models refuse the older name, which is the only one that many other servers know.
        is_openai = _OPENAI_HOST.search(httpx.URL(url).host) or _NEWER_OPENAI_MODEL.match(self.name)
        limit = "max_completion_tokens" if is_openai else "max_tokens"
        if system:
            messages = [{"role": "system", "content": system}, *messages]
        return "openai-chat", url, headers, {limit: most, "messages": messages}


def anthropic_base(url: str) -> str:
    return url.rstrip("/").removesuffix("/messages").removesuffix("/v1")


def ask(
    client: httpx.Client,
    endpoint: Endpoint,
    instructions: str,
    question: str,
    most_tokens: int = 4000,
    *,
    schema: Json | None = None,
) -> str:
    """Raises CutShort if the reply reached `most_tokens`.

    A server that refuses `schema` is asked again without it, and some ignore it. So the instructions must describe the
    answer too, and the caller must check it. Strict servers want each object as `object_schema` makes it.
    """
    model, messages = Model.of(endpoint), [{"role": "user", "content": question}]
    reply = None
    if schema:
        with suppress(BadRequest):
            reply = model.chat(client, instructions, messages, most_tokens, options=model.structured(schema))
    if reply is None:
        reply = model.chat(client, instructions, messages, most_tokens)
    if reply.hit_limit:
        raise CutShort
    return reply.text


def object_schema(**fields: Json) -> Json:
    """The schema of an object with all these fields and no other."""
    return {"type": "object", "properties": fields, "required": list(fields), "additionalProperties": False}


def send(client: httpx.Client, api: str, url: str, headers: Mapping[str, str], body: bytes, seconds: float) -> Reply:
    """Post a body in the wire format `api`. Raises ModelError unless a whole reply comes back."""
    response, received = _post(client, url, {"content-type": "application/json", **headers}, body, seconds)
    status = response.status_code
    if response.is_redirect:
        raise ModelError(f"HTTP {status}", f"HTTP {status}: a redirect, which the key does not follow")
    reply = wire.decode_reply(api, Response(id="", time=0, status=status, body=received))
    if not reply.error:
        return reply
    summary = reply.error.partition(":")[0]
    # A gateway's refusal is often in no API's format, and then its own words are all that says why.
    detail = f"{summary}: {received.decode(errors='replace')}" if reply.error == f"HTTP {status}" else reply.error
    if status in (408, 429) or status >= 500:
        raise TryLater(summary, detail, _retry_after(response))
    if status in _BAD_REQUEST:
        raise BadRequest(summary, detail)
    raise ModelError(summary, detail)


def _post(
    client: httpx.Client, url: str, headers: Mapping[str, str], body: bytes, seconds: float
) -> tuple[httpx.Response, bytes]:
    """httpx times each read, so an answer that trickles needs a deadline of its own."""
    deadline, received = time.monotonic() + seconds, bytearray()
    try:
        with client.stream("POST", url, content=body, headers=headers, timeout=seconds) as response:
            for chunk in response.iter_bytes():
                received += chunk
                if time.monotonic() > deadline or len(received) > _LARGEST_REPLY:
                    raise ModelError("the answer took too long")
    except (httpx.HTTPError, httpx.InvalidURL) as error:
        raise TryLater(type(error).__name__, f"{type(error).__name__}: {error}") from None
    return response, bytes(received)


def _retry_after(response: httpx.Response) -> float | None:
    """The header holds a number of seconds or an HTTP date."""
    asked = response.headers.get("retry-after", "")
    if asked.replace(".", "", 1).isdecimal():
        return float(asked)
    try:
        date = parsedate_tz(asked)
        return max(mktime_tz(date) - time.time(), 0) if date else None
    except (ValueError, OverflowError):
        return None


def json_object(answer: str) -> dict[str, Any]:
    """The object in an answer, which models like to wrap in a fence or a sentence."""
    try:
        found, _ = json.JSONDecoder().raw_decode(answer[answer.index("{") :])
    except (ValueError, RecursionError):
        raise ModelError("the answer was not JSON") from None
    return dict(found)
