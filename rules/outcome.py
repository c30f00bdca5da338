"""What the runs of a replay show, and whether they are enough to show it."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import hypot
from typing import Literal

from scipy import stats

from ..core.statistics import fisher, wilson
from ..core.texts.text import counted, listed
from .compare import FEWEST, Estimate, Measure, estimate
from .replay import Run

type Result = Literal["better", "worse", "mixed", "no better", "too little to tell"]

SUCCESSES, BREACHES, TOKENS = "successes", "breaches", "tokens"
_LEVEL = 0.05 / 3
"""The 5% is shared among the three measures."""
_LARGE_CHANGE = 0.3
"""While the runs leave room for such a change in a share, finding no difference says nothing."""


@dataclass(frozen=True)
class Outcome:
    pairs: int
    measures: list[Measure]
    result: Result
    verdict: str


def outcome_of(runs: Sequence[Run]) -> Outcome:
    """Takes the runs in their order, at least two. A last one with no partner is left out."""
    old, new = ([run for run in runs if run.rules == side][: len(runs) // 2] for side in ("old", "new"))
    successes = _shares(SUCCESSES, [run.passed for run in old], [run.passed for run in new])
    breaches = _shares(BREACHES, [bool(run.broken) for run in old], [bool(run.broken) for run in new])
    tokens = _tokens(old, new)
    return Outcome(len(old), [successes, breaches, *tokens], *_judged(len(old), successes, breaches, tokens))


def _shares(name: str, old: list[bool], new: list[bool]) -> Measure:
    before, after = (Estimate(sum(side) / len(side), wilson(sum(side), len(side))) for side in (old, new))
    p = fisher(sum(old), len(old), sum(new), len(new))
    return Measure(name, before, after, p, p < _LEVEL)


def _tokens(old: list[Run], new: list[Run]) -> list[Measure]:
    """Tested in pairs, since tasks differ in size far more than rules change it. A run cut short has no count."""
    pairs = [(a.tokens, b.tokens) for a, b in zip(old, new, strict=True) if a.tokens and b.tokens]
    if not pairs:
        return []
    changes = [after - before for before, after in pairs if after != before]
    p = float(stats.wilcoxon(changes).pvalue) if len(changes) >= FEWEST else 1.0
    before, after = zip(*pairs, strict=True)
    return [Measure(TOKENS, estimate(before), estimate(after), p, p < _LEVEL)]


def _judged(pairs: int, successes: Measure, breaches: Measure, tokens: list[Measure]) -> tuple[Result, str]:
    """Tokens decide only once the work is known to be much the same: giving up early is cheap too."""
    changes = [measure for measure in (successes, breaches, *tokens) if measure.differs]
    said = "The new rules gave " + listed([f"{'more' if _rose(one) else 'fewer'} {one.name}" for one in changes])
    gains = {_rose(measure) == (measure is successes) for measure in (successes, breaches) if measure.differs}
    if gains == {True, False}:
        return "mixed", f"Mixed. {said}."
    if gains == {True}:
        return "better", f"Better. {said}."
    if gains == {False}:
        return "worse", f"Worse. {said}."
    if not successes.before.mean and not successes.after.mean:
        return "too little to tell", "Too little to tell: no run passed. Try the setup and the checks by hand."
    hidden = max(_room(successes), _room(breaches))
    room = f"could hide a change of {hidden * 100:.0f} points in successes or breaches"
    if hidden > _LARGE_CHANGE:
        return "too little to tell", f"Too little to tell: {counted(pairs, 'run')} a side {room}. Add tasks or --runs."
    if changes and not _rose(changes[0]):
        return "better", f"Cheaper. {said}, and no other difference showed. These runs {room}."
    more = f" {said}." if changes else ""
    return "no better", f"Nothing improved by more than chance would explain.{more} These runs {room}."


def _rose(measure: Measure) -> bool:
    return measure.after.mean > measure.before.mean


def _room(share: Measure) -> float:
    """The far end of Newcombe's 95% interval for the difference of two shares."""
    low, high = sorted((share.before, share.after), key=lambda side: side.mean)
    assert low.interval
    assert high.interval
    return high.mean - low.mean + hypot(high.interval[1] - high.mean, low.mean - low.interval[0])
