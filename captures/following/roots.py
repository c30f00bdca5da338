"""The paths that are followed, and the files under them that may have changed."""

import glob
import logging
import os
from collections import defaultdict
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from itertools import takewhile
from pathlib import Path

import watchfiles

from ...core.processes.following import AUTO, GIVEN, NO_LINES
from .. import records
from ..records.base import Source

_LINES = (".jsonl", ".ndjson", ".json", ".record", ".log")
_BODIES = (".request.json", ".response.json")
"""Their folder's index gives their order and their pairs, so they are read by way of that."""

log = logging.getLogger(__name__)


def opener_of(path: str) -> Callable[[Path], Source] | None:
    """None for a file of JSON lines."""
    if path.endswith(_LINES):
        return None
    name = os.path.basename(path)
    for place in records.places():
        if place.open and any(fnmatchcase(name, os.path.basename(pattern)) for pattern in place.patterns):
            return place.open
    return None


@dataclass(frozen=True)
class Root:
    """A file or a folder, which need not be there yet."""

    title: str
    path: str
    patterns: tuple[str, ...] = ()
    """With none, a folder's records are followed at any depth."""

    def files(self) -> Iterator[str]:
        # Not with pathlib: on Python 3.12, each name that it has seen stays in memory until the process ends.
        if os.path.isfile(self.path):
            yield self.path
        elif self.patterns:
            for pattern in self.patterns:
                found = glob.iglob(os.path.join(glob.escape(self.path), pattern), include_hidden=True)
                yield from (path for path in found if not path.endswith(NO_LINES))
        else:
            yield from self.files_under(self.path)

    def files_under(self, folder: str) -> Iterator[str]:
        for parent, _, names in os.walk(folder):
            yield from filter(self.holds, (os.path.join(parent, name) for name in names))

    def holds(self, path: str) -> bool:
        if path.endswith(NO_LINES):
            return False
        if not self.patterns:
            return (path.endswith(_LINES) and not path.endswith(_BODIES)) or opener_of(path) is not None
        parts = os.path.relpath(path, self.path).split(os.sep)
        wanted = (pattern.split("/") for pattern in self.patterns)
        return any(len(one) == len(parts) and all(map(fnmatchcase, parts, one)) for one in wanted)


def roots(follow: Sequence[str], environment: Mapping[str, str] = os.environ) -> list[Root]:
    """A harness's home may hold whole projects, so only the fixed beginning of each pattern is watched."""
    found = [Root(GIVEN, path) for path in follow if path != AUTO]
    for place in records.places() if AUTO in follow else ():
        patterns: dict[str, list[str]] = defaultdict(list)
        for pattern in place.patterns:
            parts = pattern.split("/")
            fixed = list(takewhile(lambda part: glob.escape(part) == part, parts))
            path = os.path.abspath(os.path.join(place.folder(environment), *fixed))
            patterns[path].append("/".join(parts[len(fixed) :]))
        found += [Root(place.title, path, tuple(filter(None, rest))) for path, rest in patterns.items()]
    return list(dict.fromkeys(found))


class Notifications:
    """What the system says has changed under a folder. It may miss some, so the folder is also listed now and then."""

    def __init__(self, root: Root) -> None:
        self._root = root
        self._real = root.path
        self._changes: Generator[set[tuple[watchfiles.Change, str]]] | None = None
        self._is_refused = False

    @property
    def are_on(self) -> bool:
        return self._changes is not None

    def start(self) -> None:
        """Does nothing while there is no such folder."""
        if self._changes or self._is_refused or not os.path.isdir(self._root.path):
            return
        self._real = os.path.realpath(self._root.path)
        # The library collects changes in a thread of its own. With these times, asking for them does not wait.
        self._changes = watchfiles.watch(
            self._real,
            watch_filter=None,
            debounce=10,
            step=1,
            rust_timeout=1,
            yield_on_timeout=True,
            force_polling=False,
            poll_delay_ms=2000,
            ignore_permission_denied=False,
            recursive=not self._root.patterns or any("/" in pattern for pattern in self._root.patterns),
        )

    def take(self) -> set[str]:
        found: set[str] = set()
        for change, real in self._next():
            path = self._root.path + real.removeprefix(self._real).removesuffix("-wal")
            if change == watchfiles.Change.deleted and real == self._real:
                self.stop()
            elif change == watchfiles.Change.added and os.path.isdir(path):
                found.update(self._root.files_under(path))  # They may be older than the watch on their folder.
            elif self._root.holds(path):
                found.add(path)
        return found

    def _next(self) -> set[tuple[watchfiles.Change, str]]:
        try:
            return next(self._changes) if self._changes else set()
        except FileNotFoundError:
            pass  # A folder went while it was being listed. The next start will do.
        except (OSError, RuntimeError) as error:
            log.warning("%s is listed every few seconds, since the system cannot watch it: %s", self._root.path, error)
            self._is_refused = True
        self.stop()
        return set()

    def stop(self) -> None:
        if self._changes:
            self._changes.close()
        self._changes = None
