"""A real `serve` whose threads die, whose files go, whose settings change and whose supervisor is killed."""

import json
import os
import shutil
import signal
import subprocess
from contextlib import closing
from types import SimpleNamespace

import pytest

from anchorwatch.core.processes.datadir import DataDir
from anchorwatch.core.settings import Settings, Webhook
from anchorwatch.demo.loopback import LoopbackServer
from anchorwatch.demo.model.server import ScriptedModel
from anchorwatch.demo.receiver import Receiver
from anchorwatch.runtime.instance import find
from anchorwatch.store.engine.database import Database
from anchorwatch.store.sending.outbox import webhook_key
from support.cli import anchorwatch
from support.forking import PRELUDE, Forked
from support.serving import ANY_PORTS, Serving, clean_environment, eventually, has_ended, serving
from support.traffic import WREN, Audited, Chat, claude_code

# While a file exists, the senders meet an error that is not the database's. No input causes one on demand.
SABOTAGE = """
import os
from anchorwatch.alerts.delivery import Sender
from anchorwatch.audit import workers

workers._LONGEST_WAIT = 0.5
send_next = Sender.send_next

def fragile(*args, **more):
    if os.path.exists(os.environ["BROKEN"]):
        raise RuntimeError("a secret")
    return send_next(*args, **more)

Sender.send_next = fragile
"""


@pytest.fixture(scope="module")
def model():
    with ScriptedModel() as running:
        yield running


@pytest.fixture(scope="module")
def rig(tmp_path_factory, model):
    folder, pings = tmp_path_factory.mktemp("rig"), []

    def take_ping(handler):
        pings.append(handler.path)
        handler.start_reply(200, {"content-length": "0"})

    with Receiver() as receiver, closing(LoopbackServer(take_ping)) as monitor:
        config, broken = folder / "config.toml", folder / "broken"
        usual = f'ping_url = "http://127.0.0.1:{monitor.port}/alive"\nping_seconds = 0.1\nwebhook = "{receiver.url}"\n'
        config.write_text(usual)
        env = {PRELUDE: SABOTAGE, "BROKEN": str(broken), "ALL_PROXY": f"socks5://127.0.0.1:{monitor.port}"}
        flags = "--config", config, "--audit-host", model.host, "--upstream-ca", model.ca_file
        with serving(folder / "data", *flags, env=env) as serve, serve.client(base_url=model.url) as client:
            yield SimpleNamespace(**locals())


def send(client, *requests):
    for request in requests:
        client.post("/v1/messages", content=request.body, headers=request.headers).raise_for_status()


def lose(rig, name):
    send(rig.client, *Chat(claude_code(WREN), session=name, model=name).say().say(system=claude_code()).events[::2])


def told(receiver, kind):
    events = [delivery.json for delivery in receiver.deliveries]
    return [event["data"] for event in events if (event["type"], event["data"]["kind"]) == ("finding.opened", kind)]


def status(rig):
    return anchorwatch("status", "--data-dir", rig.serve.data_dir).stdout


