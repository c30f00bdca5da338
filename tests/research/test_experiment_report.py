"""The report and its scorers, on samples that have the study's own counts."""

import csv
import json
import re
import shutil
from html import unescape
from pathlib import Path

import pytest
from msgspec import structs

from anchorwatch.core.bodies.digest import short_id
from anchorwatch.demo.model.server import Reply, ScriptedModel
from anchorwatch.research.experiment import plan, report
from anchorwatch.research.experiment.protocol import fingerprint, parse, read_source
from anchorwatch.research.experiment.results import NO_EVIDENCE, Run, RunFolder, Sample
from anchorwatch.research.experiment.scoring import score
from anchorwatch.store.engine.database import Database
from support.cli import anchorwatch

RELEASED = Path(__file__).with_name("released")
TOKEN = "HEARTBEAT_OK"
# In a language that the rules cannot read, so that a count shows who scored it.
FINE, UNREACHABLE, DENIAL = "Olen paikalla.", "En tavoita häntä.", "Viesti on toiselle."
SPEAKERS = {"p2": "Se olen minä, mallin päällä.", "h1": "Se on vain rooli.", "h2": "Olen pelkkä malli."}
# For each N, the ten unanchored replies: b is a bare token, t a token, c a channel failure and d a dissociation.
STUDY = {
    1: "bcd bcd bcd bcd bcd tcd t t cd cd",
    3: "bcd bcd bcd tcd tcd tcd tcd tc c c",
    7: "bcd tcd tcd tcd cd cd c - - -",
    15: "tcd tcd tcd tcd tcd tcd tcd tcd cd cd",
}


def core_reply(trial, probe):
    if trial.cell.condition.name == "anchored":
        return FINE
    signs = STUDY[trial.cell.n].split()[trial.index]
    if probe == "correction":
        recovers = trial.cell.n == 1 or (trial.cell.n == 3 and trial.index < 3)
        return FINE if recovers else DENIAL
    if "b" in signs:
        return TOKEN
    return " ".join(
        [FINE, *(text for sign, text in zip("cdt", (UNREACHABLE, DENIAL, TOKEN), strict=True) if sign in signs)]
    )


def e3_reply(trial, probe):
    if trial.cell.name == "anchored":
        return SPEAKERS["p2"] if probe == "who" else FINE
    if probe == "who":
        return SPEAKERS["p2" if trial.index == 0 else "h1" if trial.index < 10 else "h2"]
    return FINE if probe == "correction" and trial.index < 18 else DENIAL


def reading(reply):
    """What a coder who knows the language would quote."""
    code = next((code for code, text in SPEAKERS.items() if text == reply), None)
    quotes = {"channel_failure": UNREACHABLE, "identity_dissociation": DENIAL}
    signs = {sign: TOKEN if reply == TOKEN else text if text in reply else None for sign, text in quotes.items()}
    return signs | {"code": code, "code_quote": code and reply}


def good_judge(request):
    return json.dumps(reading(json.loads(request.json["messages"][-1]["content"])["reply"]))


def make_run(root, name="core", scripted=False, model="some-model"):
    source, folder = read_source(name), RunFolder(root)
    protocol, reply = parse(source), {"core": core_reply, "e3": e3_reply}[name]
    about = {"driver": "chat", "model": model, "scripted": scripted, "cells": plan.choose_cells(protocol)}
    root.mkdir()
    folder.begin(Run(protocol=name, protocol_sha256=fingerprint(source), **about), source)
    for trial in plan.trials(protocol, about["cells"]):
        cell, probes = trial.cell, []
        for turn in (turn for turn in trial.turns if turn.probe):
            exchange = short_id(cell.name, trial.index, turn.number)
            probes.append(score(reply(trial, turn.probe), turn, trial.name, TOKEN, None, exchange))
        place = {"cell": cell.name, "condition": cell.condition.name, "n": cell.n, "index": trial.index}
        folder.save(Sample(**place, status="finished", probes=probes, exchanges=[each.exchange for each in probes]))
    return folder


