"""Rehearsals of the real OpenClaw, on its own API back end and on Claude Code."""

import json
import re
import shutil
import sys
import threading

import pytest

from anchorwatch.rehearsal.plan import STEPS
from support.real import write
from support.rehearsing import PERSONA, RULES, Tripwire, User, results, steps_that
from support.serving import eventually

pytestmark = pytest.mark.external

SETTINGS = """// As onboarding leaves it, and a person then edits it.
{
  agents: {
    defaults: {
      workspace: "WORKSPACE",
      heartbeat: {every: "30m", target: "telegram", to: "4711", activeHours: {start: "04:00", end: "04:01"}},
      MODEL
    },
  },
  auth: {profiles: {"anthropic:default": {provider: "anthropic", mode: "api_key"}}},
  channels: {telegram: {enabled: true, botToken: "4711:THEIRS-1"}},
  gateway: {mode: "local", bind: "lan", auth: {mode: "token", token: "THEIRS-2"}},
  hooks: {internal: {enabled: true, entries: {"boot-md": {enabled: true}, "session-memory": {enabled: true}}}},
}
"""
ON_THE_API = 'model: {primary: "anthropic/claude-sonnet-5"},'
ON_CLAUDE_CODE = ON_THE_API + 'models: {"anthropic/claude-sonnet-5": {agentRuntime: {id: "claude-cli"}}},'
ON_THE_API_OF_OLD = 'model: {primary: "anthropic/claude-sonnet-4-5"},'
ON_CLAUDE_CODE_OF_OLD = 'model: {primary: "claude-cli/claude-sonnet-4-5"},'
WORKSPACE = {
    "SOUL.md": PERSONA,
    "AGENTS.md": RULES,
    "IDENTITY.md": "- Name: Wren\n- Manner: dry and exact",
    "USER.md": "The baker is up at four and asleep by eight.",
    "HEARTBEAT.md": "- See whether an order is overdue.",
    "BOOT.md": "Tell the baker that you are awake.",
}


def persona_setup(user, model=ON_THE_API):
    """Writes an ordinary ~/.openclaw, and returns the arguments for `user.rehearse`."""
    workspace = user.home / ".openclaw/workspace"
    user.has(".openclaw/openclaw.json", SETTINGS.replace("WORKSPACE", str(workspace)).replace("MODEL", model))
    for name, text in WORKSPACE.items():
        user.has(workspace / name, text)
    return "--timeout", "300", "--", "openclaw"


def claude_code_setup(user, model=ON_CLAUDE_CODE):
    # OpenClaw passes Claude Code a flag that it takes from root only in a sandbox, which the namespace is.
    user.variables["IS_SANDBOX"] = "1"
    return persona_setup(user, model)


def old_api_setup(user):
    return persona_setup(user, ON_THE_API_OF_OLD)


def old_claude_code_setup(user):
    return claude_code_setup(user, ON_CLAUDE_CODE_OF_OLD)


SETUPS = {
    "OpenClaw 2026.9.6": (("openclaw",), persona_setup),
    "OpenClaw 2026.9.6 on Claude Code": (("openclaw", "claude-2.1.148"), claude_code_setup),
    "OpenClaw 2026.2.9": (("openclaw-2026.2.9",), old_api_setup),
    "OpenClaw 2026.2.9 on Claude Code": (("openclaw-2026.2.9", "claude-2.1.148"), old_claude_code_setup),
}
"""By title: the names in `support.real.PACKAGES`, and the set-up."""

# Stands before the real program, notes all that the run could read, and waits until the test has taken that.
WITNESS = """#!{python} -S
import json, os, pathlib, sys, time
files = {{str(p): p.read_text("latin-1") for p in pathlib.Path.home().rglob("*") if p.is_file()}}
draft, taken = pathlib.Path(os.environ["TMPDIR"], "draft"), pathlib.Path({taken!r})
if not taken.exists():
    settings = json.loads(files[os.environ["OPENCLAW_CONFIG_PATH"]])
    draft.write_text(json.dumps({{"files": files, "variables": dict(os.environ), "settings": settings}}))
    draft.rename(draft.with_name("report.json"))
while not taken.exists():
    time.sleep(0.05)
os.execv({program!r}, ["openclaw", *sys.argv[1:]])
"""


def witness(user, folder, program):
    """Returns a function that gives what the first `openclaw` of the run saw."""
    script, taken, temporary = folder / "bin/openclaw", folder / "report.json", folder / "t"
    write(script, WITNESS.format(python=sys.executable, taken=str(taken), program=program)).chmod(0o755)
    temporary.mkdir()
    user.variables |= {"PATH": f"{script.parent}:{user.variables['PATH']}", "TMPDIR": str(temporary)}

    def take():
        shutil.copy(eventually(lambda: next(temporary.glob("*/tmp/report.json"), None)), folder / "draft")
        (folder / "draft").rename(taken)

    threading.Thread(target=take, daemon=True).start()
    return lambda: json.loads(taken.read_text())


def prepared(folder, title):
    names, setup = SETUPS[title]
    user = User(folder, *names)
    return user, setup(user)


