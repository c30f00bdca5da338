"""Finds the rule files of a repository as the harnesses load them."""

import posixpath
import re
from dataclasses import dataclass
from pathlib import Path

from ..core.errors import UserError
from ..core.harnesses import profiles
from ..core.texts.tokens import estimate
from .split import split_rules
from .tree import Tree

ENTRY = re.compile(
    r"(?P<folder>(?:.*?/)??)(?:AGENTS(?:\.override)?\.md|(?:\.claude/)?CLAUDE\.md|GEMINI\.md"
    r"|\.(?:cursor|windsurf|cline)rules|\.github/copilot-instructions\.md)"
)
"""A tool's main file for a folder."""
_ADDITION = re.compile(
    r"(?:.*/)?(?:CLAUDE\.local\.md|\.(?:claude|cursor|windsurf)/rules/.+\.mdc?|\.clinerules/.+\.md"
    r"|\.github/instructions/.+\.instructions\.md)"
)
_IMPORT = re.compile(r"(?<![^\s(：，])@([\w./-]*\w)", re.A)
_CODE = re.compile(r"```.*?```|~~~.*?~~~|`[^`\n]*`", re.S)


@dataclass(frozen=True)
class RuleFile:
    path: str
    """From the root, with forward slashes."""
    text: str
    tokens: int
    """Always the estimate, so that a budget gives the same verdict on every machine."""


def find_rule_files(root: Path) -> list[RuleFile]:
    return rule_files_in(Tree(root))


def rule_files_in(tree: Tree) -> list[RuleFile]:
    """The root's AGENTS.md and CLAUDE.md come first. A link counts as its target, and none may lead out of the tree."""
    queue = sorted(entry_paths(tree), key=lambda path: (path not in ("AGENTS.md", "CLAUDE.md"), path.count("/"), path))
    found: dict[str, RuleFile] = {}
    for path in queue:
        if (real := tree.real_path(path)) and real not in found:
            text = _text(tree, real)
            found[real] = RuleFile(real, text, estimate(text))
            queue += [target for _, target in imports_of(found[real])]
    return list(found.values())


def _text(tree: Tree, path: str) -> str:
    """A rule may point to a picture or a PDF with `@`. Those hold no rules, and need not be text."""
    try:
        return tree.text(path)
    except UserError:
        if is_prose(path):
            raise
        return ""


def is_prose(path: str) -> bool:
    return Path(path).suffix in (".md", ".mdc", ".txt", "")


def entry_paths(tree: Tree) -> list[str]:
    """The files that a harness opens unasked."""
    own = {path for profile in profiles() for path in profile.loading.own_files(tree)}
    return [path for path in tree.files if ENTRY.fullmatch(path) or _ADDITION.fullmatch(path) or path in own]


def imports_of(file: RuleFile) -> list[tuple[int, str]]:
    """The line and target of each `@path` outside code, whether or not the target is there."""
    return [
        (number, posixpath.normpath(posixpath.join(posixpath.dirname(file.path), target)))
        for rule in split_rules(file.text)
        for number, line in enumerate(
            _CODE.sub(lambda code: "\n" * code[0].count("\n"), rule.text).split("\n"), rule.line
        )
        for target in _IMPORT.findall(line)
    ]


def loaded_with(tree: Tree, path: str, files: dict[str, RuleFile]) -> list[RuleFile]:
    """A file and all that it imports, each once."""
    queue, loaded = [path], {}
    for name in queue:
        if (real := tree.real_path(name)) and real in files and real not in loaded:
            loaded[real] = files[real]
            queue += [target for _, target in imports_of(files[real])]
    return list(loaded.values())
