"""A real `serve` whose processes, store, disk and webhook receivers fail."""

import json
import os
import random
import resource
import signal
import socket
import sqlite3
import time
from contextlib import closing

import pytest

from anchorwatch.core.processes.datadir import DataDir
from anchorwatch.core.processes.spool import Spool
from anchorwatch.demo.loopback import LoopbackServer
from anchorwatch.demo.model.server import ScriptedModel
from anchorwatch.demo.receiver import Receiver
from support.cli import anchorwatch
from support.forking import PRELUDE
from support.serving import eventually, serving
from support.traffic import WREN

# Faults that no input causes on demand, and waits cut short.
SABOTAGE = """
import os, re, signal
from sqlalchemy import Engine, event
from anchorwatch.core import wire

event.listen(Engine, "checkout", lambda connection, *_: connection.execute("PRAGMA busy_timeout = 500"))

def fragile(decode):
    def decode_or_fail(*args):
        body = args[-1].body
        if b"RAISE" in body:
            raise RuntimeError(body)
        if b"DIE" in body:
            os.kill(os.getpid(), signal.SIGKILL)
        if b"HANG" in body:
            if signal.alarm(0):  # The auditor's own, brought forward. An honest event keeps all its time.
                signal.alarm(1)
            re.match("(a+)+b", "a" * 99)
        return decode(*args)
    return decode_or_fail

wire.decode_call, wire.decode_reply = fragile(wire.decode_call), fragile(wire.decode_reply)
"""


@pytest.fixture(scope="module")
def model():
    with ScriptedModel(lambda request: "DIE" if b"a fatal reply" in request.body else "Hello.") as running:
        yield running


def flags_for(model, *webhooks):
    hooks = [word for url in webhooks for word in ("--webhook", url)]
    return ["--audit-host", model.host, "--upstream-ca", model.ca_file, *hooks]


def talk(serve, model, name, turns=1, *, loses=False):
    """A session whose every call must arrive, and be answered, unchanged."""
    messages = []
    with serve.client(headers={"x-session-id": name}) as client:
        for turn in range(1, turns + 1):
            messages.append({"role": "user", "content": f"Question {turn} about {name}?"})
            system = {} if loses and turn == turns else {"system": WREN}
            body = {"model": "m", "max_tokens": 1000, "stream": True, "messages": messages} | system
            reply = client.post(f"{model.url}/v1/messages", json=body).raise_for_status()
            assert (reply.request.content, reply.content) == (model.requests[-1].body, model.requests[-1].sent)
            messages.append({"role": "assistant", "content": "Hello."})


def assert_shown(serve, words):
    eventually(lambda: words in (serve.health()["store_error"] or ""), f"'{words}' in the health")
    assert words in serve.get("/").text
    assert words in anchorwatch("status", "--data-dir", serve.data_dir).stdout


@pytest.fixture(scope="module")
def receiver():
    with Receiver() as running:
        yield running


@pytest.fixture(scope="module")
def serve(tmp_path_factory, model, receiver):
    flags = flags_for(model, receiver.url)
    with serving(tmp_path_factory.mktemp("data"), *flags, env={PRELUDE: SABOTAGE}) as running:
        yield running


@pytest.mark.slow
def test_killing_everything_loses_no_call_finding_or_alert(tmp_path, model):
    chance, sent = random.Random(5), 0
    pauses = [0.05, chance.uniform(0.05, 0.3), chance.uniform(0.05, 0.3)]
    with Receiver() as receiver:
        for number, pause in enumerate(pauses):
            with serving(tmp_path, *flags_for(model, receiver.url)) as serve:
                sent += (turns := chance.randint(15, 30))
                talk(serve, model, f"boat-{number}", turns, loses=True)
                time.sleep(pause)
                os.killpg(serve.process.pid, signal.SIGKILL)
        half_written = DataDir(tmp_path).spool / f".1-a.event.{serve.instance.children['proxy']}.part"
        half_written.touch()
        eventually(lambda: not os.path.exists(f"/proc/{serve.instance.children['proxy']}"), "the proxy to be reaped")
        with serving(tmp_path, *flags_for(model, receiver.url)) as serve:
            health = serve.wait_until_idle(sent)
            assert (health["recorded"], health["dropped"], health["unparsed"]) == (sent, 0, 0)
            assert sum(session["turns"] for session in serve.sessions()) == sent
            findings = serve.findings()
            assert [finding["kind"] for finding in findings] == ["anchor_lost"] * len(pauses)
            ids = {finding["id"] for finding in findings}
            eventually(lambda: {alert.json["data"]["id"] for alert in receiver.deliveries} == ids, "the alerts")
        assert len({alert.headers["webhook-id"] for alert in receiver.deliveries}) == len(pauses)
    assert not half_written.exists()


@pytest.mark.parametrize("poisons", [["RAISE"], ["HANG"], ["DIE", "a fatal reply"]], ids=["raises", "hangs", "kills"])
@pytest.mark.slow
def test_an_exchange_that_fells_the_auditor_is_set_aside(serve, model, poisons):
    before = serve.wait_until_idle()
    for name in (f"before {len(poisons[0])}", *poisons, f"after {len(poisons[0])}"):
        talk(serve, model, name)
    after = serve.wait_until_idle(before["recorded"] + 2)
    assert (after["recorded"], after["unparsed"]) == (before["recorded"] + 2, before["unparsed"] + len(poisons))
    assert "was set aside" in serve.output()
    assert "Question" not in serve.output()


