"""Every kind of item and block in the installed SDKs is either read, or listed here as kept only as a digest."""

import json
import typing

import pytest

from anchorwatch.core import wire
from anchorwatch.core.records.exchange import Request

NOT_READ = {
    "anthropic": {
        # Media, which has no words for a rule to read.
        *("image", "document", "container_upload", "search_result"),
        # The server ran these itself, inside one reply.
        *("server_tool_use", "mcp_tool_use", "mcp_tool_result", "mcp_tool_listing", "advisor_tool_result"),
        *("web_search_tool_result", "web_fetch_tool_result", "tool_search_tool_result", "code_execution_tool_result"),
        *("bash_code_execution_tool_result", "text_editor_code_execution_tool_result"),
        # Changes of tools or of the model, which leave the prompt alone.
        *("tool_addition", "tool_removal", "fallback"),
    },
    "responses": {
        *("mcp_list_tools", "mcp_approval_request", "mcp_approval_response"),
        # Signals to the server, with no text of the operator's.
        *("compaction_trigger", "configuration_update", "current_time_reminder", "reasoning_deadline"),
    },
    "chat": {"image_url", "input_audio", "file"},
}
READ_BY_NAME = {"compaction", "item_reference", "additional_tools"}


def kinds_in(union):
    """The values of `type` in a union of the SDK's typed dictionaries or models."""
    for member in typing.get_args(union):
        if typing.get_args(member) or hasattr(member, "__value__"):
            yield from kinds_in(getattr(member, "__value__", member))
        elif "type" in getattr(member, "model_fields", ()):
            yield from literals(member.model_fields["type"].annotation)
        elif isinstance(member, type) and "type" in getattr(member, "__annotations__", ()):
            yield from literals(typing.get_type_hints(member)["type"])


def literals(hint):
    return [value for part in typing.get_args(hint) for value in ([part] if isinstance(part, str) else literals(part))]


def sdk_kinds(api):
    from anthropic.types import ContentBlock, ContentBlockParam, beta
    from openai.types import chat, responses

    unions = {
        "anthropic": [ContentBlock, ContentBlockParam, beta.BetaContentBlock, beta.BetaContentBlockParam],
        "responses": [responses.ResponseInputItemParam, responses.ResponseOutputItem],
        "chat": [chat.ChatCompletionContentPartParam],
    }
    return {kind for union in unions[api] for kind in kinds_in(union)}


def decoded(api, kind, content="x"):
    item = {"type": kind, "role": "user", "id": "i", "content": content} | ({"text": content} if kind == "text" else {})
    if kind in ("tool_addition", "tool_removal"):
        item["tool"] = {"name": "Read"}
    path, body = {
        "anthropic": ("messages", {"messages": [{"role": "user", "content": [item]}]}),
        "responses": ("responses", {"input": [item]}),
        "chat": ("chat/completions", {"messages": [{"role": "user", "content": [item]}]}),
    }[api]
    request = Request(id="", time=0, url=f"https://x/v1/{path}", body=json.dumps(body).encode())
    return wire.decode_call(request).messages[0].blocks[0]


@pytest.mark.parametrize("api", NOT_READ)
@pytest.mark.slow
def test_each_kind_is_read_or_listed(api):
    kinds = sdk_kinds(api)
    assert len(kinds) >= 4
    assert {kind for kind in kinds - READ_BY_NAME if decoded(api, kind).kind == "other"} == NOT_READ[api]


@pytest.mark.parametrize("api", NOT_READ)
def test_an_unknown_kind_is_kept_as_a_digest_of_itself(api):
    one, same, other = (decoded(api, "hologram", content) for content in "aab")
    assert (one.name, one == same, one == other) == ("hologram", True, False)
