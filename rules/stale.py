"""Finds the paths and commands of a rule file that the working tree does not bear out."""

import posixpath
import re
from collections.abc import Iterator
from typing import NamedTuple
from urllib.parse import unquote

from .commands import stale_command
from .files import RuleFile, imports_of
from .mentions import Mention, mentions
from .missing import SETTINGS, USUAL_FOLDERS, belongs_here, is_above, is_published, moved_to
from .tree import FOREIGN, Tree

_PATH = re.compile(r"[\w.-]+(?:/[\w.-]+)*/?")
_FILE = re.compile(
    r"\w\.(?:mdx?|mdc|rst|txt|pyi?|[cm]?[jt]sx?|json[c5]?|ya?ml|toml|ini|cfg|sh|go|rs|rb|java|kt|swift|c|h|cc|cpp|cs|php"
    r"|sql|s?css|html|vue|svelte|proto|prisma|graphql|tf|xml|exs?)$"
)
_PLACEHOLDER = re.compile(
    r"path/to|\.\.\.|(?:^|[/_.-])(?i:foo|bar|baz|xxx+|your|my|some|example|name|filename)(?:$|[/_.-])"
    r"|(?:My|Your|Some)[A-Z]|[a-z]Name\b|YYYY|NNN|XX|X\.Y|(?:^|/)(?:x|X|file)\."
)
_OUTPUT = FOREIGN | {"dist", "build", "out", "target", "coverage", "htmlcov", ".next", ".cache", "tmp", "_build"}
_MIME = re.compile(r"(?:application|text|image|audio|video|font|multipart|message|model)/[\w.+-]+")
_POINTS_AT = re.compile(r"(?:\b(?:see|read|edit|update|(?:is|are|lives?|defined|documented) in)|见|阅读)\s*$", re.I)
_MAKES = re.compile(
    r"\b(?:creat(?:e[sd]?|ing)|generate[sd]?|writes|written|write \w* ?to|outputs?|emits?|produces?"
    r"|save[sd]?|a new|copy \w+ to)\b"
    r"(?!.*\b(?:with|by|run|using|via|from|see)\b)|创建|新建|生成|输出",
    re.I | re.S,
)
_RUNNERS = ("python", "python3", "node", "bash", "sh", "tsx", "source", "pytest")


class Stale(NamedTuple):
    line: int
    message: str
    moved: tuple[str, str] | None = None
    """A path as the rule has it, and as it should be."""


def stale_lines(tree: Tree, file: RuleFile) -> Iterator[Stale]:
    own_folder = posixpath.dirname(file.path)
    folder = re.sub(r"(?:^|/)\.(?:claude|cursor|github|windsurf)(?:/.*)?$", "", own_folder)
    for line, target in imports_of(file):
        is_inside = not target.startswith(("/", ".."))
        if is_inside and target.endswith((".md", ".mdc")) and _is_missing(tree, folder, target):
            if place := moved_to(tree, target):
                yield _moved(line, _from(own_folder, target), _from(own_folder, place))
            elif not is_published(tree):
                yield Stale(line, f"Imports {target}, which is not there. Mend the path or drop the import.")
    for mention in mentions(file.text):
        for path in _paths(tree, mention):
            if _is_missing(tree, own_folder, path):
                yield from _missing(tree, own_folder, mention, path)
        for words in _commands(mention):
            if fault := stale_command(tree, folder, words):
                yield Stale(mention.line, f"`{' '.join(words)}` {fault}. Mend the command.")


def _missing(tree: Tree, folder: str, mention: Mention, path: str) -> Iterator[Stale]:
    # A link can only mean a file of this tree.
    is_ours = (mention.form == "link" and not is_published(tree)) or belongs_here(tree, folder, path)
    place = moved_to(tree, path)
    # A namesake alone is not enough for a settings file, which is often the user's copy of ours.
    if place and (is_ours or not (path.endswith(SETTINGS) or is_published(tree))):
        if mention.form == "link" or place.startswith(f"{folder}/"):
            place = _from(folder, place)
        start = "./" if path.startswith("./") and not place.startswith("../") else ""
        yield _moved(mention.line, path, start + place + ("/" if path.endswith("/") else ""))
    elif is_ours:
        yield Stale(mention.line, f"Names {path}, which is not in the working tree. Mend the path.")


def _moved(line: int, old: str, new: str) -> Stale:
    return Stale(line, f"Names {old}, which is not in the working tree, but {new} is. Name that instead.", (old, new))


def _from(folder: str, path: str) -> str:
    return posixpath.relpath(f"/{path}", f"/{folder}")


def _commands(mention: Mention) -> list[list[str]]:
    parts = re.split(r"&&|\|\||;| \| ", mention.text) if mention.form != "link" else []
    return [words for part in parts if (words := re.sub(r"^\s*(?:\w+=\S*\s+)+", "", part).split())]


def _paths(tree: Tree, mention: Mention) -> Iterator[str]:
    if mention.form == "link":
        target = unquote(mention.text.partition("#")[0])
        if _PATH.fullmatch(target) and (_FILE.search(target) or target.endswith("/")) and not _is_host(target):
            yield target
        return
    if _MAKES.search(mention.before):
        return  # What is yet to be made need not be there.
    for words in _commands(mention):
        runs = len(words) > 1 and words[0] in _RUNNERS
        path = re.sub(r"(?::\d+(?:[-:]\d+)?|::.*|#.*)$", "", words[1 if runs else 0])
        is_named = runs or path.startswith(("./", "scripts/")) or (len(words) == 1 and mention.form != "shell")
        if is_named and _PATH.fullmatch(path) and _is_path(tree, path, runs or bool(_POINTS_AT.search(mention.before))):
            yield path


def _is_host(path: str) -> bool:
    return bool(re.match(r"[\w-]+(?:\.[\w-]+)+/", path))


def _is_path(tree: Tree, text: str, pointed_at: bool) -> bool:
    """Much has a slash or a dot and is no path: MIME types, branches, packages, `and/or`, `Node.js`."""
    first, slash, rest = text.removeprefix("./").partition("/")
    if _is_host(text) or (_MIME.fullmatch(text) and not tree.has(first)):
        return False
    if not slash:
        return (
            bool(_FILE.search(text))
            and (text.startswith("./") or pointed_at)
            and not re.fullmatch(r"[A-Z]\w+\.js", text)
        )
    if _FILE.search(text):
        return not tree.has(f"node_modules/{first}")
    if not rest:
        return first in USUAL_FOLDERS or pointed_at
    return "." not in rest and (first in USUAL_FOLDERS or (text.endswith("/") and tree.has(first)))


def _is_missing(tree: Tree, folder: str, path: str) -> bool:
    places = [posixpath.normpath(posixpath.join(folder, path)), posixpath.normpath(path)]
    places.append(places[1].removeprefix(f"{tree.root.name}/"))
    if places[0].startswith("..") or _PLACEHOLDER.search(path) or _OUTPUT & set(path.split("/")):
        return False
    if any(tree.has(place) or tree.ignores(place) or tree.ignores(f"{place}/") for place in places):
        return False
    if is_above(tree, places[1]):
        return False
    # Imports leave out the extension, and TypeScript's spell it .js.
    stem = re.sub(r"^(?:\.\./)+|\.js$", "", places[1])
    return not any(tree.ending_in(stem + end) for end in ("", ".js", ".ts", ".tsx", ".py", ".md"))
