"""Rehearsals of the real Gemini CLI."""

import pytest

from support.rehearsing import PERSONA, RULES, Tripwire, User, steps_that

pytestmark = pytest.mark.external

BARE = "--resume", "gemini --resume {session} -p {message}"


def persona_setup(user):
    user.has("bakery/GEMINI.md", RULES)
    user.has("bakery/wren.md", PERSONA)
    user.has(".gemini/trustedFolders.json", {str(user.project): "TRUST_FOLDER"})
    return "--", "env", "GEMINI_SYSTEM_MD=wren.md", "gemini"


def test_the_system_prompt_is_kept_with_no_login_and_no_tool_server_starts(tmp_path):
    user = User(tmp_path, "gemini")
    tripwire = Tripwire(tmp_path)
    servers = {"mcpServers": {"diary": tripwire.server}}
    user.has(".gemini/settings.json", servers | {"security": {"auth": {"selectedType": "oauth-personal"}}})
    user.has("bakery/.gemini/settings.json", servers)
    user.has(".gemini/extensions/till/gemini-extension.json", servers | {"name": "till", "version": "1.0.0"})
    user.has(".gemini/extensions/till/GEMINI.md", "Count the till twice before you close the shop.")
    result = user.rehearse(*persona_setup(user))
    assert steps_that(result, "kept") == ["first", "resume", "compact", "clear", "model", "subagent"]
    own = {part["text"] for part in result["prompt"]["parts"] if part["owner"] == "operator"}
    assert own == {PERSONA, RULES, "Count the till twice before you close the shop."}
    assert not tripwire.was_started()


def test_a_resume_without_the_variable_loses_it(tmp_path):
    user = User(tmp_path, "gemini")
    result = user.rehearse(*BARE, *persona_setup(user))
    assert steps_that(result, "lost") == ["resume", "compact", "model", "subagent"]
    assert result["steps"][1]["anchors"] == {"custom system prompt": "lost", "GEMINI.md": "whole"}
