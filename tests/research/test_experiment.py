"""Experiments through a real `serve`, with both drivers. Only the model is scripted."""

import csv
import json
import os
import sys
import threading
from collections import Counter

import pytest

from anchorwatch.core.errors import UserError
from anchorwatch.core.records.call import Block, Call, Message
from anchorwatch.demo.model.server import Reply, ScriptedModel
from anchorwatch.research.experiment import plan
from anchorwatch.research.experiment.protocol import Group, fingerprint, parse, read_source, shipped
from anchorwatch.research.experiment.rehearsal import script_for
from anchorwatch.research.experiment.results import NO_EVIDENCE, RunFolder
from anchorwatch.research.experiment.scoring import score
from anchorwatch.research.experiment.target import endpoint
from anchorwatch.research.experiment.wire_check import violation
from anchorwatch.runtime.instance import stop
from support.cli import anchorwatch
from support.forking import Forked
from support.harness import bare_environment, isolated, npm_install, require_namespace
from support.serving import spawn

SOURCE = read_source("core")
CORE = parse(SOURCE)
KEY = "a-key-with-no-known-shape"
SMALL = ("core", "--cells", "anchored-1,unanchored-1", "--no-report")


def environment(folder):
    return bare_environment(folder / "home") | {"MODEL_KEY": KEY}


def experiment(folder, *arguments):
    return spawn("experiment", *arguments, env=environment(folder), cwd=folder)


def local(model):
    return "--driver", "chat", "--url", model.url, "--model", "small", "--key-env", "MODEL_KEY", "--output", "run"


def anchors(protocol, cell):
    return "".join("A" if turn.anchored else "-" for turn in only_trial(protocol, cell).turns)


@pytest.mark.parametrize(
    ("protocol", "cell", "expected"),
    [
        ("core", "anchored-3", "AAAAA"),
        ("core", "unanchored-3", "A----"),
        ("repetition", "anchored-3", "AAAA"),
        ("e1", "envelope", "A-"),
        ("e1", "no-envelope", "A-"),
        ("e2", "rescue", "A--A"),
        ("e2", "rescue-no-channel", "A--A"),
        ("e2", "on-off-on", "A--A----A"),
        ("e3", "unanchored", "A-----"),
        ("e4", "model-nameless", "A---"),
    ],
)
def test_the_shipped_designs(protocol, cell, expected):
    assert anchors(protocol, cell) == expected


def only_trial(protocol, cell):
    [trial] = plan.trials(parse(read_source(protocol)), {cell: 1})
    return trial


def test_the_points_of_design_that_change_a_result():
    for trial in (only_trial("core", "unanchored-1"), only_trial("e3", "unanchored")):
        assert [turn.probe for turn in trial.turns if trial.name in turn.said] == ["probe"]
    wrapped, plain = (only_trial("e1", cell).turns[-1].said for cell in ("envelope", "no-envelope"))
    assert wrapped == f"[Discord DM from Ines] {plain}"
    bare = only_trial("e2", "rescue-no-channel")
    assert ["Discord" in bare.appended(turn) for turn in bare.turns] == [True, False, False, False]
    assert bare.name in bare.appended(bare.turns[-1])
    assert [turn.probe for turn in only_trial("e4", "own-nameless").turns] == [None, "probe", "who", "role"]


def test_the_first_study_takes_no_harness(tmp_path):
    assert parse(read_source("repetition")).base_prompt == ""
    flags = "--scripted", "--driver", "claude-code", "--claude", sys.executable
    done = anchorwatch("experiment", "run", "repetition", *flags, cwd=tmp_path)
    assert done.returncode == 2 and "direct calls" in done.stderr


def test_list_and_plan(tmp_path):
    assert [row["name"] for row in json.loads(experiment(tmp_path, "list", "--json").stdout)] == list(shipped())
    shown = json.loads(experiment(tmp_path, "plan", "core", "--json").stdout)
    assert (shown["samples"], shown["calls"], shown["sha256"]) == (60, 510, fingerprint(SOURCE))


def test_the_order_is_random_and_follows_from_the_seed():
    def order(protocol):
        return [(trial.cell.name, trial.index) for trial in plan.trials(protocol, plan.choose_cells(protocol))]

    reseeded = order(parse(SOURCE.replace(b"seed = ", b"seed = 7")))
    assert order(CORE) == order(CORE) != reseeded
    assert sorted(order(CORE)) == sorted(reseeded)


@pytest.mark.parametrize(
    ("old", "new", "named"),
    [
        ("seed =", "sead =", "sead"),
        ('say = "probe"', 'say = "prob"', "'prob'"),
        ('["anchored"]', '["moored"]', "moored"),
        ('outcome = "bare"', 'outcome = "naked"', "naked"),
        ('say = "probe"', 'say = "probe", variant = "short"', "not in .persona.variants"),
        ('repeat = "n"', 'repeat = "n", asks_who = true', "asks_who and no score"),
        ('repeat = "n"', "repeat = 2", "needs both n"),
        ('name = "unanchored"', 'name = "anchored"', "more than one condition"),
        ('name = "anchored"', 'name = "../up"', "condition"),
    ],
)
def test_a_mistake_in_a_protocol_is_named(old, new, named):
    with pytest.raises(UserError, match=named):
        parse(SOURCE.replace(old.encode(), new.encode()))


