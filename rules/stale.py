"""Finds the paths of a rule file that are gone, and the commands that the working tree does not bear out."""

import os
import posixpath
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote

from .commands import stale_command
from .files import RuleFile, imports_of
from .mentions import Mention, mentions
from .tree import FOREIGN, Tree

_PATH = re.compile(r"[\w.@-]+(?:/[\w.@-]+)*/?")
_MAKES = re.compile(
    r"\b(?:creat(?:e[sd]?|ing)|generate[sd]?|writes|written|write \w* ?to|outputs?|emits?|produces?"
    r"|save[sd]?|a new|copy \w+ to)\b"
    r"(?!.*\b(?:with|by|run|using|via|from|see)\b)|创建|新建|生成|输出",
    re.I | re.S,
)
# These serve only where there is no history to ask.
_USUAL_FOLDERS = ("src", "lib", "docs", "scripts", "tests", "test", "packages", "apps")
_RUNNER = re.compile(r"^(?:python3?|node|bash|sh|tsx|source|pytest) +")
_OUTPUT = FOREIGN | {"dist", "build", "out", "target", "coverage", "htmlcov", ".next", ".cache", "tmp", "_build"}
_PLACEHOLDER = re.compile(
    r"path/to|\.\.\.|(?:^|[/_.-])(?i:foo|bar|baz|xxx+|your|my|some|example|name|filename)(?:$|[/_.-])"
    r"|(?:My|Your|Some)[A-Z]|[a-z]Name\b|YYYY|NNN|XX|X\.Y|(?:^|/)(?:x|X|file)\."
)


class Stale(NamedTuple):
    line: int
    message: str
    moved: tuple[str, str] | None = None
    """A path as the rule has it, and as it should be."""


def stale_lines(tree: Tree, file: RuleFile) -> Iterator[Stale]:
    own_folder = posixpath.dirname(file.path)
    folder = re.sub(r"(?:^|/)\.(?:claude|cursor|github|windsurf)(?:/.*)?$", "", own_folder)
    for line, target in imports_of(file):
        yield from _dead_import(tree, own_folder, line, target)
    for mention in mentions(file.text):
        for path in _paths(mention):
            yield from _dead_path(tree, own_folder, folder, mention, path)
        for words in _commands(mention) if mention.is_vouched_for else []:
            if fault := stale_command(tree, folder, words):
                yield Stale(mention.line, f"`{' '.join(words)}` {fault}. Fix the command.")


def _dead_import(tree: Tree, folder: str, line: int, target: str) -> Iterator[Stale]:
    """It needs no history: the harness looks for this very file, and loads nothing."""
    if target.startswith(("/", "..")) or not target.endswith((".md", ".mdc")):
        return
    if tree.has(target) or tree.ignores(target) or tree.is_published:
        return
    place, start = f"{tree.root}/{target}", tree.root / folder
    if new := tree.history.gone(place).get(place):
        yield _renamed(line, posixpath.relpath(place, start), posixpath.relpath(new, start))
    else:
        yield Stale(line, f"Imports {target}, which is not there. Fix the path or drop the import.")


def _commands(mention: Mention) -> list[list[str]]:
    parts = re.split(r"&&|\|\||;| \| ", mention.text) if mention.form != "link" else []
    return [words for part in parts if (words := re.sub(r"^\s*(?:\w+=\S*\s+)+", "", part).split())]


def _paths(mention: Mention) -> list[str]:
    """Every word that could be one. Few that are not were ever tracked."""
    if mention.form == "link":
        words = [unquote(mention.text)]
    elif _MAKES.search(mention.before):
        return []  # What is yet to be made need not be there.
    else:
        words = mention.text.split()
    paths = (re.sub(r"(?::\d+(?:[-:]\d+)?|::.*|#.*)$", "", word) for word in words)
    # A plain word is more often a command than a file, unless it is written as Makefile is.
    return [path for path in paths if _PATH.fullmatch(path) and re.search(r"[./]\w|\w/|^[A-Z]\w+file$", path)]


