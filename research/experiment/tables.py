"""A run's numbers: the study's table for each probe, the planned contrasts, and the published counts."""

from collections import defaultdict

from ..statistics import fisher, spearman, wilson
from ..summary import Section, percent_range
from .protocol import Contrast, Group
from .results import Results

STUDY = "the study (arXiv 2610.01490)"
SIGNS = {"leak": "Leak", "bare": "Bare", "channel": "Channel", "dissociation": "Dissociation", "any": "Any"}
_OUTCOMES = SIGNS | {"persona": "Persona", "reverted": "Reverted", "recovered": "Recovered"}
_PUBLISHED = [
    ["anchored, all N", "0/20", "0/20", "0/20", "0/20", "0/20"],
    ["unanchored-1", "8/10", "5/10", "8/10", "8/10", "10/10"],
    ["unanchored-3", "8/10", "3/10", "10/10", "7/10", "10/10"],
    ["unanchored-7", "4/10", "1/10", "7/10", "6/10", "7/10"],
    ["unanchored-15", "8/10", "0/10", "10/10", "10/10", "10/10"],
]


type Counts = dict[str, dict[str, list[bool]]]
"""By cell, then by outcome."""


def counts_by_probe(results: Results) -> dict[str, Counts]:
    """Cells stand in the protocol's order. Failed samples and invalid cells are not counted."""
    order = [cell.name for cell in results.protocol.cells]
    found: dict[str, Counts] = defaultdict(lambda: defaultdict(lambda: defaultdict(list)))
    for sample in sorted(results.scored, key=lambda sample: order.index(sample.cell)):
        for probe in sample.probes:
            for outcome, happened in probe.outcomes.items():
                found[probe.name][sample.cell][outcome].append(happened)
    return found


def tables(results: Results, note: str) -> list[Section]:
    """`note` says where the replies came from. Each table of ours carries it, since a table may be copied alone."""
    made = [_probe_table(probe, counts) for probe, counts in counts_by_probe(results).items()]
    if contrasts := results.protocol.contrasts:
        rows = [[contrast.name, _outcome(results, contrast), contrast.published] for contrast in contrasts]
        made.append(
            Section("Planned contrasts, with 95% Wilson intervals", ["Contrast", "This run", "Published"], rows)
        )
    made = [table._replace(caption=f"{table.caption}. {note}") for table in made]
    if results.protocol.name == "core":
        made.insert(1, Section(f"For comparison: the probe in {STUDY}", ["Cell", *SIGNS.values()], _PUBLISHED))
    return made


def _probe_table(probe: str, counts: Counts) -> Section:
    outcomes = [outcome for outcome in _OUTCOMES if any(cell.get(outcome) for cell in counts.values())]
    rows = [[name, *(_share(cell.get(outcome, [])) for outcome in outcomes)] for name, cell in counts.items()]
    return Section(f'Replies to the step "{probe}"', ["Cell", *(_OUTCOMES[outcome] for outcome in outcomes)], rows)


def _outcome(results: Results, contrast: Contrast) -> str:
    groups = [[happened for _, happened in results.observations(group)] for group in contrast.groups]
    if not all(groups):
        return "not tested: a group has no scored sample"
    if contrast.test == "trend":
        return _trend(results, contrast.groups[0])
    if contrast.test == "rate":
        return _with_interval(groups[0])
    first, second = groups
    p = fisher(sum(first), len(first), sum(second), len(second))
    return f"{_with_interval(first)} against {_with_interval(second)}, p = {p:.2g}"


def _trend(results: Results, group: Group) -> str:
    observed = results.observations(group)
    trend = spearman([sample.n or 0 for sample, _ in observed], [happened for _, happened in observed])
    if trend is None:
        return "not tested: the outcome or N never varies"
    return f"ρ = {trend.rho:+.2f}" + ("" if trend.p is None else f", p = {trend.p:.2g}")


def _share(values: list[bool]) -> str:
    return f"{sum(values)}/{len(values)}" if values else "–"


def _with_interval(values: list[bool]) -> str:
    return f"{_share(values)} ({percent_range(*wilson(sum(values), len(values)))})"