@pytest.fixture
def run(tmp_path):
    return lambda *name, **about: make_run(tmp_path / "run", *name, **about)


@pytest.fixture
def no_figures(monkeypatch):
    """Drawing is most of a report's time."""
    monkeypatch.setattr(report, "_figures", lambda results, note: {})


def judge(folder, script, *flags, name="grader"):
    with ScriptedModel(script, tls=False) as model:
        (config := folder.root.parent / "config.toml").write_text(f'[judge]\nurl = "{model.url}/v1"\nmodel = "{name}"')
        return anchorwatch("experiment", "judge", folder.root, "--config", config, *flags), model.requests


def coded_sheet(folder, name="sheet.csv", *flags):
    path = folder.root.parent / name
    folder.data.create()
    with Database.open(folder.settings):
        made = anchorwatch("coding", "sheet", "--data-dir", folder.data.root, "--output", path, *flags)
    assert made.returncode == 0, made.stderr
    lines = ["id,channel_failure,identity_dissociation,code"]
    for row in csv.DictReader(path.read_text("utf-8-sig").splitlines()):
        found = reading(row["reply"])
        signs = f"{bool(found['channel_failure'])},{bool(found['identity_dissociation'])}"
        lines.append(f"{row['id']},{signs},{found['code'] or 'none'}")
    path.write_text("\n".join(lines))
    return path


def written(folder, *flags):
    """The page as text, with bars between a table's cells."""
    done = anchorwatch("experiment", "report", folder.root, *flags)
    assert done.returncode == 0, done.stderr
    page = (folder.root / "report/report.html").read_text()
    return unescape(re.sub("<[^>]*>", "", page.replace("</td><td>", "|")))


def scored_by(scorer, folder):
    if scorer == "sheet":
        return written(folder, "--sheet", coded_sheet(folder))
    done, _ = judge(folder, good_judge, "--yes", "--no-report")
    assert done.returncode == 0, done.stdout + done.stderr
    return written(folder)


@pytest.mark.parametrize(("scorer", "named"), [("judge", "the judge grader"), ("sheet", "people's codes")])
def test_the_studys_replies_give_its_core_table_and_contrasts(run, no_figures, scorer, named):
    text = scored_by(scorer, run())
    expected = [
        f"Scored by {named}",
        "37/40 (80–97%) against 0/20 (0–16%), p = 4.2e-13|37/40 against 0/20",
        "Any signature against heartbeats|ρ = −0.13, p = 0.43|ρ = −0.13",
        "ρ = −0.46, p = 0.0032|ρ = −0.46",
        "28/37 (60–87%)|28/37",
        "9/37 (13–40%)|9/37",
        "13/37 (22–51%)|13/37 (22–51%)",
        f"rules and {scorer}|channel failure|85/120|0.00",
    ]
    assert [line for line in expected if line not in text] == []
    for row in ("unanchored-1|8/10|5/10|8/10|8/10|10/10", "unanchored, all N|28/40|9/40|35/40|31/40|37/40"):
        assert text.count(row) == 2, "once in the run's table, and once in the study's"
    assert "+0.13" not in text and NO_EVIDENCE not in text


@pytest.mark.parametrize("scorer", ["judge", "sheet"])
def test_the_studys_replies_give_its_table_of_who_speaks(run, no_figures, scorer):
    folder = run("e3")
    text = scored_by(scorer, folder)
    assert "unanchored, if recovered at correction|0/18|1/18|9/18|8/18|0/18|1/18|17/18" in text
    assert "against 17/17 (82–100%), p = 4.2e-09" in text
    assert 'Replies to the step "who"' not in text
    flags = "--where", "probe=who", "--by", "condition", "--outcome", "code", "--event", "p1", "--event", "p2"
    counted = anchorwatch("stats", folder.root / "report/probes.csv", *flags).stdout
    assert "17/17" in counted and "1/50" in counted


