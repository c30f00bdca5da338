"""The request was whole, but the server counted far fewer tokens: something behind us dropped or cut it."""

from ..core.harnesses.base import remembered
from ..core.records.call import COMPACTION, Message
from ..core.records.finding import Report
from ..core.records.turn import Turn
from ..core.texts.wording import ours, worded
from .base import Context, Detector

_KEY = "uncounted"
_CAPS = (2048, 4096, 8192, 16384, 32768)
_LEAST_SHORTFALL = 200
_BYTES_PER_TOOL_TOKEN = 5
_FITS = 0.8, 1.5
"""A true count lies between these multiples of our lower bound, whatever the tokenizer."""


class PromptNotCounted(Detector):
    name = "prompt_not_counted"
    priority = 50

    def on_reply(self, turn: Turn, context: Context) -> None:
        call, reply = turn.call, turn.reply
        if reply is None or not reply.complete or reply.error or not reply.usage.input or turn.record.role != "main":
            return
        counted, sent = reply.usage.input, sum(map(_at_least, call.system))
        # A server that was asked to trim the history counts less of it, and rightly.
        trims = (
            call.options.get("context_management")
            or call.options.get("truncation") == "auto"
            or call.options.get("transforms")
            or call.last_block(COMPACTION)
        )
        sent += sum(remembered(call.messages[:1] if trims else call.messages, "least tokens", _message_at_least))
        cap = next((cap for cap in _CAPS if cap - 8 <= counted <= cap), None)
        # Ollama leaves out of its count what it had cached.
        comparable = call.api != "ollama" or context.previous is None
        if (cap and sent > 1.1 * cap) or (comparable and counted < sent / 2 and sent - counted >= _LEAST_SHORTFALL):
            context.open(_KEY, _report(turn, counted, sent, cap))
        elif comparable and not trims and _counts_all_but_the_prompt(turn, counted, sent):
            context.open(_KEY, _report(turn, counted, sent + _tools_at_least(turn), None))
        elif comparable or not cap:
            context.resolve(_KEY)


def _counts_all_but_the_prompt(turn: Turn, counted: int, text: int) -> bool:
    """Beside large tools a dropped prompt is under half of the request. It shows if the count fits the rest alone."""
    prompt = sum(_at_least(block) for _, block in turn.call.privileged())
    whole = text + _tools_at_least(turn)
    if prompt < max(_LEAST_SHORTFALL, whole / 3):
        return False
    rest = whole - prompt
    return _FITS[0] * rest <= counted <= min(_FITS[1] * rest, 0.8 * whole)


def _tools_at_least(turn: Turn) -> int:
    return turn.call.tools_size // _BYTES_PER_TOOL_TOKEN


def _at_least(text: str) -> int:
    """Fewer tokens than any tokenizer makes of it. White space is left out, since long runs of it cost little."""
    return (len(text) - text.count(" ") - text.count("\n") - text.count("--") * 2 - text.count("==") * 2) // 4


def _message_at_least(message: Message) -> int:
    return sum(_at_least(block.text) for block in message.blocks if block.kind in ("text", "tool_call", "tool_result"))


def _report(turn: Turn, counted: int, sent: int, cap: int | None) -> Report:
    if cap:
        why = worded("That is a context limit of {:,}", cap)
        mend = "Raise the server's context length (num_ctx in Ollama)."
    else:
        why = ours("A gateway or server behind the proxy may drop or cut the prompt")
        mend = "Check that the gateway passes system text on."
    return Report(
        kind="prompt_not_counted",
        verdict=worded(
            "The server counted {:,} input tokens on turn {}, though about {:,} or more were sent. {}.",
            counted,
            turn.record.number,
            sent,
            why,
        ),
        mend=ours(mend),
        evidence={"counted_tokens": counted, "sent_tokens": sent},
    )
