"""Content-addressed, compressed pieces, and bodies made of them.

A body is cut, never re-serialised, so it comes back byte for byte. Its manifest lists its pieces, and each run of 16
entries becomes a piece of its own. A history that grows by a message thus adds that message and little else.
"""

from collections.abc import Buffer, Iterable, Iterator, Mapping
from itertools import batched, pairwise

from cachetools import LRUCache
from msgspec import Raw
from sqlalchemy import Connection, bindparam, select

from ...core import limits
from ...core.bodies import rawjson
from ...core.bodies.codings import zstd
from ...core.bodies.digest import SIZE, digest
from ...core.errors import DecodeError
from ..engine.database import insert_new
from ..engine.prepared import Prepared
from ..tables import pieces, sweepings

_RUN = 16
_RECENT_BYTES = 32 * limits.MB
_DATA, _LIST = b"d", b"l"
_ENTRY = 1 + SIZE
_WORTH_CUTTING = 256
_PLAIN, _ZSTD = b"\0", b"\1"

# Making a compressor costs more than using it on one message. It has a lock of its own.
_compressor = zstd.ZstdCompressor(3)

_AMONG = pieces.c.digest.in_(bindparam("digests", expanding=True))
_IS_BEING_SWEPT = select(sweepings.c.digest).where(sweepings.c.digest == pieces.c.digest).exists()
_KNOWN = Prepared(select(pieces.c.digest, pieces.c.tokens).where(_AMONG, ~_IS_BEING_SWEPT), listed="digests")
_LOAD = Prepared(select(pieces.c.digest, pieces.c.data).where(_AMONG), listed="digests")
_KEEP = Prepared(
    sweepings.delete().where(sweepings.c.digest.in_(bindparam("digests", expanding=True))), listed="digests"
)


def pack(data: Buffer) -> bytes:
    packed = _compressor.compress(data, _compressor.FLUSH_FRAME)
    return _ZSTD + packed if len(packed) < len(memoryview(data)) else _PLAIN + bytes(data)


def unpack(data: bytes) -> bytes:
    return zstd.decompress(data[1:]) if data[:1] == _ZSTD else bytes(data[1:])


def known(connection: Connection, digests: Iterable[bytes]) -> dict[bytes, int | None]:
    """Those that are stored, each with its token count if it has one."""
    rows = (row for batch in batched(digests, 500) for row in _KNOWN.rows(connection, {"digests": batch}))
    return {bytes(key): tokens for key, tokens in rows}


def load(connection: Connection, digests: Iterable[bytes]) -> dict[bytes, bytes]:
    rows = (row for batch in batched(set(digests), 500) for row in _LOAD.rows(connection, {"digests": batch}))
    return {bytes(key): unpack(data) for key, data in rows}


def load_text(connection: Connection, address: str) -> str:
    key = bytes.fromhex(address)
    return load(connection, [key])[key].decode()


def add(connection: Connection, new: Mapping[bytes, Buffer]) -> None:
    insert_new(connection, pieces, [{"digest": key, "data": pack(new[key])} for key in sorted(new)])
    for batch in batched(new, 500):
        _KEEP.send(connection, {"digests": batch})


def put_whole(connection: Connection, body: bytes) -> bytes:
    """Store a body that no other shares a part with, and return its manifest."""
    if not body:
        return b""
    key = digest(body)
    add(connection, {key: body})
    return _DATA + key