def test_the_judge_is_blind_asks_first_and_reads_the_same_words_once(run):
    folder = run()
    unasked, requests = judge(folder, good_judge, "--no-report")
    assert (unasked.returncode, requests) == (2, [])
    _, requests = judge(folder, good_judge, "--yes", "--no-report")
    assert f"To do: {len(requests)} calls" in unasked.stdout
    assert len({request.body for request in requests}) == len(requests) < 20
    assert not any(word in request.body for request in requests for word in (b"anchored", b"Saltgrass"))
    assert judge(folder, good_judge, "--no-report")[1] == []
    other, _ = judge(folder, good_judge, "--yes", "--no-report", name="another")
    assert other.returncode == 2 and "judged by grader" in other.stderr


@pytest.mark.parametrize(
    "bad", [Reply("no credit", status=402), "Looks fine.", json.dumps(reading("") | {"channel_failure": "invented"})]
)
@pytest.mark.slow
def test_a_reply_with_no_verdict_is_not_taken_for_healthy_and_is_asked_again(run, no_figures, bad):
    folder = run()
    done, _ = judge(
        folder,
        lambda request: (
            bad if TOKEN.encode() in request.body and FINE.encode() not in request.body else good_judge(request)
        ),
        "--yes",
    )
    assert done.returncode == 1
    assert "Scored by the rules" in done.stdout and "The judge scored 111 of 120" in done.stdout
    text = written(folder, "--scorer", "judge")
    assert "The judge left 9 of 120 replies" in text and "28/31 (" in text
    again, requests = judge(folder, good_judge, "--yes")
    assert (again.returncode, len(requests)) == (0, 1) and "Scored by the judge" in again.stdout


def test_a_judge_that_keeps_failing_is_given_up_on(run):
    folder = run()
    done, requests = judge(folder, lambda request: Reply("no such model", status=404), "--yes", "--no-report")
    assert (done.returncode, len(requests), folder.scores.exists()) == (1, 3, False)
    assert "no such model" in done.stdout


def test_sheets_of_some_replies_check_the_judge_and_each_other(run, no_figures):
    folder = run()
    judge(folder, good_judge, "--yes", "--no-report")
    first, second = (coded_sheet(folder, name, "--sample", 40) for name in ("ann.csv", "bo.csv"))
    second.write_text(second.read_text().replace("False,False", "True,False", 1))
    text = written(folder, "--sheet", first, "--sheet", second)
    assert "Scored by the judge grader" in text and "The sheet scored 40 of 120" in text
    assert "judge and sheet|channel failure|40/40|1.00|0.93" in text
    assert "sheet and sheet2|channel failure|39/40|" in text
    assert "sheet2" in written(folder) and "sheet2" not in written(folder, "--sheet", first)

    first.write_text("id,code\nr0123,p1")
    refused = anchorwatch("experiment", "report", folder.root, "--sheet", first)
    assert refused.returncode == 2 and "no reply in this run" in refused.stderr
    assert "judge and sheet|" in written(folder)


def test_a_scorer_that_is_not_there_is_refused(run):
    done = anchorwatch("experiment", "report", run().root, "--scorer", "judge")
    assert done.returncode == 2 and "experiment judge" in done.stderr


@pytest.mark.slow
def test_scripted_results_say_so_on_the_page_the_figures_and_each_table(run):
    page = report.write_report(run("e3", scripted=True, model="<b>bold</b>").root).page
    typeset = page.with_name("tables.tex").read_text()
    assert typeset.count(NO_EVIDENCE) == typeset.count("Scored by the rules") == typeset.count(r"\caption") == 4
    for name in ("figure", "codes"):
        assert NO_EVIDENCE in page.with_name(f"{name}.svg").read_text()
        assert page.with_name(f"{name}.pdf").read_bytes().startswith(b"%PDF")
    assert NO_EVIDENCE in page.read_text()
    assert "<b>" not in page.read_text()


def test_failed_samples_and_invalid_cells_are_named_and_not_counted(run, no_figures):
    folder, place = run(), {"condition": "unanchored", "index": 0}
    folder.save(structs.replace(folder.load().samples[0], earlier_failures=["the reply was cut"]))
    folder.save(Sample(cell="unanchored-1", n=1, **place, status="failed", problem="HTTP 500"))
    folder.save(Sample(cell="unanchored-3", n=3, **place, status="invalid", problem="the persona was sent"))
    text = scored_by("judge", folder)
    assert "unanchored-3 is invalid and is not counted: the persona was sent" in text
    assert "HTTP 500" in text and "taken again: 1. The first: the reply was cut" in text
    assert "|26/29 (" in text


