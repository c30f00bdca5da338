"""Asks a model that the user has configured, over Chat Completions or Anthropic Messages."""

import json
import os
import time
from typing import Any

import httpx

from . import limits, wire
from .exchange import Response
from .settings import Endpoint


class ModelError(Exception):
    """No usable answer. The message names no URL and no key."""


def ask(client: httpx.Client, endpoint: Endpoint, instructions: str, question: str, most_tokens: int = 600) -> str:
    key = os.environ.get(endpoint.key_env, "") if endpoint.key_env else ""
    if endpoint.key_env and not key:
        raise ModelError(f"the variable {endpoint.key_env}, which should hold the key, is not set")
    base, asked = endpoint.url.rstrip("/"), [{"role": "user", "content": question}]
    body: dict[str, Any] = {"model": endpoint.model}
    if endpoint.api == "anthropic":
        api, url = "anthropic", f"{base.removesuffix('/v1')}/v1/messages"
        headers = {"anthropic-version": "2023-06-01"} | ({"x-api-key": key} if key else {})
        body |= {"system": instructions, "messages": asked, "max_tokens": most_tokens}
    else:
        api, url, headers = "openai-chat", f"{base}/chat/completions", {"authorization": f"Bearer {key}"} if key else {}
        # OpenAI's own newer models refuse the older name, which other hosts still need.
        limit = "max_completion_tokens" if httpx.URL(url).host == "api.openai.com" else "max_tokens"
        body |= {"messages": [{"role": "system", "content": instructions}, *asked], limit: most_tokens}
    reply = wire.decode_reply(api, _post(client, url, headers, body, endpoint.timeout_seconds))
    if reply.error:
        raise ModelError(reply.error.partition(":")[0])
    return reply.text


def _post(client: httpx.Client, url: str, headers: dict[str, str], body: dict[str, Any], seconds: float) -> Response:
    """httpx times each read, so an answer that trickles needs a deadline of its own."""
    deadline, received = time.monotonic() + seconds, bytearray()
    try:
        with client.stream("POST", url, json=body, headers=headers, timeout=seconds) as response:
            for chunk in response.iter_bytes():
                received += chunk
                if time.monotonic() > deadline or len(received) > 4 * limits.MB:
                    raise ModelError("the answer took too long")
    except httpx.HTTPError as error:
        raise ModelError(type(error).__name__) from None
    return Response(id="", time=0, status=response.status_code, body=bytes(received))


def json_object(answer: str) -> dict[str, Any]:
    """The object in an answer, which models like to wrap in a fence or a sentence."""
    try:
        found, _ = json.JSONDecoder().raw_decode(answer[answer.index("{") :])
    except (ValueError, RecursionError):
        raise ModelError("the answer was not JSON") from None
    return dict(found)
