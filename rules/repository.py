"""Whether work done in some folder belongs to a repository."""

import os
import re
from collections.abc import Iterable
from pathlib import Path

from .git import git

_ADDRESS = re.compile(r"(?:[a-z+]+://)?(?:[^/@]*@)?([^/:]+)(?::\d+(?=/))?[:/]+(.+)")


class Repository:
    def __init__(self, root: Path) -> None:
        self.root = root.resolve()
        # A folder of a larger repository shares its remote with folders that have other rules.
        self._remotes = _remotes(self.root) if (self.root / ".git").exists() else set()
        self._known: dict[str, bool] = {}
        self._recorded: dict[Path, set[bool]] = {}
        """For each folder that is gone, whether its sessions named one of our remotes."""

    def note(self, directory: str, remotes: Iterable[str]) -> None:
        """Only Codex records a remote. What it says of a folder that is gone serves for other harnesses too."""
        named = set(map(_plain, remotes)) - {""}
        if named and os.path.isabs(directory) and not os.path.exists(directory):
            self._recorded.setdefault(Path(directory), set()).add(bool(named & self._remotes))

    def holds(self, directory: str, *remotes: str) -> bool:
        """True for the root, a folder inside it, and another clone, worktree or former place of one of its remotes."""
        if directory not in self._known:
            self._known[directory] = self._holds(directory)
        if self._known[directory] or self._remotes.intersection(map(_plain, remotes)):
            return True
        path = Path(directory)
        nearest = next((self._recorded[folder] for folder in (path, *path.parents) if folder in self._recorded), None)
        # A folder that has held two repositories says nothing of a session that names neither.
        return nearest == {True}

    def _holds(self, directory: str) -> bool:
        if "\0" in directory or not os.path.isabs(directory):
            return False
        path = Path(os.path.realpath(directory))
        return path.is_relative_to(self.root) or bool(self._remotes and self._remotes & _remotes(path))


def _remotes(directory: Path) -> set[str]:
    """None where the folder is gone, or git is."""
    lines = git(directory, "config", "--local", "--get-regexp", r"^remote\..*\.url$").text.splitlines()
    return {_plain(line.partition(" ")[2]) for line in lines} - {""}


def _plain(remote: str) -> str:
    """The same for a remote's SSH and HTTPS addresses."""
    remote = remote.strip().lower().rstrip("/").removesuffix(".git")
    return f"{found[1]}/{found[2]}" if (found := _ADDRESS.fullmatch(remote)) else remote
