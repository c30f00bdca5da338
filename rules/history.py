"""The files and folders that git once tracked and no longer does, and where they went."""

import posixpath
import re
from collections import Counter
from functools import cached_property
from pathlib import Path

from .git import git

_CHANGES = ("-z", "--name-status", "--diff-filter=DR")
_CHANGE = re.compile(r"D\0([^\0]+)\0|R\d+\0([^\0]+)\0([^\0]+)\0")

type Departure = tuple[str, str | None]
"""A file's path, and its next one unless it was deleted."""


class History:
    """Paths are absolute, since a rule file in one folder of a repository may name them from further up."""

    def __init__(self, root: Path) -> None:
        # The last argument fails for a folder that merely stands inside some repository.
        answer = git(root, "rev-parse", "--is-shallow-repository", "--show-cdup", "HEAD:./")
        self._exists = answer.is_whole
        shallow, up = answer.text.split("\n")[:2] if self._exists else ("", "")
        self.is_shallow = shallow == "true"
        self.is_whole = shallow == "false"
        self.top = (root / up).resolve()

    def gone(self, ending: str) -> dict[str, str | None]:
        """Each path that is gone and ends so, with its new place if it has one. A folder's path ends in a slash."""
        paths = self._gone_by_name.get(posixpath.basename(ending.rstrip("/")), [])
        return {path: self._new_place(path) for path in paths if path.endswith(ending)}

    def _new_place(self, path: str) -> str | None:
        """A folder went where most of its files went."""
        if not path.endswith("/"):
            return self._files[path]
        inside = {old.removeprefix(path): new or "" for old, new in self._files.items() if old.startswith(path)}
        places = Counter(new.removesuffix(rest) for rest, new in inside.items() if new.endswith(f"/{rest}"))
        return next((place for place, count in places.items() if count > len(inside) / 2), None)

    @cached_property
    def _gone_by_name(self) -> dict[str, list[str]]:
        by_name: dict[str, list[str]] = {}
        for path in [*self._files, *(_folders(set(self._files)) - _folders(self._tracked))]:
            by_name.setdefault(posixpath.basename(path.rstrip("/")), []).append(path)
        return by_name

    @cached_property
    def _files(self) -> dict[str, str | None]:
        """Renames are followed to their end. A file that is now ignored is left out: each person makes their own."""
        if not self._exists:
            return {}
        latest: dict[str, str | None] = {}
        ends: dict[str, str | None] = {}
        for old, new in self._uncommitted + self._committed():
            ends[old] = ends.get(new, new) if new else None
            latest.setdefault(old, ends[old])
        gone = latest.keys() - self._tracked
        ignored = git(self.top, "check-ignore", "-z", "--stdin", "--no-index", given="\0".join(gone))
        gone -= set(ignored.text.split("\0"))
        return {path: latest[path] if latest[path] in self._tracked else None for path in gone}

    @cached_property
    def _tracked(self) -> set[str]:
        """A sparse checkout tracks more than it holds."""
        paths = {f"{self.top}/{path}" for path in git(self.top, "ls-files", "-z").text.split("\0")}
        return paths - {old for old, _ in self._uncommitted}

    @cached_property
    def _uncommitted(self) -> list[Departure]:
        return self._departures(git(self.top, "diff-index", *_CHANGES, "-M", "HEAD", "--").text)

    def _committed(self) -> list[Departure]:
        """The newest first, so that a history too long to read in time loses only its oldest."""
        log = "log", *_CHANGES, "--format=", "--date-order", "--no-show-signature"
        answer = git(self.top, *log, "-M")
        found = self._departures(answer.text)
        if answer.is_whole:
            return found
        # To compare contents is slow, and fails in a partial clone. Unchanged files are matched without them.
        known = {old for old, _ in found}
        return found + [one for one in self._departures(git(self.top, *log, "-M100%").text) if one[0] not in known]

    def _departures(self, changes: str) -> list[Departure]:
        return [
            (f"{self.top}/{deleted or old}", f"{self.top}/{new}" if new else None)
            for deleted, old, new in _CHANGE.findall(changes)
        ]


def _folders(files: set[str]) -> set[str]:
    parents = {path[: path.rindex("/") + 1] for path in files}
    return {parent[: slash.end()] for parent in parents for slash in re.finditer("/", parent)}
