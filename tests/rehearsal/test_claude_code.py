"""Rehearsals of the real Claude Code."""

import os

import pytest
from msgspec.structs import replace

from anchorwatch.audit.pipeline import Auditor
from anchorwatch.core.settings import Settings
from anchorwatch.rehearsal import launch
from anchorwatch.rehearsal.plan import Plan
from anchorwatch.store.engine.database import Database
from support.harness import isolated
from support.rehearsing import PERSONA, RULES, Tripwire, User, steps_that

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
    tripwire = Tripwire(tmp_path)
    server = tripwire.server
    user.has("bakery/.mcp.json", {"mcpServers": {"diary": server}})
    user.has(".claude.json", {"mcpServers": {"diary": server}})
    result = user.rehearse("--", "claude")
    assert steps_that(result, "lost") == ["compact", "clear"]
    assert not tripwire.was_started()


STREAMING = (
    *("-p", "--input-format", "stream-json", "--output-format=stream-json", "--verbose"),
    *("--include-partial-messages", "--replay-user-messages", "--include-hook-events", "--forward-subagent-text"),
)


def test_flags_that_need_the_stream_formats_are_rehearsed(tmp_path):
    user = User(tmp_path, "claude-2.1.358")
    assert steps_that(user.rehearse(*LAUNCH, *STREAMING), "skipped") == ["heartbeat"]
    bare = user.rehearse("--resume", f"claude --resume {{session}} {' '.join(STREAMING)}", *LAUNCH, *STREAMING)
    assert (steps_that(bare, "lost"), steps_that(bare, "skipped")) == (["compact"], ["heartbeat"])


LOCAL = "ANTHROPIC_BASE_URL=http://127.0.0.1:4000"


@pytest.mark.parametrize(
    "line",
    [
        ("env", LOCAL, "claude"),
        ("claude", "--settings", '{"env": {"ANTHROPIC_BASE_URL": "http://localhost:4000"}}'),
        ("sh", "-c", f'{LOCAL} claude -p "$@"', "wrapper"),
    ],
    ids=["env", "settings", "wrapper"],
)
def test_a_loopback_base_url_is_answered(tmp_path, line):
    resume = f"{LOCAL} claude -p --resume {{session}} {{message}}"
    result = User(tmp_path, "claude-2.1.148").rehearse("--timeout", 40, "--resume", resume, "--", *line, *LAUNCH[2:])
    assert (steps_that(result, "kept")[0], steps_that(result, "lost")[0]) == ("first", "resume")


def test_rule_files_that_went_since_a_saved_run_are_lost(tmp_path):
    user, saved = User(tmp_path, "claude-2.1.358"), tmp_path / "before.json"
    user.has(".claude/CLAUDE.md", "Answer in the language of the question.\n@tone.md")
    user.has(".claude/tone.md", "Be dry and exact, and leave the jokes to the baker.")
    before = user.rehearse("--save", saved, *persona_setup(user))
    assert before["steps"][0]["anchors"]["tone.md"] == "whole"
    (user.project / "CLAUDE.md").unlink()
    first = user.rehearse("--against", saved, *LAUNCH)["steps"][0]
    assert first["result"] == "lost"
    assert first["anchors"] == {"appended prompt": "whole", "CLAUDE.md": "lost", "tone.md": "whole"}


def record_a_session(project, variables, command, data_dir):
    """Puts a real first turn into the store, as the agent wren's."""
    os.chdir(project)
    os.environ.update(variables)
    recording = launch.record(Plan(command=command, timeout=120), lambda step: None)
    settings = Settings(data_dir=data_dir)
    with Database.open(settings) as database:
        for asked, answer in recording.steps[0].calls:
            Auditor(database, settings).handle([replace(asked, agent="wren"), answer])


@pytest.mark.parametrize("option", ["--against", "--agent"])
def test_the_persona_or_every_rule_file_is_missed(tmp_path, option):
    user, saved, data_dir = User(tmp_path, "claude-2.1.358"), tmp_path / "before.json", tmp_path / "data"
    line = persona_setup(user)
    if option == "--against":
        user.rehearse("--save", saved, *line)
        held_to = "--against", saved
    else:
        isolated(record_a_session, user.project, user.variables, list(line[1:]), data_dir)
        held_to = "--agent", "wren", "--data-dir", data_dir
    assert steps_that(user.rehearse(*held_to, *line), "lost") == []
    bare = user.rehearse(*held_to, "--", "claude")["steps"][0]
    assert (bare["result"], bare["anchors"]) == ("lost", {"appended prompt": "lost", "CLAUDE.md": "whole"})
    (user.project / "CLAUDE.md").unlink()
    no_rules = user.rehearse(*held_to, *line)["steps"][0]
    assert (no_rules["result"], no_rules["anchors"]) == ("lost", {"appended prompt": "whole", "CLAUDE.md": "lost"})
