"""Several runs side by side, by model and harness."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from msgspec import Struct

from ...core.errors import UserError
from ..summary import Section
from .results import Results, RunFolder
from .scores import Scores
from .tables import SIGNS, with_interval


class Scored(Struct, frozen=True):
    name: str
    folder: RunFolder
    results: Results
    """With the outcomes of the report's scorer."""
    scorers: dict[str, Scores]


class Arm(NamedTuple):
    """Replies that may be counted together."""

    step: str
    model: str
    harness: str
    condition: str


type Pool = dict[Arm, dict[str, list[bool]]]
"""Then by outcome."""


def run_folders(given: Sequence[Path]) -> dict[str, RunFolder]:
    """By a name of its own. A folder of runs stands for them all, and a report among them is passed over."""
    roots: list[Path] = []
    for path in (path.expanduser() for path in given):
        if (path / "run.json").exists():
            roots.append(path)
        elif inside := sorted(path.glob("*/run.json")):
            roots += [file.parent for file in inside]
        elif len(given) == 1 or not (path / "report.html").exists():
            raise UserError(f"{path} holds no run.json. Give the folder of an 'experiment run'.")
    if not roots:
        raise UserError("these folders hold only reports. Give the folder of an 'experiment run'.")
    folders: dict[str, RunFolder] = {}
    for resolved, root in {root.resolve(): root for root in roots}.items():
        name = resolved.name
        while name in folders:
            name += f"-{len(folders) + 1}"
        folders[name] = RunFolder(root)
    return folders


def refuse_copies(runs: Sequence[Scored]) -> None:
    """They would count twice in one row."""
    seen: dict[tuple[str, str, str], Scored] = {}
    for run in runs:
        about = run.results.run
        for _, probe in run.results.replies:
            if (other := seen.setdefault((about.model, about.driver, probe.exchange), run)) is not run:
                raise UserError(f"{other.folder.root} and {run.folder.root} hold the same samples. Give one of them.")


def pool(runs: Sequence[Scored]) -> Pool:
    """Runs are added up only if they have the same protocol, model and harness, and the same launch line."""
    found: Pool = defaultdict(lambda: defaultdict(list))
    for run in runs:
        protocol = run.results.protocol
        for condition in protocol.conditions:
            for sample, probe in run.results.replies:
                if sample.condition != condition.name:
                    continue
                step = _protocol(run, runs) + probe.name
                counts = found[Arm(step, _model(run), _harness(run, runs), condition.name)]
                wanted = [*SIGNS] if probe.name in protocol.signature_probes else []
                wanted += ["reverted"] if probe.name in protocol.speaker_probes else []
                for outcome in probe.outcomes.keys() & wanted:
                    counts[outcome].append(probe.outcomes[outcome])
    steps = list(dict.fromkeys(arm.step for arm in found))
    return dict(sorted(found.items(), key=lambda item: (steps.index(item[0].step), item[0].model, item[0].harness)))


def _protocol(run: Scored, runs: Sequence[Scored]) -> str:
    own = run.results.run
    others = [each.results.run for each in runs if each.results.run.protocol_sha256 != own.protocol_sha256]
    if any(other.protocol == own.protocol for other in others):
        return f"{own.protocol} {own.protocol_sha256[:8]}: "
    return f"{own.protocol}: " if others else ""


def _model(run: Scored) -> str:
    own = run.results.run
    if own.scripted:
        return own.model if "scripted" in own.model else f"{own.model} (scripted)"
    return own.model


def _harness(run: Scored, runs: Sequence[Scored]) -> str:
    """A launch line may hold anything, so different ones are only numbered."""
    own = run.results.run
    same = [each.results.run for each in runs if each.results.run.driver == own.driver]
    lines = list(dict.fromkeys(tuple(other.harness_args) for other in same))
    name = f"{own.driver} {own.harness_version}".strip()
    return f"{name}, launch line {lines.index(tuple(own.harness_args)) + 1}" if lines[1:] else name


def pooled_table(pooled: Pool, note: str, *, for_paper: bool = False) -> Section:
    """A page has no room for each sign beside the names."""
    titles = ({"any": "Any sign"} if for_paper else SIGNS) | {"reverted": "Reverted"}
    outcomes = [outcome for outcome in titles if any(counts.get(outcome) for counts in pooled.values())]
    rows = [
        [*arm, *(with_interval(counts[outcome]) if counts.get(outcome) else "–" for outcome in outcomes)]
        for arm, counts in pooled.items()
    ]
    headings = ["Step", "Model", "Harness", "Condition", *(titles[outcome] for outcome in outcomes)]
    return Section(f"Replies by model and harness, with 95% Wilson intervals. {note}", headings, rows)


def runs_table(runs: Sequence[Scored]) -> Section:
    rows = []
    for run in runs:
        about = run.results.run
        scored = f"{len(run.results.scored)}/{sum(about.cells.values())}"
        protocol = f"{about.protocol} {about.protocol_sha256[:8]}"
        rows.append([run.name, _model(run), _harness(run, runs), protocol, about.started[:10], scored])
    return Section("The runs", ["Run", "Model", "Harness", "Protocol", "Begun", "Samples scored"], rows)
