"""Codex's rollout files. They list each item of the history as it is added, the prompt's among them."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from ...core.bodies.digest import short_id
from ...core.harnesses.codex import Codex
from ...core.records.exchange import Headers
from ..entry import Entry, as_bytes, as_text
from .base import Place, RecordReader, home, time_of

VIA = "Codex's rollout"
_NOT_SENT = "internal_chat_message_metadata_passthrough"

type Item = dict[str, Any]


class Rollout(RecordReader):
    def __init__(self, path: Path) -> None:
        super().__init__(path)
        self._session = self._model = self._instructions = ""
        self._headers: Headers = []
        self._history: list[bytes] = []
        self._opening: list[bytes] = []
        """What came before the first message of a person."""
        self._call: Entry | None = None
        """The call that the latest items ask for, with no body yet."""
        self._is_a_persons = False
        self._output: list[Item] = []

    @staticmethod
    def fits(record: dict[str, Any]) -> bool:
        return record.get("type") == "session_meta" and isinstance(record.get("payload"), dict)

    def take(self, record: dict[str, Any], index: int) -> Iterator[Entry]:
        payload, time = record["payload"], time_of(record["timestamp"])
        match record["type"], payload.get("type"):
            # A fork goes on with a copy of its parent's records, this one included.
            case "session_meta", _ if not self._session:
                self._begin(payload)
            case "turn_context", _:
                self._model = str(payload.get("model") or "")
            case "response_item", _ if _is_output(payload):
                self._output.append(_as_sent(payload))
            case "response_item", _:
                yield from self._answered(time)
                self._add(payload, index, time)
            case "token_usage_record", _:
                yield from self._answered(time, payload.get("response_id"), payload.get("usage"))
            case "event_msg", "token_count":
                yield from self._answered(time, usage=(payload.get("info") or {}).get("last_token_usage"))
            case "event_msg", "task_started" | "task_complete" | "turn_aborted":
                yield from self._answered(time)
                yield from self.waiting()
                self._call = None
            case "compacted", _:
                self._compact(payload)

    def waiting(self) -> list[Entry]:
        # A tool's result may be the last thing in a run that was stopped, so only a reply shows that it was sent.
        if self._call and self._output:
            return [replace(self._request(self._call), status=200, reply=as_bytes({"output": self._output}))]
        return [self._request(self._call)] if self._call and self._is_a_persons else []

    def _begin(self, meta: Item) -> None:
        self._session = str(meta["id"])
        self._instructions = str((meta.get("base_instructions") or {}).get("text") or "")
        thread = {"session_id": meta.get("session_id") or self._session, "thread_id": self._session}
        match meta.get("source"):
            case {"subagent": {"thread_spawn": {"parent_thread_id": parent}}}:
                thread["parent_thread_id"] = parent
            case {"subagent": _}:
                thread["thread_source"] = "subagent"
        client = f"codex/{meta.get('cli_version')}"
        self._headers = [("user-agent", as_text(client)), ("x-codex-turn-metadata", as_text(thread))]

    def _add(self, item: Item, index: int, time: float) -> None:
        texts = _texts(item)
        if item.get("role") == "developer" and texts == [self._instructions]:
            self._instructions = ""  # Newer models get it as a message.
        is_a_persons = item.get("role") == "user" and (not texts or any(map(Codex().unwrap, texts)))
        if is_a_persons and not self._opening:
            self._opening = list(self._history)
        self._history.append(as_bytes(_as_sent(item)))
        is_asking = is_a_persons or item["type"].endswith("_output") or item["type"] == "agent_message"
        if is_asking and self._call is None:
            # By the item's own id where it has one, so that a fork's copy of a call is the same call.
            name = short_id(VIA, item.get("id") or f"{self._session} {index}")
            self._call = Entry(id=name, url="/v1/responses", headers=self._headers, via=VIA, index=index)
            self._is_a_persons = is_a_persons
        if self._call:
            self._call.started = time

    def _compact(self, compaction: Item) -> None:
        self._output = []  # The summary, which answers a call that is not recorded.
        if (kept := compaction.get("replacement_history")) is not None:
            self._history = [as_bytes(_as_sent(item)) for item in kept]
        else:
            summary = {"type": "message", "role": "user", "content": compaction["message"]}
            self._history = [*self._opening, as_bytes(summary)]

    def _request(self, call: Entry) -> Entry:
        start = as_bytes({"model": self._model, "instructions": self._instructions})[:-1]
        return replace(call, body=b'%b,"input":[%b]}' % (start, b",".join(self._history)), session=self._session)

    def _answered(self, time: float, reply_id: Any = None, usage: Any = None) -> Iterator[Entry]:
        if not self._output:
            return
        if self._call:
            reply = {"id": reply_id or "", "status": "completed", "output": self._output, "usage": _usage(usage or {})}
            yield replace(self._request(self._call), status=200, reply=as_bytes(reply), ended=time)
        self._history += map(as_bytes, self._output)
        self._call, self._output = None, []


def _is_output(item: Item) -> bool:
    return item.get("role") == "assistant" or item["type"] == "reasoning" or item["type"].endswith("_call")


def _as_sent(item: Item) -> Item:
    return {name: value for name, value in item.items() if name != _NOT_SENT}


def _texts(item: Item) -> list[str]:
    content = item.get("content")
    return [part["text"] for part in content if "text" in part] if isinstance(content, list) else []


def _usage(counts: Item) -> Item:
    usage = {name: counts[name] for name in ("input_tokens", "output_tokens") if name in counts}
    return usage | {"input_tokens_details": {"cached_tokens": counts.get("cached_input_tokens", 0)}}


ROLLOUTS = Place(
    title="Codex's rollouts",
    folder=partial(home, variable="CODEX_HOME", usual=".codex"),
    patterns=("sessions/*/*/*/rollout-*.jsonl*", "sessions/rollout-*.jsonl*", "archived_sessions/rollout-*.jsonl*"),
)
READERS = (Rollout,)
PLACES = (ROLLOUTS,)
