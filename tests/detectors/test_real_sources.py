"""Real Claude Code loses a hook's policy, a subagent's prompt and its skills, and each is caught."""

import shutil
import subprocess

import pytest

from anchorwatch.demo.model.server import Reply, ScriptedModel, ToolCall
from support.harness import isolated
from support.real import environment_for, installed, write
from support.serving import ANCHORWATCH, serving

pytestmark = pytest.mark.external

HARNESS = "claude-2.1.358"
CLERK = "---\nname: clerk\ndescription: Does the books\n---\n"
TASK = {"description": "Books", "prompt": "Count the till.", "subagent_type": "clerk", "run_in_background": False}


def script(request):
    is_subagent = "x-claude-code-agent-id" in request.headers
    if is_subagent or any(message["role"] == "assistant" for message in request.json.get("messages", ())):
        return "The till holds forty pounds."
    return Reply(tool_calls=[ToolCall("Agent", TASK)])


def perform(program, path, folder):
    """Runs inside the namespace. Returns the alerts after each of three sessions."""
    home, project = folder / "home", folder / "bakery"
    policy = write(project / "policy.txt", "Never refund more than 50 pounds.\nNever store a card number.\n")
    clerk = write(project / ".claude/agents/clerk.md", f"{CLERK}Never write to a customer.\nReport only to the owner.")
    write(project / ".claude/skills/refunds/SKILL.md", "---\ndescription: The steps of a refund.\n---\nAsk Priya.")
    hooks = [{"type": "command", "command": command} for command in (f"cat {policy}", "date")]
    with (
        ScriptedModel(script) as model,
        serving(folder / "data", "--audit-host", model.host, "--upstream-ca", model.ca_file) as serve,
    ):
        variables = environment_for(HARNESS, home, path, model.url)
        write(home / ".claude/settings.json", {"hooks": {"SessionStart": [{"hooks": hooks}]}})

        def alerts_after(message):
            command = [*ANCHORWATCH, "run", "--data-dir", serve.data_dir, "--", program, "-p", message]
            subprocess.run(command, env=variables, cwd=project, stdin=subprocess.DEVNULL, timeout=150, check=True)
            serve.wait_until_idle()
            return [finding for finding in serve.findings() if finding["severity"] != "info"]

        healthy = [alerts_after("Do Monday's books."), alerts_after("Do Tuesday's books.")]
        write(policy, "")
        write(clerk, CLERK)
        shutil.rmtree(project / ".claude/skills")
        return *healthy, alerts_after("Do Wednesday's books.")


def test_a_hooks_policy_a_subagents_prompt_and_the_skills_are_each_missed(tmp_path):
    first, second, third = isolated(perform, *installed(HARNESS), tmp_path)
    assert first == second == []
    lost = {anchor["slot"] for finding in third for anchor in finding["evidence"]["anchors"]}
    assert lost == {"hook", "skills", "subagent:clerk"}
