"""Audits a repository's rule files, with no model, store or network."""

import posixpath
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import combinations
from pathlib import Path

from ..core.harnesses import profiles
from ..core.harnesses.loading import Cut
from ..core.texts.text import clip, counted, listed, sentences
from ..core.texts.tokens import estimate
from .files import ENTRY, RuleFile, entry_paths, loaded_with, rule_files_in
from .split import Rule, split_rules, words_of
from .stale import stale_lines
from .tree import Tree

_PREAMBLE = re.compile(
    r"this (?:file|document) (?:provides|contains|gives) (?:guidance|instructions)[^`]{0,120}$", re.I
)
_TAGS = re.compile(r"\s*(?:</?[\w-]+>\s*)+")
_TOOL = re.compile(r"\b(?:claude(?: code)?|codex|gemini|cursor|(?:github )?copilot|agents?)\b")
_BLANK = re.compile(
    r"^\W*(?:todo|tbd|fixme|n/a|none|lorem ipsum|待补充|待填写)\b|\b(?:todo|tbd)\W*$"
    r"|^(?:[^:]*:)?\s*(?:\[[^]]*]|<[^>]*>|\{\{.*}}|\.\.\.)$"
    r"|^\W*(?:add|describe|list|insert|put|write|fill)\b.*\b(?:here|your project)\b|\bgoes here\b|^\W*$|:$"
)
_PLATITUDE = re.compile(
    r"best practices|clean(?:,| and)? (?:\w+ )?code|(?:readable|maintainable|quality|good) code"
    r"|meaningful \w* ?names|be helpful"
    r"|helpful (?:\w+ )?assistant|(?:existing|project|coding) (?:code )?(?:style|conventions|standards)$"
    r"|^(?:write|add) (?:unit )?tests$"
)
_SHORTEST_DUPLICATE = 5
_FENCED = re.compile(r"\s*(?:```|~~~)")


@dataclass(frozen=True)
class Problem:
    kind: str
    file: str
    line: int | None
    message: str
    moved: tuple[str, str] | None = None
    """Of a stale path whose new place is known: the path as the rule has it, and as it should be."""


def audit(root: Path, budget: int = 5000) -> list[Problem]:
    tree = Tree(root)
    files = {file.path: file for file in rule_files_in(tree)}
    loads = {path: load for path in sorted(entry_paths(tree)) if (load := loaded_with(tree, path, files))}
    problems = [Problem("over_limit", *cut) for cut in _cuts(tree)] + list(_drift(loads))
    for load in loads.values():
        problems += [*_empty(load[0]), *_duplicates(load)]
        if not _imports_a_bloated_file(load, loads, budget):
            problems += _bloated(load, budget)
    for file in filter(_is_prose, files.values()):
        problems += [Problem("stale", file.path, *found) for found in stale_lines(tree, file)]
    for path in entry_paths(tree):
        if not tree.has(path):
            problems.append(Problem("stale", path, 1, "It links to a file that is not there. Fix the link."))
    return sorted(_once(problems, files), key=lambda problem: (problem.file, problem.line or 0))


def _once(problems: list[Problem], files: dict[str, RuleFile]) -> list[Problem]:
    """A copy beside the original, which is what packing makes of a link, has no problems of its own."""
    kept: dict[object, Problem] = {}
    for problem in problems:
        text = files[problem.file].text if problem.file in files else problem.file
        kept.setdefault((posixpath.dirname(problem.file), text, problem.line, problem.message), problem)
    return list(kept.values())


def _is_prose(file: RuleFile) -> bool:
    """An import may be any file, such as package.json."""
    return posixpath.splitext(file.path)[1] in ("", ".md", ".mdc", ".txt")


def _rules(load: list[RuleFile]) -> list[tuple[str, Rule]]:
    return [
        (file.path, rule)
        for file in filter(_is_prose, load)
        for rule in split_rules(file.text)
        if not (_PREAMBLE.match(words_of(rule.text)) or _TAGS.fullmatch(rule.text))
    ]


def _empty(file: RuleFile) -> Iterator[Problem]:
    said = [words_of(unit) for _, rule in _rules([file]) for unit in sentences(rule.text)]
    is_main = ENTRY.fullmatch(file.path)
    if is_main and file.path.endswith("AGENTS.override.md") and not file.text.strip():
        yield Problem("empty", file.path, 1, "While it is empty, Codex loads no rules from this folder. Delete it.")
    elif is_main and all(_BLANK.search(unit) or _PLATITUDE.search(unit) for unit in said):
        yield Problem("empty", file.path, 1, "It says nothing of this project. Add its commands and conventions.")


