"""Whether work done in some folder belongs to a repository."""

import os
import re
import subprocess
from pathlib import Path

_ADDRESS = re.compile(r"(?:[a-z+]+://)?(?:[^/@]*@)?([^/:]+)(?::\d+(?=/))?[:/]+(.+)")


class Repository:
    def __init__(self, root: Path) -> None:
        self.root = root.resolve()
        # A folder of a larger repository shares its remote with folders that have other rules.
        self._remotes = _remotes(self.root) if (self.root / ".git").exists() else set()
        self._known: dict[str, bool] = {}

    def holds(self, directory: str, remote: str = "") -> bool:
        """True for the root, a folder inside it, and another clone or worktree of one of its remotes."""
        if directory not in self._known:
            self._known[directory] = self._holds(directory)
        return self._known[directory] or _plain(remote) in self._remotes

    def _holds(self, directory: str) -> bool:
        if "\0" in directory or not os.path.isabs(directory):
            return False
        path = Path(os.path.realpath(directory))
        return path.is_relative_to(self.root) or bool(self._remotes and self._remotes & _remotes(path))


def _remotes(directory: Path) -> set[str]:
    command = ["git", "config", "--local", "--get-regexp", r"^remote\..*\.url$"]
    # Inside a git hook, these variables would make every folder answer for the hook's repository.
    env = {name: value for name, value in os.environ.items() if name not in ("GIT_DIR", "GIT_WORK_TREE")}
    try:
        done = subprocess.run(command, cwd=directory, env=env, capture_output=True, timeout=5, check=False)
    except (OSError, subprocess.TimeoutExpired):
        return set()  # The folder is gone, or git is: the path alone decides.
    return {_plain(line.partition(" ")[2]) for line in done.stdout.decode(errors="replace").splitlines()} - {""}


def _plain(remote: str) -> str:
    """The same for a remote's SSH and HTTPS addresses."""
    remote = remote.strip().lower().rstrip("/").removesuffix(".git")
    return f"{found[1]}/{found[2]}" if (found := _ADDRESS.fullmatch(remote)) else remote
