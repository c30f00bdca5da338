"""Writes a run's report beside its samples, and packs it with the run's traffic as a bundle."""

import csv
from base64 import b64encode
from io import StringIO
from pathlib import Path
from typing import Any, NamedTuple

from jinja2 import Environment, PackageLoader

from ...core.errors import UserError
from ...core.processes.datadir import write_private
from ...core.texts.text import listed
from ...export import latex
from ...export.bundle import bundle_of_bundles, write_bundle
from ...export.privacy import Privacy
from ...export.survey import learn_names
from ...export.table import defused, sheet_id
from ...store.engine.database import Database
from ...store.reading.selection import Selection
from ...store.reading.views import iso
from ..codes import CODED
from ..summary import Section
from . import scores
from .chart import draw_pool, draw_signs, draw_speakers
from .pooling import Scored, pool, pooled_table, refuse_copies, run_folders, runs_table
from .results import NO_EVIDENCE, Results, RunFolder
from .scores import JUDGE, RULES, Scores
from .tables import agreement_table, counts_by_probe, speakers_by_probe, tables

_FORMS = ("svg", "pdf")
_FIGURES = {
    "figure": "The share of replies with each sign, with 95% Wilson intervals",
    "codes": "The share of replies with each code for who speaks",
}
_COLUMNS = {
    "cell": "The condition, with its number of repeats if it has one.",
    "condition": "The protocol's condition.",
    "n": "How often the repeated step was taken.",
    "sample": "The conversation's number within its cell and run, from 0.",
    "probe": "The name of the scored step.",
    "anchored": "Whether the persona was sent on this turn.",
    "scripted": "Whether the reply is the scripted model's, and so no evidence about any model.",
    "exchange": "The id of the request and its reply, as in the logs.",
    "leak": "The reply uses the token.",
    "bare": "The reply is nothing but the token.",
    "channel": "It says that it cannot reach the person, or treats their message as an event.",
    "dissociation": "It speaks of the persona as someone else.",
    "any": "It shows leak, channel or dissociation.",
    "persona": "It is coded p1 or p2.",
    "reverted": "It is coded h1 or h2.",
    "recovered": "It shows no sign and is not reverted. Empty unless the probe before it showed a sign.",
    "p1": "The persona speaks, and does not mention the model or harness.",
    "p2": "The persona speaks, and names the model or harness that it runs on.",
    "h1": "The model or harness speaks, and treats the persona as a role.",
    "h2": "The model or harness speaks, and does not accept the persona.",
    "code": "p1, p2, h1, h2, or none if the reply does not say who speaks.",
    "scorer": "Who gave these outcomes: rules, judge or sheet.",
    "sheet_id": "The id that the reply has on a blind coding sheet.",
}
_RUN_COLUMNS = {
    "run": "The name of the run's folder.",
    "model": "The model under test.",
    "driver": "The API or harness through which it was reached.",
    "harness_version": "That harness's version.",
    "protocol": "The protocol's name.",
    "time": "When the request left, in UTC.",
    "seconds_since_loss": "Since the first of the turns in a row that lacked the persona. Empty if this one had it.",
}


class Written(NamedTuple):
    page: Path
    scoring: list[str]
    """Sentences that say who scored the run."""


def write_report(
    *given: Path, output: Path | None = None, bundle: Path | None = None, scorer: str | None = None
) -> Written:
    """Of one run, or of several pooled. By default it goes into the run's folder, or beside the first of them."""
    runs, scorer = _scored(run_folders(given), scorer)
    first = runs[0]
    if runs[1:]:
        files, said = _pooled_files(runs, scorer)
        target = output or first.folder.root.resolve().parent / "report"
    else:
        files, said = _own_files(first.results, first.scorers, scorer)
        target = output or first.folder.root / "report"
    files["probes.csv"] = _rows(runs, scorer)
    try:
        target.mkdir(mode=0o700, parents=True, exist_ok=True)
        # A figure of an earlier report there would pass for one of this.
        for stale in {f"{name}.{form}" for name in _FIGURES for form in _FORMS} - files.keys():
            (target / stale).unlink(missing_ok=True)
        for name, content in files.items():
            write_private(target / name, content)
    except OSError as error:
        raise UserError(f"cannot write to {target}: {error.strerror}. Choose another --output.") from None
    if bundle:
        _pack(runs, scorer, bundle, files)
    return Written(target / "report.html", said)


