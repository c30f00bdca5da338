"""A conversation that goes on under its id and prompt with only the last message left."""

from ..core.records.finding import Report
from ..core.records.turn import Turn, TurnRecord
from ..core.texts.wording import ours, worded
from .base import Context, Detector

_KEY = "history"


class HistoryLost(Detector):
    name = "history_lost"
    priority = 40

    def on_request(self, turn: Turn, context: Context) -> None:
        record, reading, previous = turn.record, turn.reading, context.previous
        if record.role != "main" or reading.trigger != "human" or turn.call.prompt_unknown:
            return
        if any(message.role == "assistant" for message in turn.call.messages):
            context.state["seen"] = True
            context.resolve(_KEY)
            return
        # Some programs never send a history, so with no profile there must have been one to lose.
        had_history = context.state.get("seen") or (
            not reading.general and previous and previous.reply is not None and not previous.error
        )
        if (
            previous is None
            or not had_history
            or record.link not in ("session id", "retry")
            or record.sketch == previous.sketch
        ):
            return
        if _is_meant(turn, previous):
            context.state["seen"] = False
            return
        empty = " after an empty reply" if previous.reply == "" and not previous.calls else ""
        cause = worded(", the first on {}", record.model) if "model" in record.marks else ours(empty)
        report = Report(
            kind="history_lost",
            verdict=worded(
                "The conversation's history vanished on turn {}{}: "
                "{:,} → {:,} messages under the same session id, with no summary.",
                record.number,
                cause,
                previous.messages,
                record.messages,
            ),
            mend=ours(
                "Resume from the saved transcript, and check how the harness treats empty replies and fallbacks."
            ),
            evidence={"messages_before": previous.messages, "messages_after": record.messages},
        )
        context.open(_KEY, report)


def _is_meant(turn: Turn, previous: TurnRecord) -> bool:
    """Whether a compaction or the person may have dropped the history."""
    record, reading = turn.record, turn.reading
    if reading.summary:
        return True
    # The same message again after an error cannot be the start of a new conversation.
    if record.link == "retry":
        return False
    if reading.reset or reading.after_reset:
        return True
    if reading.said.startswith(reading.reset_commands) or previous.said.startswith(reading.reset_commands):
        return True
    was_answered = bool(previous.reply or previous.calls) and not previous.has_failed
    return reading.can_rewind and was_answered and record.harness == reading.harness
