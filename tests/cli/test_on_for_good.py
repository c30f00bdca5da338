"""`doctor`'s list of steps, the end of `run` with no webhook, and the order of `--help`."""

import json
import re
import sys
from pathlib import Path

import pytest
import typer.main

from anchorwatch.audit.pipeline import Auditor
from anchorwatch.cli.help import PANELS
from anchorwatch.cli.main import application
from anchorwatch.core.processes.datadir import DataDir
from anchorwatch.core.settings import Settings
from anchorwatch.demo.model.server import ScriptedModel
from anchorwatch.runtime.environment import harness_environment
from support.cli import anchorwatch
from support.serving import serving, spawn
from support.traffic import WREN, Chat

ALL_SET = """
ping_url = "http://127.0.0.1:1/ping"
retention_mb = 500
webhook = ["ntfy://127.0.0.1:1/sesame"]
expect = [{name = "beat", every_minutes = 45}]
"""
AGENT = """
import httpx, sys
messages = []
for system in sys.argv[2:]:
    messages.append({"role": "user", "content": f"What is next, after step {len(messages)}?"})
    call = {"model": "m", "max_tokens": 99, "system": system, "messages": messages}
    reply = httpx.post(sys.argv[1] + "/v1/messages", json=call).raise_for_status().json()
    messages.append({"role": "assistant", "content": reply["content"]})
sys.exit(7)
"""


def test_doctor_ticks_off_each_step_of_the_guide(database, tmp_path):
    env = {"HOME": str(tmp_path), "XDG_CONFIG_HOME": str(tmp_path / "config")}
    flags = "--data-dir", database.file.parent

    def steps(*more):
        return json.loads(anchorwatch("doctor", "--json", *flags, *more, env=env).stdout)["on_for_good"]

    guide = (Path(__file__).parents[2] / "docs" / "on-for-good.md").read_text("utf-8")
    before = steps()
    assert len(before) == len(re.findall(r"^## \d", guide, re.M))
    assert all(step["missing"] and not step["done"] for step in before)
    assert "[ ] A monitor is pinged. Set ping_url" in anchorwatch("doctor", *flags, env=env).stdout
    Auditor(database, Settings()).handle(Chat(WREN, agent="wren").say().events)
    anchorwatch("service", "--install", *flags, env=env)
    (config := tmp_path / "all.toml").write_text(ALL_SET)
    assert [step["name"] for step in steps("--config", config) if not step["done"]] == []


@pytest.mark.slow
def test_doctor_goes_by_the_running_service_and_fails_for_no_step(tmp_path):
    with serving(tmp_path, env={"ANCHORWATCH_RETENTION_DAYS": "3"}) as running:
        connected = harness_environment(running.instance, DataDir(tmp_path), {})
        done = anchorwatch("doctor", "--json", "--data-dir", tmp_path, env=connected)
    assert [step["name"] for step in json.loads(done.stdout)["on_for_good"] if step["done"]] == ["retention"]
    assert done.returncode == 0


@pytest.mark.slow
def test_run_tells_of_its_agents_incident_and_keeps_the_exit_status(tmp_path):
    with (
        ScriptedModel(tls=True) as model,
        serving(tmp_path, "--audit-host", "127.0.0.1", "--upstream-ca", model.ca_file),
    ):
        run = "run", "--data-dir", tmp_path, "--agent"
        agent = "--", sys.executable, "-c", AGENT, model.url
        lost = spawn(*run, "wren", *agent, WREN, WREN, "", "")
        healthy = spawn(*run, "otto", *agent, "You are Otto, a clerk.")
    assert (lost.returncode, lost.stdout) == (7, "")
    assert "open incident: wren: anchor_lost (critical)" in lost.stderr
    assert (healthy.returncode, healthy.stderr) == (7, "")


def test_help_has_a_place_for_each_command_and_the_daily_ones_first():
    listed = [name for names in PANELS.values() for name in names]
    assert sorted(listed) == sorted(typer.main.get_command(application()).commands)
    assert re.findall(r"^[│|] ([a-z]+) ", anchorwatch("--help").stdout, re.M) == listed
