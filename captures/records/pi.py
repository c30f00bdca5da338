"""pi's session files: a tree of entries, in which system messages set the prompt's sections and change them."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

from ...core.bodies.digest import short_id
from ..entry import Entry, as_bytes, as_time
from . import pi_messages
from .base import Place, RecordReader, home, time_of
from .pi_messages import Message

VIA = "pi's session file"
_UNSEEN = "Older releases of pi keep no prompt in their session files. Upgrade pi, or run it through the proxy."


@dataclass(frozen=True)
class _Prompt:
    text: str = ""
    texts: tuple[str, ...] = ()
    sections: dict[str, str | None] = field(default_factory=dict)
    tools: dict[str, bytes] = field(default_factory=dict)

    def after(self, message: Message) -> "_Prompt":
        before = _Prompt() if message.get("replace") else self
        removed = {tool["name"] for tool in message.get("toolsRemoved") or ()}
        tools = {name: tool for name, tool in before.tools.items() if name not in removed}
        for tool in message.get("toolsAdded") or ():
            tools[tool["name"]] = as_bytes({"name": tool["name"], "description": tool.get("description")})
        content = message.get("content") or ""
        texts = [content] if isinstance(content, str) else [block["text"] for block in content]
        sections = before.sections | (message.get("sections") or {})
        text = "\n\n".join(filter(None, [*before.texts, *texts, *sections.values()]))
        return _Prompt(text, (*before.texts, *texts), sections, tools)


@dataclass(frozen=True, eq=False, repr=False)
class _Node:
    """The conversation as it stands after one entry."""

    id: str = ""
    parent: "_Node | None" = None
    messages: tuple[bytes, ...] = ()
    prompt: _Prompt | None = None
    model: str = ""
    first_kept: str = ""
    """In a compaction, the oldest entry that it keeps."""
    call: Entry | None = None
    """The call that the entries since the last reply ask for, with no body yet."""

    def history(self, known: "_Node", its_history: list[bytes]) -> list[bytes]:
        """A call mostly goes on from the last one, whose history need not be gathered again."""
        newest_first: list[bytes] = []
        compaction = None
        node: _Node | None = self
        while node:
            if node is known and compaction is None:
                return [*its_history, *reversed(newest_first)]
            if not node.first_kept:
                newest_first += reversed(node.messages)
            elif compaction is None:
                compaction = node
            if compaction and node.id == compaction.first_kept:
                break
            node = node.parent
        return [*(compaction.messages if compaction else ()), *reversed(newest_first)]


class SessionFile(RecordReader):
    def __init__(self, path: Path) -> None:
        super().__init__(path)
        self._session = self._folder = ""
        self._nodes: dict[str, _Node] = {}
        self._last = _Node()
        self._gathered: tuple[_Node, list[bytes]] = self._last, []
        self._is_edited = False

    @staticmethod
    def fits(record: dict[str, Any]) -> bool:
        return record.get("type") == "session" and record.keys() >= {"id", "cwd", "timestamp"}

    def take(self, record: dict[str, Any], index: int) -> Iterator[Entry]:
        if record["type"] == "session":
            self._session, self._folder = str(record["id"]), str(record["cwd"])
            return
        parent = self._parent(record)
        node = replace(parent, id=str(record.get("id")), parent=parent, messages=(), first_kept="")
        message = _message(record)
        if record["type"] == "model_change":
            node = replace(node, model=str(record.get("modelId")))
        elif record["type"] == "compaction":
            prompt = _Prompt().after(record["systemMessage"]) if record.get("systemMessage") else node.prompt
            node = replace(node, prompt=prompt, first_kept=str(record.get("firstKeptEntryId") or node.id))
        self._is_edited |= record["type"] == "context_edit"
        if message.get("role") == "system":
            node = replace(node, prompt=(node.prompt or _Prompt()).after(message))
        elif pi_messages.is_reply(message):
            yield self._answered(parent, parent.call or self._began(record, index), record)
            node = replace(node, messages=tuple(pi_messages.encoded([message])), call=None)
        elif message:
            node = replace(node, messages=tuple(pi_messages.encoded([message])))
        if message.get("role") == "user":
            node = replace(node, call=node.call or self._began(record, index))
        self._nodes[node.id] = self._last = node

    def waiting(self) -> list[Entry]:
        return [self._request(self._last, self._last.call, self._last.model)] if self._last.call else []

    def _parent(self, record: dict[str, Any]) -> _Node:
        """The entry before stands in for one whose line is damaged. The first format had no tree at all."""
        if "parentId" in record and record["parentId"] is None:
            return _Node()
        return self._nodes.get(record.get("parentId", ""), self._last)

    def _began(self, record: dict[str, Any], index: int) -> Entry:
        started = time_of(record["timestamp"])
        # Not by the session, since a fork copies its parent's entries.
        name = short_id(VIA, record.get("id"), round(started * 1000))
        return Entry(id=name, url=pi_messages.URL, via=VIA, session=self._session, started=started, index=index)

    def _request(self, node: _Node, call: Entry, model: str) -> Entry:
        call = replace(call, headers=[("user-agent", "pi")])
        history = node.history(*self._gathered)
        self._gathered = node, history
        if node.prompt is None:
            body = pi_messages.body(model, f"<cwd>\n{self._folder}\n</cwd>", history)
            return replace(call, body=body, unseen=_UNSEEN)
        tools = b"[%b]" % b",".join(node.prompt.tools.values())
        return replace(call, body=pi_messages.body(model, node.prompt.text, history, tools))

    def _answered(self, node: _Node, call: Entry, record: dict[str, Any]) -> Entry:
        reply = record["message"]
        if self._is_edited:
            # Less was sent than the history here holds, and its count would look like a prompt that the server dropped.
            reply = reply | {"usage": None}
        request = self._request(node, call, str(reply.get("model") or node.model))
        started = as_time(reply.get("timestamp")) or call.started
        return replace(pi_messages.answered(request, reply), started=started, ended=as_time(record["timestamp"]))


def _message(record: dict[str, Any]) -> Message:
    match record["type"]:
        case "message":
            return dict(record["message"])
        case "custom_message":
            return {"role": "custom", "content": record["content"]}
        case "compaction":
            return {"role": "compactionSummary", "summary": record["summary"]}
        case "branch_summary":
            return {"role": "branchSummary", "summary": record["summary"]}
    return {}


SESSIONS = Place(
    title="pi's sessions",
    folder=partial(home, variable="PI_CODING_AGENT_DIR", usual=".pi/agent"),
    patterns=("sessions/*/*.jsonl",),
)
READERS = (SessionFile,)
PLACES = (SESSIONS,)
