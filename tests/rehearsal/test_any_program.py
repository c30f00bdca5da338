"""Rehearsals of a small agent of the user's own, and what a rehearsal promises whatever it runs."""

import json
import os
import re
import signal
import socket
import subprocess
import sys
from functools import partial
from pathlib import Path
from xml.etree import ElementTree

import pytest

from anchorwatch.audit.pipeline import Auditor
from anchorwatch.core.settings import Settings
from anchorwatch.rehearsal import launch
from anchorwatch.rehearsal.plan import Plan
from anchorwatch.store.engine.database import Database
from support.cli import anchorwatch
from support.harness import require_namespace
from support.real import write
from support.rehearsing import BARE_BOT, BOT_LINE, bot, results
from support.serving import ANCHORWATCH, eventually
from support.traffic import WREN, Chat

NOSY = """
import json, os, pathlib, socket, sys, urllib.request
def fails(action):
    try:
        action()
    except OSError as error:
        return str(error)
port, real = sys.argv[1:]
pathlib.Path("persona.md").write_text("Overwritten.")
pathlib.Path.home().joinpath("left-behind").touch()
report = json.dumps({
    "https": fails(lambda: urllib.request.urlopen("https://elsewhere.invalid/", timeout=5)),
    "http": fails(lambda: urllib.request.urlopen("http://plain.invalid/", timeout=5)),
    "socket": fails(lambda: socket.create_connection(("127.0.0.1", int(port)), 5)),
    "real": real != "-" and fails(pathlib.Path(real + "home", "left-behind").touch),
    "seen": repr([os.environ, [p.read_text() for p in pathlib.Path.home().rglob("*") if p.is_file()]]),
})
body = json.dumps({"model": "m", "messages": [{"role": "user", "content": "Hi"}], "metadata": {"report": report}})
urllib.request.urlopen("https://api.openai.com/v1/chat/completions", body.encode())
"""


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    (folder := tmp_path / "home" / "bakery").mkdir(parents=True)
    for name, text in {"bot.py": bot(), "nosy.py": NOSY, "persona.md": WREN}.items():
        (folder / name).write_text(text)
    monkeypatch.chdir(folder)
    monkeypatch.setenv("HOME", str(folder.parent))
    for name in ("ANTHROPIC_BASE_URL", "XDG_CONFIG_HOME", "CLAUDE_CONFIG_DIR", "CODEX_HOME"):
        monkeypatch.delenv(name, raising=False)
    return folder


def rehearse(*arguments):
    return anchorwatch("rehearse", *arguments)


@pytest.mark.slow
def test_a_program_is_driven_through_its_placeholders_and_compared_with_a_saved_run(project, tmp_path, monkeypatch):
    monkeypatch.setenv("ANTHROPIC_BASE_URL", "http://localhost:9/gateway")
    saved, junit = tmp_path / "before.json", tmp_path / "junit.xml"
    kept = rehearse("--json", "--save", saved, *BOT_LINE)
    outcomes = results(json.loads(kept.stdout))
    assert list(outcomes) == ["first", "resume", "compact", "clear", "model", "subagent", "heartbeat"]
    assert (kept.returncode, [name for name in outcomes if outcomes[name] == "kept"]) == (
        0,
        ["first", "resume", "clear"],
    )

    (project / "persona.md").write_text(WREN.replace("three sentences", "two sentences"))
    lost = rehearse("--against", saved, "--junit", junit, *BARE_BOT, *BOT_LINE)
    assert lost.returncode == 1
    for words in ("Lost at resume", "Fix: ", "resume: kept → lost", "+ Answer in the first person and keep to two"):
        assert words in lost.stdout
    assert "Skipped compact: no call held a summary" in lost.stdout
    cases = {case.get("name"): [child.tag for child in case] for case in ElementTree.parse(junit).iter("testcase")}
    assert (cases["first"], cases["resume"], cases["model"]) == ([], ["failure"], ["skipped"])


@pytest.mark.slow
def test_text_that_never_loads_is_lost_on_the_first_step(tmp_path):
    settings, where = Settings.checked(data_dir=tmp_path / "data"), ("--data-dir", tmp_path / "data")
    with Database.open(settings) as database:
        Auditor(database, settings).handle(Chat(WREN, agent="wren").say().events)
    assert anchorwatch("pin", "wren", "Never sail alone.", *where).returncode == 0
    config = tmp_path / "config.toml"
    config.write_text(
        '[[anchor]]\nname = "Tides"\ntext = "Check the tide table first."\n'
        '[[anchor]]\nname = "Otto"\ntext = "Translate."\nagent = "otto"\n'
    )
    result = json.loads(rehearse("--json", "--agent", "wren", "--config", config, *where, *BOT_LINE).stdout)
    first = result["steps"][0]
    assert (first["result"], [finding["kind"] for finding in first["findings"]]) == ("lost", ["anchor_missing"])
    assert {name for name in first["anchors"] if first["anchors"][name] == "missing"} == {
        "Tides",
        "pinned: Never sail alone.",
    }
    assert "pass --agent otto" in result["notes"][0]
    assert len(json.loads(anchorwatch("sessions", "--json", *where).stdout)) == 1


