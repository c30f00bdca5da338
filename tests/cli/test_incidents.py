"""What `status` and `doctor` say of open incidents, the guard and webhooks."""

import json
import sqlite3
from contextlib import closing

import pytest

from anchorwatch.audit.pipeline import Auditor
from anchorwatch.core.settings import Settings
from anchorwatch.runtime.instance import Instance
from anchorwatch.runtime.status import guard_state, webhook_state
from support.browser import incident
from support.chat import Clock, StandIn
from support.cli import anchorwatch
from support.serving import serving
from support.traffic import OTTO, Chat, claude_code


@pytest.fixture
def folder(database, tmp_path):
    """Two sessions of the agent "porter" have lost their persona, and "clerk" is healthy."""
    auditor = Auditor(database, Settings())
    first, second = (incident(session=name, agent="porter") for name in ("one", "two"))
    for chat in (first, second, Chat(claude_code(OTTO), session="three", agent="clerk").say()):
        auditor.handle(chat.events)
    return tmp_path / "data"


def test_a_stopped_service_still_names_the_agent_in_trouble(folder):
    status, doctor = (anchorwatch(command, "--data-dir", folder).stdout for command in ("status", "doctor"))
    for text in (status, doctor):
        assert "porter: anchor_lost (critical, 2 findings) since 2026-05-2" in text
        assert "2 open" in text and "clerk" not in text
    assert "--append-system-prompt" in doctor


def test_a_running_service_is_asked_and_says_what_is_on(folder, database, tmp_path):
    elsewhere = tmp_path / "elsewhere"
    with StandIn("json", Clock()) as receiver:
        flags = "--database", f"sqlite:///{database.file}", "--guard", "restore", "--webhook", receiver.url
        with serving(elsewhere, *flags):
            text = anchorwatch("status", "--data-dir", elsewhere).stdout
            facts = anchorwatch("status", "--json", "--data-dir", elsewhere).stdout
            doctor = anchorwatch("doctor", "--json", "--data-dir", elsewhere).stdout
    for line in ("Guard      on (restore)", "Webhooks   on (json)", "porter: anchor_lost"):
        assert line in text
    assert [(one["agent"], one["count"]) for one in json.loads(facts)["incidents"]] == [("porter", 2)]
    statuses = {check["name"]: check["status"] for check in json.loads(doctor)["checks"]}
    assert [statuses[name] for name in ("guard", "webhooks", "incident")] == ["ok", "ok", "note"]
    assert receiver.url not in text + facts + doctor


@pytest.mark.parametrize(
    ("settings", "guard"),
    [({}, "off"), ({"guard": ["loops"], "guard_dry_run": True}, "in a dry run (loops), so it changes no call")],
)
def test_what_is_off_is_said_to_be(settings, guard):
    instance = Instance.of(Settings.checked(**settings))
    assert (guard_state(instance), webhook_state(instance)) == (guard, "off, so nobody is alerted")


def test_a_name_cannot_steer_the_terminal(folder, database):
    Auditor(database, Settings()).handle(incident(session="four", agent="night\u202eporter").events)
    assert "night\ufffdporter: anchor_lost" in anchorwatch("status", "--data-dir", folder).stdout


def test_no_store_is_made(tmp_path):
    assert "none open" in anchorwatch("status", "--data-dir", tmp_path).stdout
    assert "unknown" in anchorwatch("status", "--data-dir", tmp_path, "--database", f"sqlite:///{tmp_path}/a.db").stdout
    assert list(tmp_path.glob("*.db")) == []


def test_an_earlier_store_is_not_migrated_and_gives_no_all_clear(folder, database):
    with closing(sqlite3.connect(database.file, autocommit=True)) as store:
        store.execute("UPDATE alembic_version SET version_num = '0001'")
        done = anchorwatch("status", "--json", "--data-dir", folder)
        assert store.execute("SELECT version_num FROM alembic_version").fetchall() == [("0001",)]
    assert (done.returncode, json.loads(done.stdout)["incidents"]) == (0, None)
