"""What can be said for sure of a path that the working tree lacks: that it belongs here, and where it went."""

import os
import posixpath
import re
import subprocess

from .tree import FOREIGN, Tree

USUAL_FOLDERS = ("src", "lib", "docs", "scripts", "tests", "test", "packages", "apps")
_CODE_FOLDERS = (*USUAL_FOLDERS, "app", "bin", "cmd", "doc", "internal", "pkg", "tools")
SETTINGS = (".json", ".jsonc", ".json5", ".yaml", ".yml", ".toml", ".ini", ".cfg", ".xml")
# Any folder may have one of these, so that another does says nothing.
_COMMON_NAME = re.compile(
    r"(?:index|main|mod|lib|app|__\w+__|conftest|setup|package|config|settings|types|utils?|helpers?|models?|constants"
    r"|tests?|src|docs|readme|agents|claude|skill|changelog)(?:\..*)?",
    re.I,
)
_HOLDS_COPIES = re.compile(r"examples?|fixtures|templates|testdata|vendor|third_party|archive|i18n|locales|v\d[\d.]*")
_TESTS = frozenset({"test", "tests", "__tests__", "spec"})
_GIT_SECONDS = 5


def is_published(tree: Tree) -> bool:
    """A package leaves out much of what its rules were written for."""
    return not tree.has(".git") and (tree.has("PKG-INFO") or bool(FOREIGN & set(tree.root.parts)))


def may_be_outside(tree: Tree, name: str) -> bool:
    """Whether a file such as the Makefile may have been left out of the tree, or stands above it."""
    return is_published(tree) or is_above(tree, name)


def is_above(tree: Tree, path: str) -> bool:
    """The tree may be one folder of a repository, whose rules name paths from further up."""
    folders = [tree.root, *tree.root.parents]
    top = next((at for at, folder in enumerate(folders) if os.path.exists(folder / ".git")), 0)
    return any(os.path.exists(folder / path) for folder in folders[1 : top + 1])


def belongs_here(tree: Tree, folder: str, path: str) -> bool:
    """Rules also name the files of users, of other repositories, and of a program at run time."""
    plain = posixpath.normpath(path)
    parent, first = posixpath.dirname(plain), plain.partition("/")[0]
    if is_published(tree):
        return bool(parent) and _has_folder(tree, folder, parent)
    if path.startswith("./") or first == "..":
        return True
    if not parent and not plain.endswith(SETTINGS):
        return True
    # A tool's folder, such as .claude, is in the user's home too, and often holds files that each person makes.
    is_personal = first.startswith(".") and first != ".github" and plain.endswith(SETTINGS)
    if parent and not is_personal and (first in _CODE_FOLDERS or _has_folder(tree, folder, first)):
        return True
    return bool(_last_commit(tree, plain, posixpath.join(folder, plain)))


def moved_to(tree: Tree, path: str) -> str | None:
    """The one file or folder that has its name, from the root."""
    parts = posixpath.normpath(path).split("/")
    ending = "/".join(parts[-2:] if _COMMON_NAME.fullmatch(parts[-1]) else parts[-1:])
    found = [other for other in tree.ending_in(ending) if not tree.ignores(other)]
    if len(found) != 1:
        return None
    there, here = set(found[0].split("/")), set(parts)
    is_a_copy = any(map(_HOLDS_COPIES.fullmatch, there - here)) or bool(_TESTS & there and not _TESTS & here)
    if is_a_copy or _stood_together(tree, "/".join(parts), found[0]):
        return None
    return found[0]


def _has_folder(tree: Tree, folder: str, path: str) -> bool:
    return any(os.path.isdir(tree.root / start / path) for start in (folder, ""))


def _stood_together(tree: Tree, gone: str, namesake: str) -> bool:
    """A file that was already there when the other went is not where that one moved."""
    removal = _last_commit(tree, gone)
    return bool(removal and _git(tree, "ls-tree", f"{removal}^", "--", namesake))


def _last_commit(tree: Tree, *paths: str) -> str:
    return _git(tree, "rev-list", "-1", "HEAD", "--", *paths)


def _git(tree: Tree, *arguments: str) -> str:
    """Empty where there is no history to ask."""
    if not tree.has(".git"):
        return ""
    # A partial clone would fetch what it lacks, and the audit uses no network.
    env = {"PATH": os.environ.get("PATH", ""), "GIT_ALLOW_PROTOCOL": "", "GIT_LITERAL_PATHSPECS": "1"}
    command = ["git", *arguments]
    try:
        done = subprocess.run(command, cwd=tree.root, env=env, capture_output=True, timeout=_GIT_SECONDS, check=False)
    except (OSError, subprocess.TimeoutExpired):
        return ""
    return done.stdout.decode(errors="replace").strip()
