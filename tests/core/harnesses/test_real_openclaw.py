"""A real OpenClaw gateway through the proxy: only the model is scripted."""

import json
import subprocess
from pathlib import Path

import pytest

from anchorwatch.demo.model.anthropic import system_text
from anchorwatch.demo.model.server import ScriptedModel
from anchorwatch.demo.receiver import Receiver
from support.harness import bare_environment, isolated, node_path, npm_install, require_namespace
from support.serving import ANCHORWATCH, eventually

pytestmark = pytest.mark.external

SOUL = "# Wren\n\nYou are Wren, the assistant at Tidewater Bakery.\nKeep the order book, and be brief."
FILES = {
    "SOUL.md": SOUL,
    "IDENTITY.md": "- Name: Wren\n- Manner: dry and exact",
    "AGENTS.md": "Write each order down before you confirm it.",
    "USER.md": "The baker is up at four and asleep by eight.",
}
QUIET = ("DO_NOT_TRACK", "OPENCLAW_SKIP_CHANNELS", "OPENCLAW_DISABLE_BONJOUR", "OPENCLAW_NO_AUTO_UPDATE")
QUESTION, ANSWER = "How much flour is on order?", "Six sacks, on Friday."


def set_up(state: Path, model_url: str) -> Path:
    """Write the gateway's settings and workspace, and return the path of SOUL.md."""
    workspace = state / "workspace"
    workspace.mkdir(parents=True)
    for name, text in FILES.items():
        (workspace / name).write_text(text)
    provider = {"baseUrl": model_url, "apiKey": "sk-fake-key", "api": "anthropic-messages"}
    agent = {"model": {"primary": "scripted/model-a"}, "heartbeat": {"every": "5s", "target": "none"}}
    settings = {
        "update": {"checkOnStart": False},
        "discovery": {"mdns": {"mode": "off"}},
        "plugins": {"enabled": False},
        "logging": {"file": str(state / "gateway.log")},
        "gateway": {"mode": "local", "bind": "loopback", "auth": {"mode": "token", "token": "a-fake-gateway-token"}},
        "agents": {"defaults": agent | {"skipBootstrap": True}},
        "models": {"providers": {"scripted": provider | {"models": [{"id": "model-a", "name": "model-a"}]}}},
    }
    (state / "openclaw.json").write_text(json.dumps(settings))
    return workspace / "SOUL.md"


def settings_for(folder: Path, path: str, model, hook):
    """The path of SOUL.md, and the environment of both programs."""
    config = folder / "config.toml"
    config.write_text(
        f'data_dir = "data"\naudit_host = ["{model.host}"]\nupstream_ca = "{model.ca_file}"\n'
        f'[[webhook]]\nurl = "{hook.url}"\n'
    )
    soul = set_up(folder / "home" / ".openclaw", model.url)
    environment = bare_environment(folder / "home", path) | dict.fromkeys(QUIET, "1")
    environment |= {"ANCHORWATCH_CONFIG": str(config), "TMPDIR": str(folder)}
    return soul, environment


def is_heartbeat(request) -> bool:
    return bool(request.json.get("tools")) and "Reference UTC:" in json.dumps(request.json["messages"][-2:])


def a_morning(openclaw: Path, path: str, folder: Path):
    """Runs inside the namespace: heartbeats around a question, then heartbeats with SOUL.md emptied."""
    with ScriptedModel(lambda request: "NO_REPLY" if is_heartbeat(request) else ANSWER) as model, Receiver() as hook:
        soul, environment = settings_for(folder, path, model, hook)

        def run(*command):
            done = subprocess.run(command, env=environment, stdout=subprocess.PIPE, text=True, timeout=120)
            assert done.returncode == 0, done.stdout
            return done.stdout

        def listed(command):
            return json.loads(run(*ANCHORWATCH, command, "--json"))

        def wait_for(what, matches, count=1):
            start = len(model.requests)

            def arrived():
                assert gateway.poll() is None, "the gateway exited"
                return sum(map(matches, model.requests[start:])) >= count

            eventually(arrived, what, timeout=150)

        def audited():
            sent = len(model.requests)
            eventually(lambda: listed("status")["health"].get("recorded", 0) >= sent, "the audit to catch up")
            return {"sessions": listed("sessions"), "findings": listed("findings")}

        gateway = subprocess.Popen([*ANCHORWATCH, "run", "--", openclaw, "gateway", "run"], env=environment)
        wait_for("the first heartbeat", is_heartbeat)
        message = {"sessionKey": "agent:main:main", "message": QUESTION, "idempotencyKey": "first"}
        run(openclaw, "gateway", "call", "chat.send", "--timeout", "60000", "--params", json.dumps(message))
        wait_for("a later heartbeat", lambda request: is_heartbeat(request) and ANSWER.encode() in request.body)
        before = audited()
        soul.write_text("")
        wait_for("heartbeats with no soul", lambda r: is_heartbeat(r) and SOUL not in system_text(r), count=2)
        after = audited()
        hook.wait_for(1)
    # The gateway and the proxy end with the namespace.
    return before, after, [json.loads(delivery.body) for delivery in hook.deliveries]


def test_heartbeats_raise_nothing_and_an_emptied_soul_raises_one_loss(tmp_path):
    require_namespace()
    path = node_path((24, 16))
    openclaw = npm_install("openclaw", "2026.9.6", path) / "openclaw"

    before, after, webhooks = isolated(a_morning, openclaw, path, tmp_path)

    [session] = before["sessions"]
    assert (session["harness"], session["state"], session["persona"]) == ("openclaw", "anchored", "Wren")
    assert session["turns"] >= 3
    assert before["findings"] == []
    [finding] = after["findings"]
    assert (finding["kind"], finding["session"]) == ("anchor_lost", session["id"])
    assert [name for name in FILES if name in finding["summary"]] == ["SOUL.md"]
    assert [(s["id"], s["state"]) for s in after["sessions"]] == [(session["id"], "lost")]
    assert [(event["type"], event["data"]["id"]) for event in webhooks] == [("finding.opened", finding["id"])]


def two_sessions(openclaw: Path, path: str, folder: Path):
    """Runs inside the namespace: a session, SOUL.md emptied, and two more."""
    with ScriptedModel(lambda request: ANSWER) as model, Receiver() as hook:
        soul, environment = settings_for(folder, path, model, hook)

        def run(*command):
            return subprocess.run(command, env=environment, stdout=subprocess.PIPE, check=True, timeout=150).stdout

        for session in ("first", "second", "third"):
            run(*ANCHORWATCH, "run", "--", openclaw, "agent", "--local", "--session-id", session, "--message", QUESTION)
            soul.write_text("")

        def audited():
            sessions = json.loads(run(*ANCHORWATCH, "sessions", "--json"))
            return len(sessions) == 3 and sessions

        sessions = eventually(audited, "three sessions")
        hook.wait_for(1)
        logged = json.loads(run(*ANCHORWATCH, "alerts", "log", "--json"))
        return sessions, [alert for alert in logged if alert["type"] != "revision.created"], len(hook.deliveries)


def test_a_soul_emptied_between_two_sessions_sends_one_webhook(tmp_path):
    require_namespace()
    path = node_path((24, 16))
    openclaw = npm_install("openclaw", "2026.9.6", path) / "openclaw"

    sessions, alerts, delivered = isolated(two_sessions, openclaw, path, tmp_path)

    assert [session["state"] for session in sessions] == ["lost", "lost", "anchored"]
    assert ([(alert["kind"], alert["session"]) for alert in alerts], delivered) == (
        [("anchor_lost", sessions[1]["id"])],
        1,
    )
