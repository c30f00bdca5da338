import os
import subprocess
import time
from pathlib import Path

import pytest

from anchorwatch.core.errors import UserError
from anchorwatch.core.processes.datadir import DataDir
from anchorwatch.rules import processes
from anchorwatch.rules.edits import Edit
from anchorwatch.rules.harness import harness_of
from anchorwatch.rules.outcome import outcome_of
from anchorwatch.rules.replay import Run
from anchorwatch.rules.rounds import Rounds
from anchorwatch.rules.scratch import File, checkout, commit_files
from anchorwatch.rules.tasks import read_tasks
from anchorwatch.rules.versions import find_versions
from support.cli import anchorwatch
from support.real import write
from support.repositories import commit, every_byte, git

TASK = '[[task]]\nprompt = "Paint the hull."\ncheck = "true"\n'


def side(passed, broke=0, tokens=1.0):
    return passed, broke, tokens


@pytest.mark.parametrize(
    ("pairs", "old", "new", "result", "words"),
    [
        (30, side(12), side(26), "better", "more successes"),
        (30, side(26), side(12, tokens=0.5), "worse", "fewer successes and fewer tokens"),
        (30, side(27, broke=14), side(27), "better", "fewer breaches"),
        (30, side(12), side(26, broke=14), "mixed", "more successes and more breaches"),
        (30, side(27), side(28), "no better", "could hide a change of 20 points"),
        (30, side(27), side(27, tokens=1.1), "no better", "more tokens"),
        (30, side(27), side(27, tokens=0.9), "better", "Cheaper"),
        (30, side(0), side(0, tokens=0.9), "too little to tell", "no run passed"),
        (10, side(9), side(5, tokens=0.5), "too little to tell", "10 runs a side"),
        (4, side(0), side(4), "too little to tell", "4 runs a side"),
        (3, side(3), side(3), "too little to tell", "3 runs a side"),
    ],
)
def test_the_verdict(pairs, old, new, result, words):
    runs = [
        Run(at + 1, rules, at < passed, "", ["a rule"] * (at < broke), int(tokens * 1000 * (at + 1)), None, 0)
        for at in range(pairs)
        for rules, (passed, broke, tokens) in (("old", old), ("new", new))
    ]
    outcome = outcome_of(runs)
    assert outcome.result == result
    assert words in outcome.verdict
    assert outcome_of([*runs, runs[0]]) == outcome


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("", "missing required field `task`"),
        ("- prompt: x", "not a file of tasks"),
        (TASK.replace("check", "chek"), "unknown field `chek`"),
        (TASK + TASK.replace("true", " "), "task 2 .* empty"),
        (f"timeout_seconds = 0\n{TASK}", "timeout_seconds"),
    ],
)
def test_a_bad_file_of_tasks(tmp_path, text, words):
    with pytest.raises(UserError, match=words):
        read_tasks(write(tmp_path / "tasks.toml", text))


@pytest.mark.parametrize(
    ("command", "words"), [("gemini", "neither claude nor codex"), ("/no/claude", "not found"), ("claude '", "quot")]
)
def test_a_bad_harness(command, words):
    with pytest.raises(UserError, match=words):
        harness_of(command)


@pytest.fixture
def rounds(tmp_path):
    root = commit(tmp_path / "yard", {"AGENTS.md": "- One.\n", ".gitignore": "*.local.md\n"})
    return Rounds(DataDir(tmp_path / "data"), root)


