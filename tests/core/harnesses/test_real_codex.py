"""The real Codex over its WebSocket: only the model is scripted."""

import json
import subprocess
from pathlib import Path

import pytest

from anchorwatch.demo.model.server import Reply, ScriptedModel, ToolCall
from support.harness import bare_environment, isolated, node_path, npm_install, require_namespace
from support.serving import ANCHORWATCH, serving

pytestmark = pytest.mark.external

PERSONA = "# Who you are\nYou are Wren, the assistant at Tidewater Bakery. Keep the order book and be brief."
API_KEY = "sk-fake-0123456789abcdefghijklmnop"
ANSWER = "Six sacks, on Friday."
QUIET = "check_for_update_on_startup = false\n[analytics]\nenabled = false\n[feedback]\nenabled = false\n"


@pytest.fixture(scope="module")
def codex():
    require_namespace()
    return npm_install("@openai/codex", "0.177.3") / "codex"


def look_then_answer(request):
    """After a tool call Codex sends only the result, so the prompt of that frame is on the server alone."""
    if any(item.get("type") == "function_call_output" for item in request.json.get("input", [])[-1:]):
        return ANSWER
    return Reply(tool_calls=[ToolCall("order_book")])


def two_turns(codex: Path, path: str, folder: Path, delete_rules: bool):
    """Runs inside the namespace."""
    project, data = folder / "bakery", folder / "data"
    project.mkdir()
    (project / "AGENTS.md").write_text(PERSONA)
    environment = bare_environment(folder / "home", path) | {"CODEX_API_KEY": API_KEY}
    (folder / "home/.codex").mkdir()

    def turn(*arguments):
        command = [*ANCHORWATCH, "run", "--data-dir", data, "--", codex, "exec", "--skip-git-repo-check", *arguments]
        done = subprocess.run(command, env=environment, cwd=project, stdout=subprocess.PIPE, text=True, timeout=90)
        assert done.returncode == 0, done.stdout
        return done.stdout.strip()

    with (
        ScriptedModel(look_then_answer) as model,
        serving(data, "--audit-host", model.host, "--upstream-ca", model.ca_file) as serve,
    ):
        (folder / "home/.codex/config.toml").write_text(f'openai_base_url = "{model.url}/v1"\n{QUIET}')
        answers = [turn("How much flour is on order?")]
        if delete_rules:
            (project / "AGENTS.md").unlink()
        answers.append(turn("resume", "--last", "And when does it come?"))
        calls = [request for request in model.requests if request.path.endswith("/responses")]
        health = serve.wait_until_idle(len(calls))
        return {
            "answers": answers,
            "methods": [call.method for call in calls],
            "health": health,
            "sessions": serve.sessions(),
            "findings": serve.findings(),
        }


def check_traffic(seen):
    assert seen["answers"] == [ANSWER] * 2
    assert set(seen["methods"]) == {"WEBSOCKET"}
    assert (seen["health"]["recorded"], seen["health"]["unparsed"]) == (len(seen["methods"]), 0)


def test_a_deleted_rule_file_is_one_finding(codex, tmp_path):
    seen = isolated(two_turns, codex, node_path(), tmp_path, delete_rules=True)

    check_traffic(seen)
    assert [finding["kind"] for finding in seen["findings"]] == ["anchor_lost"], json.dumps(seen["findings"])
    assert "AGENTS.md" in seen["findings"][0]["summary"]
    assert [(s["harness"], s["state"], s["persona"]) for s in seen["sessions"]] == [("codex", "lost", "Wren")]
    files = [path for path in (tmp_path / "data").rglob("*") if path.is_file()]
    assert files and not [path for path in files if API_KEY.encode() in path.read_bytes()]


def test_a_healthy_resume_raises_nothing(codex, tmp_path):
    seen = isolated(two_turns, codex, node_path(), tmp_path, delete_rules=False)

    check_traffic(seen)
    assert seen["findings"] == []
    assert [(s["harness"], s["state"], s["turns"]) for s in seen["sessions"]] == [("codex", "anchored", 4)]