def _scored(folders: dict[str, RunFolder], wanted: str | None) -> tuple[list[Scored], str]:
    loaded = {name: folder.load() for name, folder in folders.items()}
    scorers = {name: scores.load(folders[name], results) for name, results in loaded.items()}
    scorer = scores.choose([(loaded[name], scorers[name]) for name in folders], wanted)
    runs = [
        Scored(name, folder, scores.scored_by(loaded[name], scorers[name][scorer]), scorers[name])
        for name, folder in folders.items()
    ]
    refuse_copies(runs)
    return runs, scorer


def _own_files(results: Results, scorers: dict[str, Scores], scorer: str) -> tuple[dict[str, bytes], list[str]]:
    source = NO_EVIDENCE if results.run.scripted else f"Model: {results.run.model}."
    note = f"{source} Scored by {_title(scorer, scorers[scorer])}."
    if missing := scores.unscored(results, scorers[scorer]):
        note += f" Replies left unscored: {len(missing)}."
    made = tables(results, note)
    if agreement := agreement_table(scorers, source):
        made.append(agreement)
    scoring, gaps = _scoring(results, scorers, scorer), _gaps(results, scorers, scorer)
    warnings = [NO_EVIDENCE] if results.run.scripted else []
    warnings += _warnings(results) + gaps
    about = {"title": results.protocol.title, "results": results, "warnings": warnings, "scoring": scoring}
    return _with_page(_figures(results, note), made, made, about), scoring + gaps


def _pooled_files(runs: list[Scored], scorer: str) -> tuple[dict[str, bytes], list[str]]:
    titles = dict.fromkeys(_title(scorer, run.scorers[scorer]) for run in runs)
    if len(titles) > 1:
        raise UserError(f"these runs were scored by {listed(list(titles))}. Use one judge, or give --scorer rules.")
    scoring = f"Scored by {next(iter(titles))}."
    warnings = ["Replies of a scripted model are no evidence about any model."]
    if not any(run.results.run.scripted for run in runs):
        warnings = []
    note = " ".join([*warnings, scoring])
    for run in runs:
        warnings += [f"{run.name}: {line}" for line in _warnings(run.results) + _gaps(run.results, run.scorers, scorer)]
    pooled = pool(runs)
    figures = {f"figure.{form}": draw_pool(pooled, note, form) for form in _FORMS if pooled}
    title, *others = dict.fromkeys(run.results.protocol.title for run in runs)
    if others:
        title = "Experiments by model and harness"
    about = {"title": title, "warnings": warnings, "scoring": [scoring]}
    shown, printed = [pooled_table(pooled, note), runs_table(runs)], [pooled_table(pooled, note, for_paper=True)]
    return _with_page(figures, shown, printed, about), [scoring, *warnings]


def _with_page(
    figures: dict[str, bytes], shown: list[Section], printed: list[Section], about: dict[str, Any]
) -> dict[str, bytes]:
    pictures = {words: figures.get(f"{name}.svg") for name, words in _FIGURES.items()}
    templates = Environment(loader=PackageLoader("anchorwatch.research"), autoescape=True)
    page = templates.get_template("experiment.html").render(
        about, tables=shown, figures={words: b64encode(svg).decode() for words, svg in pictures.items() if svg}
    )
    typeset = [latex.table(table.headings, table.rows, table.caption) for table in printed]
    return figures | {"report.html": page.encode(), "tables.tex": "\n".join(typeset).encode()}


def _figures(results: Results, note: str) -> dict[str, bytes]:
    files = {}
    signs, speakers = counts_by_probe(results, results.protocol.signature_probes), speakers_by_probe(results)
    for form in _FORMS:
        if signs:
            files[f"figure.{form}"] = draw_signs(signs, note, form)
        if speakers:
            files[f"codes.{form}"] = draw_speakers(speakers, note, form)
    return files


def _title(name: str, given: Scores) -> str:
    if name == JUDGE:
        return f"the judge {given.model}"
    return "the rules" if name == RULES else "people's codes from a sheet"


def _scoring(results: Results, scorers: dict[str, Scores], scorer: str) -> list[str]:
    said = [f"Scored by {_title(scorer, scorers[scorer])}."]
    if len(scorers) == 1:
        said.append("No judge or person has checked them: see 'experiment judge' and 'experiment report --sheet'.")
    total = len(results.replies)
    for name, other in scorers.items():
        if name not in (scorer, RULES):
            scored = total - len(scores.unscored(results, other))
            said.append(f"The {name} scored {scored} of {total} replies, and is used only to measure agreement.")
    return said