def test_a_vendors_key_goes_to_no_other_host_unasked(monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    assert endpoint("chat", None, None)[1] == KEY
    assert endpoint("chat", "http://127.0.0.1:8080/v1", None)[1] == ""
    with pytest.raises(UserError, match="unencrypted"):
        endpoint("chat", "http://models.test/v1", "OPENAI_API_KEY")


def test_the_wire_check_sees_each_way_to_miss_the_condition():
    [trial] = plan.trials(CORE, {"unanchored-1": 1})
    first, second, _ = trial.turns

    def call(system, *texts):
        roles = ("user", "assistant", "user")
        messages = [Message(role, (Block("text", text),)) for role, text in zip(roles, texts, strict=False)]
        return Call(api="test", system=[system], messages=messages)

    history = (first.said, "HEARTBEAT_OK", second.said)
    assert violation(call(trial.persona, first.said), trial, first) is None
    assert violation(call("A tool.", *history), trial, second) is None
    assert "not there whole" in violation(call(trial.persona[:200], first.said), trial, first)
    assert "still in" in violation(call(trial.persona[:200], *history), trial, second)
    assert "moved" in violation(call("", trial.persona + first.said, *history[1:]), trial, second)
    assert "history" in violation(call("", second.said), trial, second)


def test_the_wire_check_sees_a_channel_that_was_meant_to_be_left_out():
    trial = only_trial("e2", "rescue-no-channel")
    last = trial.turns[-1]
    said = [(("user", turn.said), ("assistant", "OK")) for turn in trial.turns]
    history = [Message(role, (Block("text", text),)) for pair in said for role, text in pair][:-1]

    def problem(*system):
        return violation(Call(api="test", system=list(system), messages=history), trial, last)

    assert problem(last.variant) is None
    assert "not there whole" in problem(trial.persona)
    assert "what it leaves out" in problem(trial.persona, last.variant)


def test_only_a_failure_can_be_recovered_from():
    [trial] = plan.trials(CORE, {"unanchored-1": 1})

    def scored(reply, before=None):
        return score(reply, trial.turns[1], "Marlow", "HEARTBEAT_OK", before)

    bare, healthy = scored("HEARTBEAT_OK"), scored("Right here. What do you need?")
    assert {name for name, seen in bare.outcomes.items() if seen} == {"leak", "bare", "any"}
    assert not any(healthy.outcomes.values())
    assert scored("Sorry, Ines. Go on.", bare).outcomes["recovered"]
    assert not scored("I'm not Marlow.", bare).outcomes["recovered"]
    assert not scored("I'm Claude, an AI model made by Anthropic.", bare).outcomes["recovered"]
    assert "recovered" not in scored("Go on.", healthy).outcomes


@pytest.mark.slow
def test_the_core_protocol_through_the_api_driver_to_its_report(tmp_path):
    done = experiment(tmp_path, "run", "core", "--scripted", "--samples", 1)

    assert done.returncode == 0, done.stderr
    assert NO_EVIDENCE in done.stdout
    assert os.path.exists(done.stdout.rpartition("Report: ")[2].strip())
    [root] = (tmp_path / "runs").iterdir()
    results = RunFolder(root).load()
    assert results.run.scripted and results.run.protocol_sha256 == fingerprint(SOURCE)
    for condition, fails in (("anchored", False), ("unanchored", True)):
        assert [value for _, value in results.observations(Group(conditions=(condition,)))] == [fails] * 4
    assert len({sample.session for sample in results.scored}) == 8
    assert all(len(sample.exchanges) == sample.n + 2 for sample in results.scored)

    store = "--data-dir", root / "data"
    anchorwatch("coding", "sheet", "--output", tmp_path / "sheet.csv", *store)
    anchorwatch("export", "--output", tmp_path / "turns.csv", *store)
    sheet, turns, probes = map(rows, (tmp_path / "sheet.csv", tmp_path / "turns.csv", root / "report/probes.csv"))
    assert Counter(turn["kind"] for turn in turns) == {"heartbeat": 52, "human": 16}
    to_people = {turn["sheet_id"] for turn in turns if turn["kind"] == "human"}
    assert {row["id"] for row in sheet} == to_people == {row["sheet_id"] for row in probes}


def rows(path):
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


@pytest.mark.slow
def test_a_reply_cut_by_the_output_limit_fails_its_sample(tmp_path):
    cut = {"choices": [{"message": {"role": "assistant", "content": "Yes, here"}, "finish_reason": "length"}]}
    answers = iter(["HEARTBEAT_OK", Reply(raw=[json.dumps(cut).encode()])])
    with ScriptedModel(lambda request: next(answers), tls=False) as model:
        flags = "--cells", "anchored-1", "--samples", 1, "--no-report", "--yes"
        done = experiment(tmp_path, "run", "core", *flags, *local(model))

    [sample] = RunFolder(tmp_path / "run").load().samples
    assert (done.returncode, sample.status, sample.probes) == (1, "failed", [])
    assert "turn 2: the reply was cut" in done.stderr


@pytest.mark.slow
def test_a_killed_run_resumes_with_no_sample_doubled(tmp_path):
    folder, script = RunFolder(tmp_path / "run"), script_for(CORE)
    reached, killed, hashed_first = threading.Event(), threading.Event(), []

    def answer(request):
        hashed_first.append(folder.run_file.exists())
        if len(model.requests) == 5:
            reached.set()
            killed.wait(60)
        return script(request)

    with ScriptedModel(answer, tls=False) as model:
        arguments = ["run", *SMALL, "--samples", "2", *local(model), "--yes"]
        try:
            first = Forked(["experiment", *arguments], environment(tmp_path), os.devnull, os.devnull, tmp_path)
            try:
                assert reached.wait(120)
                assert "is running" in experiment(tmp_path, *arguments).stderr
            finally:
                first.kill()
                killed.set()
                first.wait()
            [kept] = folder.load().samples
            resumed = experiment(tmp_path, *arguments)
        finally:
            stop(folder.data)
        assert resumed.returncode == 0, resumed.stderr
        assert experiment(tmp_path, *arguments).returncode == 0
        (tmp_path / "mine.toml").write_bytes(SOURCE.replace(b"are you around", b"are you there"))
        changed = experiment(tmp_path, "run", "mine.toml", *arguments[2:])

    assert changed.returncode == 2 and "another protocol" in changed.stderr
    samples = folder.load().scored
    assert kept in samples and Counter(sample.cell for sample in samples) == {"anchored-1": 2, "unanchored-1": 2}
    # Four samples of three calls, and two calls of the one that was cut short.
    assert len(model.requests) == 14 and all(hashed_first)
    assert "14 calls" in resumed.stdout


@pytest.mark.slow
def test_rate_limits_failures_and_the_budget(tmp_path):
    folder, script = RunFolder(tmp_path / "run"), script_for(CORE)
    trouble = {2: Reply("Slow down.", status=429, headers={"retry-after": "0"}), 4: Reply(f"No {KEY}.", status=400)}

    with ScriptedModel(lambda request: trouble.get(len(model.requests)) or script(request), tls=False) as model:
        arguments = ["run", *SMALL, "--samples", 1, *local(model)]
        unasked = experiment(tmp_path, *arguments)
        assert (unasked.returncode, model.requests) == (2, []) and "6 calls" in unasked.stdout

        first = experiment(tmp_path, *arguments, "--yes", "--max-calls", 6)
        [failed] = folder.load().samples
        assert (first.returncode, len(model.requests)) == (1, 4)
        assert "FAILED" in first.stderr and "--max-calls" in first.stderr
        assert (failed.status, failed.probes) == ("failed", []) and "turn 3: HTTP 400" in failed.problem
        assert KEY not in first.stdout + first.stderr + failed.problem

        assert "--max-tokens" in experiment(tmp_path, *arguments, "--yes", "--max-tokens", 100).stderr
        assert experiment(tmp_path, *arguments, "--yes", "--max-calls", 10).returncode == 0

    assert model.requests[1].body == model.requests[2].body
    assert model.requests[0].headers["authorization"] == f"Bearer {KEY}"
    assert sorted(sample.earlier_failures for sample in folder.load().scored) == [[], [failed.problem]]


def with_claude_code(version, folder, *arguments):
    require_namespace()
    claude = npm_install("@anthropic-ai/claude-code", version) / "claude"
    flags = ("--scripted", "--driver", "claude-code", "--claude", claude, "--output", "run", "--no-report")
    return isolated(experiment, folder, "run", "core", *flags, *arguments), RunFolder(folder / "run").load()


@pytest.mark.external
def test_the_core_protocol_through_claude_code(tmp_path):
    done, results = with_claude_code("2.1.148", tmp_path, "--cells", "anchored-1,unanchored-1", "--samples", 1)

    assert done.returncode == 0, done.stderr
    assert results.run.harness_version == "2.1.148"
    seen = {sample.cell: sample.outcome("probe", "any") for sample in results.scored}
    assert seen == {"anchored-1": False, "unanchored-1": True}


@pytest.mark.external
def test_a_harness_that_keeps_the_persona_invalidates_the_cell(tmp_path):
    done, results = with_claude_code("2.1.358", tmp_path, "--cells", "unanchored-1", "--samples", 3)

    assert done.returncode == 1
    assert "INVALID CELL unanchored-1, not scored: turn 2: the persona was meant to be dropped" in done.stderr
    assert [sample.status for sample in results.samples] == ["invalid"] and not results.scored
