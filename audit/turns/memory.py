"""What the detectors remember from turn to turn, and the texts that their memories point to."""

from typing import Any

import msgspec
from cachetools import LRUCache

from ...core import limits
from ...core.bodies.digest import digest
from ...detectors.base import Detector
from ...store.engine.database import Connection
from ...store.evidence import pieces

_MEMORIES = msgspec.json.Decoder(dict[str, msgspec.Raw])
_recent: LRUCache[str, str] = LRUCache(2 * limits.MB, getsizeof=len)
"""The memories that were written last, which the next turn reads. An address never changes its text."""


class Memory(msgspec.Struct, omit_defaults=True):
    """One detector's memory of one thread, or of one agent."""

    version: int
    state: dict[str, Any] = {}
    open: dict[str, str] = {}
    """The detector's key for each open incident, and its finding's id."""

    def packed(self) -> msgspec.Raw:
        return msgspec.Raw(msgspec.json.encode(self))


def recall(detector: Detector, stored: msgspec.Raw | None) -> Memory:
    own = msgspec.json.decode(stored, type=Memory) if stored else Memory(detector.version)
    return own if own.version == detector.version else Memory(detector.version, open=own.open)


class Texts:
    """The texts of one turn's audit. New ones reach the store only if a memory has changed."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._kept: dict[bytes, bytes] = {}
        self._loaded: dict[str, str] = {}

    def keep(self, text: str) -> str:
        data = text.encode()
        self._kept[key := digest(data)] = data
        return key.hex()

    def text(self, address: str) -> str:
        """Empty if there is no such text."""
        if not self._loaded.get(address):
            key = bytes.fromhex(address)
            data = self._kept.get(key) or pieces.load(self._connection, [key] if key else []).get(key, b"")
            self._loaded[address] = data.decode()
        return self._loaded[address]

    def memories(self, address: str) -> dict[str, msgspec.Raw]:
        """Each detector's, under its name."""
        text = _recent.get(address) or self.text(address) or "{}"
        return _MEMORIES.decode(text)

    def keep_memories(self, memories: dict[str, msgspec.Raw]) -> str:
        text = msgspec.json.encode(memories).decode()
        address = self.keep(text)
        if len(text) < _recent.maxsize:
            _recent[address] = text
        return address

    def save(self) -> None:
        stored = pieces.known(self._connection, self._kept)
        pieces.add(self._connection, {key: text for key, text in self._kept.items() if key not in stored})
