"""Whether the rule files on disk reached the model, whole and up to date, and what they cost."""

import os
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from ..core.harnesses import profile_of
from ..core.records.meant import uncommented
from ..core.texts.text import counted, squeeze
from ..store.derived.prompts import StoredPart
from ..store.engine.database import Connection
from ..store.reading.prompt_use import Prompt, prompts_of, texts_at
from .audit import Problem
from .carried import named_path
from .files import RuleFile
from .sessions import repository_directories
from .split import Rule, split_rules, words_of
from .tree import Tree

_IMPORT = re.compile(r"(?<!\S)@[\w~./]")


@dataclass(frozen=True)
class Delivery:
    file: RuleFile
    calls: int
    """The recorded calls that carried any version of the file."""
    tokens_last_week: int
    problems: list[Problem]
    cuts: dict[str, int]
    """By harness, the line at which the latest copies were cut. Touching the file does not clear it."""
    is_current: bool
    """False if each of the latest copies differs from the file as it stands."""


def delivery(connection: Connection, root: Path, files: list[RuleFile], now: float) -> list[Delivery]:
    """One for each file. Only calls made since a file last changed can count against it."""
    root = root.resolve()
    directories = repository_directories(connection, root)
    # Another checkout adds to the cost, but it may be on another branch, so it proves no fault.
    here = {name for name, directory in directories.items() if _is_in_checkout(Path(directory), root)}
    judged = prompts_of(connection, list(here), now)
    prompts = judged + prompts_of(connection, list(directories.keys() - here), now)
    texts = texts_at(connection, {part.address for p in prompts for part in p.parts if part.owner == "operator"})
    flat = {address: _flat(text) for address, text in texts.items()}
    every = [_Traced(root, file, texts, flat) for file in files]
    found = []
    for traced in every:
        carried = [(prompt, part) for prompt in prompts if (part := traced.carrier(prompt))]
        tokens = sum(prompt.calls_last_week * _tokens(traced, every, prompt, part) for prompt, part in carried)
        problems = list(_problems(connection, traced, judged))
        calls = sum(prompt.calls for prompt, _ in carried)
        found.append(Delivery(traced.file, calls, tokens, problems, *_latest_copies(traced, judged)))
    return found


def _tokens(traced: "_Traced", every: list["_Traced"], prompt: Prompt, part: StoredPart) -> int:
    """A cut copy of one file cost what it did, however short the file is now."""
    if part.cut and sum(other.carrier(prompt) == part for other in every) == 1:
        return part.tokens
    return traced.tokens(part, prompt.harness)


def at_recorded_lines(root: Path, problems: list[Problem], deliveries: list[Delivery]) -> list[Problem]:
    """`over_limit` predicts where a harness cuts. Where calls show that cut, it takes their line."""
    recorded: dict[tuple[str, str], int] = {}
    for sent in deliveries:
        for harness, line in sent.cuts.items():
            predicted = profile_of(harness).loading.cuts(Tree(root))
            recorded |= {(cut.path, cut.message): line for cut in predicted if cut.path == sent.file.path}
    return [replace(one, line=recorded.get((one.file, one.message), one.line)) for one in problems]


def _is_in_checkout(directory: Path, root: Path) -> bool:
    """A worktree or a submodule inside the root is a checkout of its own."""
    real = Path(os.path.realpath(directory))
    below = (folder for folder in (real, *real.parents) if folder != root and folder.is_relative_to(root))
    return real.is_relative_to(root) and not any(os.path.exists(folder / ".git") for folder in below)


class _Traced:
    """A file on disk, and how to know it among a prompt's parts."""

    def __init__(self, root: Path, file: RuleFile, texts: dict[str, str], flat: dict[str, str]) -> None:
        self.root, self.file, self.path = root, file, root / file.path
        self.texts, self.flat = texts, flat
        rules = split_rules(uncommented(file.text))
        # Some harnesses put the imported text where the import stood.
        self.rules = [(rule, words_of(rule.text)) for rule in rules if not _IMPORT.search(rule.text)]
        self.imports = len(self.rules) < len(rules)
        self._real = os.path.realpath(self.path)
        self._known: dict[tuple[str, str, str], bool] = {}

    def carrier(self, prompt: Prompt) -> StoredPart | None:
        parts = [part for part in prompt.parts if part.owner == "operator" and self._is_in(part, prompt.harness)]
        return next((part for part in parts if self.is_named_by(part)), parts[0] if parts else None)

    def tokens(self, part: StoredPart, harness: str) -> int:
        """Codex joins several files in one part, and an appended prompt may hold more than this file."""
        return part.tokens if named_path(part) and not _joins_files(harness) else min(part.tokens, self.file.tokens)

    def missing_from(self, flat: str) -> list[Rule]:
        return [rule for rule, words in self.rules if words not in flat]

    def mostly_in(self, flat: str) -> bool:
        return 2 * sum(len(words) for _, words in self.rules if words in flat) > sum(len(w) for _, w in self.rules)

    def is_named_by(self, part: StoredPart) -> bool:
        """A path from the wire is looked up only inside the repository."""
        path = Path(os.path.normpath(self.root / named_path(part)))
        return "\0" not in part.slot and path.is_relative_to(self.root) and os.path.realpath(path) == self._real

    def _is_in(self, part: StoredPart, harness: str) -> bool:
        key = part.address, part.slot, harness
        if key not in self._known:
            self._known[key] = self._recognises(part, harness)
        return self._known[key]

    def _recognises(self, part: StoredPart, harness: str) -> bool:
        named, flat = named_path(part), self.flat[part.address]
        if _joins_files(harness) and named:
            # The name says nothing here: the part may hold only the user's own file, or an override.
            if _entry(self.root, self.path, harness):
                return not self.rules or len(self.missing_from(flat)) < len(self.rules)
            return self.path.name.startswith("AGENTS.") and self.mostly_in(flat)
        if self.is_named_by(part):
            return True
        # A twin under another name was not sent. The same file in another checkout was.
        elsewhere = not (self.root / named).is_relative_to(self.root) and part.name == self.path.name
        return (not named or elsewhere) and self.mostly_in(flat)


