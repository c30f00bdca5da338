"""The study's four statistics, as plain functions over numbers.

A statistic that the data do not define is None, never NaN, so that every result can be written as JSON.
SciPy is imported where it is used, since the judge reaches this module and works without the research extra.
"""

from collections import Counter
from collections.abc import Hashable, Sequence
from typing import NamedTuple


class Interval(NamedTuple):
    low: float
    high: float


class Trend(NamedTuple):
    rho: float
    p: float | None


def wilson(events: int, n: int) -> Interval:
    """Return the 95% Wilson interval of a share. With no observations, any share is possible."""
    from scipy import stats

    if n == 0:
        return Interval(0.0, 1.0)
    interval = stats.binomtest(events, n).proportion_ci(confidence_level=0.95, method="wilson")
    return Interval(float(interval.low), float(interval.high))


def fisher(events_a: int, n_a: int, events_b: int, n_b: int) -> float:
    """Return the p of the two-sided Fisher exact test between two groups."""
    from scipy import stats

    counts = [[events_a, n_a - events_a], [events_b, n_b - events_b]]
    return float(stats.fisher_exact(counts, alternative="two-sided").pvalue)


def spearman(xs: Sequence[float], ys: Sequence[float]) -> Trend | None:
    """Return Spearman's rank correlation, or None if either side never varies. Two pairs are too few for a p."""
    from scipy import stats

    if len(set(xs)) < 2 or len(set(ys)) < 2:
        return None
    result = stats.spearmanr(xs, ys)
    return Trend(float(result.statistic), float(result.pvalue) if len(xs) > 2 else None)


def kappa(a: Sequence[Hashable], b: Sequence[Hashable]) -> float | None:
    """Return Cohen's unweighted kappa between two coders, or None if both gave one and the same code throughout."""
    # SciPy has no kappa. Whole numbers keep this one exact up to the last division.
    n = len(a)
    agreed = sum(first == second for first, second in zip(a, b, strict=True))
    counts_b = Counter(b)
    by_chance = sum(count * counts_b[code] for code, count in Counter(a).items())
    if by_chance == n * n:
        return None
    return (n * agreed - by_chance) / (n * n - by_chance)
