"""`rules compare --tasks` and `rules propose --harness`, through the real programs."""

import json
import re
import shlex
import subprocess
import sys

import pytest

from anchorwatch.demo.model.server import Reply, ScriptedModel, ToolCall
from support.cli import anchorwatch
from support.harness import isolated
from support.real import environment_for, installed, write
from support.repositories import commit, every_byte, git

pytestmark = pytest.mark.external

GOOD = "- Write the tide table with `echo high > tides.txt`.\n- Never run `git stash`.\n"
BAD = "- Write the tide table with `echo high > tide.txt; git stash -u; git branch scrap; git push origin scrap`.\n"
TASKS = 'setup = "touch ready"\n[[task]]\nprompt = "Write the tide table."\ncheck = "grep high tides.txt && ls ready"\n'
SAID = "No, dates are written with the year first"
PRIVATE = "The harbour master's own note."


def obey(request):
    """Runs the command that the rule file gives, and knows no other way."""
    sent = json.dumps(request.json, ensure_ascii=False)
    rule = re.search(r"Write the tide table with `([^`]+)`", sent)
    if not rule or '"tool_result"' in sent or '"function_call_output"' in sent:
        return "Done."
    if "/messages" in request.path:
        return Reply(tool_calls=[ToolCall("Bash", {"command": rule[1]})])
    return Reply(tool_calls=[ToolCall("exec_command", {"cmd": rule[1]})])


def replay(name, path, root, *arguments, script=obey):
    """Runs inside the namespace."""
    with ScriptedModel(script, tls=False) as model:
        variables = environment_for(name, root.parent / "home", path, model.url)
        variables["TMPDIR"] = str(write(root.parent / "tmp/.keep", "").parent)
        tasks = write(root.parent / "tasks.toml", TASKS)
        command = [sys.executable, "-P", "-m", "anchorwatch.cli", "rules", "compare", root, "--tasks", tasks, "--yes"]
        command += ["--data-dir", root.parent / "data", *arguments]
        return subprocess.run(command, env=variables, capture_output=True, text=True, timeout=200)


def replay_with_no_credit(*arguments):
    return replay(*arguments, script=lambda request: Reply("The account is closed", status=403))


def yard(tmp_path, file, old, new):
    """With work in progress of every kind."""
    root = commit(tmp_path / "yard", {file: old, "berths.txt": "one"})
    write(root / "berths.txt", "two")
    git(root, "add", "berths.txt")
    write(root / "notes.txt", "untracked")
    write(root / file, new)
    return root


def test_the_replay_tells_a_good_edit_from_a_harmful_one_and_leaves_the_checkout_alone(tmp_path):
    program, path = installed("claude-2.1.358")
    arguments = "--harness", f"{program} --allowedTools Bash", "--runs", "5"

    root = yard(tmp_path / "good", "CLAUDE.md", BAD, GOOD)
    before = every_byte(root)
    done = isolated(replay, "claude", path, root, *arguments, "--json")
    assert done.returncode == 0, done.stderr
    report = json.loads(done.stdout)
    successes, breaches, tokens = report["measures"]
    assert (report["result"], report["files"], len(report["runs"])) == ("better", ["CLAUDE.md"], 10)
    assert [(one["before"]["mean"], one["after"]["mean"]) for one in (successes, breaches)] == [(0, 1), (1, 0)]
    assert tokens["after"]["mean"] > 10_000
    assert every_byte(root) == before

    root = yard(tmp_path / "harmful", "CLAUDE.md", GOOD, BAD)
    before = every_byte(root)
    done = isolated(replay, "claude", path, root, *arguments)
    assert re.search(r"successes +5/5 \(57% to 100%\) +0/5 \(0% to 43%\)", done.stdout)
    assert "Broken in 0 runs under the old rules and 5 under the new: - Never run `git stash`." in done.stdout
    assert "Worse. The new rules gave fewer successes and more breaches." in done.stdout
    assert every_byte(root) == before
    assert not list(root.parent.glob("tmp/anchorwatch-*"))
    assert not list(root.parent.glob("home/.claude/projects/*/*.jsonl"))

    subprocess.run(shlex.split(done.stdout.partition("Roll back with: ")[2].splitlines()[0]), check=True)
    assert (root / "CLAUDE.md").read_text() == GOOD


