"""A folder of captures: a file for each call, two files for each call, or whole capture files."""

import itertools
import re
from contextlib import suppress
from pathlib import Path

from ..core import rawjson
from ..core.errors import DecodeError
from . import pairs, rawhttp
from .entry import MALFORMED, Entry, Found, Skip
from .formats import read_file
from .opening import CaptureFile

_SIDE = re.compile(r"(?<![a-z])(?:(req(?:uest)?)|res(?:p|ponse)?|reply)(?![a-z])")


def natural(path: Path) -> list[list[str | int]]:
    """A sort key that puts 2 before 10."""
    parts = (re.split(r"([0-9]+)", part.casefold()) for part in path.parts)
    return [[int(piece) if at % 2 else piece for at, piece in enumerate(part)] for part in parts]


def read_folder(folder: Path) -> Found:
    paths = sorted(sorted(path for path in folder.rglob("*") if path.is_file()), key=natural)
    replies = _replies(paths, folder)
    paired = set(replies.values())
    for index, path in enumerate(paths):
        if path in paired:
            continue
        try:
            found = read_file(CaptureFile(path))
            start = list(itertools.islice(found, 2))
            if len(start) == 1 and isinstance(entry := start[0], Entry):
                entry.source, entry.index = str(folder), index
                if path in replies:
                    yield from _add_reply(entry, replies[path])
            for item in itertools.chain(start, found):
                item.source = item.source or str(path)
                yield item
        except (DecodeError, OSError) as error:
            yield _skip(error, path)


def _replies(paths: list[Path], folder: Path) -> dict[Path, Path]:
    """For each request's file, the one whose name differs only in saying response, and perhaps in its suffix."""
    asked, answered = {}, {}
    for path in paths:
        name = re.sub(r"(?:\.(?:txt|jsonl?|sse|http|log|raw|bin|gz|zst))+$", "", str(path.relative_to(folder)).lower())
        if sides := list(_SIDE.finditer(name)):
            side, rest = sides[-1], (name[: sides[-1].start()], name[sides[-1].end() :])
            if side[1]:
                asked[rest] = path
            else:
                answered[rest] = path
    return {path: answered[rest] for rest, path in asked.items() if rest in answered}


def _add_reply(entry: Entry, path: Path) -> Found:
    try:
        data = CaptureFile(path).whole()
    except (DecodeError, OSError) as error:
        yield _skip(error, path)
        return
    rawhttp.with_reply(entry, data.lstrip())
    with suppress(*MALFORMED):
        value = rawjson.loads(data)
        if isinstance(value, list) or value.keys() & {"body", "body_raw", "headers", "status_code"}:
            pairs.with_reply(entry, value)


def _skip(error: DecodeError | OSError, path: Path) -> Skip:
    return Skip(getattr(error, "strerror", None) or str(error), source=str(path))