@pytest.mark.slow
def test_the_old_rules_are_those_before_the_last_change(rounds):
    root = rounds.repository
    write(root / "CLAUDE.local.md", "- Mine.\n")
    with pytest.raises(UserError, match="Edit one"):
        find_versions(rounds)
    (root / "CLAUDE.md").symlink_to("AGENTS.md")
    commit(root, {"AGENTS.md": "- Two.\n", ".agents/skills/tides/SKILL.md": "Tides."})
    commit(root, {"hull.py": ""})
    found = find_versions(rounds)
    assert found.changed == [".agents/skills/tides/SKILL.md", "AGENTS.md", "CLAUDE.md"]
    assert found.old == {"AGENTS.md": File(b"- One.\n"), "CLAUDE.local.md": File(b"- Mine.\n")}
    assert find_versions(rounds, only="AGENTS.md").changed == ["AGENTS.md"]

    write(root / "AGENTS.md", "- Three.\n")
    assert find_versions(rounds).old["AGENTS.md"].data == b"- Two.\n"
    with pytest.raises(UserError, match="no commit 'later'"):
        find_versions(rounds, "later")
    subprocess.run(find_versions(rounds, "HEAD~2").roll_back, shell=True, check=True)
    with pytest.raises(UserError, match="Edit one"):
        find_versions(rounds, "HEAD~2")


@pytest.mark.slow
def test_what_a_clone_lacks_is_no_change_of_rules(rounds, tmp_path):
    root = rounds.repository
    write(tmp_path / "team.md", "- Shared.\n")
    (root / "CLAUDE.md").symlink_to("../team.md")
    commit(root / "vendor", {"AGENTS.md": "- Theirs.\n"})
    commit(root, {})
    git(root, "worktree", "add", "-q", ".claude/worktrees/hull")
    write(root / "AGENTS.md", "- Two.\n")
    assert find_versions(rounds).changed == ["AGENTS.md"]


@pytest.mark.slow
def test_an_applied_round_is_compared_with_what_it_replaced(rounds):
    write(rounds.repository / "AGENTS.md", "- Never committed.\n")
    edit = Edit(action="add", new="- Two.")
    rounds.stage("AGENTS.md", b"- Never committed.\n", [edit])
    rounds.apply([edit.id])
    found = find_versions(rounds)
    assert (found.old["AGENTS.md"].data, found.origin) == (b"- Never committed.\n", "before round 1")
    assert found.roll_back.startswith("anchorwatch rules rollback")


@pytest.mark.slow
def test_a_folder_of_a_repository_is_copied_even_from_inside_a_git_hook(rounds, monkeypatch):
    root = commit(rounds.repository, {"dock/AGENTS.md": "- Dock.\n"})
    before, head = every_byte(root), git(root, "rev-parse", "HEAD")
    monkeypatch.setenv("GIT_DIR", str(root / ".git"))
    monkeypatch.setenv("GIT_INDEX_FILE", str(root / ".git/index"))
    with checkout(root / "dock", head) as copy:
        commit_files(copy, {"AGENTS.md": None, "CLAUDE.md": File(b"- New.\n")})
        assert (os.listdir(copy), (copy.parent / "AGENTS.md").exists()) == (["CLAUDE.md"], True)
        assert (git(copy, "status", "--short"), git(copy, "remote")) == ("", "")
    assert (every_byte(root), copy.exists()) == (before, False)


@pytest.mark.slow
@pytest.mark.parametrize(("answer", "status"), [("n\n", 0), ("", 2)])
def test_the_cost_is_shown_and_nothing_starts_without_a_yes(rounds, tmp_path, answer, status):
    write(rounds.repository / "AGENTS.md", "- Two.\n")
    tasks = write(tmp_path / "tasks.toml", TASK * 2)
    arguments = "--tasks", tasks, "--harness", f"touch {tmp_path}/claude", "--data-dir", tmp_path / "data"
    done = anchorwatch("rules", "compare", rounds.repository, *arguments, input=answer, env={"HOME": str(tmp_path)})
    assert "12 runs" in done.stderr
    assert "300,000 tokens" in done.stderr
    assert "nothing was run" in done.stderr.lower()
    assert done.returncode == status


@pytest.mark.slow
@pytest.mark.parametrize(("last", "status"), [("wait", None), ("exit 3", 3)])
def test_nothing_that_a_command_started_outlives_it(tmp_path, last, status):
    assert processes.run(["sh", "-c", f"(sleep 1; touch late) & {last}"], tmp_path, 0.3).status == status
    time.sleep(1.2)
    assert not Path(tmp_path, "late").exists()
