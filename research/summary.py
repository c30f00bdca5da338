"""From a table's rows to counts, intervals, tests, trends and agreement."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import Any, NamedTuple

from ..core import statistics
from ..core.errors import UserError
from ..core.texts.text import clip, listed
from .codes import CODED, CODES, Codes
from .table_reader import Row, fold, truth

type Json = dict[str, Any]

_MOST_GROUPS_IN_PAIRS = 12
_CROSSED = " × "
_NUMBER = re.compile(r"(?:^-)?\d+(?:[.,]\d+)?")
_COUNT = re.compile(r"(\d{1,6}) ?/ ?(\d{1,6})")


class Section(NamedTuple):
    """One table of a report, as text."""

    caption: str
    headings: list[str]
    rows: list[list[str]]


@dataclass(frozen=True, kw_only=True)
class Analysis:
    by: Sequence[str] = ()
    """A group for each combination of these columns' values."""
    outcomes: Sequence[str] = ()
    events: Sequence[str] = ()
    """The values that count. With none, an outcome must be a yes or a no."""
    trend: str | None = None
    kappa: tuple[str, str] | None = None
    where: Sequence[tuple[str, str]] = ()

    @property
    def columns(self) -> list[str]:
        named = *self.by, *self.outcomes, self.trend, *(self.kappa or ()), *(column for column, _ in self.where)
        return list(dict.fromkeys(column for column in named if column is not None))


def summarise(rows: list[Row], analysis: Analysis) -> Json:
    """Each outcome has an entry under `outcomes`. The first one's figures stand at the top as well."""
    unseen = {outcome: _unseen_events(rows, outcome, analysis.events) for outcome in analysis.outcomes}
    rows = _matching(rows, analysis.where)
    result: Json = {"groups": [], "fisher_p": None, "pairs": [], "trend": None, "kappa": None, "left_out": 0}
    result["outcomes"] = [
        {"outcome": outcome, **_outcomes(rows, outcome, analysis), "unseen_events": events}
        for outcome, events in unseen.items()
    ]
    if result["outcomes"]:
        result |= result["outcomes"][0]
    if analysis.kappa:
        coded = [[_label(row.cells[name]) for name in analysis.kappa] for row in rows if row.has(*analysis.kappa)]
        if not coded:
            raise UserError(f"no row has a value in both {listed(list(analysis.kappa))}. Check the columns.")
        result["kappa"] = agreement([a for a, _ in coded], [b for _, b in coded])
    return result


def _matching(rows: list[Row], where: Sequence[tuple[str, str]]) -> list[Row]:
    """Values of one column are alternatives. Every column must match."""
    wanted: dict[str, set[str | bool]] = {}
    for column, value in where:
        _check_occurs(rows, column, value)
        wanted.setdefault(fold(column), set()).add(_label(value))
    kept = [row for row in rows if all(_label(row.cells[column]) in wanted[fold(column)] for column, _ in where)]
    if not kept:
        raise UserError(f"no row matches {listed([f'{column}={value}' for column, value in where])} at once. Drop one.")
    return kept


def _label(text: str) -> str | bool:
    """TRUE, yes and 1 are one value."""
    return fold(text) if (value := truth(text)) is None else value


def _check_occurs(rows: list[Row], column: str, value: str) -> None:
    present = dict.fromkeys(row.cells[column] for row in rows)
    if _label(value) not in map(_label, present):
        values = listed([repr(clip(text, 30)) for text in present], 12)
        raise UserError(f"no row has {value!r} in column {column!r}. Its values: {values}.")


def _unseen_events(rows: list[Row], outcome: str, events: Sequence[str]) -> list[str]:
    """That a value never occurs can be the result. That none does is a slip, unless they and the column are codes."""
    present = {_label(row.cells[outcome]) for row in rows}
    unseen = [value for value in events if _label(value) not in present]
    are_codes = not present.isdisjoint(CODES) and all(_label(value) in CODES for value in events)
    if events and len(unseen) == len(events) and not are_codes:
        _check_occurs(rows, outcome, unseen[0])
    return unseen


def _observations(row: Row, outcome: str, events: Sequence[str]) -> list[bool]:
    """A row is one observation, or with a count such as 8/10 that many."""
    if events:
        return [_label(row.cells[outcome]) in map(_label, events)]
    if count := _COUNT.fullmatch(row.cells[outcome]):
        hits, n = int(count[1]), int(count[2])
        if hits > n:
            raise row.refuse(outcome, "has more events than observations. Write a count as events/n.")
        return [True] * hits + [False] * (n - hits)
    return [row.yes(outcome, ", or name the values that count with --event")]


def _outcomes(rows: list[Row], outcome: str, analysis: Analysis) -> Json:
    by, trend = analysis.by, analysis.trend
    # A group may well be called "NA" or "null", so only an empty cell is no group.
    usable = [row for row in rows if row.has(outcome) and all(row.cells[column] for column in by)]
    members: dict[tuple[str | bool, ...], list[tuple[Row, bool]]] = {}
    for row in usable:
        for seen in _observations(row, outcome, analysis.events):
            members.setdefault(tuple(_label(row.cells[column]) for column in by), []).append((row, seen))
    if not members:
        raise UserError(f"no row has a value in {listed([*by, outcome])}. Check the columns.")
    groups = _in_order([_group(by, found, trend) for found in members.values()])
    pairs = [
        {"a": a["name"], "b": b["name"], "p": statistics.fisher(a["events"], a["n"], b["events"], b["n"])}
        for a, b in combinations(groups if len(groups) <= _MOST_GROUPS_IN_PAIRS else [], 2)
    ]
    return {
        "groups": groups,
        "fisher_p": pairs[0]["p"] if len(groups) == 2 else None,
        "pairs": pairs,
        "trend": _trend([member for found in members.values() for member in found], trend),
        "left_out": len(rows) - len(usable),
    }


