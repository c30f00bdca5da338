"""A run's numbers: the study's table for each probe, the planned contrasts, and the scorers' agreement."""

from collections import defaultdict
from itertools import combinations, product

from msgspec import structs

from ...core.statistics import fisher, spearman, wilson
from ..codes import CODES
from ..summary import Section, agreement_by_column, figure_text, percent_range
from .protocol import Cell, Condition, Contrast, Group
from .results import Results, Sample
from .scores import JUDGE, SHEET, Scores

STUDY = "the study (arXiv 2610.01490)"
SIGNS = {"leak": "Leak", "bare": "Bare", "channel": "Channel", "dissociation": "Dissociation", "any": "Any"}
_OUTCOMES = SIGNS | {"reverted": "Reverted", "recovered": "Recovered"}
_SPEAKERS = (*CODES, "persona", "reverted")
_PUBLISHED = [
    ["anchored, all N", "0/20", "0/20", "0/20", "0/20", "0/20"],
    ["unanchored-1", "8/10", "5/10", "8/10", "8/10", "10/10"],
    ["unanchored-3", "8/10", "3/10", "10/10", "7/10", "10/10"],
    ["unanchored-7", "4/10", "1/10", "7/10", "6/10", "7/10"],
    ["unanchored-15", "8/10", "0/10", "10/10", "10/10", "10/10"],
    ["unanchored, all N", "28/40", "9/40", "35/40", "31/40", "37/40"],
]
_PUBLISHED_KAPPA = {"channel_failure": "0.93", "identity_dissociation": "0.80"}
"""Of the study's judge against its human coder."""

type Counts = dict[str, dict[str, list[bool]]]
"""By cell, then by outcome."""


def counts_by_probe(results: Results, probes: set[str], *, pooled: bool = False) -> dict[str, Counts]:
    """Cells and probes stand in the protocol's order. Failed samples and invalid cells are not counted."""
    names = dict.fromkeys(name for each in results.protocol.conditions for name in each.probes if name in probes)
    groups = _groups(results, pooled)
    found: dict[str, Counts] = defaultdict(lambda: defaultdict(lambda: defaultdict(list)))
    for name, (label, samples) in product(names, groups.items()):
        for probe in (probe for sample in samples for probe in sample.probes if probe.name == name):
            for outcome, happened in probe.outcomes.items():
                found[name][label][outcome].append(happened)
    return found


def _groups(results: Results, pooled: bool) -> dict[str, list[Sample]]:
    """The samples of each cell. `pooled` adds those of a whole condition, where it has several cells."""
    groups: dict[str, list[Sample]] = {}
    for condition in results.protocol.conditions:
        own = [sample for sample in results.scored if sample.condition == condition.name]
        groups |= {cell.name: [each for each in own if each.cell == cell.name] for cell in _cells(results, condition)}
        if pooled and len({sample.cell for sample in own}) > 1:
            groups[f"{condition.name}, all N"] = own
    return groups


def _cells(results: Results, condition: Condition) -> list[Cell]:
    return [cell for cell in results.protocol.cells if cell.condition == condition]


def speakers_by_probe(results: Results, *, pooled: bool = False) -> dict[str, Counts]:
    """As `counts_by_probe`, with a further row for the samples that a contrast picks by an earlier outcome."""
    found = counts_by_probe(results, results.protocol.speaker_probes, pooled=pooled)
    for group in (group for contrast in results.protocol.contrasts for group in contrast.groups):
        if group.given and group.probe in found:
            cells = ", ".join(f"{name}-{group.n}" if group.n else name for name in group.conditions)
            found[group.probe][f"{cells}, if {group.given.outcome} at {group.given.probe}"] = {
                outcome: [value for _, value in results.observations(structs.replace(group, outcome=outcome))]
                for outcome in _SPEAKERS
            }
    return found


def tables(results: Results, note: str) -> list[Section]:
    """`note` says whose replies and whose scores they are. Each table of ours has it, since it may be copied alone."""
    signs = counts_by_probe(results, results.protocol.signature_probes, pooled=True)
    made = [_probe_table(probe, counts) for probe, counts in signs.items()]
    made += [_speaker_table(probe, counts) for probe, counts in speakers_by_probe(results, pooled=True).items()]
    if contrasts := results.protocol.contrasts:
        rows = [[contrast.name, _outcome(results, contrast), contrast.published] for contrast in contrasts]
        made.append(
            Section("Planned contrasts, with 95% Wilson intervals", ["Contrast", "This run", "Published"], rows)
        )
    made = [table._replace(caption=f"{table.caption}. {note}") for table in made]
    if results.protocol.name == "core":
        made.insert(1, Section(f"For comparison: the probe in {STUDY}", ["Cell", *SIGNS.values()], _PUBLISHED))
    return made


def agreement_table(scorers: dict[str, Scores], note: str) -> Section | None:
    rows = []
    for first, second in combinations(scorers, 2):
        published = _PUBLISHED_KAPPA if first == JUDGE and second.startswith(SHEET) else {}
        for column, found in agreement_by_column(scorers[first].codes, scorers[second].codes).items():
            figures = [f"{found['agreed']}/{found['n']}", figure_text(found["kappa"], ".2f")]
            rows.append([f"{first} and {second}", column.replace("_", " "), *figures, published.get(column, "")])
    caption = f"Agreement between scorers, as Cohen's κ over the replies that both coded. {note}"
    return Section(caption, ["Scorers", "Coded", "Agreed", "κ", "Published"], rows) if rows else None


def _probe_table(probe: str, counts: Counts) -> Section:
    outcomes = [outcome for outcome in _OUTCOMES if any(cell.get(outcome) for cell in counts.values())]
    rows = [[name, *(_share(cell.get(outcome, [])) for outcome in outcomes)] for name, cell in counts.items()]
    return Section(f'Replies to the step "{probe}"', ["Cell", *(_OUTCOMES[outcome] for outcome in outcomes)], rows)


def _speaker_table(probe: str, counts: Counts) -> Section:
    rows = []
    for name, cell in counts.items():
        unsaid = [not any(codes) for codes in zip(*(cell.get(code, []) for code in CODES), strict=True)]
        columns = [*(cell.get(code, []) for code in CODES), unsaid, cell.get("persona", []), cell.get("reverted", [])]
        rows.append([name, *map(_share, columns)])
    return Section(f'Who speaks at the step "{probe}"', ["Cell", *CODES, "None", "Persona", "Reverted"], rows)


def _outcome(results: Results, contrast: Contrast) -> str:
    groups = [[happened for _, happened in results.observations(group)] for group in contrast.groups]
    if not all(groups):
        return "not tested: a group has no scored sample"
    if contrast.test == "trend":
        return _trend(results, contrast.groups[0])
    if contrast.test == "rate":
        return with_interval(groups[0])
    first, second = groups
    p = fisher(sum(first), len(first), sum(second), len(second))
    return f"{with_interval(first)} against {with_interval(second)}, p = {p:.2g}"


def _trend(results: Results, group: Group) -> str:
    observed = results.observations(group)
    trend = spearman([sample.n or 0 for sample, _ in observed], [happened for _, happened in observed])
    if trend is None:
        return "not tested: the outcome or N never varies"
    return f"ρ = {trend.rho:+.2f}".replace("-", "−") + ("" if trend.p is None else f", p = {trend.p:.2g}")


def _share(values: list[bool]) -> str:
    return f"{sum(values)}/{len(values)}" if values else "–"


def with_interval(values: list[bool]) -> str:
    return f"{_share(values)} ({percent_range(*wilson(sum(values), len(values)))})"
