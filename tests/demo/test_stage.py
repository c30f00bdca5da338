import json
import re
import socket

import httpx
import pytest

from anchorwatch.demo.prompts import WREN, system_blocks
from anchorwatch.demo.receiver import Receiver
from support.cli import anchorwatch
from support.forking import Forked
from support.serving import clean_environment, eventually, spawn


def test_the_prompts_have_the_sizes_of_the_incident():
    assert [sum(map(len, system_blocks(persona))) for persona in (WREN, None)] == [44_654, 27_478]


@pytest.mark.slow
def test_the_detectors_find_the_incident_and_the_users_own_webhook_hears_nothing(tmp_path):
    with Receiver() as pager:
        theirs = {"ANCHORWATCH_WEBHOOK": pager.url, "HTTPS_PROXY": pager.url, "http_proxy": pager.url}
        done = spawn("demo", "--exit", "--data-dir", tmp_path, env=theirs)
    assert (done.returncode, done.stderr, pager.deliveries) == (0, "", [])

    sessions, findings = (
        json.loads(anchorwatch(name, "--json", "--data-dir", tmp_path).stdout) for name in ("sessions", "findings")
    )
    agents = json.loads(anchorwatch("agents", "--json", "--data-dir", tmp_path).stdout)
    assert [(one["name"], one["state"], one["sessions"]) for one in agents] == [
        ("sedge", "lost", 3),
        ("wren", "anchored", 1),
        ("moss", "anchored", 1),
    ]
    history = json.loads(anchorwatch("history", "wren", "--json", "--data-dir", tmp_path).stdout)
    assert [one["cause"] for one in history if one["removed"]] == ["harness"]
    of_sedge = [one for one in findings if one["agent_id"] == agents[0]["id"]]
    assert [(one["kind"], bool(one["resolved"])) for one in of_sedge] == [
        ("anchor_edited", True),
        ("anchor_lost", False),
    ]
    findings = [one for one in findings if one not in of_sedge]
    by_persona = {session["persona"]: session for session in sessions}
    assert [by_persona[name]["turns"] for name in ("Moss", "Wren")] == [4, 9]
    assert {finding["session"] for finding in findings} == {by_persona["Wren"]["id"]}
    assert sorted(finding["kind"] for finding in findings) == [
        "anchor_lost",
        "anchor_restored",
        "identity_dissociation",
        "token_leak",
    ]
    [lost] = (finding for finding in findings if finding["kind"] == "anchor_lost")
    assert (lost["chars_before"], lost["chars_after"]) == (44_654, 27_478)
    assert all(finding["kind"] in done.stdout for finding in findings)
    assert re.findall(r"finding\.(\w+) +anchor_lost", done.stdout) == ["opened", "resolved", "opened"]


@pytest.mark.slow
def test_the_dashboard_stays_up_until_the_demo_is_ended_and_nothing_is_left(tmp_path):
    (scratch := tmp_path / "scratch").mkdir()
    (output := tmp_path / "output").touch()
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    demo = Forked(["demo", "--dashboard-port", str(port)], clean_environment({"TMPDIR": str(scratch)}), output, output)
    try:
        url = eventually(lambda: re.search(r"^Dashboard: (\S+)", output.read_text(), re.M))[1]
        assert f":{port}" in url
        assert "1 open incident" in httpx.get(url, follow_redirects=True, trust_env=False, timeout=60).text
    finally:
        demo.terminate()
    assert demo.wait(60) == 0
    assert list(scratch.iterdir()) == []
    with pytest.raises(httpx.ConnectError):
        httpx.get(url, trust_env=False)


@pytest.mark.slow
def test_a_bad_data_folder_is_one_line(tmp_path):
    (tmp_path / "file").touch()
    done = spawn("demo", "--exit", "--data-dir", tmp_path / "file")
    [line] = done.stderr.splitlines()
    assert done.returncode == 2
    assert line.startswith("anchorwatch: cannot write to the data folder") and "--data-dir" in line
