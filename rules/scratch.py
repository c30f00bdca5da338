"""Scratch checkouts of a repository. Its own folder, index and refs are only ever read."""

import os
import stat
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from ..core.errors import UserError
from . import processes

_GIT_SECONDS = 600
_OUR_OWN_GIT = (
    *("-c", "core.hooksPath=/dev/null", "-c", "commit.gpgSign=false", "-c", "maintenance.auto=false"),
    *("-c", "user.name=anchorwatch", "-c", "user.email=anchorwatch@localhost"),
)


@dataclass(frozen=True)
class File:
    data: bytes
    """Of a symbolic link, its target."""
    is_link: bool = False
    is_executable: bool = False

    @classmethod
    def at(cls, path: Path) -> "File":
        if path.is_symlink():
            return cls(os.fsencode(path.readlink()), is_link=True)
        return cls(path.read_bytes(), is_executable=bool(path.stat().st_mode & stat.S_IXUSR))


def try_git(folder: Path, *arguments: str, stdin: str = "") -> processes.Ended:
    return processes.run(["git", *_OUR_OWN_GIT, *arguments], folder, _GIT_SECONDS, stdin)


def git(folder: Path, *arguments: str) -> str:
    ended = try_git(folder, *arguments)
    if ended.status != 0:
        raise UserError(f"git {arguments[0]} failed in {folder}: {ended.last_words}.")
    return ended.stdout.removesuffix("\n")


def commit_of(folder: Path, revision: str) -> str:
    """Empty if there is no such commit."""
    return try_git(folder, "rev-parse", "-q", "--verify", "--end-of-options", f"{revision}^{{commit}}").stdout.strip()


@contextmanager
def checkout(root: Path, commit: str) -> Iterator[Path]:
    """Yields the copy of `root`, which may be a folder of a larger repository.

    It is a clone that borrows the objects. Under `git worktree`, an agent's branches and stashes would be the user's,
    and its push would reach their remote.
    """
    top, prefix = Path(git(root, "rev-parse", "--show-toplevel")), git(root, "rev-parse", "--show-prefix")
    with tempfile.TemporaryDirectory(prefix="anchorwatch-replay-", ignore_cleanup_errors=True) as folder:
        clone = Path(folder).resolve() / top.name
        git(top, "clone", "-q", "--shared", "--no-checkout", "--origin", "origin", str(top), str(clone))
        git(clone, "checkout", "-q", "-B", "replay", commit)
        git(clone, "remote", "remove", "origin")
        (clone / prefix).mkdir(parents=True, exist_ok=True)
        yield clone / prefix


def commit_files(copy: Path, files: Mapping[str, File | None]) -> None:
    """None removes a file. They are committed, so that the agent finds a clean tree and no reset undoes them."""
    for name, file in files.items():
        path = copy / name
        if not path.parent.resolve().is_relative_to(copy):
            raise UserError(f"{name} lies behind a link that leads out of the repository, so it cannot be replayed.")
        try:
            _replace(path, file)
        except OSError as error:
            raise UserError(f"cannot write {name} in a scratch checkout: {error.strerror}.") from None
    git(copy, "add", "--all")
    git(copy, "commit", "-q", "--allow-empty", "-m", "Update the rule files")


def _replace(path: Path, file: File | None) -> None:
    path.unlink(missing_ok=True)
    if file is None:
        return
    path.parent.mkdir(parents=True, exist_ok=True)
    if file.is_link:
        path.symlink_to(os.fsdecode(file.data))
    else:
        path.write_bytes(file.data)
        path.chmod(0o755 if file.is_executable else 0o644)
