"""OpenClaw's payload log and cache trace, which have the whole prompt however long it is."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from ...entry import Entry, as_bytes, as_time, is_call
from .. import pi_messages
from ..base import RecordReader
from ..pi_messages import Message
from .calls import Earlier, Record, as_messages, as_prompt, began, is_cut, is_whole

_NO_SYSTEM = (
    "OpenClaw's cache trace was told to leave out the prompt. Start OpenClaw with OPENCLAW_CACHE_TRACE_SYSTEM=1."
)
_PUSHED_OUT = (
    "OpenClaw's payload log cuts a long request before its prompt. "
    "Start OpenClaw with OPENCLAW_CACHE_TRACE=1 to record it."
)


def _stage(record: Record) -> str:
    is_openclaws = "ts" in record and not record.keys().isdisjoint(("runId", "sessionId", "sessionKey"))
    return str(record.get("stage")) if is_openclaws else ""


class PayloadLog(RecordReader):
    """Each request as it was sent, up to a limit, and no reply."""

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        self._earlier = Earlier()

    @staticmethod
    def fits(record: dict[str, Any]) -> bool:
        return _stage(record) == "usage" or (_stage(record) == "request" and is_call(record.get("payload")))

    def take(self, record: dict[str, Any], index: int) -> Iterator[Entry]:
        if record["stage"] != "request":
            return
        payload, unseen = dict(record["payload"]), ""
        if is_cut(payload.get("system")):
            payload["system"], unseen = self._earlier.without_prompt(record, _PUSHED_OUT)
        else:
            self._earlier.note_prompt(record, _text_of(payload.get("system")))
        whole = as_messages(payload["messages"])
        if missing := len(payload["messages"]) - len(whole):
            payload["messages"] = [*whole, {"role": "user", "content": f"[{missing} more messages were not recorded]"}]
        sent = {name: value for name, value in payload.items() if name == "messages" or not is_cut(value)}
        yield replace(began(record, index, "OpenClaw's payload log"), body=as_bytes(sent), unseen=unseen)


def _text_of(system: Any) -> str:
    return "\n".join(block["text"] for block in system) if isinstance(system, list) else str(system)


class CacheTrace(RecordReader):
    """A call's reply is in the history of the run's next call, or in the one at the run's end."""

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        self._earlier = Earlier()
        # Each by session, since sessions run side by side.
        self._loaded: dict[str, Record] = {}
        self._open: dict[str, Entry] = {}

    @staticmethod
    def fits(record: dict[str, Any]) -> bool:
        return _stage(record).startswith(("session:", "prompt:", "stream:", "cache:"))

    def take(self, record: dict[str, Any], index: int) -> Iterator[Entry]:
        session = str(record.get("sessionId"))
        match record["stage"]:
            case "session:loaded":
                self._loaded[session] = {"system": record.get("system")}
                if session in self._open:
                    yield self._open.pop(session)
            case "prompt:before":
                self._loaded.setdefault(session, {})["prompt"] = record.get("prompt")
            case "stream:context":
                call = self._call(self._loaded.get(session, {}) | record, index)
                yield from self._close(session, record)
                self._open[session] = call
            case "session:after":
                self._loaded.pop(session, None)
                yield from self._close(session, record)

    def waiting(self) -> list[Entry]:
        return list(self._open.values())

    def _call(self, record: Record, index: int) -> Entry:
        system, unseen = as_prompt(record.get("system")), ""
        if system is None:
            system, unseen = self._earlier.without_prompt(record, _NO_SYSTEM)
        else:
            self._earlier.note_prompt(record, system)
        messages = as_messages(record.get("messages"))
        if not is_whole(record.get("messages")):
            messages += _stand_ins(record)[len(messages) :]
        body = pi_messages.body(str(record.get("modelId") or ""), system, pi_messages.encoded(messages))
        return replace(began(record, index, "OpenClaw's cache trace"), body=body, unseen=unseen)

    def _close(self, session: str, record: Record) -> Iterator[Entry]:
        call = self._open.pop(session, None)
        if call is None:
            return
        replies = list(filter(pi_messages.is_reply, as_messages(record.get("messages"))))
        if replies and is_whole(record["messages"]) and _is_to(call, replies[-1]):
            call = replace(pi_messages.answered(call, replies[-1]), ended=as_time(record.get("ts")))
        yield call


def _is_to(call: Entry, reply: Message) -> bool:
    """A call that failed may have left no reply, and the last one is then an older call's."""
    made = as_time(reply.get("timestamp"))
    return made is None or made >= (call.started or 0)


def _stand_ins(record: Record) -> list[Message]:
    """With its messages cut or switched off, the trace still has their roles, and the one that began the run."""
    roles = [role for role in record.get("messageRoles") or ["user"] if isinstance(role, str)]
    messages = [{"role": role, "content": f"[message {at} was not recorded]"} for at, role in enumerate(roles, 1)]
    asked = [message for message in messages if message["role"] == "user"]
    if asked and record.get("prompt"):
        asked[-1]["content"] = record["prompt"]
    return messages
