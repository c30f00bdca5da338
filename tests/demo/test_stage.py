import json
import re

import httpx
import pytest

from anchorwatch.demo.prompts import WREN, system_blocks
from anchorwatch.demo.receiver import Receiver
from support.cli import anchorwatch
from support.forking import Forked
from support.serving import clean_environment, eventually, spawn


def test_the_prompts_have_the_sizes_of_the_incident():
    assert [sum(map(len, system_blocks(persona))) for persona in (WREN, None)] == [44_654, 27_478]


def test_the_detectors_find_the_incident_and_the_users_own_webhook_hears_nothing(tmp_path):
    with Receiver() as pager:
        theirs = {"ANCHORWATCH_WEBHOOK": pager.url, "HTTPS_PROXY": pager.url, "http_proxy": pager.url}
        done = spawn("demo", "--exit", "--data-dir", tmp_path, env=theirs)
    assert (done.returncode, done.stderr, pager.deliveries) == (0, "", [])

    sessions, findings = (
        json.loads(anchorwatch(name, "--json", "--data-dir", tmp_path).stdout) for name in ("sessions", "findings")
    )
    by_persona = {session["persona"]: session for session in sessions}
    assert sorted((one["persona"], one["state"], one["turns"]) for one in sessions) == [
        ("Moss", "anchored", 4),
        ("Wren", "anchored", 9),
    ]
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
    assert re.findall(r"finding\.(\w+) +anchor_lost", done.stdout) == ["opened", "resolved"]


def test_the_dashboard_stays_up_until_the_demo_is_ended_and_nothing_is_left(tmp_path):
    (scratch := tmp_path / "scratch").mkdir()
    (output := tmp_path / "output").touch()
    demo = Forked(["demo"], clean_environment({"TMPDIR": str(scratch)}), output, output)
    try:
        url = eventually(lambda: re.search(r"^Dashboard: (\S+)", output.read_text(), re.M))[1]
        assert "Wren" in httpx.get(url, trust_env=False, timeout=60).text
    finally:
        demo.terminate()
    assert demo.wait(60) == 0
    assert list(scratch.iterdir()) == []
    with pytest.raises(httpx.ConnectError):
        httpx.get(url, trust_env=False)


def test_a_bad_data_folder_is_one_line(tmp_path):
    (tmp_path / "file").touch()
    done = spawn("demo", "--exit", "--data-dir", tmp_path / "file")
    [line] = done.stderr.splitlines()
    assert done.returncode == 2
    assert line.startswith("anchorwatch: cannot write to the data folder") and "--data-dir" in line
