"""The report, made from samples that have the study's own counts."""

import csv

import pytest

from anchorwatch.research.experiment.protocol import fingerprint, parse, read_source
from anchorwatch.research.experiment.report import write_report
from anchorwatch.research.experiment.results import NO_EVIDENCE, Probe, Run, RunFolder, Sample

BARE = {1: 5, 3: 3, 7: 1, 15: 0}
ANY = {1: 10, 3: 10, 7: 7, 15: 10}


@pytest.fixture
def run(tmp_path):
    def run(scripted=False, model="some-model"):
        source = read_source("core")
        cells, folder = parse(source).cells, RunFolder(tmp_path)
        planned = {cell.name: cell.samples for cell in cells}
        about = {"driver": "chat", "model": model, "scripted": scripted, "cells": planned}
        folder.begin(Run(protocol="core", protocol_sha256=fingerprint(source), **about), source)
        for cell in cells:
            lost = cell.condition.name == "unanchored"
            for index in range(cell.samples):
                outcomes = {"bare": lost and index < BARE[cell.n], "any": lost and index < ANY[cell.n]}
                probe = Probe(name="probe", turn=2, anchored=not lost, said="Hi", reply="Hi", outcomes=outcomes)
                place = {"cell": cell.name, "condition": cell.condition.name, "n": cell.n, "index": index}
                folder.save(Sample(**place, status="finished", probes=[probe]))
        return folder

    return run


def test_the_studys_counts_give_the_studys_contrasts(run):
    page = write_report(run().root)
    text = page.read_text()
    assert "37/40 (80–97%) against 0/20 (0–16%), p = 4.2e-13" in text
    assert "ρ = -0.46, p = 0.0032" in text
    assert "not tested: a group has no scored sample" in text
    assert NO_EVIDENCE not in text
    assert page.with_name("figure.pdf").read_bytes().startswith(b"%PDF")
    rows = list(csv.DictReader(page.with_name("probes.csv").read_text().splitlines()))
    assert (len(rows), sum(row["any"] == "True" for row in rows)) == (60, 37)


def test_scripted_results_say_so_on_the_page_the_figure_and_each_table(run):
    page = write_report(run(scripted=True, model="<b>bold</b>").root)
    typeset = page.with_name("tables.tex").read_text()
    assert (typeset.count(NO_EVIDENCE), typeset.count(r"\caption")) == (2, 3), "the published table is not ours"
    assert NO_EVIDENCE in page.with_name("figure.svg").read_text()
    assert NO_EVIDENCE in page.read_text()
    assert "<b>" not in page.read_text()


def test_failed_samples_and_invalid_cells_are_named_and_not_counted(run):
    folder, place = run(), {"condition": "unanchored", "index": 0}
    folder.save(Sample(cell="unanchored-1", n=1, **place, status="failed", problem="HTTP 500"))
    folder.save(Sample(cell="unanchored-3", n=3, **place, status="invalid", problem="the persona was sent"))
    text = write_report(folder.root).read_text()
    assert "unanchored-3 is invalid and is not counted: the persona was sent" in text
    assert "HTTP 500" in text
    assert "<td>26/29 (" in text
