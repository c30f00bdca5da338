"""What a working tree holds and ignores."""

import os
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from ..core.errors import UserError
from ..core.texts.text import decode_file
from .history import History

if TYPE_CHECKING:
    from pathspec import GitIgnoreSpec

FOREIGN = frozenset({".git", ".hg", "node_modules", ".venv", "venv", "site-packages", "__pycache__", ".tox"})


class Tree:
    def __init__(self, root: Path) -> None:
        self.root = root.resolve()
        self.files: list[str] = []
        self._ignores: list[tuple[str, GitIgnoreSpec]] = []
        self._by_name: dict[str, list[str]] = {}
        for folder, folders, names in os.walk(self.root):
            prefix = "".join(f"{part}/" for part in Path(folder).relative_to(self.root).parts)
            if ".gitignore" in names:
                self._ignores.append((prefix, _spec(Path(folder, ".gitignore"))))
            for name in folders + names:
                self._by_name.setdefault(name, []).append(f"/{prefix}{name}")
            folders[:] = sorted(name for name in folders if name not in FOREIGN and not self._skips(prefix + name))
            self.files += [prefix + name for name in sorted(names)]

    @cached_property
    def history(self) -> History:
        return History(self.root)

    @property
    def is_published(self) -> bool:
        """A package leaves out much of what its rules were written for."""
        return not self.has(".git") and (self.has("PKG-INFO") or bool(FOREIGN & set(self.root.parts)))

    def may_be_outside(self, name: str) -> bool:
        """Whether a file such as the Makefile may have been left out of the tree, or stands above it."""
        above = (folder for folder in self.root.parents if folder.is_relative_to(self.history.top))
        return self.is_published or any(os.path.exists(folder / name) for folder in above)

    def _skips(self, folder: str) -> bool:
        # People ignore their tools' folders, and the tools load them all the same.
        return self.ignores(f"{folder}/") and not folder.endswith((".claude", ".cursor", "/rules"))

    def ignores(self, path: str) -> bool:
        return any(path.startswith(prefix) and spec.match_file(path[len(prefix) :]) for prefix, spec in self._ignores)

    def has(self, path: str) -> bool:
        return os.path.exists(self.root / path)

    def ending_in(self, path: str) -> list[str]:
        """Rules often name a path from a package's folder, or a file by its name alone."""
        return [found[1:] for found in self._by_name.get(path.rpartition("/")[2], []) if found.endswith(f"/{path}")]

    def real_path(self, path: str) -> str | None:
        real = Path(os.path.realpath(self.root / path))
        if real.is_relative_to(self.root) and os.path.isfile(real):
            return real.relative_to(self.root).as_posix()
        return None

    def text(self, path: str) -> str:
        """Empty for a pipe or a device, which might never end."""
        file = self.root / path
        try:
            return decode_file(file.read_bytes(), file) if os.path.isfile(file) else ""
        except OSError as error:
            raise UserError(f"cannot read {file}: {error.strerror}. Check its owner and mode.") from None


def _spec(file: Path) -> "GitIgnoreSpec":
    """To git the patterns are bytes, as the names of files are."""
    from pathspec import GitIgnoreSpec

    text = file.read_text("utf-8-sig", "surrogateescape") if file.is_file() and os.access(file, os.R_OK) else ""
    valid = []
    for line in text.split("\n"):
        try:
            GitIgnoreSpec.from_lines([line], backend="simple")
        except ValueError:
            continue  # Git passes over a malformed pattern too.
        valid.append(line)
    return GitIgnoreSpec.from_lines(valid, backend="simple")  # With RE2 it refuses a name that is not UTF-8.
