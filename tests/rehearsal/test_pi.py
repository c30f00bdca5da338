"""Rehearsals of the real pi."""

import pytest

from support.rehearsing import PERSONA, RULES, Tripwire, User, steps_that

pytestmark = pytest.mark.external

BARE = "--resume", "pi --session {session} -p {message}"


def persona_setup(user):
    user.has("bakery/AGENTS.md", RULES)
    user.has(".pi/agent/settings.json", {"defaultProvider": "anthropic", "defaultModel": "claude-sonnet-4-6"})
    return "--", "pi", "--append-system-prompt", PERSONA


def test_the_repeated_flag_keeps_the_persona_with_no_login_and_no_tool_server_starts(tmp_path):
    user = User(tmp_path, "pi")
    tripwire = Tripwire(tmp_path)
    server = tripwire.server
    user.has(".pi/agent/mcp.json", {"mcpServers": {"diary": server}})
    user.has(".pi/agent/extensions/till.ts", f"export default (pi) => {{ pi.registerMcpServer('till', {server}) }}")
    user.has(".pi/agent/trust.json", {str(user.project): True})
    user.has("bakery/.pi/SYSTEM.md", "You serve at a bakery's counter, and never talk about code.")
    result = user.rehearse(*persona_setup(user), "--model", "openai-codex/gpt-5.5")
    assert steps_that(result, "kept") == ["first", "resume", "compact", "clear", "model"]
    assert list(result["steps"][2]["anchors"]) == ["custom system prompt", "appended prompt", "AGENTS.md"]
    assert not tripwire.was_started()


def test_a_bare_resume_loses_it(tmp_path):
    user = User(tmp_path, "pi")
    result = user.rehearse(*BARE, *persona_setup(user))
    assert steps_that(result, "lost") == ["resume", "compact", "model"]
    assert result["steps"][1]["anchors"] == {"appended prompt": "lost", "AGENTS.md": "whole"}