@pytest.mark.slow
def test_a_sender_that_dies_is_shown_stops_the_pings_and_comes_back(rig):
    serve = rig.serve

    def sender():
        return next(worker for worker in serve.health()["workers"] if worker["name"].startswith("webhook"))

    eventually(lambda: len(rig.pings) > 1, "pings")
    names = [worker["name"].split()[0] for worker in serve.health()["workers"] if worker["running"]]
    assert names == ["supervisor", "proxy", "auditor", "dashboard", "webhook", "ping"]
    assert (serve.get("/readyz").status_code, serve.health()["oldest_alert_seconds"]) == (200, None)

    rig.broken.touch()
    eventually(lambda: "ping_url is not called while this lasts: The webhook" in serve.output(), "the pings to stop")
    pinged = len(rig.pings)
    lose(rig, "unheard")
    eventually(lambda: serve.health()["oldest_alert_seconds"], "the alert to age")
    assert (serve.get("/readyz").status_code, sender()["running"]) == (503, False)
    checkup = json.loads(anchorwatch("doctor", "--json", "--data-dir", serve.data_dir).stdout)
    assert "worker_down" in [fault["name"] for fault in checkup["faults"]]
    assert all("RuntimeError" in text for text in (sender()["error"], serve.get("/").text, status(rig)))
    assert f'anchorwatch_worker_up{{worker="{sender()["name"]}"}} 0.0' in serve.get("/metrics").text
    assert (len(rig.pings), rig.receiver.deliveries) == (pinged, [])
    assert "a secret" not in serve.output()

    rig.broken.unlink()
    eventually(lambda: told(rig.receiver, "anchor_lost"), "the alert, in spite of ALL_PROXY")
    eventually(lambda: len(rig.pings) > pinged, "the pings to go on")
    eventually(lambda: serve.health()["oldest_alert_seconds"] is None, "the delivery to be noted")
    assert (serve.get("/readyz").status_code, sender()["restarts"] > 0) == (200, True)


@pytest.mark.slow
def test_settings_are_reloaded_and_bad_ones_leave_the_old(rig):
    serve, children = rig.serve, rig.serve.instance.children

    def problem():
        return serve.health()["settings_problem"] or ""

    with Receiver() as other:
        anchor = '[[anchor]]\nname = "Otto"\ntext = "Your name is Otto."\nmodel = "reloaded"\n'
        changed = rig.usual.replace(rig.receiver.url, other.url) + anchor
        rig.config.write_text("spool_limit_mb = 500\n" + changed)
        eventually(lambda: f"127.0.0.1 #{key(other)}" in str(serve.health()["workers"]), "the new webhook")
        eventually(lambda: "spool_limit_mb takes effect only after" in problem(), "the change that must wait")

        rig.config.write_text(changed + "colour = 1\n")
        eventually(lambda: "colour" in problem(), "the mistake to be shown")
        assert all("the old ones still hold" in text for text in (serve.get("/").text, status(rig)))
        send(rig.client, Chat(WREN, model="reloaded").say().events[0])
        eventually(lambda: told(other, "anchor_missing"), "the new anchor's alert at the new webhook")
        assert told(rig.receiver, "anchor_missing") == []
        eventually(lambda: f"127.0.0.1 #{key(other)}" in serve.get("/api/v1/alerts").text, "the dashboard to know it")

        rig.config.write_text(rig.usual)
        eventually(lambda: f"#{key(rig.receiver)}" in str(serve.health()["workers"]), "the first webhook")
    eventually(lambda: not problem(), "the problem to end")
    assert find(DataDir(serve.data_dir)).children == children


def key(receiver):
    return webhook_key(Webhook(url=receiver.url))[:6]


def test_a_removed_spool_is_made_again(rig):
    before = rig.serve.wait_until_idle()["recorded"]
    shutil.rmtree(DataDir(rig.serve.data_dir).spool)
    send(rig.client, Chat(WREN).say().events[0])
    assert rig.serve.wait_until_idle(before + 1)["dropped"] == 0