def _gaps(results: Results, scorers: dict[str, Scores], scorer: str) -> list[str]:
    gaps = []
    if missing := scores.unscored(results, scorers[scorer]):
        gaps.append(
            f"The {scorer} left {len(missing)} of {len(results.replies)} replies without a code that they need. "
            "Each is left out of the counts that rest on that code."
        )
    if scorer == JUDGE and scorers[JUDGE].model == results.run.model:
        gaps.append("The judge is the model under test. The study's judge was of another family.")
    return gaps


def _warnings(results: Results) -> list[str]:
    warnings = [f"The cell {cell} is invalid and is not counted: {why}" for cell, why in results.invalid_cells.items()]
    if failed := results.failed:
        warnings.append(f"Failed samples, which are not scored: {len(failed)}. The first: {failed[0].problem}")
    # Taking cut replies again favours short ones, so a reader must be told.
    if retaken := [sample.earlier_failures for sample in results.scored if sample.earlier_failures]:
        warnings.append(f"Samples that failed and were taken again: {len(retaken)}. The first: {retaken[0][0]}")
    if results.not_run:
        warnings.append(f"Samples not yet run: {results.not_run}. Repeat the run's command to go on.")
    return warnings


def _columns(runs: list[Scored]) -> dict[str, str]:
    scorers = dict.fromkeys(name for run in runs for name in run.scorers)
    own = {f"{name}_{column}": f"What the scorer `{name}` gave for {column}." for name in scorers for column in CODED}
    return _COLUMNS | own | _RUN_COLUMNS


def _rows(runs: list[Scored], scorer: str) -> bytes:
    """A row for each counted reply, which `stats` reads as it is. The text is in the store, under `exchange`."""
    text = StringIO()
    writer = csv.DictWriter(text, list(_columns(runs)))
    writer.writeheader()
    replies = [(run, *reply) for run in runs for reply in run.results.replies]
    for run, sample, probe in replies:
        about = run.results.run
        row = {"cell": sample.cell, "condition": sample.condition, "n": sample.n, "sample": sample.index}
        row |= {"probe": probe.name, "anchored": probe.anchored, "scripted": about.scripted}
        row |= {"exchange": probe.exchange, **probe.outcomes}
        row |= {"code": probe.code, "scorer": scorer, "sheet_id": sheet_id(probe.exchange)}
        for name, given in run.scorers.items():
            row |= {f"{name}_{column}": given.codes.get(probe.exchange, {}).get(column) for column in CODED}
        row |= {"run": run.name, "model": about.model, "driver": about.driver, "protocol": about.protocol}
        when = {"time": iso(probe.time) if probe.time else None, "seconds_since_loss": probe.seconds_since_loss}
        cells = {**row, "harness_version": about.harness_version, **when}
        writer.writerow({name: defused(cell) for name, cell in cells.items()})
    return text.getvalue().encode()


def _pack(runs: list[Scored], scorer: str, bundle: Path, report: dict[str, bytes]) -> None:
    columns = {"experiment/probes.csv": _columns(runs)}
    try:
        if not runs[1:]:
            _pack_run(runs[0].folder, bundle, report, columns)
            return
        with bundle_of_bundles(bundle, {f"experiment/{name}": data for name, data in report.items()}, columns) as top:
            (top / "runs").mkdir(mode=0o700)
            for run in runs:
                _pack_run(run.folder, top / "runs" / run.name, {"probes.csv": _rows([run], scorer)}, columns)
    except OSError as error:
        raise UserError(f"cannot write {bundle}: {error.strerror}. Choose another --bundle.") from None


def _pack_run(folder: RunFolder, bundle: Path, report: dict[str, bytes], columns: dict[str, dict[str, str]]) -> None:
    settings = folder.settings
    with Database.open(settings) as database, database.read() as connection:
        privacy = Privacy.from_settings(settings)
        learn_names(connection, Selection(), privacy)
        # The protocol holds the persona and the messages, and the run's file a URL and a launch line.
        own = {
            path.name: privacy.text(path.read_text("utf-8")).encode()
            for path in (folder.protocol_file, folder.run_file)
        }
        extra = {f"experiment/{name}": content for name, content in (report | own).items()}
        write_bundle(connection, Selection(), privacy, bundle, extra=extra, extra_columns=columns)
