"""The two ways in which a transcript keeps what was sent beside the conversation."""

from dataclasses import dataclass

from cachetools import LRUCache

from .conversation import Conversation, Json, blocks_of, encode

_RECENT_REQUESTS = 16
_NOT_RECORDED = encode({"role": "user", "content": "(not in the transcript)"})


@dataclass
class Prompt:
    fields: bytes
    """`system` and `tools`, as the last members of a body."""


def _fields(system: object, tools: object) -> bytes:
    """Tools that the record leaves out are unknown, which an empty list would deny."""
    return b',"system":' + encode(system or []) + (b"" if tools is None else b',"tools":' + encode(tools))


class Requests:
    """`api-request` records. Each names its shape and its messages by hash, and may build on an earlier one."""

    def __init__(self, conversation: Conversation) -> None:
        self._conversation = conversation
        self._shapes: dict[str, Prompt] = {}
        self._blobs: dict[str, bytes] = {}
        self._histories: LRUCache[str, list[bytes]] = LRUCache(_RECENT_REQUESTS)
        self._latest: list[bytes] = []

    def add_shape(self, record: Json) -> None:
        self._shapes[record["shapeHash"]] = Prompt(_fields(record["shape"]["system"], record["shape"].get("tools", [])))

    def add_blob(self, record: Json) -> None:
        message = record["message"]
        self._blobs[record["hash"]] = encode({"role": message["role"], **message})

    def prompt(self, record: Json) -> Prompt | None:
        return self._shapes.get(record["shapeHash"])

    def history(self, record: Json) -> tuple[list[bytes], bool]:
        """The messages, and whether all were found."""
        keep = record.get("keep", 0)
        base = self._histories.get(record["base"], []) if "base" in record else self._latest
        history = base[:keep] if len(base) >= keep else [_NOT_RECORDED]
        history += self._messages(record["tail"], history)
        self._latest = self._histories[record["id"]] = history
        return history, _NOT_RECORDED not in history

    def _messages(self, names: list[str], before: list[bytes]) -> list[bytes]:
        found = [self._blobs.get(name) or self._conversation.find(name) or _NOT_RECORDED for name in names]
        reply = self._conversation.reply
        if reply is None or found.count(_NOT_RECORDED) != 1:
            return found
        # A tool's input may be hashed in another spelling than its row has. Then only the latest reply is missing.
        at = found.index(_NOT_RECORDED)
        later = found[at + 1 :]
        if (before or at) and later and _is_from("user", later[0]) and not any(_is_from("assistant", m) for m in later):
            found[at] = self._blobs[names[at]] = reply.as_sent()
        return found


def _is_from(role: str, message: bytes) -> bool:
    return message.startswith(b'{"role":"%b"' % role.encode())


class Snapshots:
    """`prompt_snapshot` attachments. Claude Code sends the one that it recorded until the next compaction."""

    def __init__(self) -> None:
        self._prompt: Prompt | None = None
        self._text = ""
        self._version = ""

    def add(self, row: Json) -> None:
        snapshot = row["attachment"]
        text = "\n\n".join(snapshot["systemPrompt"])
        system = [{"type": "text", "text": part} for part in (snapshot.get("cliPrefix"), text) if part]
        fields = _fields(system, snapshot.get("tools"))
        if self._prompt and text == self._text:
            # It is written again after the first reply, now with the identity line and tools which that call had.
            self._prompt.fields = fields
        else:
            self._prompt = Prompt(fields)
        self._text, self._version = text, row.get("version", "")

    def clear(self) -> None:
        self._prompt = None

    def in_effect(self, row: Json) -> Prompt | None:
        """An older release that resumes the session may know nothing of snapshots."""
        return self._prompt if _release(row.get("version", "")) >= _release(self._version) else None


def _release(version: str) -> list[int]:
    return [int(part) for part in version.split(".") if part.isdecimal()]


def reminders(row: Json) -> list[Json]:
    """The text that an attachment added to the conversation."""
    if "rendered" in row:
        return [block for part in row["rendered"] for block in blocks_of(part["content"])]
    if row["attachment"]["type"] != "instructions":
        return []
    files = (f"Contents of {file['path']}:\n\n{file['content']}" for file in row["attachment"]["files"])
    return blocks_of("<system-reminder>\n# claudeMd\n{}\n</system-reminder>".format("\n\n".join(files)))
