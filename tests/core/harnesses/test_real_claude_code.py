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


def two_turns(claude: Path, folder: Path, resume_flags: list[str], webhooks: int, guard: bool = False):
    """Runs inside the namespace."""
    with ScriptedModel(lambda request: "Six sacks, on Friday.") as model, Receiver() as receiver:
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

        def turn(text, *flags):
            return json.loads(anchorwatch("run", "--", claude, "-p", text, "--output-format", "json", *flags))

        first = turn("How much flour is on order?", "--append-system-prompt", PERSONA)
        second = turn("And when does it come?", "--resume", first["session_id"], *resume_flags)
        if guard:
            turn("Who brings it?", "--resume", first["session_id"])
        prompts = [system_text(request) for request in model.requests if "system" in request.json]

        def audited():
            health = json.loads(anchorwatch("status", "--json"))["health"]
            return health.get("recorded", 0) >= len(prompts) and not health["pending"]

        eventually(audited, "both turns to be audited")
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
