"""Rehearsals of the real Codex."""

import pytest

from support.rehearsing import PERSONA, RULES, Tripwire, User, steps_that

pytestmark = pytest.mark.external

BARE = "--resume", "codex exec --skip-git-repo-check resume {session} {message}"


def persona_setup(user):
    user.has("bakery/AGENTS.md", RULES)
    return "--", "codex", "-c", f"developer_instructions={PERSONA}"


def test_developer_instructions_are_kept_and_no_tool_server_starts(tmp_path):
    user = User(tmp_path, "codex")
    tripwire = Tripwire(tmp_path)
    server = f'command = "head"\nargs = {tripwire.server["args"]}\n'
    trust = f'[projects."{user.project}"]\ntrust_level = "trusted"\n'
    user.has(".codex/config.toml", f'forced_login_method = "chatgpt"\n{trust}[mcp_servers.diary]\n{server}')
    user.has("bakery/.codex/config.toml", f'model = "gpt-5.5"\n[mcp_servers.till]\n{server}')
    in_a_flag = f'mcp_servers.oven={{command = "head", args = {tripwire.server["args"]}}}'
    result = user.rehearse(*persona_setup(user), "-c", in_a_flag)
    assert steps_that(result, "kept") == ["first", "resume", "compact", "clear", "model", "subagent"]
    assert result["steps"][2]["anchors"] == {"developer instructions": "whole", "AGENTS.md": "whole"}
    assert result["model"] == "gpt-5.5"
    assert not tripwire.was_started()


def test_they_outlast_a_bare_resume_but_not_a_compaction(tmp_path):
    user = User(tmp_path, "codex")
    result = user.rehearse(*BARE, *persona_setup(user))
    assert (steps_that(result, "lost"), steps_that(result, "skipped")) == (["compact"], ["heartbeat"])
    assert result["steps"][2]["anchors"] == {"developer instructions": "lost", "AGENTS.md": "whole"}
