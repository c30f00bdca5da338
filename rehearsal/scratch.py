"""The scratch copy of the user's home and working folder. Each file keeps its absolute path, below one root."""

import os
import re
import shutil
from collections import deque
from collections.abc import Iterable
from fnmatch import fnmatch
from pathlib import Path

MOST_FILES = 3000
LARGEST_FILE = 1_000_000

_RULE_FILES = ("AGENTS.md", "AGENTS.override.md", "CLAUDE.md", "CLAUDE.local.md", "GEMINI.md", ".claude/CLAUDE.md")
_NEVER = (
    *(".env", ".env.*", "*.env", ".envrc", ".netrc", ".npmrc", ".pypirc", ".ssh", ".aws", ".gnupg", ".kube", ".docker"),
    *("*.pem", "*.key", "*.p12", "*.pfx", "id_rsa*", "id_ed25519*", "*credential*", "*secret*", "*token*.json"),
    *("auth.json", "auth-profiles.json", "oauth*.json", ".mcp.json", "mcp.json", "__pycache__"),
)
_LINKED = ("node_modules", ".venv", "venv")
"""Too large to copy, and a program may need them."""
_HARNESS_FOLDERS = (".claude", ".codex", ".gemini", ".pi", ".opencode", ".openclaw")
_MENTIONING = (".md", ".txt", ".sh", ".py", ".js", ".mjs", "")
_IN_HOME = re.compile(r"(?:~|\$HOME|\$\{HOME\})/([\w./-]{1,200}\.(?:md|txt|sh|py|js|mjs))\b")


class Scratch:
    def __init__(self, folder: Path) -> None:
        self.root = folder / "root"
        self.temporary = folder / "tmp"
        self.real_home, self.real_folder = Path.home().resolve(), Path.cwd()
        self.home, self.folder = self.of(self.real_home), self.of(self.real_folder)
        self.notes: list[str] = []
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
            self.copy_tree(folder)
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
                self.copy_tree(path)
            else:
                self._copy_file(path)

    def copy_tree(self, top: Path) -> None:
        """The nearest files first, so that the limit leaves out what matters least."""
        waiting, count = deque([top]), 0
        while waiting:
            for entry in _entries(waiting.popleft()):
                count += 1
                if count > MOST_FILES:
                    self.notes.append(f"Only the nearest {MOST_FILES:,} files of {top} were copied.")
                    return
                if not os.path.isdir(entry):
                    self._copy_file(entry)
                elif entry.name in _LINKED:
                    self._link(entry)
                elif self._is_worth_entering(entry):
                    waiting.append(entry)

    def _is_worth_entering(self, folder: Path) -> bool:
        """A harness's own folder is its driver's to copy, since the settings in it must be cleaned."""
        if folder.name in (".git", *_HARNESS_FOLDERS) or _is_private(folder):
            return False
        is_a_loop = folder.is_symlink() and folder.parent.resolve().is_relative_to(folder.resolve())
        return not is_a_loop and folder.resolve() != self.root.parent

    def _link(self, real: Path) -> None:
        self.of(real).parent.mkdir(parents=True, exist_ok=True)
        if not os.path.lexists(self.of(real)):
            self.of(real).symlink_to(real)

    def _copy_file(self, real: Path) -> None:
        copy = self.of(real)
        if not os.path.isfile(real) or _is_private(real) or os.path.lexists(copy) or self._is_linked(copy):
            return
        is_text = real.suffix in _MENTIONING
        try:
            if real.stat().st_size > LARGEST_FILE and real.suffix != ".md":
                return
            copy.parent.mkdir(parents=True, exist_ok=True)
            shutil.copy2(real, copy)
            copy.chmod(copy.stat().st_mode | 0o600)
        except OSError as error:
            self.notes.append(f"{real} was not copied: {error.strerror}.")
            return
        if is_text:
            self.copy_mentioned([copy.read_text(errors="replace")])

    def _is_linked(self, copy: Path) -> bool:
        """A write there would go through a link, into the user's own folder."""
        return not copy.resolve().is_relative_to(self.root.resolve())

    def copy_mentioned(self, texts: Iterable[str]) -> None:
        """Text and scripts that are named by a path from `~`, which would lead nowhere in the scratch home."""
        for text in texts:
            for name in _IN_HOME.findall(text):
                self._copy_file(self.real_home / name)

    def write(self, real: Path, text: str) -> None:
        copy = self.of(real)
        if self._is_linked(copy):
            return
        copy.parent.mkdir(parents=True, exist_ok=True)
        copy.write_text(text, "utf-8")

    def remove(self, real: Path) -> None:
        """The copy of a file or a folder, if there is one."""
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


def _is_private(path: Path) -> bool:
    """A rule file may be about secrets, and holds none."""
    return path.suffix not in (".md", ".py", ".js", ".ts") and any(fnmatch(path.name.lower(), name) for name in _NEVER)


def _entries(folder: Path) -> list[Path]:
    try:
        return sorted(folder.iterdir())
    except OSError:
        return []  # The harness could not read it either.
