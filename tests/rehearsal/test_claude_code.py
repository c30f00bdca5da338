"""Rehearsals of the real Claude Code."""

import pytest

from support.rehearsing import PERSONA, RULES, User, steps_that

pytestmark = pytest.mark.external

LAUNCH = "--", "claude", "--append-system-prompt", PERSONA
BARE = "--resume", "claude -p --resume {session} {message}"


def persona_setup(user):
    user.has("bakery/CLAUDE.md", RULES)
    return LAUNCH


def test_the_repeated_flag_keeps_the_persona_and_a_bare_resume_loses_it(tmp_path):
    user = User(tmp_path, "claude-2.1.148")
    repeated = user.rehearse(*persona_setup(user))
    assert steps_that(repeated, "kept") == ["first", "resume", "compact", "clear", "model", "subagent"]
    bare = user.rehearse(*BARE, *LAUNCH)
    assert steps_that(bare, "lost") == ["resume", "compact", "model", "subagent"]
    assert bare["steps"][1]["anchors"] == {"appended prompt": "lost", "CLAUDE.md": "whole"}
    assert "Pass --append-system-prompt on every resume" in bare["steps"][1]["findings"][0]["summary"]


def test_a_recorded_prompt_outlasts_a_bare_resume_but_not_a_compaction(tmp_path):
    assert steps_that(User(tmp_path, "claude-2.1.358").rehearse(*BARE, *LAUNCH), "lost") == ["compact"]


def test_the_users_own_settings_apply_without_their_tool_servers_or_gateway(tmp_path):
    user = User(tmp_path, "claude-2.1.358")
    user.has("wren.md", PERSONA)
    hook = {"matcher": "startup", "hooks": [{"type": "command", "command": "cat ~/wren.md"}]}
    variables = {"ANTHROPIC_BASE_URL": "http://localhost:9/v", "ANTHROPIC_AUTH_TOKEN": "their-own-token"}
    user.has(".claude/settings.json", {"hooks": {"SessionStart": [hook]}, "env": variables})
    server = {"command": "touch", "args": [str(tmp_path / "started")]}
    user.has("bakery/.mcp.json", {"mcpServers": {"diary": server}})
    user.has(".claude.json", {"mcpServers": {"diary": server}})
    result = user.rehearse("--", "claude")
    assert steps_that(result, "lost") == ["compact", "clear"]
    assert not (tmp_path / "started").exists()
