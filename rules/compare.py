"""Sessions before and after the last change of a rule file, as the wire tells of that change."""

import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from statistics import fmean

from scipy import stats

from ..core.bodies.digest import short_id
from ..core.texts.text import counted, listed, squeeze
from ..store.engine.database import Connection
from ..store.reading.prompt_use import prompts_of, texts_at
from .carried import named_path
from .repository import Repository
from .sessions import Session, repository_session_ids, stored_session

FEWEST = 5
"""Sessions a side. With four, even a complete separation of untied values could not pass the test."""
NOT_SENT = "not sent"
_CORRECTION = re.compile(
    r"^\W*(?:(?:no|nope|wrong|stop)\s*(?:[,.!]|$)|(?:undo|revert) (?:that|this|it)\b"
    r"|\[request interrupted|不对|错了|不是这样)"
    r"|\b(?:I (?:already |just )?(?:told you|said|asked you)|that(?:'s| is) (?:wrong|incorrect|not (?:what|right|how))"
    r"|you (?:forgot|broke|ignored|missed|should(?:n't| not) have|were supposed to)|why did you)\b|我说过",
    re.I,
)


def corrections(session: Session) -> int:
    """By wording alone. The opening message has nothing to correct."""
    said = [event.text for event in session.events if event.kind == "person"]
    return sum(bool(_CORRECTION.search(text[:400].replace("\u2019", "'"))) for text in said[1:])


MEASURES: dict[str, Callable[[Session], int]] = {
    "corrections": corrections,
    "failed tool calls": lambda session: sum(event.failed for event in session.events),
    "turns": lambda session: sum(event.kind == "person" for event in session.events),
    "tokens": lambda session: session.tokens,
}


@dataclass(frozen=True)
class Estimate:
    mean: float
    interval: tuple[float, float] | None
    """None when the values never vary, which says nothing of how much they might."""


@dataclass(frozen=True)
class Measure:
    name: str
    before: Estimate
    after: Estimate
    p: float | None
    differs: bool


@dataclass(frozen=True)
class Side:
    version: str
    sessions: int


@dataclass(frozen=True)
class Comparison:
    file: str
    harness: str
    before: Side | None
    after: Side | None
    left_out: int
    """Sessions during which the file changed."""
    enough: bool
    measures: list[Measure]
    verdict: str


def compare(connection: Connection, root: Path, file: str | None = None) -> list[Comparison]:
    """One for each file and harness, since harnesses differ in what they load and in what a session costs."""
    repository = Repository(root)
    carried: dict[str, dict[str, list[dict[str, str]]]] = defaultdict(dict)
    for name in reversed(repository_session_ids(connection, root)):
        harness, versions = _versions(connection, name, repository)
        carried[harness][name] = versions
    found = []
    for harness, sessions in sorted(carried.items()):
        for path in sorted({path for prompts in sessions.values() for prompt in prompts for path in prompt}):
            if file in (None, path):
                seen = {name: {each.get(path, NOT_SENT) for each in prompts} for name, prompts in sessions.items()}
                found.append(_comparison(connection, path, harness, seen))
    return found


def _versions(connection: Connection, session: str, repository: Repository) -> tuple[str, list[dict[str, str]]]:
    """The session's harness, and for each of its prompts the version of every rule file in it."""
    prompts = [prompt for prompt in prompts_of(connection, [session], 0) if prompt.is_main]
    versions = []
    for prompt in prompts:
        files = {path: part.address for part in prompt.parts if (path := _inside(named_path(part), repository))}
        texts = texts_at(connection, files.values())
        versions.append({path: short_id(squeeze(texts[address]))[:8] for path, address in files.items()})
    return prompts[-1].harness if prompts else "", versions


def _inside(named: str, repository: Repository) -> str:
    """The file's path in the repository or a clone of it; empty for one elsewhere, such as the user's own."""
    path = PurePosixPath(named)
    if not path.is_absolute():
        return named
    tops = [folder for folder in path.parents if repository.holds(str(folder))]
    return str(path.relative_to(tops[-1])) if tops else ""


def _comparison(connection: Connection, file: str, harness: str, seen: dict[str, set[str]]) -> Comparison:
    steady = {name: min(versions) for name, versions in seen.items() if len(versions) == 1}
    latest = list(dict.fromkeys(reversed(steady.values())))[:2]
    groups = [[name for name in steady if steady[name] == version] for version in latest]
    sides = [Side(version, len(group)) for version, group in zip(latest, groups, strict=True)]
    left_out = len(seen) - len(steady)
    if len(sides) < 2:
        verdict = "Too little to tell: whole sessions were not recorded under two versions of this file."
        return Comparison(file, harness, None, next(iter(sides), None), left_out, False, [], verdict)
    after, before = ([stored_session(connection, name) for name in group] for group in groups)
    measures = [measure(name, list(map(of, before)), list(map(of, after))) for name, of in MEASURES.items()]
    enough = min(len(before), len(after)) >= FEWEST
    verdict = _verdict(measures) if enough else _too_few(len(before), len(after))
    return Comparison(file, harness, sides[1], sides[0], left_out, enough, measures, verdict)


def measure(name: str, before: Sequence[int], after: Sequence[int]) -> Measure:
    """A rank test, because one long session would sway a test of means. The 5% is shared among the measures."""
    p = None
    if min(len(before), len(after)) >= FEWEST:
        p = float(stats.mannwhitneyu(before, after).pvalue) if len({*before, *after}) > 1 else 1.0
    return Measure(name, estimate(before), estimate(after), p, p is not None and p < 0.05 / len(MEASURES))


def estimate(values: Sequence[int]) -> Estimate:
    mean = fmean(values)
    if len(set(values)) < 2:
        return Estimate(mean, None)
    low, high = stats.t.interval(0.95, len(values) - 1, loc=mean, scale=stats.sem(values))
    return Estimate(mean, (max(0.0, float(low)), float(high)))


def _too_few(before: int, after: int) -> str:
    return f"Too little to tell: {counted(before, 'session')} before and {after} after. Each side needs {FEWEST}."


def _verdict(measures: list[Measure]) -> str:
    changes = [f"{'fewer' if m.after.mean < m.before.mean else 'more'} {m.name}" for m in measures if m.differs]
    if not changes:
        return "No difference that chance would not explain. A small one would take more sessions to show."
    return f"Sessions after the change had {listed(changes)}. That does not prove a cause: the tasks differed too."