def _imports_a_bloated_file(load: list[RuleFile], loads: dict[str, list[RuleFile]], budget: int) -> bool:
    """Then that file's report says it all, unless the rest is over the budget too."""
    total = sum(file.tokens for file in load)
    inner = (sum(file.tokens for file in other) for other in loads.values() if set(other) < set(load))
    return any(total - tokens <= budget < tokens for tokens in inner)


def _bloated(load: list[RuleFile], budget: int) -> Iterator[Problem]:
    total = sum(file.tokens for file in load)
    if total <= budget:
        return
    texts: dict[tuple[str, str], list[str]] = {}
    for file in load:
        for rule in split_rules(file.text):
            texts.setdefault((file.path, rule.heading or file.path), []).append(rule.text)
    # Estimated whole, since each estimate is rounded up, and those of its rules would add up to more than the file's.
    sections = Counter({section: estimate("\n".join(rules)) for section, rules in texts.items()})
    costliest = listed([f'"{clip(name, 60)}" ({tokens:,})' for (_, name), tokens in sections.most_common(3)])
    imports = " with its imports" if len(load) > 1 else ""
    message = f"About {total:,} tokens{imports}, over the budget of {budget:,}. Shorten the costliest: {costliest}."
    yield Problem("bloated", load[0].path, 1, message)


def _duplicates(load: list[RuleFile]) -> Iterator[Problem]:
    """Only among files that are sent together. Labels, lead-ins and short commands repeat for good reason."""
    first: dict[str, str] = {}
    for path, rule in _rules(load):
        words = words_of(rule.text)
        length = len(re.findall(r"[\u3040-\u9fff]|[^\s\u3040-\u9fff]+", words))
        is_sentence = length >= 3 and rule.text.endswith((".", "。"))
        if (
            (length < _SHORTEST_DUPLICATE and not is_sentence)
            or words.endswith((":", "："))
            or _FENCED.match(rule.text)
        ):
            continue
        if words in first:
            yield Problem("duplicate", path, rule.line, f'"{clip(words, 60)}" is also at {first[words]}. Keep one.')
        first.setdefault(words, f"{path}:{rule.line}")


def _drift(loads: dict[str, list[RuleFile]]) -> Iterator[Problem]:
    folders: dict[str, list[list[RuleFile]]] = {}
    for path, load in sorted(loads.items(), key=lambda item: (not item[0].endswith("AGENTS.md"), item[0])):
        if (entry := ENTRY.fullmatch(path)) and "override" not in path and not any(_empty(load[0])):
            folders.setdefault(entry["folder"], []).append(load)
    for group in folders.values():
        own = [load for at, load in enumerate(group) if load not in group[:at] and not _defers(load, group)]
        for one, other in combinations(own, 2):
            if one is own[0] and not set(one) & set(other):
                yield from _differences(one, other)


def _defers(load: list[RuleFile], group: list[list[RuleFile]]) -> bool:
    """Whether it imports another tool's file, or sends the reader there."""
    for other in (other[0] for other in group if other[0] != load[0]):
        name = re.escape(posixpath.basename(other.path))
        pointer = rf"(?:\b(?:see|read|follow|refer to)\b|见|阅读)[^\n]{{0,60}}{name}|\]\([^)\n]*{name}"
        is_short = load[0].tokens < 100 and re.search(name, load[0].text)
        if other in load or is_short or re.search(pointer, load[0].text, re.I):
            return True
    return False


def _differences(one: list[RuleFile], other: list[RuleFile]) -> Iterator[Problem]:
    ours, theirs = ({_TOOL.sub("", words_of(r.text)): (path, r) for path, r in _rules(load)} for load in (one, other))
    apart = [theirs[key] for key in theirs if key not in ours] + [ours[key] for key in ours if key not in theirs]
    if apart:
        path, rule = apart[0]
        message = (
            f"{one[0].path} and {other[0].path} differ in {counted(len(apart), 'rule')}, such as "
            f'"{clip(words_of(rule.text), 60)}". Keep the rules in one, and import or link it from the other.'
        )
        yield Problem("drift", path, rule.line, message)


def _cuts(tree: Tree) -> list[Cut]:
    return [cut for profile in profiles() for cut in profile.loading.cuts(tree)]
