"""Writes the stores that a release leaves to later ones. Run it once, on the release's own commit:

PYTHONPATH=tests .venv/bin/python tests/promises/make_store.py tests/promises/stores/VERSION
"""

import csv
import gzip
import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
from hashlib import sha256
from itertools import batched
from pathlib import Path

from anchorwatch.core.settings import Settings
from anchorwatch.demo.model.server import Reply, ScriptedModel
from anchorwatch.demo.receiver import Receiver
from support.cli import anchorwatch
from support.postgres import running_postgres
from support.released import row_counts
from support.serving import eventually, serving
from support.traffic import HEARTBEAT, OTTO, WREN, Chat, as_har, claude_code, openclaw

MOSS = "You are Moss, who waters the ferns at 小雯's nursery.\nSay “thirsty” or “fine”, and nothing more 🌿."
SOUL = "You are Pike, the night porter.\nLog every visitor by name.\nWake the owner only for fire or flood."
RULE = "\nNever sell the last pot of a kind."


def imported():
    """A healthy session, a loss that ended, a change to accept, a leak and a loop."""
    healthy = Chat(claude_code(MOSS), session="healthy").say("Olé, 你好").say(call=("Read", {"path": "ferns"})).result()
    ended = Chat(claude_code(WREN), session="ended").say().say(system=claude_code()).say(system=claude_code(WREN))
    changed = Chat(claude_code(WREN), session="changed").say().say(system=claude_code(OTTO))
    leak = Chat(openclaw({"SOUL.md": SOUL})).say().say(HEARTBEAT, "HEARTBEAT_OK").say("Any visitors?", "HEARTBEAT_OK")
    loop = Chat(OTTO, headers={"x-session-id": "loop"}).say(call=("Read", {"path": "letter"}))
    for _ in range(9):
        loop.result("no such file", call=("Read", {"path": "letter"}))
    return [event for chat in (healthy, ended, changed, leak, loop) for event in chat.events]


def of_agents():
    """By agent: a loss between sessions that a third joins, a change to accept, a rule to pin, and two that are one."""

    def sessions(name, *personas):
        return [Chat(claude_code(text), session=f"{name}-{n}").say().say() for n, text in enumerate(personas)]

    return {
        "nightly": sessions("nightly", SOUL, None, None),
        "desk": sessions("desk", WREN, OTTO),
        "till": sessions("till", MOSS + RULE),
        "shed": sessions("shed", OTTO, OTTO),
        "hut": sessions("hut", OTTO),
    }


def relay(serve, model, events):
    """Returns the last body that reached the model."""
    with serve.client() as client:
        for request, response in batched(events, 2):
            model.script = lambda _, body=response.body: Reply(raw=[body])
            client.post(f"{model.url}/v1/messages", content=request.body, headers=request.headers).raise_for_status()
    return model.requests[-1].body


def make(folder, database):
    """Fill a store through the commands and the proxy alone, and return what it then says of itself."""
    store = ["--data-dir", folder / "data", *(["--database", database] if database else [])]

    def run(*command):
        done = anchorwatch(*command, *store, cwd=folder)
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout) if "--json" in command else None

    def only_open(kind, *chosen):
        (finding,) = [finding for finding in run("findings", "--open", "--json", *chosen) if finding["kind"] == kind]
        return finding["id"]

    events = []

    def take_in(more, *flags):
        events.extend(more)
        (folder / "capture.har").write_text(json.dumps(as_har(more)))
        run("import", "capture.har", *flags)

    take_in(imported())
    run("accept", only_open("anchor_replaced"))
    run("release", only_open("loop"))
    run("mute", "--kind", "loop", "--for", "36500d")
    for name, chats in of_agents().items():
        take_in([event for chat in chats for event in chat.events], "--agent", name)
    run("accept", only_open("anchor_replaced"))
    run("pin", "till", RULE)
    take_in(Chat(claude_code(MOSS), session="till-1").say().events, "--agent", "till")
    take_in(Chat(claude_code(OTTO), session="desk-2").say().events, "--agent", "desk")

    live = Chat(claude_code(WREN), session="live").say("Is the slipway free?").say(system=claude_code())
    with ScriptedModel() as model, Receiver(503) as receiver:
        flags = ["--audit-host", model.host, "--upstream-ca", model.ca_file, "--webhook", receiver.url, *store[2:]]
        guard = {"ANCHORWATCH_GUARD": "restore", "ANCHORWATCH_GUARD_DEADLINE_MS": "5000"}
        with serving(folder / "data", "--node", "quay", *flags, env=guard) as serve:
            guarded = relay(serve, model, live.events)
            serve.wait_until_idle(len(events + live.events) // 2)
            eventually(lambda: run("alerts", "log", "--failing", "--json"))
            with serve.client(proxy=None, base_url=f"{serve.dashboard_url}/api/v1", headers=serve.owner) as api:
                loss = only_open("anchor_lost", "--session", run("sessions", "--json")[0]["id"])
                finding = api.post(f"/findings/{loss}/acknowledge").raise_for_status().json()
                api.patch(f"/sessions/{finding['session']}", json={"name": "The boatyard"}).raise_for_status()
                api.patch("/agents/desk", json={"name": "Front desk"}).raise_for_status()
                api.post("/agents/hut/merge", json={"into": "shed"}).raise_for_status()
                moved = run("sessions", "--agent", "shed", "--json")[-1]["id"]
                api.post("/agents/shed/move", json={"session": moved, "to": "loft"}).raise_for_status()
            run("agents")  # Any command first does what these decisions have left for the audit.
        with serving(folder / "data", "--node", "quay", *flags[:4], *store[2:]) as serve:
            os.kill(serve.pid_of("auditor"), signal.SIGSTOP)
            relay(serve, model, live.say("Are you back?", system=claude_code(WREN)).events[-2:])
            eventually(lambda: len(list((folder / "data/spool").glob("*.event"))) == 2)
            os.killpg(serve.process.pid, signal.SIGKILL)

    run("export", "--raw", "--output", "turns.csv")
    with open(folder / "turns.csv", encoding="utf-8-sig", newline="") as file:
        turns = list(csv.DictReader(file))
    return {
        "sessions": run("sessions", "--json"),
        "findings": run("findings", "--json"),
        "alerts": run("alerts", "log", "--json"),
        "agents": run("agents", "--json"),
        "revisions": {agent["id"]: run("history", agent["id"], "--json") for agent in run("agents", "--json")},
        "mutes": run("mute", "--json"),
        "turns": turns,
        "bodies": [sha256(event.body).hexdigest() for event in events + live.events],
        "guarded_body": sha256(guarded).hexdigest(),
        "webhook": receiver.url,
        "rows": row_counts(Settings.checked(data_dir=folder / "data", database=database)),
    }


def save(target, database=None):
    target.mkdir(parents=True)
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        (target / "expected.json").write_text(json.dumps(make(folder, database), indent=1, ensure_ascii=False) + "\n")
        shutil.copytree(folder / "data/spool", target / "spool")
        if database:
            command = ["pg_dump", "--inserts", "--no-owner", database]
            dump = subprocess.run(command, capture_output=True, check=True).stdout
            (target / "store.sql.gz").write_bytes(gzip.compress(dump))
        else:
            assert anchorwatch("backup", folder / "copy.db", "--data-dir", folder / "data").returncode == 0
            (target / "anchorwatch.db.gz").write_bytes(gzip.compress((folder / "copy.db").read_bytes()))


if __name__ == "__main__":
    save(Path(sys.argv[1], "sqlite"))
    with running_postgres() as postgres:
        save(Path(sys.argv[1], "postgresql"), postgres.new_database())
