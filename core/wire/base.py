"""What the wire formats share."""

import re
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from operator import itemgetter
from typing import Any, cast

from cachetools import LRUCache
from msgspec import Raw

from .. import limits
from ..bodies import rawjson
from ..bodies.digest import digest
from ..bodies.rawjson import Fields
from ..errors import DecodeError
from ..records.call import Block, Call, Message, Reply

type Json = dict[str, Any]


class WireFormat(ABC):
    """One model API."""

    name: str
    priority = 0
    """The lowest is tried first. The default is before the built-in ones."""
    paths: re.Pattern[str]
    """Searched in the URL's path. Only calls on these paths have their bodies kept."""

    prompt_fields: tuple[str, ...] = ()
    """The top-level fields that may hold the prompt. The guard adds to a prompt only in a format that names them."""

    @abstractmethod
    def fits(self, fields: Fields) -> bool:
        """Whether a body that was captured with no URL is in this format."""

    @abstractmethod
    def call(self, path: str, fields: Fields) -> Call: ...

    @abstractmethod
    def reply(self, events: Iterable[Json]) -> Reply:
        """Fold a stream's events. A reply that was not streamed is one event."""

    def with_block(self, body: bytes, text: str, role: str, index: int, *, apart: bool) -> bytes | None:
        """The body with one more block of instructions. None if the text must be joined to a block that is there.

        `index` counts the leading blocks, and `apart` asks for the field outside the history where there is a choice.
        """
        return None

    def error(self, message: str) -> Json:
        """The body with which this API refuses a request."""
        return {
            "error": {"message": message, "type": "invalid_request_error", "param": None, "code": "anchorwatch_loop"}
        }


AT_A_LIMIT = ("max_tokens", "model_context_window_exceeded")
"""The stop reasons with which Anthropic and Bedrock cut a reply."""

_NOT_CONTENT = ("cache_control", "id", "call_id", "tool_use_id", "status")
_DECODED_BUDGET = 16 * limits.MB
_DECODED_OVERHEAD = 1000
"""About what the objects of a decoded piece take beyond its text."""

_decoded: LRUCache[tuple[object, bytes], tuple[Any, int]] = LRUCache(_DECODED_BUDGET, getsizeof=itemgetter(1))
_decoded_lock = threading.Lock()


def decoded[T](raw: Raw, decode: Callable[[Any], T]) -> T:
    """Agents re-send their history on every call, so each distinct piece is decoded once."""
    key = decode, digest(raw)
    with _decoded_lock:
        if key in _decoded:
            return cast(T, _decoded[key][0])
    value = rawjson.loads(raw)
    text = bytes(raw)
    if text.count(b"[") + text.count(b"{") > limits.JSON_DEPTH:
        rawjson.check_depth(value)
    result, size = decode(value), len(raw) + _DECODED_OVERHEAD
    if size <= _DECODED_BUDGET:
        with _decoded_lock:
            _decoded[key] = result, size
    return result


def field[T](fields: Fields, name: str, decode: Callable[[Any], T]) -> T:
    return decoded(fields[name], decode) if name in fields else decode(None)


def history(fields: Fields, name: str, decode: Callable[[Any], Message]) -> list[Message]:
    if name not in fields or not rawjson.is_array(fields[name]):
        raise DecodeError(f"the body has no list of {name}")
    return [decoded(item, decode) for item in rawjson.items(fields[name])]


def options(fields: Fields, *read_elsewhere: str) -> Json:
    return {name: rawjson.checked(bytes(raw)) for name, raw in fields.items() if name not in read_elsewhere}


def plain_text(content: Any) -> str:
    """The words of content that may be a string or a list of blocks."""
    if isinstance(content, list):
        return "\n".join(filter(None, map(plain_text, content)))
    if isinstance(content, dict):
        return plain_text(content.get("text"))
    return content if isinstance(content, str) else ""


def opaque(block: Any, name: object) -> Block:
    """A block that we do not read. Its digest tells one screenshot from the next."""
    if isinstance(block, dict):
        block = {key: value for key, value in block.items() if key not in _NOT_CONTENT}
    return Block("other", digest(rawjson.canonical(block).encode()).hex()[:16], str(name))


def result_text(content: Any) -> str:
    """What a tool returned: its words, with a digest in place of each part that has none."""
    if isinstance(content, list):
        return "\n".join(filter(None, map(result_text, content)))
    if not isinstance(content, dict):
        return "" if content is None else str(content)
    if isinstance(content.get("text"), str):
        return str(content["text"])
    if "stdout" in content or "json" in content:
        return rawjson.canonical(content)
    block = opaque(content, content.get("type") or next(iter(content), ""))
    return f"[{block.name} {block.text}]"


def own_fields(item: Json) -> Json:
    """An item without the fields that differ between two that say the same."""
    return {key: value for key, value in item.items() if key not in (*_NOT_CONTENT, "type", "name")}


def thought(text: str, signature: object) -> Block:
    return Block("thinking", text, digest(str(signature).encode(errors="replace")).hex()[:16] if signature else "")


def tool_call(name: Any, arguments: Any) -> Block:
    """Arguments get one spelling, since a harness re-serialises them when it repeats the call as history."""
    if isinstance(arguments, str):
        try:
            arguments = rawjson.loads(arguments.encode() or b"{}")
        except DecodeError:
            return Block("tool_call", arguments, str(name or ""))
    return Block("tool_call", rawjson.canonical(arguments or {}), str(name or ""))


def error_text(error: Any) -> str:
    if isinstance(error, dict):
        return ": ".join(str(error[key]) for key in ("type", "code", "message") if error.get(key))
    return str(error)


def count(value: Any) -> int | None:
    """A usage figure, if it is one that a database can hold."""
    return value if isinstance(value, int) and 0 <= value < 2**31 else None
