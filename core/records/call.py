"""A decoded request and reply, the same for every API format."""

from dataclasses import dataclass, field
from typing import Any, Literal

from msgspec import Struct

PRIVILEGED = frozenset({"system", "developer"})

# The names of `other` blocks that stand for something which the server keeps.
COMPACTION = "compaction"
REFERENCE = "item_reference"


class Block(Struct, frozen=True, omit_defaults=True):
    kind: Literal["text", "thinking", "tool_call", "tool_result", "other"]
    text: str = ""
    """The words, a tool call's arguments as canonical JSON, a tool's result, or for `other` a digest of the block."""
    name: str = ""
    """The tool's name; for `other`, the format's own name for the block; for thinking, a digest of its signature."""


class ToolChange(Struct, frozen=True):
    action: Literal["add", "remove", "replace"]
    names: tuple[str, ...]


@dataclass(slots=True)
class Message:
    role: str
    """system, developer, user or assistant. Tool results are blocks of a user message."""
    blocks: tuple[Block, ...]
    name: str = ""
    memo: dict[str, Any] = field(default_factory=dict, compare=False, repr=False)
    """What readers have worked out. A message is decoded once and shared by every request that repeats it."""
    tool_changes: tuple[ToolChange, ...] = ()
    """What it does to the tools on offer, from here on."""

    @property
    def texts(self) -> list[str]:
        return [block.text for block in self.blocks if block.kind == "text"]


@dataclass(slots=True, kw_only=True)
class Call:
    api: str
    model: str = ""
    system: list[str] = field(default_factory=list)
    """Instructions sent apart from the history, a string per block."""
    messages: list[Message] = field(default_factory=list)
    tools: tuple[str, ...] = ()
    """Those in effect. A wire format gives the declared ones, and the history's changes are then applied."""
    declared_tools: tuple[str, ...] = ()
    headers: dict[str, str] = field(default_factory=dict)
    """With lower-case names."""
    options: dict[str, Any] = field(default_factory=dict)
    """The body's other top-level fields."""
    previous_id: str | None = None
    """The reply that this call continues, when the server keeps the history."""
    purpose: str | None = None
    """Set when the API itself marks a side call, such as a token count."""
    prompt_unknown: bool = False
    """The server holds instructions that never crossed the wire here."""
    conversation: str = ""
    """The server's id for a conversation whose history it keeps."""
    continues_thread: bool = False
    """The server keeps the system text and the tools too, and refuses a call that gives others."""
    cache: str = ""
    """The server's name for a stored prompt and start of a history. It is the id of the reply that made it."""
    host: str = ""
    tools_size: int = 0
    """The bytes of the tools' definitions."""

    def last_block(self, name: str) -> Block | None:
        """The history's last `other` block of this name."""
        blocks = (block for message in reversed(self.messages) for block in reversed(message.blocks))
        return next((block for block in blocks if block.kind == "other" and block.name == name), None)

    def privileged(self) -> list[tuple[str, str]]:
        """The role and text of all system and developer text, inside the history too."""
        inside = [(m.role, text) for m in self.messages if m.role in PRIVILEGED for text in m.texts]
        return [("system", text) for text in self.system] + inside

    def leading(self) -> list[str]:
        """The privileged text that stands before the conversation."""
        texts = list(self.system)
        for message in self.messages:
            if message.role not in PRIVILEGED:
                break
            texts += message.texts
        return texts


class Usage(Struct, frozen=True, kw_only=True):
    input: int | None = None
    """Cached tokens included. None when the reply does not say."""
    output: int | None = None
    cached: int | None = None


class Reply(Struct, kw_only=True):
    id: str = ""
    blocks: list[Block] = []
    usage: Usage = Usage()
    complete: bool = False
    error: str | None = None
    hit_limit: bool = False
    """It stopped at the limit on output tokens."""
    item_ids: list[str] = []
    """The ids by which a later history may refer to its parts."""

    @property
    def text(self) -> str:
        return "\n".join(block.text for block in self.blocks if block.kind == "text" and block.text)

    @property
    def tool_calls(self) -> list[Block]:
        return [block for block in self.blocks if block.kind == "tool_call"]

    def as_message(self) -> Message:
        return Message("assistant", tuple(self.blocks))
