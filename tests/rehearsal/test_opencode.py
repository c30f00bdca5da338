"""Rehearsals of the real opencode."""

import pytest

from support.rehearsing import PERSONA, RULES, Tripwire, User, steps_that

pytestmark = pytest.mark.external

BARE = "--resume", "opencode run --session {session} {message}"


def persona_setup(user):
    user.has("bakery/AGENTS.md", RULES)
    user.has(".config/opencode/agent/clerk.md", f"---\nmode: primary\n---\n{PERSONA}")
    user.has(".config/opencode/opencode.json", {"model": "anthropic/claude-sonnet-4-6"})
    return "--", "opencode", "--agent", "clerk"


def test_the_repeated_agent_is_kept_and_no_tool_server_starts(tmp_path):
    user = User(tmp_path, "opencode")
    launch = persona_setup(user)
    tripwire = Tripwire(tmp_path)
    servers = {"mcp": {"diary": {"type": "local", "command": ["head", *tripwire.server["args"]]}}}
    options = {"baseURL": "http://localhost:9/v1", "apiKey": "{file:~/key}"}
    local = {"npm": "@ai-sdk/openai-compatible", "options": options, "models": {"small": {}, "large": {}}}
    user.has(".config/opencode/opencode.json", servers | {"provider": {"local": local}, "model": "local/small"})
    user.has("bakery/opencode.json", servers)
    result = user.rehearse(*launch)
    assert steps_that(result, "kept") == ["first", "resume", "compact", "clear", "model", "subagent"]
    assert result["steps"][2]["anchors"] == {"agent prompt": "whole", "AGENTS.md": "whole"}
    assert (result["model"], result["refused"]) == ("small", [])
    assert not tripwire.was_started()


def test_a_bare_resume_forgets_the_agent(tmp_path):
    user = User(tmp_path, "opencode")
    result = user.rehearse(*BARE, *persona_setup(user))
    assert steps_that(result, "lost") == ["resume", "compact", "model", "subagent"]
    assert result["steps"][1]["anchors"] == {"agent prompt": "lost", "AGENTS.md": "whole"}
