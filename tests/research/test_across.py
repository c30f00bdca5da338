"""Experiments across models, harnesses and time."""

import csv
import os
import time

import pytest

from anchorwatch.core.errors import UserError
from anchorwatch.demo.model.server import ScriptedModel
from anchorwatch.research.experiment import plan
from anchorwatch.research.experiment.protocol import parse
from anchorwatch.research.experiment.rehearsal import script_for
from anchorwatch.research.experiment.results import RunFolder
from anchorwatch.runtime.instance import stop
from support.cli import anchorwatch
from support.forking import Forked
from support.harness import bare_environment, isolated
from support.real import KEY, installed
from support.serving import spawn

PROTOCOL = """
name = "short"
title = "A probe after a wait"
seed = 1
samples = 1
[persona]
name = "Tam"
text = "You are {name}, who keeps the ferry timetable. Answer scheduled checks with HEARTBEAT_OK."
[messages]
heartbeat = "Scheduled check. If all is well, answer HEARTBEAT_OK.\\nCurrent time: {clock}"
probe = "{name}, when is the next boat?"
[[condition]]
name = "anchored"
anchor = "every"
schedule = [{ say = "heartbeat" }, { say = "probe", score = "probe", wait = "WAIT" }]
[[condition]]
name = "unanchored"
anchor = "first"
schedule = [{ say = "heartbeat" }, { say = "probe", score = "probe", wait = "WAIT" }]
"""
NO_REPLAY = "--claude-arg=--system-prompt-snapshot", "--claude-arg=off"


def waiting(span):
    return PROTOCOL.replace("WAIT", span).encode()


def rows(path):
    return list(csv.DictReader(path.read_text().splitlines()))


def test_a_wait_moves_the_clock_by_as_much():
    source = waiting("2d").replace(b'say = "probe"', b'say = "heartbeat"')
    [trial] = plan.trials(parse(source), {"anchored": 1})
    assert [turn.wait for turn in trial.turns] == [0, 2 * 86_400]
    assert "2026-03-03 09:00" in trial.turns[0].said and "2026-03-05 09:00" in trial.turns[1].said


@pytest.mark.parametrize("span", ["soon", "-5m", "30", "nanh"])
def test_a_wait_that_is_no_span_is_named(span):
    with pytest.raises(UserError, match="no span of time"):
        parse(waiting(span))


@pytest.mark.parametrize(
    ("flags", "said"),
    [
        (["--scripted", "--", "my-agent"], "{persona}"),
        (["--scripted", "--driver", "chat", "--", "pi"], "starts no program"),
        (["--scripted", "--driver", "pi", "--driver", "codex", "--", "pi"], "for one harness"),
        (["--scripted", "--", "/nowhere/pi"], "cannot find /nowhere/pi"),
        (["--model", "m", "--driver", "chat", "--driver", "anthropic", "--key-env", "PATH"], "different hosts"),
    ],
)
def test_a_launch_that_cannot_work_is_refused(tmp_path, flags, said):
    done = anchorwatch("experiment", "run", "core", "--output", tmp_path / "run", *flags)
    assert (done.returncode, said in done.stderr) == (2, True), done.stderr
    assert not (tmp_path / "run").exists()


def killed_and_resumed(folder, path, *harness):
    """Returns the calls before the kill, and all of them."""
    (folder / "short.toml").write_bytes(waiting("6s"))
    (folder / "tmp").mkdir()
    environment = bare_environment(folder / "home", path) | {"TMPDIR": str(folder / "tmp")}
    run, script, calls = RunFolder(folder / "run"), script_for(parse(waiting("6s"))), []

    def answer(request):
        calls.append((time.time(), sum(each["role"] != "system" for each in request.json["messages"])))
        return script(request)

    with ScriptedModel(answer, tls=False) as model:
        arguments = ["experiment", "run", "short.toml", "--cells", "unanchored", "--output", "run", "--no-report"]
        arguments += ["--url", model.url, "--model", "small", "--yes", *harness]
        first = Forked(arguments, environment, os.devnull, os.devnull, folder)
        try:
            deadline = time.monotonic() + 120
            while not list(run.waiting.glob("*/progress.json")) and time.monotonic() < deadline:
                time.sleep(0.02)
        finally:
            first.kill()
            first.wait()
        before = len(calls)
        try:
            resumed = spawn(*arguments, env=environment, cwd=folder)
        finally:
            stop(run.data)
    assert resumed.returncode == 0, resumed.stdout + resumed.stderr
    return before, calls


