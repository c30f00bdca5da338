"""`scan`, always with a home of the test's own."""

import json
import os
import time
from datetime import UTC, datetime

import pytest

from support.cli import anchorwatch
from support.harness import isolated
from support.real import installed, write
from support.stage import staged
from support.traffic import WREN, claude_code

DAY = 86400
PERSONA = "You are Wren, the assistant at Tidewater Bakery. Keep the order book and be brief."


def transcript(folder, *personas, age=1, name="one"):
    """A session with a turn for each persona. With `...`, a turn whose prompt was not recorded."""
    rows, start = [], time.time() - age * DAY
    for number, persona in enumerate(personas):
        if persona is not ...:
            _, identity, prompt = claude_code(persona, folder="/srv/yard")
            snapshot = {"type": "prompt_snapshot", "cliPrefix": identity, "systemPrompt": [prompt]}
            rows.append({"type": "attachment", "attachment": snapshot | {"tools": [{"name": "Read"}]}})
        reply = {"id": f"msg_{name}{number}", "type": "message", "role": "assistant", "stop_reason": "end_turn"}
        reply |= {"model": "m", "content": [{"type": "text", "text": f"Berth {number} is free."}]}
        rows.append({"type": "user", "message": {"role": "user", "content": f"Is berth {number} free, {name}?"}})
        rows.append({"type": "assistant", "message": reply})
    for number, row in enumerate(rows):
        row |= {"uuid": f"{name}{number}", "parentUuid": f"{name}{number - 1}" if number else None}
        row |= {"sessionId": name, "isSidechain": False, "version": "2.1.358", "entrypoint": "sdk-cli"}
        row["timestamp"] = datetime.fromtimestamp(start + 30 * number, UTC).isoformat()
    path = write(folder / "projects/yard" / f"{name}.jsonl", "".join(f"{json.dumps(row)}\n" for row in rows))
    os.utime(path, (start, start + 30 * len(rows)))
    return path


def scan(home, *flags, **variables):
    moved = dict.fromkeys(["CLAUDE_CONFIG_DIR", "CODEX_HOME", "OPENCLAW_STATE_DIR", "OPENCLAW_HOME"], "")
    return anchorwatch("scan", *flags, env=moved | {"HOME": str(home), "XDG_DATA_HOME": ""} | variables)


def test_a_loss_is_told_by_agent_and_nothing_is_written(tmp_path):
    transcript(tmp_path / ".claude", WREN, None)
    write(tmp_path / ".claude/projects/yard/damaged.jsonl", "\x01 not a transcript")
    before = sorted(tmp_path.rglob("*"))
    done = scan(tmp_path)
    assert done.returncode == 1
    for words in ("Claude Code in yard:", "anchor_lost", "Pass --append-system-prompt", "damaged.jsonl"):
        assert words in done.stdout
    assert sorted(tmp_path.rglob("*")) == before


def test_the_last_30_days_of_a_home_that_was_moved(tmp_path):
    transcript(tmp_path / "moved", WREN, None, age=40, name="old")
    transcript(tmp_path / "moved", WREN, WREN)
    for flags, status, sessions in (([], 0, 1), (["--since", "60d"], 1, 2)):
        done = scan(tmp_path, "--json", *flags, CLAUDE_CONFIG_DIR=str(tmp_path / "moved"))
        assert (done.returncode, len(json.loads(done.stdout)["sessions"])) == (status, sessions)


def test_no_all_clear_is_given_for_what_could_not_be_seen(tmp_path):
    assert "nothing was audited" in scan(tmp_path).stdout
    transcript(tmp_path / ".claude", ..., ...)
    write(tmp_path / ".local/share/opencode/opencode.db", "")
    said = scan(tmp_path).stdout
    assert "Could not use opencode's database" in said
    assert ("The prompt of 2 turns is unknown" in said, "Nothing alerts." in said) == (True, False)


def play_claude_code(stage):
    flag = "--append-system-prompt", PERSONA
    stage.run("-p", ..., *flag)
    stage.run("-p", ..., "--continue", *flag)
    stage.run("-p", ..., *flag)
    stage.run("-p", "/compact", "--continue")
    stage.run("-p", ..., "--continue")


def play_openclaw(stage):
    soul = write(stage.home / ".openclaw/workspace/SOUL.md", PERSONA)
    write(soul.with_name("AGENTS.md"), "Write each order down before you confirm it.")
    for session in ("healthy", "lost"):
        stage.run("agent", "--local", "--session-id", session, "--message", ...)
        soul.write_text("")


def both_ways(name, program, path, folder):
    """Runs inside the namespace."""
    with staged(name, program, path, folder) as stage:
        (play_openclaw if name == "openclaw" else play_claude_code)(stage)
        stage.serve.wait_until_idle()
        proxied = {"sessions": stage.serve.sessions()[::-1], "findings": stage.serve.findings()[::-1]}
        return proxied, json.loads(scan(stage.home, "--json").stdout)


@pytest.mark.external
@pytest.mark.parametrize("name", ["claude-2.1.358", "openclaw"])
def test_a_real_harnesss_own_records_give_what_the_proxy_found(tmp_path, name):
    def gist(found):
        sessions = [(session["state"], session["turns"], session["persona"]) for session in found["sessions"]]
        findings = [(f["kind"], f["turn"], f["persona"], f["resolved"]) for f in found["findings"]]
        return sessions, findings

    proxied, scanned = isolated(both_ways, name, *installed(name), tmp_path)
    assert [session["state"] for session in proxied["sessions"]] == ["anchored", "lost"]
    assert gist(scanned) == gist(proxied)
