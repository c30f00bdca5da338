"""Whether the wire shows that a step happened. A harness may take a command and do nothing."""

import re
from collections.abc import Callable
from typing import NamedTuple

from ..core.records.call import Call
from ..core.records.turn import TurnRecord
from .plan import MESSAGE_MARK, REPLY_MARK, SUMMARY_MARK, StepName

_MARK = re.compile(rf"(?:{MESSAGE_MARK}|{REPLY_MARK})\d+|{SUMMARY_MARK}")


class Seen(NamedTuple):
    record: TurnRecord
    call: Call

    @property
    def marks(self) -> set[str]:
        """Of our messages, replies and summaries, those that the request holds."""
        texts = (block.text for message in self.call.messages for block in message.blocks)
        return {mark for text in (*self.call.system, *texts) for mark in _MARK.findall(text)}


def _has_history(turn: Seen, earlier: list[Seen]) -> bool:
    """The server may keep it. A warm-up just before the turn is no history."""
    if turn.record.link == "explicit link" and turn.record.number > 1:
        return True
    return SUMMARY_MARK in turn.marks or any(turn.marks & before.marks for before in earlier)


def _is_compacted(turn: Seen, earlier: list[Seen]) -> bool:
    return "compaction" in turn.record.marks or SUMMARY_MARK in turn.marks - earlier[-1].marks


_SHOWN_BY: dict[StepName, tuple[Callable[[Seen, list[Seen]], bool], str]] = {
    "first": (lambda turn, earlier: True, ""),
    "resume": (_has_history, "the next call held none of the earlier conversation"),
    "compact": (_is_compacted, "no call held a summary in place of the history"),
    "clear": (lambda turn, earlier: not _has_history(turn, earlier), "the next call still held the conversation"),
    "model": (lambda turn, earlier: turn.call.model != earlier[-1].call.model, "the next call was to the same model"),
    "heartbeat": (lambda turn, earlier: turn.record.kind == "heartbeat", "no call was a heartbeat"),
}


def showing(name: StepName, turns: list[Seen], earlier: list[Seen]) -> tuple[list[Seen], str]:
    """The turns on which the step is judged, from the first that shows it. With none, also the reason.

    `earlier` are the main turns of the steps before.
    """
    main = [turn for turn in turns if turn.record.role == "main"]
    if not main:
        return [], "it made no call of the agent's own"
    if name == "subagent":
        was_started = any(turn.record.role == "subagent" for turn in turns)
        return (
            ([turn for turn in turns if turn.record.role != "side"], "")
            if was_started
            else ([], "no subagent made a call")
        )
    shows, otherwise = _SHOWN_BY[name]
    first = next((index for index, turn in enumerate(main) if shows(turn, earlier)), None)
    return ([], otherwise) if first is None else (main[first:], "")
