"""Puts a transcript's rows together into the messages that they were sent as."""

import hashlib
import json
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import msgspec

from ...entry import as_bytes

type Json = dict[str, Any]


def encode(value: Any, *, sort: bool = False) -> bytes:
    try:
        return msgspec.json.encode(value, order="sorted" if sort else None)
    except UnicodeEncodeError:  # Long output is cut in the middle of an emoji.
        return as_bytes(json.dumps(value, ensure_ascii=False, separators=(",", ":"), sort_keys=sort))


def blocks_of(content: Any) -> list[Json]:
    if isinstance(content, str):
        return [{"type": "text", "text": content}]
    return [block for block in content if isinstance(block, dict)]


@dataclass(eq=False, slots=True)
class Message:
    role: str
    before: "Message | None" = field(repr=False)
    reply_id: str = ""
    blocks: list[Json] = field(default_factory=list)
    reminders: list[Json] = field(default_factory=list)
    """What Claude Code put in this message, beside what was said."""
    notices: list[Json] = field(default_factory=list)
    """What it put in a system message after this one."""
    encoded: bytes = b""

    def has_results(self) -> bool:
        return bool(self.blocks) and self.blocks[0].get("type") == "tool_result"

    def as_sent(self) -> bytes:
        if not self.encoded:
            content = self.blocks + self.reminders if self.has_results() else self.reminders + self.blocks
            self.encoded = encode({"role": self.role, "content": content})
            if self.notices:
                self.encoded += b"," + encode({"role": "system", "content": self.notices})
        return self.encoded


class Conversation:
    def __init__(self) -> None:
        self.last: Message | None = None
        self.reply: Message | None = None
        """The latest. Its rows may have results between them, since tools start while the model still writes."""
        self.is_whole = True
        """False once a row's parent is missing: the lost row may have held a rule file."""
        self._by_row: dict[str, Message | None] = {}
        self._by_hash: dict[str, bytes] = {}
        self._by_older_hash: dict[str, bytes] = {}
        self._unhashed: dict[Message, None] = {}

    def add_user(self, row: Json) -> None:
        blocks = blocks_of(row["message"]["content"])
        is_result = any(block.get("type") == "tool_result" for block in blocks)
        if not is_result:
            self._go_back_to(row.get("parentUuid"))
        message = self._users_message()
        message.blocks += blocks
        self._unhashed[message] = None
        self.passed(row)

    def add_reply(self, row: Json) -> None:
        name, blocks = str(row["message"].get("id")), blocks_of(row["message"]["content"])
        if self.reply is None or self.reply.reply_id != name:
            self.last = self.reply = Message("assistant", self.last, name)
        self.reply.blocks += blocks
        self.reply.encoded = b""
        self._unhashed[self.reply] = None
        self.passed(row)

    def add_reminders(self, blocks: list[Json], role: str) -> None:
        message = self._users_message()
        (message.notices if role == "system" else message.reminders).extend(blocks)

    def passed(self, row: Json) -> None:
        if row.get("parentUuid") and row["parentUuid"] not in self._by_row:
            self.is_whole = False
        self._by_row[row.get("uuid", "")] = self.last

    def compact(self) -> None:
        """The latest messages may be kept through a compaction, so only those before the one before are let go."""
        self._hash()
        self._by_older_hash, self._by_hash = self._by_hash, {}
        self._by_row = dict.fromkeys(self._by_row)
        self.last = self.reply = None
        self.is_whole = True

    def history(self) -> list[bytes]:
        found, message = [], self.last
        while message:
            found.append(message.as_sent())
            message = message.before
        return found[::-1]

    def find(self, name: str) -> bytes | None:
        """A request names its messages by hash. One that the rows already spell out is not written again."""
        self._hash()
        return self._by_hash.get(name) or self._by_older_hash.get(name)

    def _go_back_to(self, parent: Any) -> None:
        """A person can rewind, and go on from an earlier reply."""
        earlier = self._by_row.get(parent)
        if earlier and earlier is not self.last:
            self.last, self.reply = earlier, None

    def _users_message(self) -> Message:
        if self.last is None or self.last.role != "user":
            self.last = Message("user", self.last)
        self.last.encoded = b""
        return self.last

    def _hash(self) -> None:
        for message in self._unhashed:
            for content in _spellings(message):
                name = hashlib.sha256(encode({"role": message.role, "content": content}, sort=True)).hexdigest()
                self._by_hash[name] = encode({"role": message.role, "content": content})
        self._unhashed.clear()


def _spellings(message: Message) -> Iterator[list[Json]]:
    """A system message or a failed call may have stood between rows that are joined here."""
    yield message.blocks
    if message.role != "user" or len(message.blocks) == 1:
        return
    results = [block for block in message.blocks if block.get("type") == "tool_result"]
    if 0 < len(results) < len(message.blocks):
        yield results
    yield from ([block] for block in message.blocks if block.get("type") != "tool_result")