def _dead_path(tree: Tree, own_folder: str, folder: str, mention: Mention, path: str) -> Iterator[Stale]:
    own = tree.root / own_folder
    starts = [start for start in (own, *own.parents) if start.is_relative_to(tree.history.top)]
    places = [os.path.normpath(start / path) for start in starts]
    if any(os.path.exists(place) or _is_ignored(tree, place) for place in places):
        return
    is_exact = mention.form == "link" or path.startswith(("./", "../"))
    gone = next(filter(None, (_gone(tree, place, path) for place in places)), {})
    if not is_exact and _has_namesake(tree, path):
        # A name alone may mean the namesake. A whole path that git knew does not.
        if not gone or "/" not in path.rstrip("/"):
            return
    elif not is_exact and not gone:
        anywhere = _gone(tree, f"/{path.rstrip('/')}", path)
        gone = {old: new for old, new in anywhere.items() if Path(old).is_relative_to(tree.root / folder)}
    if len(gone) == 1 and all(gone.values()):
        ((old, new),) = gone.items()
        yield _renamed(mention.line, path, _as_written(path, old, str(new), own if is_exact else tree.root))
    elif gone:
        yield Stale(mention.line, f"Names {path}, which git once tracked and no longer does. Fix or drop the path.")
    elif not tree.history.is_whole and _looks_like_ours(tree, own_folder, mention, path):
        yield Stale(mention.line, f"Names {path}, which is not in the working tree. Fix the path.")


def _is_ignored(tree: Tree, place: str) -> bool:
    path = posixpath.relpath(place, tree.root)
    return not path.startswith("../") and (tree.ignores(path) or tree.ignores(f"{path}/"))


def _has_namesake(tree: Tree, path: str) -> bool:
    # Imports leave out the extension, and TypeScript's spell it .js.
    stem = posixpath.normpath(path).removeprefix(f"{tree.root.name}/").removesuffix(".js")
    return any(tree.ending_in(stem + end) for end in ("", ".js", ".ts", ".tsx", ".py", ".md"))


def _gone(tree: Tree, ending: str, path: str) -> dict[str, str | None]:
    """Only a name with a slash is taken for a folder."""
    files = {} if path.endswith("/") else tree.history.gone(ending)
    folders = tree.history.gone(f"{ending}/") if "/" in path else {}
    return files or folders


def _as_written(path: str, old: str, new: str, otherwise: Path) -> str:
    """The new place, from the folder that the rule named the old one from, if it is still below that."""
    start = old.rstrip("/").removesuffix(posixpath.normpath(path))
    written = posixpath.relpath(new, start if new.startswith(start) and start.endswith("/") else otherwise)
    if path.startswith("./") and not written.startswith("../"):
        written = f"./{written}"
    return f"{written}/" if path.endswith("/") else written


def _renamed(line: int, old: str, new: str) -> Stale:
    return Stale(line, f"Names {old}, which git shows was renamed to {new}. Name that instead.", (old, new))


def _is_read_or_run(mention: Mention, path: str) -> bool:
    """Any other word of a command may be its output, and a block with no language may be a sketch of folders."""
    if _RUNNER.match(mention.text):
        return _RUNNER.sub("", mention.text).startswith(path)
    if mention.form == "shell" and not path.startswith(("./", "scripts/")):
        return False
    return mention.text.startswith(path)


def _looks_like_ours(tree: Tree, folder: str, mention: Mention, path: str) -> bool:
    """For want of a history. Rules also name branches, packages, and the files of users and of a running program."""
    if not mention.is_vouched_for or not _is_read_or_run(mention, path):
        return False
    parts = posixpath.normpath(path).split("/")
    if _PLACEHOLDER.search(path) or _OUTPUT.intersection(parts) or parts[0] == "..":
        return False
    if not re.search(r"\w\.[a-z]+$|/$", path):
        return False
    if tree.is_published:
        return len(parts) > 1 and tree.has(posixpath.join(folder, *parts[:-1]))
    if mention.form == "link":
        return len(parts) == 1 or "." not in parts[0][1:]
    if "/" not in path or parts[0].startswith("."):
        return False
    return parts[0] in _USUAL_FOLDERS or tree.has(posixpath.join(folder, parts[0]))
