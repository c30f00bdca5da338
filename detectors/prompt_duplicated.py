"""The prompt, or a large part of it, sent more than once within one request."""

from functools import lru_cache

from ..core.records.finding import Report
from ..core.records.turn import Turn
from ..core.texts.text import clip, sentences
from ..core.texts.tokens import estimate
from ..core.texts.wording import ours, worded
from .base import Context, Detector

_KEY = "duplicate"
_LARGE = 1200
"""Harnesses repeat up to about 600 characters of their own."""
_LEAST = 60


class PromptDuplicated(Detector):
    name = "prompt_duplicated"
    priority = 20

    def on_request(self, turn: Turn, context: Context) -> None:
        if turn.record.role != "main":
            return
        general = turn.reading.general
        # A known harness restates its own notices inside the history by design.
        texts = [text for _, text in turn.call.privileged()] if general else turn.call.leading()
        # So does the digest that it adds to a file which it cuts.
        for cut in (part.text for part in turn.reading.anchors if part.cut):
            texts = [text.replace(cut, "") for text in texts]
        anchors = tuple(part.text for part in turn.reading.anchors if part.role != "user" and not part.cut)
        repeated, copies = _repeat(tuple(turn.reading.lasting(texts)), anchors, general)
        if not repeated:
            context.resolve(_KEY)
            return
        wasted = estimate(repeated) * (copies - 1)
        report = Report(
            kind="prompt_duplicated",
            verdict=worded(
                "{:,} characters of the system prompt are sent {} times "
                "on turn {}, which wastes about {:,} tokens a call.",
                len(repeated),
                copies,
                turn.record.number,
                wasted,
            ),
            mend=ours("Add the prompt in one place only, and do not append it to a history that already holds it."),
            detail=f"The repeated text starts: {clip(repeated, 300)}",
            evidence={"copies": copies, "wasted_tokens": wasted, "excerpt": clip(repeated, 600)},
        )
        context.open(_KEY, report)


@lru_cache(maxsize=32)
def _repeat(texts: tuple[str, ...], anchors: tuple[str, ...], general: bool) -> tuple[str, int]:
    """The longest run of sentences that stands twice, if it is large enough to matter, and how often it stands."""
    units = sentences("\n".join(texts))
    run = list(dict.fromkeys(_longest_run(units)))
    size = sum(len(unit.encode()) for unit in run)
    if size < _LEAST:
        return "", 0
    operators = {unit for text in anchors for unit in sentences(text)}
    share = sum(len(unit) for unit in run if unit in operators) / max(sum(map(len, operators)), 1)
    # With no profile, two retrieved passages may be the same one, so size alone does not count there.
    opening = bool(anchors) and set(sentences(anchors[0])) <= set(run)
    if (share >= 0.8 and (opening or len(run) > 1)) or (size >= _LARGE and (not general or opening or share >= 0.3)):
        return "\n".join(run), units.count(max(run, key=len))
    return "", 0


def _longest_run(units: list[str]) -> list[str]:
    first: dict[str, int] = {}
    best, best_size, at = (0, 0), 0, 0
    while at < len(units):
        earlier, length = first.setdefault(units[at], at), 0
        while earlier + length < at and at + length < len(units) and units[earlier + length] == units[at + length]:
            length += 1
        if (size := sum(map(len, units[at : at + length]))) > best_size:
            best, best_size = (at, at + length), size
        at += max(length, 1)
    return units[best[0] : best[1]]
