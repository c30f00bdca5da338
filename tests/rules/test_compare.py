import json

import pytest
from typer.testing import CliRunner

from anchorwatch.audit.pipeline import Auditor
from anchorwatch.cli.rules import app
from anchorwatch.core.settings import Settings
from anchorwatch.rules.compare import corrections, measure
from anchorwatch.rules.sessions import Event, Session
from support.traffic import Chat, claude_code

OLD = "- Keep every function short, and name it for what it gives."
NEW = f"{OLD}\n- Install packages with pnpm."


def opening(root, rules):
    reminder = (
        f"<system-reminder>\n# claudeMd\n"
        f"Contents of {root}/CLAUDE.md (project instructions, checked into the codebase):"
        f"\n\n{rules}\n# currentDate\nToday is Monday.\n</system-reminder>"
    )
    return [{"type": "text", "text": reminder}, {"type": "text", "text": "Add a date library."}]


def session(root, rules, name, reaction):
    chat = Chat(claude_code(own=f"Working directory: {root}"), session=name)
    return chat.say(opening(root, rules)).say(reaction)


@pytest.fixture
def run(database, tmp_path):
    def compared(chats, *flags):
        Auditor(database, Settings()).handle([event for chat in chats for event in chat.events])
        result = CliRunner().invoke(app, ["rules", "compare", str(tmp_path), "--data-dir", f"{tmp_path}/data", *flags])
        assert result.exit_code == 0, result.output
        return json.loads(result.stdout)["comparisons"] if "--json" in flags else result.stdout

    return compared


def test_versions_come_from_the_wire_and_a_clear_change_is_named(run, tmp_path):
    chats = [session(tmp_path, OLD, f"old{n}", "No, use pnpm.") for n in range(6)]
    changing = session(tmp_path, OLD, "both", "Go on.")
    changing.messages[0] = {"role": "user", "content": opening(tmp_path, NEW)}
    chats += [changing.say(), *(session(tmp_path, NEW, f"new{n}", "Thanks.") for n in range(5))]
    (found,) = run(chats, "--json", "--file", "./CLAUDE.md")
    assert (found["before"]["sessions"], found["after"]["sessions"], found["left_out"]) == (6, 5, 1)
    assert [each["name"] for each in found["measures"] if each["differs"]] == ["corrections"]
    assert "fewer corrections" in run([])


def test_too_little_to_tell(run, tmp_path):
    assert "no recorded session" in run([])
    assert "not recorded under two versions" in run([session(tmp_path, OLD, "a", "No, use pnpm.")])
    assert "Too little to tell: 1 session before and 1 after" in run([session(tmp_path, NEW, "b", "Thanks.")])
    assert "carried AGENTS.md" in run([], "--file", "AGENTS.md")


def test_one_long_session_is_no_difference_and_the_interval_is_students():
    found = measure("turns", [1, 2, 3, 4, 5], [1, 2, 3, 4, 500])
    assert not found.differs
    assert found.before.interval == pytest.approx((1.0368, 4.9632), abs=1e-4)


@pytest.mark.parametrize(
    ("text", "count"),
    [("No, use pnpm.", 1), ("You forgot the test", 1), ("不对，用 pnpm", 1), ("No problem", 0), ("Stop the server", 0)],
)
def test_corrections(text, count):
    events = [Event("person", "I told you about this yesterday."), Event("person", text)]
    assert corrections(Session("s", "store", 0, events, 0, [], 0)) == count
