"""What a span or event shows of a call, and the entry that is made of it."""

from dataclasses import dataclass
from typing import Any

from ....core.bodies.digest import short_id
from ....core.records.exchange import NO_REPLY_CAPTURED
from ...entry import Entry, as_bytes, as_status
from ..shapes import CHAT, Json, chat_reply, from_service, label, request_body
from .items import Item

NOT_CAPTURED = (
    "The telemetry holds no messages. Turn on the instrumentation's capture of content, "
    "such as OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT."
)
CUT = (
    "The telemetry's copy of the request was cut. Raise OTEL_ATTRIBUTE_VALUE_LENGTH_LIMIT, "
    "or the instrumentation's own limit on content."
)
DROPPED = "The span had too many attributes, and some were dropped. Raise OTEL_ATTRIBUTE_COUNT_LIMIT."


@dataclass(kw_only=True)
class Content:
    request: Json
    url: str = CHAT
    """Empty where the request is in the provider's own format, which its fields then tell."""
    answer: Json | None = None
    """The model's message, in the form of Chat Completions."""
    reply: Any = None
    """The provider's own reply, where the record has it."""
    unseen: str = ""


def nothing(why: str) -> Content:
    return Content(request={"messages": []}, unseen=why)


def entry_of(item: Item, content: Content) -> Entry:
    model = item.get("gen_ai.request.model", "llm.model_name", "langfuse.observation.model.name", "model")
    reply_id = item.get("gen_ai.response.id")
    entry = Entry(
        # A span and its log event are one call. One that hides the prompt must not keep out one that shows it.
        id=short_id("otlp", item.span, reply_id or item.started, bool(content.unseen)),
        # Each library is a way of its own, since two of them may report one call.
        via=f"OpenTelemetry {'spans' if item.is_span else 'events'} of {item.scope or 'a library'}",
        index=item.index,
        url=content.url,
        headers=from_service(item.service),
        body=request_body({"model": model} | content.request),
        started=item.started,
        ended=item.ended,
        agent=_agent(item),
        session=item.session,
        unseen=content.unseen,
        status=200,
    )
    if item.error:
        entry.status = as_status(item.get("http.response.status_code")) or 500
        entry.reply = as_bytes({"error": {"message": item.error}})
    elif content.reply:
        entry.reply = as_bytes(content.reply)
    else:
        entry.reply = chat_reply(content.answer, reply_id=reply_id, usage=_usage(item), finish=_finish(item))
        entry.problem = None if content.answer else NO_REPLY_CAPTURED
    return entry


def _agent(item: Item) -> str:
    """A service's name alone names no agent, since one service may run many."""
    name = label(item.get("gen_ai.agent.name"))
    return f"{item.service}/{name}" if name and item.service else name


def _finish(item: Item) -> Any:
    reasons = item.get("gen_ai.response.finish_reasons", "llm.finish_reason")
    reason = reasons[0] if isinstance(reasons, list) else reasons
    return "length" if reason == "max_tokens" else reason


def _usage(item: Item) -> Json | None:
    sent = item.get("gen_ai.usage.input_tokens", "gen_ai.usage.prompt_tokens", "llm.token_count.prompt")
    written = item.get("gen_ai.usage.output_tokens", "gen_ai.usage.completion_tokens", "llm.token_count.completion")
    cached = item.get("gen_ai.usage.cache_read.input_tokens", "llm.token_count.prompt_details.cache_read")
    if not sent:
        return None
    return {"prompt_tokens": sent, "completion_tokens": written, "prompt_tokens_details": {"cached_tokens": cached}}