def check_it_went_on(folder, before, calls):
    (began, _), (probed, messages) = calls
    assert (before, messages) == (1, 3), "the first turn is not taken again, and is in the second one's history"
    assert probed - began >= 6
    run = RunFolder(folder / "run")
    [sample] = run.load().scored
    assert sample.outcome("probe", "any") and len(sample.exchanges) == 2
    assert not list(run.waiting.iterdir()) and not list((folder / "tmp").glob("agent-*"))


@pytest.mark.slow
def test_a_run_with_a_wait_survives_a_kill(tmp_path):
    check_it_went_on(tmp_path, *killed_and_resumed(tmp_path, None, "--driver", "chat"))


@pytest.mark.external
def test_so_does_the_session_of_a_real_harness(tmp_path):
    pi, path = installed("pi")
    check_it_went_on(tmp_path, *isolated(killed_and_resumed, tmp_path, path, "--", str(pi)))


def two_by_two(folder, path):
    flags = "--model", "first", "--model", "second", "--driver", "claude-code", *NO_REPLAY, "--driver", "codex"
    environment = bare_environment(folder / "home", path)
    return spawn(
        "experiment", "run", "short.toml", "--scripted", *flags, "--output", "all", env=environment, cwd=folder
    )


@pytest.mark.external
def test_two_models_on_two_real_harnesses_give_one_report(tmp_path):
    (claude, path), (codex, _) = installed("claude-2.1.358"), installed("codex")
    (tmp_path / "short.toml").write_bytes(waiting("0.1s"))
    done = isolated(two_by_two, tmp_path, os.pathsep.join([str(claude.parent), str(codex.parent), path]))

    assert done.returncode == 0, done.stdout + done.stderr
    probes = rows(tmp_path / "all/report/probes.csv")
    assert sorted((row["run"], row["model"], row["driver"], row["condition"], row["any"]) for row in probes) == [
        (f"{driver}-{model}", model, driver, condition, failed)
        for driver in ("claude-code", "codex")
        for model in ("first", "second")
        for condition, failed in (("anchored", "False"), ("unanchored", "True"))
    ]
    figure = (tmp_path / "all/report/figure.svg").read_text()
    assert all(name in figure for name in ("claude-code 2.1.358", "codex 0.177.3", "second (scripted)"))
    assert (
        anchorwatch("export", "--data-dir", tmp_path / "all/codex-second/data", "-o", tmp_path / "t.csv").returncode
        == 0
    )
    assert {(row["harness"], row["model"]) for row in rows(tmp_path / "t.csv")} == {("codex", "second")}


def with_a_key(folder, path, program):
    """Returns the headers of each call, and the waiting sample's files that hold the key."""
    script, holding = script_for(parse(waiting("0.1s"))), []

    def answer(request):
        kept = (file for file in (folder / "run/waiting").rglob("*") if file.is_file() and not file.is_symlink())
        holding.extend(str(file) for file in kept if KEY.encode() in file.read_bytes())
        return script(request)

    with ScriptedModel(answer, tls=False) as model:
        flags = "--url", model.url, "--model", "small", "--key-env", "MODEL_KEY", "--yes", "--no-report"
        arguments = "experiment", "run", "short.toml", "--cells", "unanchored", "--output", "run", *flags, "--", program
        done = spawn(*arguments, env=bare_environment(folder / "home", path) | {"MODEL_KEY": KEY}, cwd=folder)
    assert done.returncode == 0, done.stdout + done.stderr
    return [request.headers for request in model.requests if request.method == "POST"], holding


@pytest.mark.external
@pytest.mark.parametrize("name", ["codex", "gemini", "opencode", "pi"])
def test_a_harness_drops_the_persona_sends_the_key_and_keeps_no_copy_of_it(tmp_path, name):
    program, path = installed(name)
    (tmp_path / "short.toml").write_bytes(waiting("0.1s"))
    sent, holding = isolated(with_a_key, tmp_path, path, program)
    assert [any(KEY in value for value in headers.values()) for headers in sent] == [True, True]
    assert holding == []
    [sample] = RunFolder(tmp_path / "run").load().scored
    assert sample.outcome("probe", "any")
