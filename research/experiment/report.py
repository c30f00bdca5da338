"""Writes a run's report beside its samples, and packs it with the run's traffic as a bundle."""

import csv
from base64 import b64encode
from io import StringIO
from pathlib import Path

from jinja2 import Environment, PackageLoader

from ...core.datadir import write_private
from ...export import latex
from ...export.bundle import write_bundle
from ...export.privacy import Privacy
from ...store.database import Database
from ...store.selection import Selection
from .chart import draw
from .results import NO_EVIDENCE, Results, RunFolder
from .tables import counts_by_probe, tables


def write_report(run_folder: Path, bundle: Path | None = None) -> Path:
    """Returns the page to open."""
    folder = RunFolder(run_folder)
    files = _files(folder.load())
    target = run_folder / "report"
    target.mkdir(mode=0o700, exist_ok=True)
    for name, content in files.items():
        write_private(target / name, content)
    if bundle:
        files |= {path.name: path.read_bytes() for path in (folder.protocol_file, folder.run_file)}
        _pack(folder, bundle, {f"experiment/{name}": content for name, content in files.items()})
    return target / "report.html"


def _files(results: Results) -> dict[str, bytes]:
    note = NO_EVIDENCE if results.run.scripted else f"Model: {results.run.model}."
    probes, made = counts_by_probe(results), tables(results, note)
    files = {f"figure.{form}": draw(probes, note, form) for form in ("svg", "pdf") if probes}
    template = Environment(loader=PackageLoader("anchorwatch.research"), autoescape=True).get_template(
        "experiment.html"
    )
    figure = b64encode(files.get("figure.svg", b"")).decode()
    page = template.render(results=results, warnings=_warnings(results), tables=made, figure=figure)
    typeset = [latex.table(table.headings, table.rows, table.caption) for table in made]
    return files | {
        "report.html": page.encode(),
        "tables.tex": "\n".join(typeset).encode(),
        "probes.csv": _rows(results),
    }


def _warnings(results: Results) -> list[str]:
    warnings = [NO_EVIDENCE] if results.run.scripted else []
    warnings += [f"The cell {cell} is invalid and is not counted: {why}" for cell, why in results.invalid_cells.items()]
    if failed := results.failed:
        warnings.append(f"Failed samples, which are not scored: {len(failed)}. The first: {failed[0].problem}")
    if results.not_run:
        warnings.append(f"Samples not yet run: {results.not_run}. Repeat the run's command to go on.")
    return warnings


def _rows(results: Results) -> bytes:
    """A row for each counted reply, which `stats` reads as it is. The text is in the store, under `exchange`."""
    rows = [
        {"cell": sample.cell, "condition": sample.condition, "n": sample.n, "sample": sample.index}
        | {"probe": probe.name, "anchored": probe.anchored, "scripted": results.run.scripted}
        | {"exchange": probe.exchange, **probe.outcomes}
        for sample in results.scored
        for probe in sample.probes
    ]
    text = StringIO()
    writer = csv.DictWriter(text, list(dict.fromkeys(column for row in rows for column in row)))
    writer.writeheader()
    writer.writerows(rows)
    return text.getvalue().encode()


def _pack(folder: RunFolder, bundle: Path, extra: dict[str, bytes]) -> None:
    settings = folder.settings
    with Database.open(settings) as database, database.read() as connection:
        write_bundle(connection, Selection(), Privacy.from_settings(settings), bundle, extra=extra)