def test_a_file_that_a_power_cut_damaged_is_counted(serve, model):
    before = serve.wait_until_idle()
    (DataDir(serve.data_dir).spool / "1-damaged.event").write_bytes(b"\0" * 100)
    talk(serve, model, "after the cut")
    assert serve.wait_until_idle(before["recorded"] + 1)["unparsed"] == before["unparsed"] + 1


@pytest.mark.slow
def test_a_locked_store_is_shown_and_loses_nothing(serve, model, receiver):
    before = serve.wait_until_idle()["recorded"]
    receiver.status = 500
    talk(serve, model, "unheard", 3, loses=True)
    receiver.wait_for(1)
    serve.wait_until_idle(before + 3)
    with closing(sqlite3.connect(DataDir(serve.data_dir).database, timeout=30)) as rival:
        rival.execute("BEGIN IMMEDIATE")
        receiver.status = 200
        talk(serve, model, "locked out", 3)
        assert_shown(serve, "database is locked")
        assert (serve.health()["recorded"], serve.health()["pending"]) == (before + 3, 3)
        eventually(lambda: serve.output().count("alerts wait for the store") >= 2, "the sender to meet the lock")
    assert serve.wait_until_idle(before + 6)["store_error"] is None
    eventually(lambda: not serve.health()["failed_alerts"], "the delivery to be noted")
    assert [alert.status for alert in receiver.deliveries].count(200) == 1


@pytest.mark.skipif(not hasattr(resource, "prlimit"), reason="needs Linux's prlimit")
@pytest.mark.slow
def test_a_full_disk_is_shown_and_its_gap_is_counted(serve, model):
    def allow(child, size):
        """The kernel then refuses writes past that offset, and small files can still be overwritten."""
        resource.prlimit(serve.pid_of(child), resource.RLIMIT_FSIZE, (size, resource.RLIM_INFINITY))

    before = serve.wait_until_idle()["recorded"]
    allow("auditor", 512)
    talk(serve, model, "spooled", 2)
    assert_shown(serve, "the store cannot be written")
    allow("proxy", 512)
    talk(serve, model, "dropped", 3)
    eventually(lambda: serve.health()["dropped"] == 3, "the drops to be counted")
    for child in ("auditor", "proxy"):
        allow(child, resource.RLIM_INFINITY)
    talk(serve, model, "recorded again")
    health = serve.wait_until_idle(before + 3)
    assert (health["recorded"], health["dropped"], health["store_error"]) == (before + 3, 3, None)


@pytest.mark.parametrize("words", ["not a database", "already exists"], ids=["corrupt", "failed migration"])
@pytest.mark.slow
def test_a_store_that_cannot_be_opened_is_shown_and_loses_nothing(tmp_path, model, words):
    store = DataDir(tmp_path).database
    if words == "not a database":
        store.write_bytes(b"rubbish " * 1000)
    else:
        with closing(sqlite3.connect(store)) as other:
            other.execute("CREATE TABLE turns (taken INTEGER)")
    with serving(tmp_path, *flags_for(model)) as serve:
        talk(serve, model, "waiting", 2)
        assert_shown(serve, words)
        eventually(lambda: len(Spool(DataDir(tmp_path)).waiting()) == 4, "the calls to be spooled")
        assert "2 pending" in serve.get("/").text
        if words == "not a database":
            store.write_bytes(b"")
        else:
            with closing(sqlite3.connect(store, timeout=30)) as other:
                other.execute("DROP TABLE turns")
        health = serve.wait_until_idle(2)
        assert (health["recorded"], health["store_error"]) == (2, None)


@pytest.mark.slow
def test_a_receiver_that_is_down_slow_or_redirects_holds_up_nothing(tmp_path, model):
    redirected = []

    def redirect_once(handler):
        is_alert = json.loads(handler.read_body())["type"] == "finding.opened"
        if is_alert:
            redirected.append(handler.lowered_headers()["webhook-id"])
        status = 307 if is_alert and len(redirected) == 1 else 200
        handler.start_reply(status, {"location": elsewhere.url, "content-length": "0"})

    with (
        socket.socket() as down,
        socket.create_server(("127.0.0.1", 0)) as slow,
        closing(LoopbackServer(redirect_once)) as moved,
        Receiver() as elsewhere,
        Receiver() as healthy,
    ):
        down.bind(("127.0.0.1", 0))
        ports = [down.getsockname()[1], slow.getsockname()[1], moved.port]
        with serving(tmp_path, *flags_for(model, *(f"http://127.0.0.1:{p}/" for p in ports), healthy.url)) as serve:
            talk(serve, model, "first", 3, loses=True)
            slow.settimeout(60)
            with slow.accept()[0]:
                talk(serve, model, "second", 3, loses=True)
                healthy.wait_for(2)
                serve.wait_until_idle(6)
                eventually(lambda: "ConnectError" in serve.output() and serve.health()["failed_alerts"], "a failure")
                assert "Timeout" not in serve.output()
            down.close()
            slow.close()
            with Receiver(port=ports[0]) as back, Receiver(port=ports[1]) as quick:
                for late in (back, quick):
                    assert len({alert.json["data"]["id"] for alert in late.wait_for(2)}) == 2
                eventually(lambda: not serve.health()["failed_alerts"], "every alert to be delivered")
        assert (len(redirected), len(set(redirected)), elsewhere.deliveries) == (3, 2, [])
