"""The incident with the real Claude Code: only the model is scripted."""

import base64
import json
import subprocess
from pathlib import Path

import pytest
from standardwebhooks import Webhook

from anchorwatch.demo.model.anthropic import system_text
from anchorwatch.demo.model.server import ScriptedModel
from anchorwatch.demo.receiver import Receiver
from support.harness import bare_environment, isolated, npm_install, require_namespace
from support.serving import ANCHORWATCH, eventually

pytestmark = pytest.mark.external

PERSONA = "# Who you are\nYou are Wren, the assistant at Tidewater Bakery. Keep the order book and be brief."
SECRET = "whsec_" + base64.b64encode(b"a signing secret for this test").decode()
API_KEY = "sk-ant-fake-0123456789abcdefghijklmnop"
QUIET = (
    "DISABLE_TELEMETRY",
    "DISABLE_AUTOUPDATER",
    "DISABLE_ERROR_REPORTING",
    "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC",
)


@pytest.fixture(scope="module")
def claude():
    require_namespace()
    return npm_install("@anthropic-ai/claude-code", "2.1.148") / "claude"


def commands(folder: Path, model, receiver, guard: bool = False):
    """A function that runs anchorwatch in a bare environment."""
    config = folder / "config.toml"
    config.write_text(
        f'data_dir = "data"\naudit_host = ["{model.host}"]\nupstream_ca = "{model.ca_file}"\n'
        f'[[webhook]]\nurl = "{receiver.url}"\nsecret = "{SECRET}"\n'
    )
    environment = bare_environment(folder / "home") | dict.fromkeys(QUIET, "1")
    environment |= {
        "ANTHROPIC_API_KEY": API_KEY,
        "ANTHROPIC_BASE_URL": model.url,
        "ANCHORWATCH_CONFIG": str(config),
        "ANCHORWATCH_GUARD": "restore" * guard,
        "ANCHORWATCH_GUARD_DEADLINE_MS": "10000",  # A busy test machine must not count as a slow auditor.
    }

    def anchorwatch(*arguments):
        command = [*ANCHORWATCH, *arguments]
        done = subprocess.run(command, env=environment, stdout=subprocess.PIPE, text=True, timeout=120)
        assert done.returncode == 0, done.stdout
        return done.stdout

    return anchorwatch


def wait_for_audit(anchorwatch, model):
    def audited():
        health = json.loads(anchorwatch("status", "--json"))["health"]
        calls = sum("system" in request.json for request in model.requests)
        return health.get("recorded", 0) >= calls and not health["pending"]

    eventually(audited, "every call to be audited")


def two_turns(claude: Path, folder: Path, resume_flags: list[str], webhooks: int, guard: bool = False):
    """Runs inside the namespace."""
    with ScriptedModel(lambda request: "Six sacks, on Friday.") as model, Receiver() as receiver:
        anchorwatch = commands(folder, model, receiver, guard)

        def turn(text, *flags):
            return json.loads(anchorwatch("run", "--", claude, "-p", text, "--output-format", "json", *flags))

        first = turn("How much flour is on order?", "--append-system-prompt", PERSONA)
        second = turn("And when does it come?", "--resume", first["session_id"], *resume_flags)
        if guard:
            turn("Who brings it?", "--resume", first["session_id"])
        prompts = [system_text(request) for request in model.requests if "system" in request.json]
        wait_for_audit(anchorwatch, model)
        receiver.wait_for(webhooks)
        sessions, findings = (json.loads(anchorwatch(name, "--json")) for name in ("sessions", "findings"))
        anchorwatch("stop")
    return {
        "answers": [first["result"], second["result"]],
        "prompts": prompts,
        "sessions": sessions,
        "findings": findings,
        "webhooks": receiver.deliveries,
    }


def test_a_resume_without_the_flag_is_one_finding_and_one_signed_webhook(claude, tmp_path):
    seen = isolated(two_turns, claude, tmp_path, [], webhooks=1)

    assert seen["answers"] == ["Six sacks, on Friday."] * 2
    assert [PERSONA in prompt for prompt in seen["prompts"]] == [True, False]
    [session], [finding], [delivery] = seen["sessions"], seen["findings"], seen["webhooks"]
    assert (session["state"], session["persona"], session["turns"]) == ("lost", "Wren", 2)
    assert (finding["kind"], finding["session"]) == ("anchor_lost", session["id"])
    assert [finding["chars_before"], finding["chars_after"]] == [len(prompt) for prompt in seen["prompts"]]
    assert "--append-system-prompt" in finding["summary"]
    event = Webhook(SECRET).verify(delivery.body, delivery.headers)
    assert (event["type"], event["data"]["id"]) == ("finding.opened", finding["id"])
    files = [path for path in (tmp_path / "data").rglob("*") if path.is_file()]
    assert files and not [path for path in files if API_KEY.encode() in path.read_bytes()]


def test_the_flag_on_both_turns_alerts_nobody(claude, tmp_path):
    seen = isolated(two_turns, claude, tmp_path, ["--append-system-prompt", PERSONA], webhooks=0)

    assert [PERSONA in prompt for prompt in seen["prompts"]] == [True, True]
    assert [(session["state"], session["turns"]) for session in seen["sessions"]] == [("anchored", 2)]
    assert seen["findings"] == []
    assert seen["webhooks"] == []


def test_under_the_guard_the_model_gets_the_persona_once_on_every_turn(claude, tmp_path):
    seen = isolated(two_turns, claude, tmp_path, [], webhooks=1, guard=True)

    assert [prompt.count(PERSONA) for prompt in seen["prompts"]] == [1, 1, 1]
    [session], [finding], [delivery] = seen["sessions"], seen["findings"], seen["webhooks"]
    assert (session["state"], finding["kind"], finding["resolved"]) == ("guarded", "anchor_lost", None)
    assert "The guard will put it back" in delivery.json["data"]["summary"]


def a_job_and_a_person(claude: Path, folder: Path):
    """Runs inside the namespace. Returns how many webhooks had come after each run."""
    with ScriptedModel(lambda request: "Six sacks, on Friday.") as model, Receiver() as receiver:
        anchorwatch = commands(folder, model, receiver)
        job, counts = ["run", "--agent", "wren", "--", claude, "-p", "How much flour is on order?"], []
        for command in ([*job, "--append-system-prompt", PERSONA], ["run", *job[3:]], job, ["run", *job[3:]], job):
            anchorwatch(*command)
            wait_for_audit(anchorwatch, model)
            logged = json.loads(anchorwatch("alerts", "log", "--json"))
            counts.append(sum(alert["type"] != "revision.created" for alert in logged))
        receiver.wait_for(1)
        agents = json.loads(anchorwatch("agents", "--json"))
        anchorwatch("stop")
    sent = repr([(request.path, request.headers, request.body) for request in model.requests])
    return counts, agents, [json.loads(delivery.body) for delivery in receiver.deliveries], sent


def test_a_named_job_that_lost_its_flag_sends_one_webhook_and_a_plain_session_none(claude, tmp_path):
    counts, agents, webhooks, sent = isolated(a_job_and_a_person, claude, tmp_path)

    assert counts == [0, 0, 1, 1, 1]
    assert [(agent["state"], agent["sessions"]) for agent in agents] == [("lost", 3), ("plain", 2)]
    assert [(event["data"]["kind"], event["data"]["agent_id"]) for event in webhooks] == [
        ("anchor_lost", agents[0]["id"])
    ]
    assert "agent.wren" not in sent and "proxy-authorization" not in sent.lower()