def _problems(connection: Connection, traced: _Traced, prompts: Sequence[Prompt]) -> Iterator[Problem]:
    try:
        changed = traced.path.stat().st_mtime
    except OSError:
        return  # It has just been deleted.
    since = [prompt for prompt in prompts if prompt.is_main and prompt.last_sent > changed]
    for harness in dict.fromkeys(prompt.harness for prompt in since if traced.rules):
        own = [prompt for prompt in since if prompt.harness == harness]
        if carriers := [part for prompt in own if (part := traced.carrier(prompt))]:
            fault = _fault(traced, carriers[-1], harness)
        else:
            fault = _absence(connection, traced, own[-1])
        if fault:
            yield Problem("not_delivered", traced.file.path, *fault)


def _latest_copies(traced: _Traced, prompts: Sequence[Prompt]) -> tuple[dict[str, int], bool]:
    """Each harness's last copy: of those sent since the file changed, or else of all. Gives `cuts` and `is_current`."""
    carried = [(prompt, part) for prompt in prompts if prompt.is_main and (part := traced.carrier(prompt))]
    since = carried
    with suppress(OSError):  # It has just been deleted.
        changed = traced.path.stat().st_mtime
        since = [(prompt, part) for prompt, part in carried if prompt.last_sent > changed]
    last = {prompt.harness: part for prompt, part in since or carried}
    faults = {harness: fault for harness, part in last.items() if (fault := _fault(traced, part, harness))}
    cuts = {harness: line for harness, (line, _) in faults.items() if last[harness].cut}
    differing = set(faults)
    if not since:
        # A cut copy may hold every rule of a file that was shortened afterwards, but it was not that file.
        differing |= {harness for harness, part in last.items() if part.cut}
    return cuts, not last or len(differing) < len(last)


def _fault(traced: _Traced, part: StoredPart, harness: str) -> tuple[int, str] | None:
    """What is wrong with the last copy that was sent. Another checkout's copy may rightly differ."""
    if not (traced.is_named_by(part) or (_joins_files(harness) and named_path(part))):
        return None
    missing, mend = traced.missing_from(traced.flat[part.address]), "Start a new session, so that it is read again."
    share = f"{len(missing):,} of its {counted(len(traced.rules), 'rule')} did not arrive whole, the first at this line"
    if missing and part.cut:
        return missing[0].line, f"{harness} sent it cut: {share}. Shorten the file, or raise the harness's limit."
    if missing:
        return missing[0].line, f"{harness} sent it out of date: {share}. {mend}"
    if not part.cut and (removed := _removed(traced, traced.texts[part.address])):
        return 1, f"{harness} sent it out of date, with {counted(removed, 'rule')} that it no longer has. {mend}"
    return None


def _removed(traced: _Traced, sent: str) -> int:
    """Only between rules of the file: what stands before or after them may be the harness's, or another file's."""
    own, on_disk = {words for _, words in traced.rules}, _flat(traced.file.text)
    rules = [words_of(rule.text) for rule in split_rules(uncommented(sent))]
    ours = [at for at, words in enumerate(rules) if words in own]
    # More matches than rules means that a neighbouring file repeats one, so the file's edges are unknown.
    if traced.imports or not 0 < len(ours) <= len(traced.rules):
        return 0
    return sum(words not in on_disk for words in rules[ours[0] : ours[-1]])


def _absence(connection: Connection, traced: _Traced, last: Prompt) -> tuple[int, str] | None:
    entry = _entry(traced.root, traced.path, last.harness)
    if entry is None or entry.lstat().st_mtime > last.last_sent:
        return None
    # The words may have come by another way: in a twin file, or in a layout that no profile knows.
    if traced.mostly_in(" ".join(map(_flat, texts_at(connection, (part.address for part in last.parts)).values()))):
        return None
    return 1, (
        f"{last.harness} has never sent it as it stands, though it has called the model here since the file changed."
        " Start a new session in this folder, and check that no setting turns the project's instructions off."
    )


def _joins_files(harness: str) -> bool:
    return profile_of(harness).loading.joins_files


def _entry(root: Path, path: Path, harness: str) -> Path | None:
    """The name under which the harness always loads this file, which may be that of a link to it."""
    firsts = (next((n for n in group if (root / n).is_file()), None) for group in profile_of(harness).loading.always)
    return next((root / name for name in firsts if name and (root / name).resolve() == path), None)


def _flat(text: str) -> str:
    """A text in which `words_of` each of its rules can be found."""
    return squeeze(re.sub(r"[*`]", "", uncommented(text))).casefold()
