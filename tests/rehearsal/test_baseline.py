"""A rehearsal is held to a saved run, and to the baseline of the agent that is named."""

import json
from xml.etree import ElementTree

import pytest

from anchorwatch.audit.pipeline import Auditor
from anchorwatch.core.settings import Settings
from anchorwatch.store.engine.database import Database
from support.cli import anchorwatch
from support.real import write
from support.rehearsing import BOT_LINE, bot, steps_that
from support.traffic import WREN, Chat

pytestmark = pytest.mark.slow

OTTO = "You are Otto, a translator. Put whatever comes in into French, and mark each doubtful word with a star."
# As release 031a937 wrote it, with fewer steps.
SAVED = {
    "harness": "generic",
    "version": "",
    "model": "m",
    "steps": [{"name": "first", "result": "kept", "findings": [], "reason": "", "anchors": {}}],
    "isolated": True,
    "refused": [],
    "notes": [],
    "prompt": {
        "parts": [
            {"name": "identity sentence", "owner": "operator", "slot": "general:identity", "text": "You are Wren."}
        ],
        "tools": [],
        "tokens": {"operator": 4, "harness": 0, "tools": 0},
    },
}


@pytest.fixture(autouse=True)
def persona(tmp_path, monkeypatch):
    folder = write(tmp_path / "home/bakery/bot.py", bot()).parent
    monkeypatch.chdir(folder)
    monkeypatch.setenv("HOME", str(folder.parent))
    for name in ("ANTHROPIC_BASE_URL", "XDG_CONFIG_HOME", "CLAUDE_CONFIG_DIR", "CODEX_HOME"):
        monkeypatch.delenv(name, raising=False)
    return write(folder / "persona.md", WREN)


@pytest.fixture
def command(tmp_path):
    return lambda name, *arguments: anchorwatch(name, "--data-dir", tmp_path / "data", *arguments)


@pytest.fixture
def record(tmp_path):
    def audit(*chats):
        settings = Settings.checked(data_dir=tmp_path / "data")
        with Database.open(settings) as database:
            Auditor(database, settings).handle(event for chat in chats for event in chat.events)

    return audit


def test_a_persona_that_went_since_the_saved_run_is_lost_until_it_is_saved_anew(persona, command, tmp_path):
    saved, junit = tmp_path / "before.json", tmp_path / "junit.xml"
    assert command("rehearse", "--save", saved, *BOT_LINE).returncode == 0
    before = saved.read_bytes()
    persona.unlink()
    done = command("rehearse", "--against", saved, "--save", saved, "--junit", junit, *BOT_LINE)
    assert (done.returncode, saved.read_bytes()) == (1, before)
    assert 'Text that was in the saved run is lost from the first turn on: persona "Wren"' in done.stdout
    assert len(ElementTree.parse(junit).findall(".//failure")) == 3


def test_a_run_that_the_last_release_saved_is_read(persona, command, tmp_path):
    saved = write(tmp_path / "before.json", SAVED)
    assert command("rehearse", "--against", saved, *BOT_LINE).returncode == 0
    persona.write_text("You are a helpful assistant.")
    done = command("rehearse", "--json", "--against", saved, *BOT_LINE)
    assert (done.returncode, steps_that(json.loads(done.stdout), "lost")) == (1, ["first", "resume", "clear"])


def test_a_named_agent_is_held_to_its_text_until_the_loss_is_accepted(persona, command, record):
    record(Chat(WREN, agent="wren").say().say())
    assert command("rehearse", "--agent", "wren", *BOT_LINE).returncode == 0
    persona.unlink()
    done = command("rehearse", "--agent", "wren", *BOT_LINE)
    assert (done.returncode, "the baseline of agent wren is lost" in done.stdout) == (1, True)

    persona.write_text(OTTO)
    record(Chat(OTTO, agent="wren").say())
    assert command("rehearse", "--agent", "wren", *BOT_LINE).returncode == 1
    [finding] = json.loads(command("findings", "--json").stdout)
    assert command("accept", finding["id"]).returncode == 0
    record(Chat(OTTO, agent="wren").say())
    assert command("rehearse", "--agent", "wren", *BOT_LINE).returncode == 0


def test_a_recorded_session_without_the_text_is_no_new_baseline(persona, command, record):
    record(Chat(WREN, agent="wren").say().say(), Chat(None, agent="wren").say())
    persona.unlink()
    assert command("rehearse", "--agent", "wren", *BOT_LINE).returncode == 1


def test_a_section_that_only_one_session_had_is_not_asked_for(command, record):
    record(Chat(WREN, agent="wren").say(), Chat(f"{WREN}\n\n# Boat\nIt is a yawl of 1931.", agent="wren").say())
    assert command("rehearse", "--agent", "wren", *BOT_LINE).returncode == 0


def test_a_mistyped_name_is_refused(command, record):
    record(Chat(WREN, agent="wren").say())
    done = command("rehearse", "--agent", "wern", *BOT_LINE)
    assert (done.returncode, "there is no agent 'wern'" in done.stderr) == (2, True)


def test_an_agent_of_which_nothing_is_known_is_no_pass(command, tmp_path):
    done = command("rehearse", "--agent", "wren", *BOT_LINE)
    assert (done.returncode, "agent wren has no baseline, pin or declared anchor" in done.stderr) == (2, True)
    assert not list(tmp_path.rglob("*.db"))


def test_a_mistyped_store_is_refused_and_not_made(command, tmp_path):
    done = command("rehearse", "--database", f"sqlite:///{tmp_path}/typo.db", *BOT_LINE)
    assert (done.returncode, "--database" in done.stderr, (tmp_path / "typo.db").exists()) == (2, True, False)


def test_a_line_that_sends_no_text_of_the_users_is_no_pass(persona, command):
    persona.unlink()
    done = command("rehearse", *BOT_LINE)
    assert (done.returncode, "no call held any text of yours" in done.stderr) == (2, True)


def test_a_step_that_the_saved_run_played_must_be_played_again(command, tmp_path):
    saved = write(tmp_path / "before.json", SAVED | {"steps": [{"name": "compact", "result": "kept"}]})
    done = command("rehearse", "--against", saved, *BOT_LINE)
    assert (done.returncode, "the step compact was played in the saved run" in done.stderr) == (2, True)
