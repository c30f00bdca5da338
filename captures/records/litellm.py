"""LiteLLM's standard logging payload, which its callbacks post or save."""

import re
from collections.abc import Iterator

from ...core.bodies.digest import short_id
from ...core.records.exchange import Headers
from ..entry import Entry, Skip, as_bytes, as_headers, as_status, as_text, as_time, first
from .base import RecordReader
from .shapes import CHAT, Json, from_service, is_chat, label, parsed, request_body

VIA = "LiteLLM's callback"

_PATHS = {"completion": CHAT, "responses": "/v1/responses", "anthropic_messages": "/v1/messages"}
_SESSION_HEADER = re.compile(r"x-(?:[\w-]+-)?session-id")
_AGENT_HEADER = "x-claude-code-agent-id"
_NO_CONTENT = "LiteLLM left out the messages. Unset turn_off_message_logging, and use the generic_api callback."
_CUT = "LiteLLM cut long text. Use the generic_api callback, which does not."
_NO_BLOCKS = (
    "LiteLLM leaves out a system prompt that is sent as a list of blocks, and has no switch for it. "
    "Use the harness's own records, or the proxy."
)


class LiteLlm(RecordReader):
    @staticmethod
    def fits(record: Json) -> bool:
        return "call_type" in record and "startTime" in record

    def take(self, record: Json, index: int) -> Iterator[Entry | Skip]:
        if not self.fits(record):
            yield Skip("it is no record of LiteLLM's", index)
            return
        kind = record["call_type"]
        path = _PATHS.get(kind) or _PATHS.get(kind.removeprefix("a"))
        if path is None:
            return  # Embeddings, images and the like have no prompt.
        body = _body(record, path)
        headers = _headers(record)
        entry = Entry(
            id=short_id(VIA, record.get("id"), record.get("litellm_call_id"), record["startTime"]),
            via=VIA,
            index=index,
            url=path,
            headers=headers,
            body=request_body(body),
            started=as_time(record["startTime"]),
            ended=as_time(record.get("endTime")),
            # Not `trace_id`, which is new for each call unless one of these headers gave it.
            session=next((value for name, value in headers if _SESSION_HEADER.fullmatch(name)), ""),
        )
        entry.unseen = _unseen(record, path, body, entry.body)
        _add_reply(entry, record)
        yield entry


def _history(record: Json) -> list[Json]:
    messages = record.get("messages")
    if isinstance(messages, str):
        messages = parsed(messages) or [{"role": "user", "content": messages}]
    return messages if isinstance(messages, list) else []


def _body(record: Json, path: str) -> Json:
    body = dict(record.get("model_parameters") or {})
    body["model"] = first(record, "model_group", "model")
    messages = _history(record)
    if path == "/v1/responses":
        return body | {"input": messages}
    if path == "/v1/messages" and is_chat(messages) and messages[0]["role"] == "system":
        return body | {"system": messages[0].get("content"), "messages": messages[1:]}
    return body | {"messages": messages}


def _unseen(record: Json, path: str, body: Json, sent: bytes) -> str:
    messages = _history(record)
    if not messages or messages[0].get("content") == "redacted-by-litellm":
        return _NO_CONTENT
    if b"... (litellm_truncated skipped " in sent:
        return _CUT
    if path == "/v1/messages" and not body.get("system"):
        return _NO_BLOCKS
    return ""


def _headers(record: Json) -> Headers:
    """Only those that say whose call it is."""
    metadata = record.get("metadata") or {}
    given = [(name.lower(), label(value)) for name, value in as_headers(metadata.get("requester_custom_headers"))]
    headers = [(name, value) for name, value in given if _SESSION_HEADER.fullmatch(name) or name == _AGENT_HEADER]
    if program := record.get("user_agent") or metadata.get("user_agent"):
        headers.append(("user-agent", label(program)))
    return headers + from_service(metadata.get("user_api_key_alias"))


def _add_reply(entry: Entry, record: Json) -> None:
    if record.get("status") == "failure":
        error = record.get("error_information") or {}
        entry.status = as_status(error.get("error_code")) or 500
        entry.reply = as_bytes({"error": {"message": as_text(error.get("error_message") or record.get("error_str"))}})
        return
    entry.status = 200
    reply = parsed(record.get("response"))
    if reply and entry.unseen != _NO_CONTENT:
        entry.reply = as_bytes(reply)


READERS = (LiteLlm,)
