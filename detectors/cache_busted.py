"""A line early in the prompt that changes on every call, so that the provider can cache nothing after it."""

from functools import lru_cache
from zlib import crc32

from ..core.harnesses.words import profiles_words
from ..core.network.hosts import is_loopback
from ..core.records.finding import Report
from ..core.records.turn import Part, Turn
from ..core.texts.text import clip
from ..core.texts.tokens import estimate
from ..core.texts.wording import ours, worded
from .base import Context, Detector

_LINES = 120
_FORMS = 3
_WORTH_SAYING = 500


class CacheBusted(Detector):
    name = "cache_busted"
    priority = 60

    def on_request(self, turn: Turn, context: Context) -> None:
        state = context.state
        if state.get("told") or turn.record.role != "main" or turn.record.unseen:
            return
        before, now = state.get("lines", ""), _fingerprints(_prompt(turn))
        pairs = enumerate(zip(before.split(), now.split(), strict=False))
        line = next((number for number, (old, new) in pairs if old != new), None) if before != now else None
        # A line that returns to an earlier wording, as between heartbeats and a person's turns, is still cached.
        forms: set[str] = set()
        if line is not None:
            forms = {before.split()[line], now.split()[line], *(state["forms"] if line == state["line"] else ())}
        state.update(lines=now, line=line, forms=sorted(forms)[:_FORMS])

    def on_reply(self, turn: Turn, context: Context) -> None:
        state, reply = context.state, turn.reply
        if len(state.get("forms", ())) < _FORMS or reply is None or reply.error:
            return
        lines = _prompt(turn).split("\n")
        line, cost = "".join(lines[state["line"] :][:1]), estimate("\n".join(lines[state["line"] :]))
        uncached = (reply.usage.input or cost) - (reply.usage.cached or 0)
        if cost < _WORTH_SAYING or (reply.usage.cached and uncached < cost / 2):
            return
        verdict = worded(
            'Line {} of the system prompt, "{}", changes on every call, '
            "so the {:,} tokens from there on, and all of the history, cannot be cached.",
            state["line"] + 1,
            clip(line.strip(), 80),
            cost,
        )
        evidence = {"line": state["line"] + 1, "tokens": cost, "excerpt": clip(line, 300)}
        context.note(
            Report(
                kind="cache_busted",
                verdict=verdict,
                mend=next((profiles_words(part.mend) for part in _unknown_to_host(turn) if line in part.text), "")
                or ours("Move that line into the last user message."),
                evidence=evidence,
            )
        )
        context.state = {"told": True}


def _prompt(turn: Turn) -> str:
    texts = turn.call.leading()
    return "\n".join(texts if _unknown_to_host(turn) else turn.reading.lasting(texts))


def _unknown_to_host(turn: Turn) -> list[Part]:
    """Lines for one provider, sent to another. A host on this machine or with no name may be a relay to the first."""
    host = turn.call.host
    if not host or is_loopback(host):
        return []
    return [part for part in turn.reading.parts if part.read_by and not host.endswith(part.read_by)]


@lru_cache(maxsize=32)
def _fingerprints(prompt: str) -> str:
    return " ".join(f"{crc32(line.encode()) & 0xFFFF:x}" for line in prompt.split("\n", _LINES)[:_LINES])