@pytest.mark.slow
@pytest.mark.parametrize("how", ["all deleted", "deleted without its log", "moved"])
def test_a_store_that_goes_is_made_again_and_alerts(rig, how):
    serve, store = rig.serve, DataDir(rig.serve.data_dir).database
    before, alerts = serve.wait_until_idle()["recorded"], len(told(rig.receiver, "store_lost"))
    send(rig.client, Chat(WREN).say().events[0])
    serve.wait_until_idle(before + 1)
    auditor = serve.pid_of("auditor")
    os.kill(auditor, signal.SIGSTOP)  # So that the files go at one moment, however busy the machine is.
    if how == "moved":
        store.rename(store.with_name("moved.db"))
    for path in store.parent.glob({"all deleted": "anchorwatch.db*"}.get(how, store.name)):
        path.unlink()
    os.kill(auditor, signal.SIGCONT)
    send(rig.client, Chat(WREN).say().events[0])
    eventually(lambda: len(told(rig.receiver, "store_lost")) > alerts, "the alert")
    health = serve.wait_until_idle(1)
    assert (health["recorded"], health["store_error"], serve.pid_of("auditor")) == (1, None, auditor)
    assert len(json.loads(anchorwatch("sessions", "--json", "--data-dir", serve.data_dir).stdout)) == 1
    if how == "moved":
        with Database.open(Settings.checked(database=f"sqlite:///{store.with_name('moved.db')}")) as moved:
            assert Audited(moved).counts["recorded"] == before + 1


@pytest.mark.slow
def test_run_brings_a_killed_serve_back_and_says_when_the_guard_is_left_off(tmp_path, model):
    data, output, runs = DataDir(tmp_path / "data"), tmp_path / "output", []
    first, second, third, fourth = (
        Chat(claude_code(WREN), session="s").say().say(system=claude_code()).say().say().events[::2]
    )

    def run(*flags):
        """A command that lives until the test ends it."""
        output.write_text("")
        flags = "--data-dir", data.root, *ANY_PORTS, "--audit-host", model.host, "--upstream-ca", model.ca_file, *flags
        env = clean_environment({"ANCHORWATCH_GUARD_DEADLINE_MS": "10000", "ANCHORWATCH_WEBHOOK": receiver.url})
        runs.append(Forked(["run", *flags, "--", "sh", "-c", "echo up; exec sleep 600"], env, output, output))
        eventually(lambda: output.read_text().endswith("up\n"), "the command")
        return Serving(data.root, find(data), runs[-1], output)

    with Receiver() as receiver:
        try:
            serve = run("--guard", "restore")
            with serve.client(base_url=model.url) as client:
                send(client, first, second)
            serve.wait_until_idle(2)
            os.killpg(os.getpgid(serve.instance.pid), signal.SIGKILL)
            eventually(lambda: (now := find(data)) and now.pid != serve.instance.pid, "serve to come back")
            with serve.client(base_url=model.url) as client:
                send(client, third)
            health = serve.wait_until_idle(3)
            assert (health["guard"]["restore"], health["workers"][0]["restarts"]) == (2, 1)
            assert not any(receiver.url.encode() in path.read_bytes() for path in data.root.iterdir() if path.is_file())

            anchorwatch("stop", "--data-dir", data.root)
            serve = run()
            assert "now off, though on at the last start: --guard restore" in serve.output()
            assert serve.health()["workers"][0]["restarts"] == 0
            with serve.client(base_url=model.url) as client:
                send(client, fourth)
            (lapse,) = eventually(lambda: told(receiver, "guard_lapsed"), "the alert")
            assert "turn 4 left without it: the guard is off" in lapse["summary"]
            (loss,) = [finding for finding in serve.findings() if finding["kind"] == "anchor_lost"]
            assert "switched off" in loss["summary"] and "will put it back" not in loss["summary"]

            for command in runs:
                command.kill()
                command.wait()
            standby = standby_of(serve.instance.pid)
            os.kill(serve.instance.pid, signal.SIGKILL)
            eventually(lambda: has_ended(standby), "the standby to see that no command needs it")
            assert find(data) is None
        finally:
            for command in runs:
                command.kill()
                command.wait()
            anchorwatch("stop", "--data-dir", data.root)


def standby_of(supervisor):
    listed = subprocess.run(["ps", "-e", "-o", "pid=,ppid=,comm="], capture_output=True, text=True).stdout
    rows = [line.split(None, 2) for line in listed.splitlines()]
    (pid,) = [int(pid) for pid, parent, name in rows if int(parent) == supervisor and name.endswith("sh")]
    return pid
