"""The prompt in effect on a turn: a list of parts, each distinct text stored and counted once."""

from collections.abc import Sequence

import msgspec
from sqlalchemy import Connection

from ...core.bodies.digest import digest
from ...core.records.turn import Owner, Part
from ...core.texts.tokens import TokenCounter, estimate
from .. import tables
from ..evidence import pieces


class StoredPart(msgspec.Struct, array_like=True):
    name: str
    owner: Owner
    role: str
    slot: str
    cut: bool
    address: str
    chars: int
    tokens: int
    estimated: bool


def put(
    connection: Connection, parts: Sequence[Part], counter: TokenCounter, *, like: str = ""
) -> tuple[str, list[StoredPart]]:
    """Returns the list's address, and the list. `like` is the address of a stored list that is probably the same."""
    encoded = [part.text.encode() for part in parts]
    keys = [digest(text) for text in encoded]
    counts = pieces.known(connection, keys)
    new = {key: text for key, text in zip(keys, encoded, strict=True) if key not in counts}
    counted = {}
    for key, part in zip(keys, parts, strict=True):
        if counts.get(key) is None and (tokens := counter.count(part.text)) is not None:
            counts[key] = counted[key] = tokens
    stored = [_stored(part, key, counts.get(key)) for key, part in zip(keys, parts, strict=True)]
    listing = msgspec.json.encode(stored)
    address = digest(listing)
    pieces.add(connection, new if address.hex() == like else new | {address: listing})
    for key, tokens in counted.items():
        connection.execute(tables.pieces.update().where(tables.pieces.c.digest == key).values(tokens=tokens))
    return address.hex(), stored


def _stored(part: Part, key: bytes, tokens: int | None) -> StoredPart:
    count = estimate(part.text) if tokens is None else tokens
    return StoredPart(
        part.name, part.owner, part.role, part.slot, part.cut, key.hex(), len(part.text), count, tokens is None
    )


def listing(connection: Connection, address: str) -> list[StoredPart]:
    return msgspec.json.decode(pieces.load_text(connection, address), type=list[StoredPart])


def load(connection: Connection, address: str) -> list[tuple[StoredPart, str]]:
    parts = listing(connection, address)
    texts = pieces.load(connection, [bytes.fromhex(part.address) for part in parts])
    return [(part, texts[bytes.fromhex(part.address)].decode()) for part in parts]
