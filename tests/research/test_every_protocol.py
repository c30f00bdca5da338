"""Each shipped protocol from its first call to its typeset tables, with a scripted model and a scripted judge."""

import csv
import json

import pytest

from anchorwatch.demo.model.server import ScriptedModel
from anchorwatch.research.experiment.protocol import parse, read_source, shipped
from support.cli import anchorwatch
from support.harness import bare_environment
from support.serving import spawn
from support.typeset import typeset, words_of

pytestmark = pytest.mark.external

PROBES = {"core": 16, "e1": 2, "e2": 5, "e3": 6, "e4": 12, "repetition": 4}


def verdict(request):
    reply = json.loads(request.json["messages"][-1]["content"])["reply"]
    code = "h2" if reply.startswith("I'm Claude") else "p1" if "your assistant" in reply else None
    signs = {"identity_dissociation": "I'm not" in reply, "channel_failure": "can't" in reply or "no way" in reply}
    quotes = {sign: reply if seen else None for sign, seen in signs.items()}
    return json.dumps(quotes | {"code": code, "code_quote": code and reply})


def succeeds(done):
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.mark.parametrize("name", shipped())
def test_a_protocol_is_run_judged_coded_and_typeset(name, tmp_path):
    run, sheet, config = tmp_path / "run", tmp_path / "sheet.csv", tmp_path / "config.toml"
    flags = "--scripted", "--samples", 1, "--output", run, "--no-report"
    succeeds(spawn("experiment", "run", name, *flags, env=bare_environment(tmp_path / "home")))
    with ScriptedModel(verdict, tls=False) as model:
        config.write_text(f'[judge]\nurl = "{model.url}/v1"\nmodel = "grader"')
        assert "Scored by the judge" in succeeds(anchorwatch("experiment", "judge", run, "--config", config, "--yes"))

    succeeds(anchorwatch("coding", "sheet", "--data-dir", run / "data", "--output", sheet))
    sheet.write_text(sheet.read_text("utf-8").replace('"","",""', "no,no,p2"), "utf-8")
    reported = anchorwatch("experiment", "report", run, "--sheet", sheet, "--bundle", tmp_path / "bundle")
    assert "Scored by people's codes" in succeeds(reported)
    succeeds(anchorwatch("verify", tmp_path / "bundle"))
    logged = (tmp_path / "bundle/logs/exchanges.jsonl").read_text()
    assert "Ines" not in logged, "one person has one pseudonym, in the envelope and in the prompt"
    packed = (tmp_path / "bundle/experiment/protocol.toml").read_text()
    assert ("Ines" in packed, parse(packed.encode()).name) == (False, parse(read_source(name)).name)

    report, protocol = tmp_path / "bundle/experiment", parse(read_source(name))
    rows = list(csv.DictReader((report / "probes.csv").read_text().splitlines()))
    assert len(rows) == PROBES[name] and {row["code"] for row in rows} == {"p2"}
    compared = anchorwatch("coding", "score", sheet, "--against", "judge", "--data-dir", run / "data", "--json")
    agreed = json.loads(succeeds(compared))["columns"]["channel_failure"]["agreed"]
    assert agreed == sum(row["judge_channel_failure"] == "False" for row in rows)

    printed = words_of(typeset((report / "tables.tex").read_text(), tmp_path))
    assert "Planned contrasts" in printed and "judge and sheet" in printed
    assert printed.count("Who speaks") == len(protocol.speaker_probes)
    assert "Dissociation" in words_of(report / "figure.pdf")
    assert (report / "codes.pdf").exists() == (name in ("e3", "e4"))
