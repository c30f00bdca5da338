"""OpenClaw's trajectory. It tells of each run's start and end, and the calls between are read from the last history."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from ....core.bodies import rawjson
from ...entry import Entry, as_time
from .. import pi_messages
from ..base import RecordReader
from ..pi_messages import Message
from .calls import Earlier, Record, as_messages, as_prompt, began, is_whole

VIA = "OpenClaw's trajectory"
_SCHEMA = "openclaw-trajectory"
_UNSEEN = (
    "OpenClaw's trajectory leaves out a prompt of over 32,768 characters. "
    "Start OpenClaw with OPENCLAW_CACHE_TRACE=1 to record it."
)


@dataclass(frozen=True)
class _Run:
    event: Record
    index: int
    system: str
    unseen: str
    history: list[bytes]
    """With the message that began the run."""
    is_history_whole: bool

    def call(self, step: int, history: list[bytes]) -> Entry:
        # The tools are left out: the trajectory cuts their list, and counts some that the model is not offered.
        body = pi_messages.body(str(self.event.get("modelId") or ""), self.system, history)
        return replace(began(self.event, self.index, VIA, step=step), body=body, unseen=self.unseen)


class Trajectory(RecordReader):
    """Takes the events themselves, or rows of the table that hold them."""

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        self._earlier = Earlier()
        # Each by session, since sessions run side by side.
        self._triggers: dict[str, str] = {}
        self._compiled: dict[str, Record] = {}
        self._runs: dict[str, _Run] = {}

    @staticmethod
    def fits(record: dict[str, Any]) -> bool:
        return record.get("traceSchema") == _SCHEMA or _SCHEMA in str(record.get("event_json", ""))[:200]

    def take(self, record: dict[str, Any], index: int) -> Iterator[Entry]:
        event = record.get("event_json", record)
        if isinstance(event, str):
            event = rawjson.loads(event.encode(errors="replace"))
        session = str(event.get("sessionId"))
        match event["type"]:
            case "session.started":
                self._triggers[session] = str(event["data"].get("trigger"))
            case "context.compiled":
                self._compiled[session] = event
            case "prompt.submitted":
                yield from self._unanswered(session)
                self._runs[session] = self._begin(event, index)
            case "model.completed":
                if session not in self._runs and session in self._compiled:
                    self._runs[session] = self._begin(self._compiled[session], index)
                # OpenClaw trims its oldest rows, so the run's start may be gone.
                if session in self._runs:
                    calls = self._calls(self._runs[session], event)
                    del self._runs[session]
                    yield from calls
            case "session.ended":
                self._triggers.pop(session, None)
                self._compiled.pop(session, None)
                yield from self._unanswered(session)

    def waiting(self) -> list[Entry]:
        return [run.call(0, run.history) for run in self._runs.values()]

    def _unanswered(self, session: str) -> Iterator[Entry]:
        if run := self._runs.pop(session, None):
            yield run.call(0, run.history)

    def _begin(self, event: Record, index: int) -> _Run:
        session = began(event, index, VIA).session
        compiled = self._compiled.pop(session, {})
        data = event["data"]
        if compiled and compiled.get("runId") == event.get("runId"):
            data = compiled["data"] | data  # An event that grew too large has dropped some of its fields.
        system, unseen = as_prompt(data.get("systemPrompt")), ""
        if system is None:
            system, unseen = self._earlier.without_prompt(event, _UNSEEN, self._triggers.get(session, ""))
        else:
            self._earlier.note_prompt(event, system)
        history = self._earlier.history(session, data.get("messages"))
        asked = pi_messages.encoded([{"role": "user", "content": data.get("prompt")}])
        return _Run(event, index, system, unseen, history + asked, is_whole(data.get("messages")))

    def _calls(self, run: _Run, completed: Record) -> list[Entry]:
        calls: list[Entry] = []
        history = list(run.history)
        for message in _added(run, completed["data"]):
            if pi_messages.is_reply(message):
                # Tokens that were counted for another history would look like a prompt that the server dropped.
                reply = message if run.is_history_whole else message | {"usage": None}
                call = pi_messages.answered(run.call(len(calls), history), reply)
                if calls:
                    call.started = as_time(message.get("timestamp")) or calls[-1].started
                calls.append(call)
            history += pi_messages.encoded([message])
        calls = calls or [run.call(0, run.history)]
        calls[-1].ended = as_time(completed.get("ts"))
        self._earlier.note_history(calls[0].session, history)
        return calls


def _added(run: _Run, outcome: Record) -> list[Message]:
    """The run's messages, from its first reply on."""
    snapshot = outcome.get("messagesSnapshot")
    messages, started = as_messages(snapshot), as_time(run.event["ts"]) or 0
    for at, message in enumerate(messages):
        if pi_messages.is_reply(message) and (as_time(message.get("timestamp")) or 0) >= started:
            return messages[at:]
    asked = [at for at, message in enumerate(messages) if message["role"] == "user"]
    if is_whole(snapshot) and asked:
        return messages[asked[-1] + 1 :]
    texts = outcome.get("assistantTexts")
    if isinstance(texts, list) and texts:
        return [{"role": "assistant", "content": texts[-1]}]
    return []
