"""Tells tool arguments, tool results and attachments from the rest of a body, in every API's format."""

import re
from typing import Any

type Json = dict[str, Any]

_HOLDS_PAYLOAD = re.compile(
    r"(?!model_output$).*_(?:use|result|call|output)|(?:input_|output_)?(?:image|audio|video|file|document)(?:_url)?"
    r"|mcp_approval_request|input_json_delta|arguments_delta|program"
    r"|response\.(?:\w*_call\w*\..*|(?:output_)?audio\.delta)"
)
"""The types of the blocks, items and events in which all but the frame is a payload. `model_output` is a reply."""
_FRAME = frozenset(
    {"type", "role", "name", "namespace", "status", "is_error", "cache_control", "caller", "server_name"}
    | {"id", "call_id", "tool_use_id", "tool_call_id", "toolUseId", "item_id", "tool_name", "server_label"}
    | {"index", "output_index", "content_index", "sequence_number"}
)
_CALLS = frozenset({"function", "custom", "function_call", "functionCall", "toolUse"})
_ARGUMENTS = frozenset({"arguments", "input", "args", "partialArgs", "partial_json"})
_RESULTS = frozenset({"functionResponse", "function_response", "toolResult"})
_ATTACHED = frozenset(
    {"image", "images", "audio", "video", "document", "documents", "attachments", "citation", "citations"}
    | {"inlineData", "inline_data", "fileData", "file_data", "sourceContent", "groundingMetadata"}
    | {"executableCode", "executable_code", "codeExecutionResult", "code_execution_result"}
)

FORMAT_FIELDS = frozenset(
    {"type", "text", "content", "json", "source", "data", "bytes", "url", "image", "image_url", "format", "output"}
    | {"stdout", "stderr", "error", "media_type", "mimeType", "mime_type", "cache_control"}
)
"""Inside a payload, these names are the API's. Any other may be a person's."""
_FORMAT_VALUE = re.compile(
    r"(?:input_|output_)?(?:text|image|file|document)(?:_url)?|base64|url|ephemeral|tool_reference"
    r"|(?:image|audio|video|text|application)/[a-z\d.+-]{1,20}"
)


def is_payload(holder: Json, place: str, name: str) -> bool:
    """Whether the field `name` is one, in an object that stands under the field `place`."""
    if name in _FRAME or place == "properties":  # A tool's schema may name a parameter anything.
        return False
    if is_attachment(name, holder[name]):
        return True
    if place in _RESULTS or holder.get("role") in ("tool", "function"):
        return True
    if place == "environment" and name in ("sources", "env"):  # Files and variables for an agent that Google runs.
        return True
    if place in _CALLS and name in _ARGUMENTS:
        return True
    kind = holder.get("type")
    return isinstance(kind, str) and bool(_HOLDS_PAYLOAD.fullmatch(kind))


def is_attachment(name: str, value: Any) -> bool:
    if name in ("context", "toolResult"):
        return isinstance(value, list)  # Ollama's history as tokens, and a result in Bedrock's stream.
    return name in _ATTACHED


def is_arguments(name: str) -> bool:
    return name in _ARGUMENTS


def is_format_value(name: str, value: str) -> bool:
    return name in ("type", "media_type", "mimeType", "mime_type") and bool(_FORMAT_VALUE.fullmatch(value))
