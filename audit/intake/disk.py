"""Reads what a call's prompt was meant to hold, on the machine that the call came from.

The folder comes from captured traffic, which is hostile. So only regular files under the names that a profile knows are
read, and a link is followed only to another such name.
"""

import logging
import os
import socket
import stat
import subprocess
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from itertools import islice
from pathlib import Path

from msgspec.structs import replace

from ...core import harnesses
from ...core.errors import UserError
from ...core.harnesses.loading import Loading
from ...core.processes import launches
from ...core.processes.datadir import DataDir
from ...core.records.meant import Intended, Meant, split_front_matter, uncommented
from ...core.texts.text import decode_file, squeeze
from ..threads.clues import Clues

_LARGEST = 2**20
"""In bytes. No harness sends a larger file whole."""
_MOST_RULE_FILES = 100
_GIT = ("git", "-c", "protocol.allow=never", "-c", "log.showSignature=false", "--literal-pathspecs")


log = logging.getLogger(__name__)


def meant_for(clues: Clues, data: DataDir) -> Meant | None:
    """None for a call from another machine, or whose folder is not known here."""
    request, reading = clues.request, clues.reading
    if request.source is not None or request.client != "loopback" or reading.general:
        return None
    if reading.host not in ("", socket.gethostname()) or not _is_folder(clues.folder):
        return None
    flat_prompt = squeeze("\n".join(part.text for part in reading.parts))
    launch = None
    if reading.session_key and not reading.inside:
        with suppress(OSError):
            launch = launches.of_call(data, clues.folder, request.agent, reading.session_key, request.time, flat_prompt)
    files = _files(Path(clues.folder), harnesses.profile_of(reading.harness).loading)
    launch = launch or Meant(folder=clues.folder)
    return replace(launch, sources=[*launch.sources, *files])


def _is_folder(path: str) -> bool:
    return os.path.isabs(path) and os.path.isdir(path)


def _files(folder: Path, loading: Loading) -> Iterator[Intended]:
    for names in loading.always:
        first = next((name for name in names if os.path.lexists(folder / name)), names[0])
        yield _read(folder / first, loading)
    for name in loading.optional:
        yield replace(_read(folder / name, loading), is_optional=True)
    rules = folder / loading.rules_folder
    if loading.rules_folder and os.path.realpath(rules) == os.path.join(os.path.realpath(folder), loading.rules_folder):
        for path in sorted(islice(rules.rglob("*.md"), _MOST_RULE_FILES)):
            yield _read(path, loading)


def _read(path: Path, loading: Loading) -> Intended:
    unread = Intended(name=path.name, path=str(path), state="unreadable")
    try:
        if not os.path.lexists(path):
            folder = next(folder for folder in path.parents if folder.exists())
            changed = folder.stat().st_ctime
            return replace(unread, state="absent", changed=changed, commit=_commit(path, None, changed))
        if path.is_symlink() and not loading.follows_links:
            return replace(unread, state="link", changed=path.lstat().st_ctime)
        real = Path(os.path.realpath(path))
        if path.is_symlink() and real.name not in _known_names():
            return unread
        status = real.stat()
        if not stat.S_ISREG(status.st_mode) or status.st_size > _LARGEST:
            return unread
        return _as_it_is(path, real, max(status.st_ctime, path.lstat().st_ctime), status.st_size)
    except OSError:
        return unread


@lru_cache(maxsize=256)
def _as_it_is(path: Path, real: Path, changed: float, _size: int) -> Intended:
    # Should the file have become a link or a pipe meanwhile, this fails or does not wait.
    with open(os.open(real, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK), "rb") as file:
        content = file.read(_LARGEST)
    try:
        front_matter, body = split_front_matter(decode_file(content, path))
    except UserError as error:
        log.warning("a rule file is not compared with what is sent: %s", error)
        return Intended(name=path.name, path=str(path), state="unreadable")
    return Intended(
        name=path.name,
        path=str(path),
        text=uncommented(body).strip(),
        changed=changed,
        is_scoped=any(line.startswith("paths:") for line in front_matter.splitlines()),
        commit=_commit(real, content, changed),
    )


def _known_names() -> set[str]:
    groups = (group for profile in harnesses.profiles() for group in profile.loading.always)
    return {os.path.basename(name) for group in groups for name in group}


@lru_cache(maxsize=256)
def _commit(path: Path, content: bytes | None, _changed: float) -> str:
    """Only commands that run no hook, filter or helper of the repository's."""
    if not path.parent.is_dir() or not any((folder / ".git").exists() for folder in path.parents):
        return ""
    if _git(path, "cat-file", "blob", f"HEAD:./{path.name}") != content:
        return ""
    return (_git(path, "log", "-1", "--format=%h", "--", path.name) or b"").decode(errors="replace").strip()


def _git(path: Path, *words: str) -> bytes | None:
    with suppress(OSError, subprocess.SubprocessError):
        done = subprocess.run(
            [*_GIT, *words], cwd=path.parent, stdin=subprocess.DEVNULL, capture_output=True, timeout=2
        )
        return done.stdout if done.returncode == 0 else None
    return None
