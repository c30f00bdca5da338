"""`watch` as a process, and the commands that meet it."""

import json
import os
import signal
import subprocess

import pytest

from anchorwatch.core.settings import load_settings
from anchorwatch.demo.model.server import ScriptedModel
from anchorwatch.demo.receiver import Receiver
from support.cli import anchorwatch
from support.faults import explained
from support.harness import isolated
from support.real import environment_for, installed, write
from support.serving import eventually, serving, spawn
from support.stage import staged
from support.traffic import WREN, Chat, as_har, claude_code

PERSONA = "--append-system-prompt", "You are Wren, the assistant at Tidewater Bakery. Keep the order book."
RULES = "Write each order down before you confirm it.\nNever sell yesterday's bread as fresh."


def losing(session):
    chat = Chat(claude_code(WREN), session=session).say().say().say(system=claude_code())
    return "".join(json.dumps(entry) + "\n" for entry in as_har(chat.events)["log"]["entries"])


@pytest.mark.parametrize(
    ("arguments", "words"),
    [(["--guard", "restore"], "need the proxy"), (["calls.har"], "import --alert"), ([""], "must be a path")],
)
def test_what_cannot_be_followed_is_refused(tmp_path, arguments, words):
    write(tmp_path / "calls.har", "{}")
    done = anchorwatch("watch", "--data-dir", tmp_path / "data", *arguments, cwd=tmp_path)
    assert done.returncode == 2
    assert words in done.stderr


def test_a_followed_path_in_the_settings_file_is_relative_to_it(tmp_path):
    file = write(tmp_path / "config.toml", 'follow = ["auto", "logs"]')
    assert load_settings(file).follow == ["auto", str(tmp_path / "logs")]


def test_the_service_can_be_watch_and_names_a_home_that_it_will_not_see(tmp_path):
    variables = {"HOME": str(tmp_path), "CLAUDE_CONFIG_DIR": str(tmp_path / "moved")}
    done = anchorwatch("service", "--watch", "--manager", "systemd", "--data-dir", tmp_path, env=variables)
    assert '"anchorwatch.cli" "watch"' in done.stdout
    assert str(tmp_path / "moved") in done.stderr


@pytest.mark.slow
def test_watch_alerts_across_a_kill_and_the_other_commands_know_it(tmp_path):
    records, data = tmp_path / "records", tmp_path / "data"
    with Receiver() as receiver, serving(data, records, "--webhook", receiver.url, name="watch") as watch:
        assert set(watch.instance.children) == {"auditor"}
        assert f"Nothing yet in {records}" in watch.output()
        eventually(lambda: watch.get("/readyz").status_code == 200)
        page = watch.get("/").text
        assert str(records) in page
        assert "HTTPS_PROXY" not in page

        write(records / "a.jsonl", losing("s1"))
        receiver.wait_for(1)
        os.kill(watch.pid_of("auditor"), signal.SIGKILL)
        write(records / "b.jsonl", losing("s2"))
        watch.wait_until_idle(6)
        eventually(lambda: len({delivery.json["data"]["id"] for delivery in receiver.deliveries}) == 2)

        eventually(lambda: f"2 files in {records}" in anchorwatch("status", "--data-dir", data).stdout)
        assert json.loads(anchorwatch("status", "--data-dir", data, "--json").stdout)["proxy_url"] is None
        eventually(lambda: watch.get("/readyz").status_code == 200)
        doctor = anchorwatch("doctor", "--data-dir", data)
        assert doctor.returncode == 0, doctor.stdout
        write(records / "openclaw-agent.sqlite", "This is no database. " * 100)
        eventually(lambda: anchorwatch("doctor", "--data-dir", data).returncode == 1)
        faults = json.loads(anchorwatch("doctor", "--data-dir", data, "--json").stdout)["faults"]
        assert explained(faults) == ["records_unread"]
        assert "openclaw-agent.sqlite" in faults[0]["message"]
        for done in (spawn("run", "--data-dir", data, "--", "true"), anchorwatch("env", "--data-dir", data)):
            assert done.returncode == 2
            assert "has no proxy" in done.stderr
        assert "read at the next start" in spawn("stop", "--data-dir", data).stdout


def _claude_under_watch(program, path, folder):
    project = folder / "bakery"
    rules = write(project / "CLAUDE.md", RULES)
    with ScriptedModel(lambda _: "The order is in the book.", tls=False) as model, Receiver() as receiver:
        variables = environment_for("claude", folder / "home", path, model.url)

        def claude(*arguments):
            command = [program, "-p", *arguments, *PERSONA]
            subprocess.run(command, env=variables, cwd=project, stdin=subprocess.DEVNULL, check=True, timeout=150)

        with serving(folder / "data", "--webhook", receiver.url, env=variables, name="watch") as watch:
            claude("Is the rye ready?")
            claude("And the spelt?", "--continue")
            watch.wait_until_idle(2)
            healthy = [session["state"] for session in watch.sessions()], len(receiver.deliveries)
            rules.unlink()
            claude("Are the buns ready?")
            receiver.wait_for(1, timeout=20)
            claude("And the scones?", "--continue")
            watch.wait_until_idle(4)
            states = [session["state"] for session in watch.sessions()]
        return healthy, states, [delivery.json for delivery in receiver.deliveries]


@pytest.mark.external
def test_real_claude_code_with_no_proxy_alerts_once(tmp_path):
    healthy, states, alerts = isolated(_claude_under_watch, *installed("claude-2.1.358"), tmp_path)
    assert healthy == (["anchored"], 0)
    assert states == ["lost", "anchored"]
    assert [(alert["type"], alert["data"]["kind"]) for alert in alerts] == [("finding.opened", "anchor_lost")]
    assert "CLAUDE.md" in alerts[0]["data"]["summary"]


def _claude_both_ways(program, path, folder):
    with staged("claude", program, path, folder, "--follow", folder / "home/.claude/projects") as stage:
        stage.run("-p", ..., *PERSONA)
        stage.run("-p", ..., "--continue", *PERSONA)
        # The proxy never sees this one. Once it is recorded, the transcript's earlier calls have been read too.
        direct = stage.variables | {"NODE_EXTRA_CA_CERTS": str(stage.model.ca_file)}
        command = [program, "-p", "And the spelt?", "--continue", *PERSONA]
        subprocess.run(command, env=direct, cwd=stage.project, stdin=subprocess.DEVNULL, check=True, timeout=150)
        stage.serve.wait_until_idle(3)
        return [(session["state"], session["turns"]) for session in stage.serve.sessions()], stage.alerts()


@pytest.mark.external
def test_a_call_that_serve_both_relays_and_follows_is_one_turn(tmp_path):
    assert isolated(_claude_both_ways, *installed("claude-2.1.358"), tmp_path) == ([("anchored", 3)], [])
