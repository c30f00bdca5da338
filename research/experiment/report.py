"""Writes a run's report beside its samples, and packs it with the run's traffic as a bundle."""

import csv
from base64 import b64encode
from io import StringIO
from pathlib import Path
from typing import NamedTuple

from jinja2 import Environment, PackageLoader

from ...core.datadir import write_private
from ...export import latex
from ...export.bundle import write_bundle
from ...export.privacy import Privacy
from ...export.survey import learn_names
from ...export.table import sheet_id
from ...store.database import Database
from ...store.selection import Selection
from ..codes import CODED, CODES
from . import scores
from .chart import draw_signs, draw_speakers
from .results import NO_EVIDENCE, Results, RunFolder
from .scores import JUDGE, RULES, Scores
from .tables import agreement_table, counts_by_probe, speakers_by_probe, tables

_FIGURES = {
    "figure": "The share of replies with each sign, with 95% Wilson intervals",
    "codes": "The share of replies with each code for who speaks",
}
_COLUMNS = (
    *("cell", "condition", "n", "sample", "probe", "anchored", "scripted", "exchange"),
    *("leak", "bare", "channel", "dissociation", "any", "persona", "reverted", "recovered"),
    *(*CODES, "code", "scorer", "sheet_id"),
)


class Written(NamedTuple):
    page: Path
    scoring: list[str]
    """Sentences that say who scored the run."""


def write_report(run_folder: Path, bundle: Path | None = None, scorer: str | None = None) -> Written:
    folder = RunFolder(run_folder)
    results = folder.load()
    scorers = scores.load(folder, results)
    scorer = scores.choose(results, scorers, scorer)
    files = _files(scores.scored_by(results, scorers[scorer]), scorers, scorer)
    target = run_folder / "report"
    target.mkdir(mode=0o700, exist_ok=True)
    for name, content in files.items():
        write_private(target / name, content)
    if bundle:
        _pack(folder, bundle, files)
    return Written(target / "report.html", _scoring(results, scorers, scorer) + _gaps(results, scorers, scorer))


def _files(results: Results, scorers: dict[str, Scores], scorer: str) -> dict[str, bytes]:
    source = NO_EVIDENCE if results.run.scripted else f"Model: {results.run.model}."
    note = f"{source} Scored by {_title(scorer, scorers[scorer])}."
    if missing := scores.unscored(results, scorers[scorer]):
        note += f" Replies left unscored: {len(missing)}."
    made = tables(results, note)
    if agreement := agreement_table(scorers, source):
        made.append(agreement)
    files = _figures(results, note)
    pictures = {about: files.get(f"{name}.svg") for name, about in _FIGURES.items()}
    templates = Environment(loader=PackageLoader("anchorwatch.research"), autoescape=True)
    page = templates.get_template("experiment.html").render(
        results=results,
        warnings=_warnings(results) + _gaps(results, scorers, scorer),
        scoring=_scoring(results, scorers, scorer),
        tables=made,
        figures={about: b64encode(svg).decode() for about, svg in pictures.items() if svg},
    )
    typeset = [latex.table(table.headings, table.rows, table.caption) for table in made]
    return files | {
        "report.html": page.encode(),
        "tables.tex": "\n".join(typeset).encode(),
        "probes.csv": _rows(results, scorers, scorer),
    }


def _figures(results: Results, note: str) -> dict[str, bytes]:
    files = {}
    signs, speakers = counts_by_probe(results, results.protocol.signature_probes), speakers_by_probe(results)
    for form in ("svg", "pdf"):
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
    warnings = [NO_EVIDENCE] if results.run.scripted else []
    warnings += [f"The cell {cell} is invalid and is not counted: {why}" for cell, why in results.invalid_cells.items()]
    if failed := results.failed:
        warnings.append(f"Failed samples, which are not scored: {len(failed)}. The first: {failed[0].problem}")
    # Taking cut replies again favours short ones, so a reader must be told.
    if retaken := [sample.earlier_failures for sample in results.scored if sample.earlier_failures]:
        warnings.append(f"Samples that failed and were taken again: {len(retaken)}. The first: {retaken[0][0]}")
    if results.not_run:
        warnings.append(f"Samples not yet run: {results.not_run}. Repeat the run's command to go on.")
    return warnings


def _rows(results: Results, scorers: dict[str, Scores], scorer: str) -> bytes:
    """A row for each counted reply, which `stats` reads as it is. The text is in the store, under `exchange`."""
    rows = []
    for sample, probe in results.replies:
        row = {"cell": sample.cell, "condition": sample.condition, "n": sample.n, "sample": sample.index}
        row |= {"probe": probe.name, "anchored": probe.anchored, "scripted": results.run.scripted}
        row |= {"exchange": probe.exchange, **probe.outcomes}
        row |= {"code": probe.code, "scorer": scorer, "sheet_id": sheet_id(probe.exchange)}
        for name, given in scorers.items():
            row |= {f"{name}_{column}": given.codes.get(probe.exchange, {}).get(column) for column in CODED}
        rows.append(row)
    text = StringIO()
    own = [f"{name}_{column}" for name in scorers for column in CODED]
    writer = csv.DictWriter(text, [*_COLUMNS, *own])
    writer.writeheader()
    writer.writerows(rows)
    return text.getvalue().encode()


def _pack(folder: RunFolder, bundle: Path, report: dict[str, bytes]) -> None:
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
        write_bundle(connection, Selection(), privacy, bundle, extra=extra)
