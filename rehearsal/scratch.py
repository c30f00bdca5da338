"""The scratch copy of the user's home and working folder. Each file keeps its absolute path, below one root."""

import os
import re
import shutil
from collections import deque
from collections.abc import Collection, Iterable
from pathlib import Path

from ..core.limits import MB
from . import mentions
from .stand_ins import StandIns, may_hold_credentials

MOST_FILES = 3000
"""Of one folder with all below it, and again of those that other files name."""
LARGEST_FILE = 20 * MB
MOST_BYTES = 300 * MB
"""Once so much is copied, only small files follow."""
_SMALL_FILE = MB

_RULE_FILES = ("AGENTS.md", "AGENTS.override.md", "CLAUDE.md", "CLAUDE.local.md", "GEMINI.md", ".claude/CLAUDE.md")
_TOOL_SERVERS = (".mcp.json", "mcp.json")
_UNNEEDED = (".git", "__pycache__")
_LINKED = ("node_modules", ".venv", "venv")
"""Too large to copy, and a program may need them."""
_HARNESS_FOLDERS = (".claude", ".codex", ".gemini", ".pi", ".opencode", ".openclaw")


class Scratch:
    def __init__(self, folder: Path, needed: Collection[str] = (), *, is_copy: bool = True) -> None:
        """`needed` is passed on to `StandIns`. One that is no copy stays empty, and its paths are not the user's."""
        self.root = folder / "root"
        self.temporary = folder / "tmp"
        self.real_home, self.real_folder = Path.home().resolve(), Path.cwd()
        self.home, self.folder = self.root / "home", self.root / "work"
        if is_copy:
            self.home, self.folder = self.of(self.real_home), self.of(self.real_folder)
        self.notes: list[str] = []
        self.stand_ins = StandIns(needed)
        self._stood_in: list[Path] = []
        self._entered: dict[Path, None] = {}
        """The real folders that were to be copied whole, in order."""
        self._around = {self.real_home, self.real_folder, *self.real_folder.parents}
        """Those of which only some files were."""
        self._removed: list[Path] = []
        self._unread: deque[Path] = deque()
        """Files that were copied, and may name others."""
        self._bytes = self._mentioned = 0
        for made in (self.home, self.folder, self.temporary):
            made.mkdir(parents=True, exist_ok=True)

    def of(self, real: Path | str) -> Path:
        """Where the copy of a path stands. `~` is the real home, and a relative path starts at the working folder."""
        absolute = Path(os.path.normpath(self.real_folder / Path(real).expanduser()))
        if absolute.is_relative_to(self.root):
            return absolute
        if absolute.is_relative_to(Path.home()):
            absolute = self.real_home / absolute.relative_to(Path.home())
        return self.root / absolute.relative_to("/")

    def moved(self, text: str) -> str:
        """An argument or a setting. If it is the absolute path of something that was copied, that of the copy."""
        is_a_path = text.startswith("/") and len(text) < 1000 and "\n" not in text and "\0" not in text
        is_theirs = is_a_path and any(
            Path(text).is_relative_to(own) for own in (Path.home(), self.real_home, self.real_folder)
        )
        if is_theirs and os.path.lexists(self.of(text)):
            return str(self.of(text))
        return text

    def copy_surroundings(self, folder: Path | None = None) -> None:
        """The working folder or another, and the rule files of the folders above it."""
        folder = folder or self.real_folder
        if folder.is_dir():
            self.of(folder).mkdir(parents=True, exist_ok=True)
        if self.real_home.is_relative_to(folder):
            # A home's hidden files are shell profiles, histories and logins.
            self.copy(*(entry for entry in _entries(folder) if os.path.isfile(entry) and entry.name[0] != "."))
        else:
            self._copy_tree(folder)
        for above in (folder, *folder.parents):
            self.copy(*(above / name for name in _RULE_FILES))
            if (above / ".git").exists():
                self._empty_repository(above)

    def _empty_repository(self, real: Path) -> None:
        """Harnesses look for rule files up to the repository's root."""
        git = self.of(real) / ".git"
        for part in ("objects", "refs"):
            (git / part).mkdir(parents=True, exist_ok=True)
        (git / "HEAD").write_text("ref: refs/heads/main\n")

    def copy(self, *paths: Path) -> None:
        """Files and whole folders. Those that are not there are passed over."""
        for path in paths:
            if os.path.isdir(path):
                self._copy_tree(path)
            else:
                self._copy_file(path)

    def copy_as_asked(self, real: Path) -> None:
        """A file that the user asks for is copied whatever its name and size."""
        if os.path.isdir(real):
            self._copy_tree(real)
        else:
            self._put(real, is_private=False)

    def _copy_tree(self, top: Path) -> None:
        """The nearest files first, so that the limit leaves out what matters least."""
        waiting, count = deque([(top, False)]), 0
        while waiting and count < MOST_FILES:
            folder, is_private = waiting.popleft()
            if not self._enter(folder):
                continue
            for entry in _entries(folder)[: MOST_FILES - count]:
                count += 1
                if not os.path.isdir(entry):
                    self._copy_file(entry, in_private_folder=is_private)
                elif entry.name in _LINKED:
                    self._link(entry)
                elif self._is_worth_entering(entry):
                    waiting.append((entry, is_private or may_hold_credentials(entry.name)))

    def _enter(self, real: Path) -> bool:
        if not os.path.isdir(real) or self._is_linked(self.of(real)):
            return False
        self.of(real).mkdir(parents=True, exist_ok=True)
        self._entered[real] = None
        return True

    def _is_worth_entering(self, folder: Path) -> bool:
        """A harness's own folder is its driver's to copy, since the settings in it must be cleaned."""
        if folder.name in (*_UNNEEDED, *_HARNESS_FOLDERS):
            return False
        is_a_loop = folder.is_symlink() and folder.parent.resolve().is_relative_to(folder.resolve())
        return not is_a_loop and folder.resolve() != self.root.parent

    def _link(self, real: Path) -> None:
        self.of(real).parent.mkdir(parents=True, exist_ok=True)
        if not os.path.lexists(self.of(real)):
            self.of(real).symlink_to(real)

    def _copy_file(self, real: Path, *, in_private_folder: bool = False) -> None:
        if not os.path.isfile(real) or real.name in _TOOL_SERVERS:
            return
        largest = LARGEST_FILE if self._bytes < MOST_BYTES else _SMALL_FILE
        if real.stat().st_size <= largest:
            self._put(real, is_private=in_private_folder or may_hold_credentials(real.name))

    def _put(self, real: Path, *, is_private: bool) -> None:
        copy = self.of(real)
        if os.path.lexists(copy) or self._is_linked(copy):
            return
        try:
            copy.parent.mkdir(parents=True, exist_ok=True)
            stand_in = self.stand_ins.content(real) if is_private else None
            if stand_in is not None:
                copy.write_bytes(stand_in)
                self._stood_in.append(real)
                return
            shutil.copy2(real, copy)
            copy.chmod(copy.stat().st_mode | 0o600)
        except OSError as error:
            self.notes.append(f"{real} was not copied: {error.strerror}.")
            return
        self._bytes += (size := copy.stat().st_size)
        if mentions.is_text(real.name) and size <= _SMALL_FILE:
            self._unread.append(real)

    def _is_linked(self, copy: Path) -> bool:
        """A write there would go through a link, into the user's own folder."""
        return not copy.resolve().is_relative_to(self.root.resolve())

    def copy_mentioned(self, texts: Iterable[str]) -> None:
        """The files that these texts name, and that any file in the copy does."""
        for text in texts:
            self._copy_named(text, self.real_folder)
        while self._unread:
            real = self._unread.popleft()
            if self.of(real).is_file():
                self._copy_named(self.of(real).read_text(errors="replace"), real.parent)

    def _copy_named(self, text: str, beside: Path) -> None:
        for path in sorted(mentions.paths_in(text)):
            folders = path.split("/")[:-1]
            if any(name in (*_LINKED, *_UNNEEDED) for name in folders):
                continue
            for start in {beside, self.real_folder, self.real_home}:
                real = Path(os.path.normpath(start / path))
                if self._mentioned < MOST_FILES and os.path.isfile(real) and not self._has_dealt_with(real):
                    self._mentioned += 1
                    self._around.update(real.parents)
                    self._copy_file(real, in_private_folder=any(map(may_hold_credentials, folders)))

    def _has_dealt_with(self, real: Path) -> bool:
        return real in self._removed or os.path.lexists(self.of(real))

    def link_the_rest(self) -> None:
        """Lets the run read what lies beside the copy and past its limits. Only safe where that is read-only.

        Hidden folders are where programs keep their logins and write their state, so those stay out.
        """
        in_the_open = (folder for folder in self._around if not any(map(_is_guarded, folder.parts)))
        for folder in (*self._entered, *in_the_open):
            if any(map(folder.is_relative_to, self._removed)) or may_hold_credentials(folder.name):
                continue
            for entry in self._missing(folder):
                if not _is_guarded(entry.name):
                    self._link(entry)

    def _missing(self, folder: Path) -> list[Path]:
        if self._is_linked(self.of(folder)):
            return []
        wanted = (entry for entry in _entries(folder) if entry.name not in _UNNEEDED and entry != self.root.parent)
        return [entry for entry in wanted if not self._has_dealt_with(entry)]

    def left_out(self) -> list[Path]:
        """What the run cannot read in the home and in the folders that were copied, the nearest first."""
        of_harnesses = (self.real_folder / name for name in _HARNESS_FOLDERS)
        in_home = sorted((folder for folder in self._around if folder.is_relative_to(self.real_home)), reverse=True)
        missing = (entry for folder in (*self._entered, *of_harnesses, *in_home) for entry in self._missing(folder))
        return list(dict.fromkeys([*self._stood_in, *missing]))

    def write(self, real: Path, text: str) -> None:
        copy = self.of(real)
        if self._is_linked(copy):
            return
        copy.parent.mkdir(parents=True, exist_ok=True)
        copy.write_text(text, "utf-8")

    def remove(self, real: Path) -> None:
        """The copy of a file or a folder, if there is one."""
        self._removed.append(real)
        copy = self.of(real)
        if self._is_linked(copy):
            return
        if copy.is_dir():
            shutil.rmtree(copy)
        else:
            copy.unlink(missing_ok=True)

    def as_real(self, body: bytes) -> bytes:
        """With the user's own paths, so that findings name them and two runs can be compared."""
        root = str(self.root)
        for written in (root, re.sub(r"[^A-Za-z0-9]", "-", root)):
            body = body.replace(written.encode(), b"")
        return body


def _is_guarded(name: str) -> bool:
    return name.startswith(".") or name in _TOOL_SERVERS or may_hold_credentials(name)


def _entries(folder: Path) -> list[Path]:
    try:
        return sorted(folder.iterdir())
    except OSError:
        return []  # The harness could not read it either.
