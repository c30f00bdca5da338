"""The old and the new rules of a replay. The new ones are those in the working tree."""

import re
import shlex
from dataclasses import dataclass, replace
from pathlib import Path

from ..core.errors import UserError
from .edits import edited, skill_files
from .files import entry_paths, rule_files_in
from .rounds import Rounds
from .scratch import File, checkout, commit_of, git, try_git
from .tree import Tree

type Files = dict[str, File]

_SKILL = re.compile(r"(?:.*/)?\.(?:agents|claude|codex)/skills/.+")


@dataclass(frozen=True)
class Versions:
    head: str
    """The commit whose code both sides work on."""
    old: Files
    new: Files
    origin: str
    """Where the old rules come from, in words."""
    roll_back: str
    """The command that brings them back."""

    @property
    def changed(self) -> list[str]:
        return _differing(self.old, self.new)


def find_versions(rounds: Rounds, before: str | None = None, only: str | None = None) -> Versions:
    """The old rules are those of `before`, else of before the last applied round, else of before the last change."""
    root = rounds.repository
    head = commit_of(root, "HEAD")
    if not head:
        raise UserError(f"{root} is not in a git repository with a commit, and tasks are replayed on clones of one.")
    new = _rule_files(root)
    if only and only not in new:
        raise UserError(f"{only} is not among the rule files of {root}. Check --file.")
    if before is None and (found := _before_round(rounds, head, new, only)):
        return found
    if before is not None and not commit_of(root, before):
        raise UserError(f"{root} has no commit {before!r}. Check --before.")
    found = _at_commit(root, head, commit_of(root, before or head), new, only)
    if before is None and not found.changed and (earlier := _before_last_change(root, [only] if only else list(new))):
        found = _at_commit(root, head, earlier, new, only)
    if not found.changed:
        raise UserError(f"the rule files are as {found.origin}. Edit one, or name an older commit with --before.")
    return found


def rule_paths(root: Path) -> set[str]:
    """The files that harnesses load, with their links, imports and skills."""
    tree = Tree(root)
    paths = {*entry_paths(tree), *(file.path for file in rule_files_in(tree)), *filter(_SKILL.fullmatch, tree.files)}
    return {path for path in paths if _is_own_file(root, path)}


def _is_own_file(root: Path, path: str) -> bool:
    """A clone lacks submodules, nested worktrees and the targets of links that lead out. That is no change of rules."""
    if any((root / folder / ".git").exists() for folder in Path(path).parents[:-1]):
        return False
    return (root / path).is_symlink() or (root / path).is_file()


def _rule_files(root: Path) -> Files:
    try:
        return {path: File.at(root / path) for path in rule_paths(root)}
    except OSError as error:
        raise UserError(f"cannot read {error.filename}: {error.strerror}.") from None


def _differing(old: Files, new: Files) -> list[str]:
    return sorted(path for path in old | new if old.get(path) != new.get(path))


def _before_round(rounds: Rounds, head: str, new: Files, only: str | None) -> Versions | None:
    """None unless the round's file is still as the round left it."""
    made = next((made for made in reversed(rounds.all()) if made.status == "applied"), None)
    if made is None or made.file not in new or only not in (None, made.file):
        return None
    if new[made.file].data != edited(made.original, made.accepted_edits):
        return None
    skills = skill_files(made.accepted_edits)
    old = {path: file for path, file in new.items() if path not in skills}
    old[made.file] = replace(new[made.file], data=made.original)
    roll_back = shlex.join(["anchorwatch", "rules", "rollback", str(rounds.repository)])
    return Versions(head, old, new, f"before round {made.number}", roll_back)


def _before_last_change(root: Path, paths: list[str]) -> str:
    last = git(root, "rev-list", "-1", "HEAD", "--", *(f":(literal){path}" for path in paths))
    return commit_of(root, f"{last}^") if last else ""


def _at_commit(root: Path, head: str, commit: str, new: Files, only: str | None) -> Versions:
    with checkout(root, commit) as copy:
        old = _rule_files(copy)
        # A file that only one side imports is still there on the other.
        old |= {path: File.at(copy / path) for path in new if _is_own_file(copy, path)}
    new = new | {path: File.at(root / path) for path in old if _is_own_file(root, path)}
    # Git has no older version of what it ignores, such as CLAUDE.local.md, so both sides get today's.
    same = set(try_git(root, "check-ignore", "-z", "--stdin", stdin="\0".join(new)).stdout.split("\0"))
    if only:
        same |= (old | new).keys() - {only}
    old = {path: file for path, file in old.items() if path not in same}
    old |= {path: file for path, file in new.items() if path in same}
    return Versions(head, old, new, f"in commit {commit[:10]}", _restoring(root, commit, old, new))


def _restoring(root: Path, commit: str, old: Files, new: Files) -> str:
    changed, commands = _differing(old, new), []
    if kept := [path for path in changed if path in old]:
        commands.append(["git", "-C", str(root), "restore", f"--source={commit[:10]}", "--", *kept])
    if added := [str(root / path) for path in changed if path not in old]:
        commands.append(["rm", *added])
    return " && ".join(map(shlex.join, commands))