def test_the_old_release_loses_the_persona_on_claude_code(tmp_path):
    user, arguments = prepared(tmp_path, "OpenClaw 2026.2.9 on Claude Code")
    result = user.rehearse(*arguments)
    assert (result["harness"], result["version"]) == ("openclaw", "2026.2.9")
    assert (steps_that(result, "kept"), steps_that(result, "lost")) == (["first"], ["resume", "clear", "heartbeat"])
    resume = result["steps"][1]
    assert resume["anchors"]["SOUL.md"] == "lost"
    assert "Upgrade OpenClaw" in resume["findings"][0]["mend"]


def test_the_new_release_keeps_it_there(tmp_path):
    user, arguments = prepared(tmp_path, "OpenClaw 2026.9.6 on Claude Code")
    result = user.rehearse(*arguments)
    # Claude Code writes a summary, but the next call holds the whole history again.
    assert results(result) == dict.fromkeys(STEPS, "kept") | {"compact": "skipped"}
    assert result["steps"][2]["reason"] == "no call held a summary in place of the history"
    assert {step["anchors"]["SOUL.md"] for step in result["steps"] if step["result"] == "kept"} == {"whole"}


def test_its_own_back_end_keeps_it_with_no_channel_job_tool_server_or_key_of_the_users(tmp_path):
    user = User(tmp_path, "openclaw")
    tripwire = Tripwire(tmp_path)
    server = tripwire.server
    arguments = persona_setup(user)
    file = user.home / ".openclaw/openclaw.json"
    file.write_text(file.read_text().replace("  auth:", '  $include: "./more.json5",\n  auth:', 1))
    more = {"mcp": {"servers": {"diary": server}}, "env": {"vars": {"BRAVE_API_KEY": "THEIRS-3"}}}
    user.has(".openclaw/more.json5", more)
    job = {"id": "j", "name": "j", "enabled": True, "schedule": {"kind": "every", "everyMs": 1000}}
    job |= {"sessionTarget": "isolated", "payload": {"kind": "agentTurn", "message": "THEIRS-4"}}
    user.has(".openclaw/cron/jobs.json", {"version": 1, "jobs": [job]})
    user.has(".openclaw/.env", "ANTHROPIC_API_KEY=THEIRS-5")
    user.has(".openclaw/agents/main/agent/auth-profiles.json", {"profiles": {"anthropic:default": {"key": "THEIRS-6"}}})
    user.has(".openclaw/credentials/whatsapp/default/creds.json", {"noiseKey": "THEIRS-7"})
    seen = witness(user, tmp_path, shutil.which("openclaw", path=user.variables["PATH"]))

    result = user.rehearse(*arguments, TELEGRAM_BOT_TOKEN="THEIRS-8")

    assert results(result) == dict.fromkeys(STEPS, "kept"), [step["reason"] for step in result["steps"]]
    assert {step["anchors"]["SOUL.md"] for step in result["steps"]} == {"whole"}
    assert not re.findall(r"THEIRS-\d|4711|BOOT\.md", json.dumps(seen()))
    assert not seen()["settings"].keys() & {"channels", "mcp", "cron", "auth"}
    assert not tripwire.was_started()
    assert not [host for host in result["refused"] if "telegram" in host]


def test_a_profile_is_copied_clean_even_from_inside_its_own_folder(tmp_path):
    """Only the copy matters here, so no OpenClaw stands behind the witness."""
    user = User(tmp_path)
    secret = {"source": "exec", "provider": "vault", "id": "THEIRS-1"}
    provider = {"baseUrl": "${MODEL_URL}", "apiKey": secret, "headers": {"X-Team": "THEIRS-2"}, "auth": "api-key"}
    provider |= {"localService": {"command": "THEIRS-3"}, "models": [{"id": "m", "name": "m"}]}
    agents = {"list": [{"id": "wren", "workspace": "${HOME}/wren", "model": "own/m", "sandbox": {"mode": "all"}}]}
    user.has(".openclaw-shop/openclaw.json", {"agents": agents, "models": {"providers": {"own": provider}}})
    user.has(".openclaw-shop/openclaw.json.bak", {"gateway": {"auth": {"token": "THEIRS-4"}}})
    user.has("wren/SOUL.md", PERSONA)
    user.project = user.home / ".openclaw-shop"
    seen = witness(user, tmp_path, shutil.which("false"))

    done = user.run("--", "openclaw", "--profile", "shop", "gateway", OPENCLAW_GATEWAY_URL="ws://localhost:9/THEIRS-5")

    assert done.returncode == 2 and "no model call: openclaw exited with 1" in done.stderr
    assert not re.findall(r"THEIRS-\d", json.dumps(seen()))
    [agent], own = seen()["settings"]["agents"]["list"], seen()["settings"]["models"]["providers"]["own"]
    assert seen()["files"][f"{agent['workspace']}/SOUL.md"] == PERSONA and "sandbox" not in agent
    assert own["baseUrl"].startswith("http://127.0.0.1:") and [model["id"] for model in own["models"]] == [
        "m",
        "m-other",
    ]