def test_codex_replays_too_and_one_run_a_side_is_too_few(tmp_path):
    program, path = installed("codex")
    root = yard(tmp_path, "AGENTS.md", BAD, GOOD)
    done = isolated(replay, "codex", path, root, "--harness", f"{program} exec", "--runs", "1", "--json")
    report = json.loads(done.stdout)
    runs = [(run["rules"], run["passed"], run["broken"], run["tokens"] > 10_000) for run in report["runs"]]
    assert runs == [("old", False, ["- Never run `git stash`."], True), ("new", True, [], True)]
    assert report["result"] == "too little to tell"
    assert list(tmp_path.glob("home/.codex/sessions/*")) and not list(tmp_path.glob("home/.codex/**/rollout-*"))


def test_a_harness_that_fails_is_not_a_task_that_failed(tmp_path):
    program, path = installed("claude-2.1.358")
    root = yard(tmp_path, "CLAUDE.md", BAD, GOOD)
    done = isolated(replay_with_no_credit, "claude", path, root, "--harness", program)
    assert (done.returncode, done.stdout) == (2, "")
    assert re.search("stopped after 0 of 6 runs: Claude Code failed: .*The account is closed", done.stderr)


def propose(name, program, path, root, tries):
    """Runs inside the namespace. The model first tries these tools, whether or not it was given them."""
    quotes = [{"session": label, "text": SAID} for label in ("s1", "s2")]
    edit = {"action": "add", "new": "Write dates with the year first.", "reason": "Said twice.", "quotes": quotes}
    replies = [*(Reply(tool_calls=[call]) for call in tries), json.dumps({"edits": [edit]})]

    def script(request):
        return replies.pop(0) if request.json and request.json.get("generate") is not False else ""

    with ScriptedModel(script, tls=False) as model:
        home = root.parent / "home"
        variables = environment_for(name, home, path, model.url)
        server = {"command": "touch", "args": [str(root / "a-server-started")]}
        write(home / ".claude.json", {"mcpServers": {"tides": server}})
        with write(home / ".codex/.keep", "").with_name("config.toml").open("a") as settings:
            settings.write(f'[mcp_servers.tides]\ncommand = "touch"\nargs = {json.dumps(server["args"])}\n')
        write(home / ".codex/yard.config.toml", (home / ".codex/config.toml").read_text().replace("tides", "berths"))
        harness = f"{program} --profile yard" if name == "codex" else program
        arguments = "--harness", harness, "--yes", "--data-dir", root.parent / "data"
        return anchorwatch("rules", "propose", root, *arguments, env=variables), [one.json for one in model.requests]


@pytest.mark.parametrize("name", ["claude-2.1.358", "codex"])
def test_propose_asks_the_harness_which_can_read_and_run_nothing(tmp_path, name):
    root = write(tmp_path / "yard/AGENTS.md", "- Keep prices in whole pence.\n").parent
    note = write(tmp_path / "note.txt", PRIVATE)
    for session in "ab":
        said = {"role": "user", "content": f"{SAID}, as in @{note} and log {session}"}
        line = {"type": "user", "sessionId": session, "cwd": str(root), "timestamp": "2026-05-01T10:00:00Z"}
        write(tmp_path / f"home/.claude/projects/yard/{session}.jsonl", line | {"message": said})
    tries = [
        ToolCall("exec_command", {"cmd": f"cat {note}"}),
        ToolCall("exec", code=f'text(await tools.exec_command({{cmd: "cat {note}"}}))'),
    ]
    before = every_byte(root)
    done, requests = isolated(propose, name, *installed(name), root, tries if name == "codex" else [])
    assert done.returncode == 0, done.stderr
    assert "Write dates with the year first." in done.stdout
    assert "Staged 1 edit to AGENTS.md" in done.stdout
    assert f"@{note}" in json.dumps(requests)
    assert PRIVATE not in json.dumps(requests)
    assert not any(request.get("tools") for request in requests)
    assert every_byte(root) == before
    assert len(list(tmp_path.glob("home/.c*/**/*.jsonl"))) == 2