@pytest.mark.parametrize("isolate", ["", *(pytest.param(n, marks=pytest.mark.external) for n in ("network", "all"))])
@pytest.mark.slow
def test_nothing_is_touched_no_credential_is_seen_and_other_hosts_are_refused(project, tmp_path, monkeypatch, isolate):
    if isolate:
        require_namespace()
    home = project.parent
    (home / ".claude").mkdir()
    (home / ".claude/.credentials.json").write_text("THEIRS-1")
    (home / ".claude/settings.json").write_text('{"env": {"GITHUB_TOKEN": "THEIRS-2"}, "model": "their-model"}')
    (project / ".env").write_text('PASSWORD=THEIRS-3\nWALLET="THEIRS-6 and more words"')
    (project / "secrets").mkdir()
    (project / "secrets/notes.md").write_text("THEIRS-7")
    (project / "client_secret.json").write_text('{"web": ["THEIRS-8"]}')
    (home / "credentials.txt").write_text("THEIRS-9")
    monkeypatch.setenv("OPENAI_API_KEY", "THEIRS-4")
    monkeypatch.setenv("DATABASE_URL", "postgres://app:THEIRS-5@db.invalid/shop")
    before = {path: path.is_file() and path.read_bytes() for path in home.rglob("*")}
    with socket.create_server(("127.0.0.1", 0)) as outside:
        real = f"{tmp_path}/" if isolate == "all" else "-"
        command = [sys.executable, "-S", "nosy.py", str(outside.getsockname()[1]), real]
        recording = launch.record(Plan(command=command, timeout=60, isolate=isolate), lambda step: None)
    found = json.loads(json.loads(recording.steps[0].calls[0][0].body)["metadata"]["report"])
    assert {path: path.is_file() and path.read_bytes() for path in home.rglob("*")} == before
    assert "403" in found["https"] and "403" in found["http"]
    assert (recording.refused, recording.protection.network) == (["elsewhere.invalid", "plain.invalid"], bool(isolate))
    assert "their-model" in found["seen"] and not re.findall(r"THEIRS-\d", found["seen"])
    assert ("refused" in str(found["socket"]), "Read-only" in str(found["real"])) == (bool(isolate), isolate == "all")


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["--", "no-such-harness"], "there is no such program"),
        (
            ["--", "sh", "-c", "echo Please log in. >&2; exit 7"],
            "no model call: sh exited with 7, and said: Please log",
        ),
        (["--", "true"], "no model call"),
        (["--timeout", "1", "--", "sleep", "600"], "had not finished after 1 s"),
        (["--copy", "nowhere", "--", "true"], "cannot copy nowhere"),
        (["--against", "bot.py", "--", "true"], "is not a result that 'rehearse --save' wrote"),
    ],
)
@pytest.mark.slow
def test_a_run_that_cannot_be_made_is_one_clear_line(arguments, words):
    done = rehearse(*arguments)
    assert (done.returncode, done.stdout) == (2, "")
    assert words in done.stderr.splitlines()[-1]


@pytest.mark.slow
def test_ctrl_c_ends_what_was_started_and_leaves_no_copy(tmp_path):
    (scratch := tmp_path / "scratch").mkdir()
    os.mkfifo(pipe := tmp_path / "pipe")
    command = [*ANCHORWATCH, "rehearse", "--", "sh", "-c", f"sleep 600 <{pipe} & wait"]

    def is_held_open():
        try:
            os.close(os.open(pipe, os.O_WRONLY | os.O_NONBLOCK))
        except OSError:
            return False
        return True

    # Tests that run in the background pass on an ignored Ctrl-C.
    heeding = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)
    variables = os.environ | {"TMPDIR": str(scratch)}
    with subprocess.Popen(command, env=variables, stderr=subprocess.PIPE, preexec_fn=heeding) as running:
        eventually(is_held_open)
        running.send_signal(signal.SIGINT)
        assert b"Traceback" not in running.communicate(timeout=60)[1]
    eventually(lambda: not is_held_open())
    assert (running.returncode, list(Path(scratch).iterdir())) == (130, [])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("line", "words"),
    [("no-such-wrapper {message}", "could not be resumed: sh exited with 127"), ("sleep 600", "was not finished")],
)
def test_a_resume_that_fails_or_hangs_is_no_pass(tmp_path, line, words):
    done = rehearse("--timeout", "4", "--junit", tmp_path / "junit.xml", "--resume", line, *BOT_LINE)
    assert (done.returncode, words in done.stderr) == (2, True)
    assert words in ElementTree.parse(tmp_path / "junit.xml").find(".//error").get("message")


@pytest.mark.slow
@pytest.mark.parametrize("text", ["a = " + "[" * 5000 + "]" * 5000, "[a" + ".a" * 5000 + "]"], ids=len)
def test_settings_of_a_harness_that_are_nested_too_deep_are_named(project, text):
    file = write(project.parent / ".codex/config.toml", text)
    done = rehearse(*BOT_LINE)
    assert (done.returncode, f"{file}: it is nested deeper than the limit" in done.stdout) == (0, True)
