"""A time in which calls are not audited. It is noted in the data folder, since the store may be what has failed."""

from contextlib import suppress

import msgspec

from .datadir import DataDir
from .spool import Note


class Outage(msgspec.Struct, frozen=True):
    began: float
    cause: str
    ended: float | None = None


def _note(data: DataDir) -> Note:
    return Note(data.root / "outage")


def read(data: DataDir) -> Outage | None:
    with suppress(msgspec.DecodeError):
        return msgspec.json.decode(_note(data).read(), type=Outage)
    return None


def write(data: DataDir, outage: Outage | None) -> None:
    _note(data).write(msgspec.json.encode(outage).decode() if outage else "")