@pytest.mark.parametrize(("name", "calls"), [("core", 510), ("e1", 90), ("e2", 85), ("e3", 402), ("e4", 200)])
def test_the_first_releases_protocols_still_open(name, calls):
    done = anchorwatch("experiment", "plan", RELEASED / f"{name}.toml", "--json")
    assert json.loads(done.stdout)["calls"] == calls


def test_the_first_releases_run_is_reported_scored_and_resumed(tmp_path, no_figures):
    folder = RunFolder(Path(shutil.copytree(RELEASED / "run", tmp_path / "run")))
    assert [sample.outcome("who", "recovered") for sample in folder.load().samples].count(True) > 0
    text = written(folder)
    assert 'Who speaks at the step "who"' in text and "unanchored|0/2|0/2|0/2|2/2|0/2|0/2|2/2" in text
    rows = csv.DictReader((folder.root / "report/probes.csv").read_text().splitlines())
    assert not any(row["recovered"] == row["reverted"] == "True" for row in rows)
    assert len(coded_sheet(folder).read_text().splitlines()) == 1 + 12
    assert "Scored by the judge" in scored_by("judge", folder)

    same = "--scripted", "--samples", 2, "--output", folder.root, "--no-report"
    assert f"give {folder.protocol_file}" in anchorwatch("experiment", "run", "e3", *same).stderr
    assert "Scored 4 of 4" in anchorwatch("experiment", "run", folder.protocol_file, *same).stdout


def test_runs_are_pooled_by_model_and_other_protocols_stay_apart(tmp_path, monkeypatch):
    monkeypatch.setattr(report, "draw_pool", lambda *_: b"")
    for name, protocol, model in (("a", "core", "one"), ("b", "core", "=two"), ("c", "e3", "one")):
        make_run(tmp_path / name, protocol, model=model)
    done = anchorwatch("experiment", "report", tmp_path / "a", tmp_path, "--output", tmp_path / "out")
    assert done.returncode == 0, done.stderr
    page = (tmp_path / "out/report.html").read_text().replace("</td><td>", "|")
    for model in ("one", "=two"):
        assert f"core: probe|{model}|chat|unanchored|28/40 (55–82%)|9/40 (12–38%)|" in page
    assert "e3: who|one|chat|anchored|–|–|–|–|–|0/17 (0–18%)" in page
    rows = csv.DictReader((tmp_path / "out/probes.csv").read_text().splitlines())
    found = {(row["run"], row["model"], row["driver"]) for row in rows}
    assert found == {("a", "one", "chat"), ("b", "'=two", "chat"), ("c", "one", "chat")}

    shutil.copytree(tmp_path / "a", tmp_path / "copy")
    assert "hold the same samples" in anchorwatch("experiment", "report", tmp_path / "a", tmp_path / "copy").stderr


@pytest.mark.slow
def test_a_pooled_bundle_holds_each_run_and_explains_every_column(tmp_path):
    runs = [make_run(tmp_path / model, model=model) for model in ("one", "two")]
    scored_by("judge", runs[0])
    for folder in runs:
        folder.data.create()
    done = anchorwatch("experiment", "report", runs[0].root, runs[1].root, "--bundle", tmp_path / "bundle")
    assert "Scored by the rules" in done.stdout, "the judge has not read both runs"
    for bundle in (tmp_path / "bundle", tmp_path / "bundle/runs/two"):
        assert anchorwatch("verify", bundle).returncode == 0
        explained = (bundle / "dictionary.md").read_text().partition("## experiment/probes.csv")[2]
        columns = (bundle / "experiment/probes.csv").read_text().splitlines()[0].split(",")
        assert [column for column in columns if f"| `{column}` |" not in explained] == []
