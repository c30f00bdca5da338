"""A folder of captures: a file or two for each call, whole capture files, or a harness's records."""

import itertools
import re
from collections.abc import Generator
from contextlib import closing, suppress
from pathlib import Path
from typing import cast

from ..core.bodies import rawjson
from ..core.errors import DecodeError
from . import pairs, rawhttp
from .entry import MALFORMED, Entry, Found, LimitError, Skip
from .formats import read_file
from .merging import by_time
from .opening import CaptureFile
from .records.claude_code.folders import set_apart

_SIDE = re.compile(r"(?<![a-z])(?:(req(?:uest)?)|res(?:p|ponse)?|reply)(?![a-z])")


def natural(path: Path) -> list[list[str | int]]:
    """A sort key that puts 2 before 10."""
    parts = (re.split(r"([0-9]+)", part.casefold()) for part in path.parts)
    return [[int(piece) if at % 2 else piece for at, piece in enumerate(part)] for part in parts]


def read_folder(folder: Path) -> Found:
    """Captures come in the order of their names, and then records in the order of their calls."""
    everything = sorted(sorted(path for path in folder.rglob("*") if path.is_file()), key=natural)
    paths, bodies = set_apart(everything)
    numbers = {path: number for number, path in enumerate(everything)}
    replies = _replies(paths, folder)
    paired = set(replies.values())
    records: list[tuple[float, Path]] = []
    no_captures: list[Skip] = []
    for path in paths:
        if path in paired:
            continue
        with closing(_read(path)) as found:
            start = _up_to_first_call(found)
            if not start:
                continue
            first = start[-1]
            if isinstance(first, Skip):
                no_captures += cast(list[Skip], start)
            elif first.via:
                records.append((first.started or 0, path))
            else:
                start += itertools.islice(found, 1)
                if len(start) == 1:
                    first.source, first.index = str(folder), numbers[path]
                    if path in replies:
                        yield from _add_reply(first, replies[path])
                yield from itertools.chain(start, found)
    # A harness keeps notes and settings among its records.
    yield from (skip for skip in no_captures if not records or skip.calls)
    yield from by_time(records, _read)
    yield from itertools.chain(*bodies)


def _read(path: Path) -> Generator[Entry | Skip]:
    try:
        for item in read_file(CaptureFile(path)):
            item.source = item.source or str(path)
            yield item
    except (DecodeError, OSError) as error:
        yield _skip(error, path)


def _up_to_first_call(found: Found) -> list[Entry | Skip]:
    start = []
    for item in found:
        start.append(item)
        if isinstance(item, Entry):
            break
    return start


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
    is_no_capture = isinstance(error, DecodeError) and not isinstance(error, LimitError)
    return Skip(getattr(error, "strerror", None) or str(error), source=str(path), calls=0 if is_no_capture else 1)