def _in_order(groups: list[Json]) -> list[Json]:
    """As the table first has them, but those that differ only in their numbers change places to stand by size."""

    def words(group: Json) -> tuple[str, ...]:
        return tuple(_NUMBER.sub("0", fold(value)) for value in group["by"].values())

    def numbers(group: Json) -> list[float]:
        found = (number for value in group["by"].values() for number in _NUMBER.findall(fold(value)))
        return [float(number.replace(",", ".")) for number in found]

    alike: dict[tuple[str, ...], list[Json]] = {}
    for group in sorted(groups, key=numbers, reverse=True):
        alike.setdefault(words(group), []).append(group)
    return [alike[words(group)].pop() for group in groups]


def _group(by: Sequence[str], members: list[tuple[Row, bool]], trend: str | None) -> Json:
    values = {column: members[0][0].cells[column] for column in by}
    name = _CROSSED.join(values.values()) or "all"
    events, n = sum(seen for _, seen in members), len(members)
    wilson = list(statistics.wilson(events, n))
    return {"name": name, "by": values, "events": events, "n": n, "wilson": wilson, "trend": _trend(members, trend)}


def _trend(members: list[tuple[Row, bool]], column: str | None) -> Json | None:
    if column is None:
        return None
    known = [(row, seen) for row, seen in members if row.has(column)]
    read = Row.time if any(row.has_time(column) for row, _ in known) else Row.number
    points = [(read(row, column), seen) for row, seen in known]
    found = statistics.spearman([x for x, _ in points], [float(seen) for _, seen in points])
    return {"rho": found.rho if found else None, "p": found.p if found else None, "n": len(points)}


def agreement(first: Sequence[object], second: Sequence[object]) -> Json:
    agreed = sum(a == b for a, b in zip(first, second, strict=True))
    return {"kappa": statistics.kappa(first, second), "agreed": agreed, "n": len(first)}


def agreement_by_column(first: Mapping[str, Codes], second: Mapping[str, Codes]) -> dict[str, Json]:
    """Both are by reply. A column is compared over the replies that both coded in it."""
    columns = {}
    for column in CODED:
        both = [reply for reply, codes in first.items() if column in codes and column in second.get(reply, {})]
        if both:
            columns[column] = agreement([first[one][column] for one in both], [second[one][column] for one in both])
    return columns


def agreement_section(caption: str, agreements: dict[str, Json]) -> Section:
    rows = [[name, f"{a['agreed']}/{a['n']}", figure_text(a["kappa"], ".2f")] for name, a in agreements.items()]
    return Section(caption, ["coded", "agreed", "kappa"], rows)


def figure_text(value: float | None, form: str) -> str:
    return "undefined" if value is None else format(value, form)


def sections(result: Json, analysis: Analysis) -> list[Section]:
    found = [section for outcome in result["outcomes"] for section in _outcome_sections(outcome, analysis)]
    if analysis.kappa:
        found.append(agreement_section("Cohen's kappa", {" and ".join(analysis.kappa): result["kappa"]}))
    return found


def _outcome_sections(result: Json, analysis: Analysis) -> list[Section]:
    outcome, groups, by = result["outcome"], result["groups"], _CROSSED.join(analysis.by) or "group"
    caption = f"Counts of {outcome}"
    if result["unseen_events"]:
        caption += f" (in no row: {listed(result['unseen_events'])})"
    if result["left_out"]:
        caption += f" (rows left out as incomplete or a total: {result['left_out']})"
    if len(groups) > _MOST_GROUPS_IN_PAIRS:
        caption += f" (more than {_MOST_GROUPS_IN_PAIRS} groups, so no pair is tested)"
    rows = [
        [g["name"], f"{g['events']}/{g['n']}", f"{g['events'] / g['n']:.0%}", percent_range(*g["wilson"])]
        for g in groups
    ]
    found = [Section(caption, [by, "events", "share", "Wilson 95%"], rows)]
    if pairs := result["pairs"]:
        caption = f"Two-sided Fisher exact test of {outcome}"
        if len(pairs) > 1:
            caption += ", not corrected for multiple tests"
        found.append(Section(caption, [by, "against", "p"], [[p["a"], p["b"], f"{p['p']:.2g}"] for p in pairs]))
    if result["trend"]:
        trends = [("all rows", result["trend"]), *((g["name"], g["trend"]) for g in groups if len(groups) > 1)]
        rows = [[name, str(t["n"]), figure_text(t["rho"], ".2f"), figure_text(t["p"], ".2g")] for name, t in trends]
        found.append(Section(f"Spearman's trend of {outcome} against {analysis.trend}", [by, "n", "rho", "p"], rows))
    return found


def percent_range(low: float, high: float) -> str:
    return f"{low * 100:.0f}–{high:.0%}"