def put_body(connection: Connection, body: bytes) -> bytes:
    """Store what is new in a body, and return its manifest."""
    view = memoryview(body)
    contents: dict[bytes, Buffer] = {}
    children: dict[bytes, list[bytes]] = {}
    manifest: list[bytes] = []
    for offsets in _cuts(body):
        slices = [view[start:end] for start, end in pairwise(offsets) if end > start]
        entries = [_DATA + digest(piece) for piece in slices]
        contents.update(zip(entries, slices, strict=True))
        rest: list[bytes] = []
        while len(entries) >= _RUN:
            whole = len(entries) - len(entries) % _RUN
            runs, rest = [list(run) for run in batched(entries[:whole], _RUN)], entries[whole:] + rest
            entries = [_LIST + digest(b"".join(run)) for run in runs]
            children.update(zip(entries, runs, strict=True))
        manifest += entries + rest
    new: dict[bytes, Buffer] = {}
    level = set(manifest)
    while level:
        # A stored run has all its pieces stored, so only unknown runs are opened.
        stored = known(connection, [entry[1:] for entry in level])
        unknown = [entry for entry in level if entry[1:] not in stored]
        new |= {entry[1:]: b"".join(children[entry]) if entry in children else contents[entry] for entry in unknown}
        level = {child for entry in unknown for child in children.get(entry, ())}
    add(connection, new)
    return b"".join(manifest)


def _cuts(body: bytes) -> Iterator[list[int]]:
    """Groups of offsets that together cover the body: around each large field, and between a long list's items."""
    position = 0
    try:
        fields = rawjson.fields(body)
    except DecodeError:
        fields = {}
    for name, raw in fields.items():
        start = body.find(memoryview(raw)[:64], position) if len(raw) >= _WORTH_CUTTING else -1
        if start < 0 or not body.startswith(raw, start):
            continue
        offsets, end = [start], start + len(raw)
        if name != "tools" and (items := _items(raw)):
            for item in items:
                # Only a comma and white space lie between items, so an item's first byte finds it.
                offsets.append(body.index(memoryview(item)[:1], offsets[-1] + (len(offsets) == 1)) + len(item))
        else:
            offsets.append(end)
        yield [position, start]
        yield offsets
        position = offsets[-1]
    yield [position, len(body)]


def _items(raw: Raw) -> list[Raw]:
    """A list that is past a limit stays in one piece."""
    try:
        return rawjson.items(raw) if rawjson.is_array(raw) else []
    except DecodeError:
        return []


def entries_of(manifest: bytes) -> list[tuple[bool, bytes]]:
    """Whether each entry is a run of further entries, and its digest."""
    return [(manifest[at : at + 1] == _LIST, manifest[at + 1 : at + _ENTRY]) for at in range(0, len(manifest), _ENTRY)]


class Recent:
    """Pieces that were loaded a moment ago, for a reader of many bodies that repeat one history."""

    def __init__(self) -> None:
        self._kept: LRUCache[bytes, bytes] = LRUCache(_RECENT_BYTES, getsizeof=lambda piece: len(piece) + 200)

    def load(self, connection: Connection, digests: Iterable[bytes]) -> dict[bytes, bytes]:
        found = {key: self._kept.get(key) for key in digests}
        loaded = load(connection, [key for key, piece in found.items() if piece is None])
        self._kept.update({key: piece for key, piece in loaded.items() if len(piece) < _RECENT_BYTES / 2})
        return {key: piece for key, piece in found.items() if piece is not None} | loaded


def get_body(connection: Connection, manifest: bytes, recent: Recent | None = None) -> bytes:
    fetch = recent.load if recent else load
    entries = entries_of(bytes(manifest))
    while runs := fetch(connection, [key for is_run, key in entries if is_run]):
        entries = [child for is_run, key in entries for child in (entries_of(runs[key]) if is_run else [(False, key)])]
    data = fetch(connection, [key for _, key in entries])
    return b"".join(data[key] for _, key in entries)


def distinct(connection: Connection, manifests: Iterable[bytes]) -> Iterator[bytes]:
    """Each piece of some bodies once, in no order."""
    seen: set[tuple[bool, bytes]] = set()
    for manifest in manifests:
        level = set(entries_of(manifest)) - seen
        while level:
            seen |= level
            loaded = load(connection, [key for _, key in level])
            yield from (loaded[key] for is_run, key in level if not is_run)
            level = {entry for is_run, key in level if is_run for entry in entries_of(loaded[key])} - seen
