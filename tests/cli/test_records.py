"""The commands that read captures and the store."""

import gzip
import json

import pytest

from anchorwatch.audit.pipeline import Auditor
from anchorwatch.core.settings import Settings
from support.cli import anchorwatch
from support.traffic import OTTO, WREN, Chat, as_har, claude_code


def capture(path, second):
    chat = Chat(claude_code(WREN + "\n\x1b[2J[bold] sk-ant-api03-abcdefghijklmnopqrstuv"), session="s")
    path.write_bytes(gzip.compress(json.dumps(as_har(chat.say().say(system=second or chat.system).events)).encode()))
    return path


@pytest.mark.parametrize(("second", "status", "entries"), [(None, 0, []), (claude_code(), 1, [1])])
def test_check_exits_by_what_alerts_and_stores_nothing(tmp_path, second, status, entries):
    path = capture(tmp_path / "a.har.gz", second)
    done = anchorwatch("check", path, "--json", env={"ANCHORWATCH_DATA_DIR": str(tmp_path / "data")})
    found = json.loads(done.stdout)["findings"]
    assert (done.returncode, [(f["source"], f["entry"]) for f in found]) == (status, [(str(path), e) for e in entries])
    assert not (tmp_path / "data").exists()


def test_import_list_diff_accept_and_reanalyze(tmp_path):
    def run(*args):
        done = anchorwatch(*args, "--data-dir", tmp_path / "data")
        assert done.returncode == 0, done.stderr
        return done.stdout

    path = capture(tmp_path / "a.har.gz", claude_code(OTTO))
    run("import", path, path)
    (session,) = json.loads(run("sessions", "--json"))
    assert (session["state"], session["turns"]) == ("lost", 2)
    assert "was replaced on turn 2" in run("findings", "--open")
    diff = run("diff", session["id"][:6])
    assert "+ Your name is Otto." in diff
    assert "- \ufffd[2J[bold] [redacted]" in diff
    run("accept", session["id"])
    assert "1 session, 1 finding" in run("reanalyze")
    assert run("sessions").splitlines()[1].startswith("anchored")


@pytest.mark.parametrize(
    ("args", "said"),
    [
        (["check", "notes.txt"], "notes.txt"),
        (["check", "absent.har"], "absent.har"),
        (["diff", "nobody", "--data-dir", "data"], "no session 'nobody'"),
        (["sessions", "--database", "nonsense"], "not a URL"),
        (["sessions", "--database", "sqlite:///notes.txt"], "not a database"),
    ],
)
def test_bad_input_is_one_line_and_status_2(tmp_path, args, said):
    (tmp_path / "notes.txt").write_text("Just some notes.\n" * 100)
    done = anchorwatch(*args, cwd=tmp_path)
    assert (done.returncode, done.stderr.count("\n")) == (2, 1)
    assert said in done.stderr


def test_no_findings_reassures_only_once_a_session_is_recorded(tmp_path):
    store = ("--data-dir", tmp_path / "data")
    assert "no session is recorded" in anchorwatch("findings", *store).stdout
    anchorwatch("import", capture(tmp_path / "a.har.gz", None), *store)
    assert anchorwatch("findings", *store).stdout == "No findings.\n"


def test_sessions_are_filtered(database, tmp_path):
    auditor = Auditor(database, Settings())
    auditor.handle(Chat(claude_code(WREN), session="a", agent="porter").say().say(system=claude_code()).events)
    auditor.handle(Chat(claude_code(OTTO), session="b", agent="clerk").say("Is the zeppelin moored?").events)

    def run(*flags):
        return anchorwatch("sessions", *flags, "--data-dir", tmp_path / "data")

    day = run().stdout.splitlines()[1].split()[-2]
    for flags, personas in [
        (["--state", "lost"], {"Wren"}),
        (["--persona", "Otto"], {"Otto"}),
        (["--search", "zeppelin"], {"Otto"}),
        (["--harness", "claude-code", "--agent", "porter"], {"Wren"}),
        (["--since", day, "--until", day], {"Wren", "Otto"}),
        (["--until", "2020-01-01"], set()),
        (["--since", "1h"], set()),
    ]:
        assert {session["persona"] for session in json.loads(run(*flags, "--json").stdout)} == personas, flags
    assert run("--harness", "codex").stdout == "No session matches these filters.\n"
    assert "no state 'gone'" in run("--state", "gone").stderr
    assert "is not a time" in run("--since", "lately").stderr
