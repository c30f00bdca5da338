"""Reads many files of records as one, in the order of their calls, since sessions run side by side."""

import heapq
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from .entry import Entry, Found, Skip

MOST_OPEN = 128
"""Each open file costs a descriptor and its reader's memory. Past this, calls come late, which the auditor allows."""


def by_time(starts: Iterable[tuple[float, Path]], read: Callable[[Path], Found]) -> Found:
    """`starts` has the time of each file's first call. A file is opened only when that time has come."""
    unopened = deque(sorted(starts))
    heads: list[tuple[float, Path, Entry, Found]] = []

    def advance(path: Path, found: Found) -> Iterator[Skip]:
        for item in found:
            if isinstance(item, Entry):
                heapq.heappush(heads, (item.started or 0, path, item, found))
                return
            yield item

    def next_file_is_due() -> bool:
        if not unopened or len(heads) >= MOST_OPEN:
            return False
        return not heads or unopened[0][0] <= heads[0][0]

    while unopened or heads:
        if next_file_is_due():
            _, path = unopened.popleft()
            yield from advance(path, read(path))
            continue
        _, path, entry, found = heapq.heappop(heads)
        yield entry
        yield from advance(path, found)
