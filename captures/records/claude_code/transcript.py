"""Rebuilds the calls of one transcript: a session's, a subagent's, or that of its compactions.

The best that a release wrote is used: the request's own record, else a snapshot of the prompt with the rows so far,
else the rows alone.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ....core.bodies.digest import short_id
from ....core.records.exchange import Headers
from ...entry import Entry, as_status, as_time
from ..base import RecordReader
from .conversation import Conversation, Json, Message, blocks_of, encode
from .headers import URL, headers
from .prompts import Prompt, Requests, Snapshots, reminders

VIA = "Claude Code's transcript"
_SWITCH = "OTEL_LOG_RAW_API_BODIES=file:FOLDER, or the proxy, would show it."
NO_PROMPT = (
    f"Claude Code left the system prompt out of this transcript, as older releases do. Upgrade it, or else {_SWITCH}"
)
PART_MISSING = (
    f"Claude Code's transcript lacks a record that the request refers to, so its prompt is not whole. {_SWITCH}"
)
SIDE_CALL = f"Claude Code's transcript keeps no prompt for a compaction or other side call. {_SWITCH}"

_OPENING_TYPES = ("queue-operation", "file-history-snapshot", "permission-mode", "last-prompt", "atis-latch")
_NO_MODEL = "<synthetic>"


@dataclass(kw_only=True)
class _Call:
    name: str
    index: int
    started: float
    headers: Headers
    options: Json
    prompt: Prompt | None
    history: list[bytes]
    unseen: str = ""
    status: int | None = None
    ended: float | None = None
    reply: Json = field(default_factory=dict)

    def entry(self) -> Entry:
        options = encode({**self.options, "stream": True})[:-1]
        prompt = self.prompt.fields if self.prompt else b""
        return Entry(
            id=short_id(VIA, self.name),
            via=VIA,
            index=self.index,
            url=URL,
            headers=self.headers,
            body=b"".join((options, b',"messages":[', b",".join(self.history), b"]", prompt, b"}")),
            unseen=self.unseen,
            started=self.started,
            ended=self.ended,
            status=self.status,
            reply=encode(self.reply) if self.reply else b"",
        )


class Transcript(RecordReader):
    def __init__(self, path: Path) -> None:
        super().__init__(path)
        self._conversation = Conversation()
        self._requests = Requests(self._conversation)
        self._snapshots = Snapshots()
        self._open: dict[str, _Call] = {}
        self._given: set[str] = set()
        self._entrypoint = "cli"
        self._created: float | None = None
        self._asked: float | None = None
        self._side_call: Json | None = None

    @staticmethod
    def fits(record: Json) -> bool:
        kind = record.get("type")
        if not isinstance(kind, str):
            return False
        if kind in _OPENING_TYPES or kind.startswith("api-request"):
            return True
        return (
            "leafUuid" in record
            or record.keys() >= {"isSidechain", "uuid"}
            or record.keys() == {"type", "mode", "sessionId"}
        )

    def take(self, record: Json, index: int) -> Iterable[Entry]:
        self._entrypoint = record.get("entrypoint") or self._entrypoint
        self._created = self._created or as_time(record.get("timestamp"))
        match record.get("type"):
            case "api-request-shape":
                self._requests.add_shape(record)
            case "api-request-blob":
                self._requests.add_blob(record)
            case "api-request":
                return self._begin(self._recorded_call(record, index))
            case "assistant":
                return self._assistant(record, index)
            case "user" if self._side_call is not None:
                return [self._side_entry(self._side_call, record, index)]
            case "user":
                self._conversation.add_user(record)
                self._asked = as_time(record.get("timestamp"))
            case "attachment":
                self._attachment(record)
            case "system":
                self._system(record)
        return ()

    def waiting(self) -> Iterator[Entry]:
        return (call.entry() for call in self._open.values())

    def _begin(self, call: _Call) -> list[Entry]:
        """Gives the calls that are over. A reply may be written late, so one with none waits for a later reply."""
        if call.name in self._given or call.name in self._open:
            return []
        calls = list(self._open.values())
        while calls and calls[-1].status is None:
            calls.pop()
        for over in calls:
            self._given.add(over.name)
            del self._open[over.name]
        self._open[call.name] = call
        return [over.entry() for over in calls]

    def _recorded_call(self, record: Json, index: int) -> _Call:
        prompt = self._requests.prompt(record)
        history, is_whole = self._requests.history(record)
        return _Call(
            name=str(record["id"]),
            index=index,
            started=_time(record),
            headers=self._headers(record, record.get("querySource") or ""),
            # The history is whole even where the server kept it, so the call must not read as a continuation.
            options={name: value for name, value in record["params"].items() if name not in ("betas", "thread")},
            prompt=prompt,
            history=history,
            unseen="" if prompt and is_whole else PART_MISSING,
        )

    def _assistant(self, row: Json, index: int) -> list[Entry]:
        message, over = row["message"], []
        if row.get("isApiErrorMessage"):
            self._failed(row.get("apiErrorStatus"))
            self._conversation.passed(row)
            return []
        name = str(row.get("requestRef") or message.get("id"))
        if name not in self._open and name not in self._given and self._shows_a_call(row):
            over = self._begin(self._implied_call(name, row, index))
        self._conversation.add_reply(row)
        if call := self._open.get(name):
            content = [*call.reply.get("content", ()), *blocks_of(message["content"])]
            call.reply = {"id": message.get("id"), **message, "content": content}
            call.status, call.ended = 200, as_time(row.get("timestamp"))
        return over

    def _shows_a_call(self, row: Json) -> bool:
        """A fork begins with a copy of its parent's rows, whose calls are in the parent's file."""
        if row["message"].get("model") == _NO_MODEL:
            return False
        if row.get("requestSessionId", row["sessionId"]) != row["sessionId"] or "forkedFrom" in row:
            return False
        return _time(row) >= (self._created or 0)

    def _implied_call(self, name: str, row: Json, index: int) -> _Call:
        prompt = self._snapshots.in_effect(row)
        unseen = "" if prompt else NO_PROMPT
        if prompt and not self._conversation.is_whole:
            unseen = PART_MISSING
        return _Call(
            name=name,
            index=index,
            started=min(self._asked or _time(row), _time(row)),
            headers=self._headers(row, "" if row.get("isSidechain") else "sdk"),
            options={"model": row["message"].get("model")},
            prompt=prompt,
            history=self._conversation.history(),
            unseen=unseen,
        )

    def _side_entry(self, sent: Json, row: Json, index: int) -> Entry:
        """Of such a call, only the last message is kept."""
        self._side_call = None
        call = _Call(
            name=row["uuid"],
            index=index,
            started=_time(row),
            headers=self._headers(row, "compact" if sent.get("source") == "compact" else "auxiliary", own_file=True),
            options={"model": sent["sent"].get("model")},
            prompt=None,
            history=[Message("user", None, blocks=blocks_of(row["message"]["content"])).as_sent()],
            unseen=SIDE_CALL,
        )
        return call.entry()

    def _attachment(self, row: Json) -> None:
        attachment = row["attachment"]
        if attachment["type"] == "prompt_snapshot":
            self._snapshots.add(row)
        elif attachment["type"] == "model_call":
            self._side_call = attachment if "sent" in attachment else None
        elif blocks := reminders(row):
            self._conversation.add_reminders(blocks, row.get("renderedRole", "user"))
        self._conversation.passed(row)

    def _system(self, row: Json) -> None:
        if row.get("subtype") == "compact_boundary":
            self._conversation.compact()
            self._snapshots.clear()
        elif row.get("subtype") == "api_error":
            self._failed(row["error"].get("status"))
        self._conversation.passed(row)

    def _failed(self, status: Any) -> None:
        latest = next(reversed(self._open.values()), None)
        if latest and latest.status is None:
            latest.status = as_status(status)

    def _headers(self, record: Json, source: str, *, own_file: bool = False) -> Headers:
        subagent = record.get("agentId") or ("subagent" if record.get("isSidechain") else "")
        return headers(
            version=record.get("version", ""),
            entrypoint=self._entrypoint,
            session=record["sessionId"],
            source=source,
            subagent="" if own_file else subagent,
        )


def _time(record: Json) -> float:
    time = as_time(record["timestamp"])
    if time is None:
        raise ValueError("no time")
    return time
