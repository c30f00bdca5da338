"""What a release stored opens whole in every later one."""

import csv
import gzip
import json
import sqlite3
from contextlib import closing
from hashlib import sha256

import httpx
import pytest
from msgspec.structs import replace

from anchorwatch.alerts.delivery import Sender
from anchorwatch.audit.intake.drain import Drain
from anchorwatch.audit.pipeline import Auditor
from anchorwatch.core.processes.datadir import DataDir
from anchorwatch.core.processes.spool import Spool
from anchorwatch.core.settings import Settings, Webhook
from anchorwatch.store.derived import staleness
from anchorwatch.store.engine.database import Database
from anchorwatch.store.evidence import exchanges
from anchorwatch.store.sending import deliveries
from anchorwatch.store.upkeep import deletion
from support.released import RELEASES, STORES, row_counts, unpack
from support.traffic import WREN, Audited, Chat, claude_code

# Release 031a937 put these down to the operator, with no evidence. Each has an id in SQLite and one in PostgreSQL.
CORRECTED_CAUSES = {
    **dict.fromkeys(["f4b2f0386ffb", "59971dc358fc"], "unknown"),  # A new session began without its flag.
    **dict.fromkeys(["5f52d1a6262e", "245615757009"], "harness"),  # A resume dropped the flag's text.
    **dict.fromkeys(["90775a499182", "1d229c326fed"], "harness"),
    **dict.fromkeys(["1560c2fd2450", "1145ba878e7e"], "unknown"),  # The text came back.
}


@pytest.fixture(params=RELEASES)
def release(request):
    return request.param


@pytest.fixture(params=["sqlite", pytest.param("postgresql", marks=pytest.mark.external)])
def old(request, release, tmp_path):
    url = request.getfixturevalue("postgres").new_database() if request.param == "postgresql" else None
    return unpack(release, tmp_path / "data", url)


def assert_kept(old_items, new_items):
    """Fields may have been added since."""
    assert len(new_items) == len(old_items)
    for old_item, new_item in zip(old_items, new_items, strict=True):
        assert {name: new_item.get(name, "gone") for name in old_item} == old_item


def assert_findings_kept(old_findings, new_findings):
    """The anchors of one that is still open may have gained fields too."""
    for old_finding, new_finding in zip(old_findings, new_findings, strict=True):
        anchors = old_finding["evidence"].get("anchors", [])
        assert_kept(anchors, new_finding["evidence"].get("anchors", []))
        if anchors:
            new_finding["evidence"]["anchors"] = anchors
            new_finding["evidence"].pop("shown", None)
    assert_kept(old_findings, new_findings)


def with_corrected_causes(revisions):
    return [revision | {"cause": CORRECTED_CAUSES.get(revision["id"], revision["cause"])} for revision in revisions]


def exported(old, name):
    path = old.settings.data_dir.parent / name
    old.run("export", "--raw", "--output", path)
    with open(path, encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file)) if name.endswith(".csv") else [json.loads(line) for line in file]


def is_unmarked(column, value):
    return (column, value) in (("token_leak", "False"), ("signatures", ""))


def digest(content):
    return sha256(content["text"].encode()).hexdigest()


def bodies(log):
    return [digest(half) for entry in log for half in (entry["request"]["postData"], entry["response"]["content"])]


def assert_whole(old):
    expected = old.expected
    rows = row_counts(old.settings)
    assert [table for table, count in expected["rows"].items() if rows[table] < count] == []
    assert_kept(expected["sessions"], old.run("sessions", "--json"))
    assert_findings_kept(expected["findings"], old.run("findings", "--json"))
    if "agents" in expected:
        assert_kept(expected["agents"], old.run("agents", "--json"))
        for agent, revisions in expected["revisions"].items():
            assert_kept(with_corrected_causes(revisions), old.run("history", agent, "--json"))
    assert_kept(expected["alerts"], old.run("alerts", "log", "--json"))
    assert_kept(expected["mutes"], old.run("mute", "--json"))
    # Today's rules may see a leak on more turns of one finding, so only those that were marked must still be.
    turns = [
        {name: value for name, value in turn.items() if not is_unmarked(name, value)} for turn in expected["turns"]
    ]
    assert_kept(turns, exported(old, "turns.csv"))
    log = exported(old, "log.jsonl")
    assert bodies(log) == expected["bodies"][:-2]  # The last call is still in the spool.
    assert digest(log[-1]["_anchorwatch"]["guarded_body"]) == expected["guarded_body"]


def drain_spool(old):
    with Database.open(old.settings) as database:
        return Drain(Spool(DataDir(old.settings.data_dir)), database, Auditor(database, old.settings)).batch()


def test_everything_is_there(old):
    assert_whole(old)


@pytest.mark.slow
def test_the_call_in_the_spool_joins_its_session_and_ends_the_loss(old):
    (loss,) = [finding for finding in old.expected["findings"] if finding["acknowledged"]]
    assert drain_spool(old) == 2
    assert bodies(exported(old, "log.jsonl")) == old.expected["bodies"]
    newest = old.run("sessions", "--json")[0]
    assert (newest["name"], newest["turns"], newest["state"]) == ("The boatyard", 3, "anchored")
    ended, restored = old.run("findings", "--session", "The boatyard", "--json")
    assert (ended["id"], bool(ended["resolved"]), restored["kind"]) == (loss["id"], True, "anchor_restored")


@pytest.mark.slow
def test_every_session_gets_an_agent_with_a_history_and_nobody_is_alerted(old):
    agents = old.run("agents", "--json")
    assert {session["agent_id"] for session in old.run("sessions", "--json")} == {agent["id"] for agent in agents}
    assert all(finding["agent_id"] for finding in old.run("findings", "--json") if finding["session"])
    assert any(len(old.run("history", agent["id"], "--json")) > 1 for agent in agents)
    assert len(old.run("alerts", "log", "--json")) == len(old.expected["alerts"])


def test_the_waiting_alert_is_delivered(old):
    received = []

    def receive(request):
        received.append((request.headers["webhook-id"], json.loads(request.content)["data"]["id"]))
        return httpx.Response(200)

    with Database.open(old.settings) as database, httpx.Client(transport=httpx.MockTransport(receive)) as client:
        sender = Sender(database, old.settings, Webhook(url=old.expected["webhook"]), clock=lambda: 4e9)
        while sender.send_next(client):
            pass
    assert received == [(alert["id"], alert["finding"]) for alert in old.expected["alerts"]]


@pytest.mark.slow
def test_a_reanalysis_keeps_findings_and_what_people_decided(old):
    def decided(findings):
        return [(f["id"], f["kind"], f["acknowledged"], f["accepted"], bool(f["resolved"])) for f in findings]

    def named(sessions):
        return [(session["id"], session["name"], session["state"]) for session in sessions]

    old.run("reanalyze")
    assert decided(old.run("findings", "--json")) == decided(old.expected["findings"])
    assert named(old.run("sessions", "--json")) == named(old.expected["sessions"])
    assert_kept(old.expected["alerts"], old.run("alerts", "log", "--json"))


@pytest.mark.parametrize("table", ["decisions", "exchanges", "links", "mutes", "names", "outbox", "pieces", "words"])
@pytest.mark.slow
def test_one_dropped_row_is_noticed(release, tmp_path, table):
    old = unpack(release, tmp_path / "data")
    with closing(sqlite3.connect(tmp_path / "data/anchorwatch.db")) as file, file:
        key = ", ".join(column[1] for column in file.execute(f"PRAGMA table_info({table})") if column[5])
        assert file.execute(f"DELETE FROM {table} WHERE ({key}) IN (SELECT {key} FROM {table} LIMIT 1)").rowcount == 1
    with pytest.raises(AssertionError):
        assert_whole(old)


def test_the_store_of_the_first_releases_demo(tmp_path):
    (tmp_path / "anchorwatch.db").write_bytes(gzip.decompress((STORES / "0.1.0/demo.db.gz").read_bytes()))
    expected = json.loads((STORES / "0.1.0/demo.json").read_text("utf-8"))
    with Database.open(Settings(data_dir=tmp_path)) as database:
        found = Audited(database)
        with database.read() as connection:
            stored = {name: exchanges.load(connection, name) for name in expected["bodies"]}
        Auditor(database, Settings()).reanalyze()
        again = Audited(database)
    digests = {name: [sha256(half.body).hexdigest() for half in pair] for name, pair in stored.items()}
    assert digests == expected["bodies"]
    assert_kept(expected["sessions"], found.sessions)
    assert_findings_kept(expected["findings"], found.findings)
    assert {finding["id"] for finding in again.findings} >= {finding["id"] for finding in expected["findings"]}
    assert any(finding["acknowledged"] for finding in again.findings)
    assert any(session["name"] for session in again.sessions)


def test_coming_over_takes_old_credentials_out_and_keeps_the_numbers_of_pruned_turns(database):
    chat = Chat(claude_code(WREN), session="s").say().say().say().say(system=claude_code()).say().say()
    Auditor(database, Settings()).handle(chat.events)
    secret = replace(chat.events[0], headers=[*chat.events[0].headers, ("authorization", "Bearer hunter2hunter2")])
    with database.write() as connection:
        exchanges.rewrite(connection, secret, chat.events[1])
        deletion.delete_exchanges(connection, [chat.events[2].id, chat.events[8].id])
        staleness.mark(connection, staleness.EVERYTHING, 0)
    before = Audited(database)
    Auditor(database, Settings.checked(webhook=[{"url": "http://127.0.0.1:9/"}]), alert=True).catch_up()
    after = Audited(database)
    assert (after.findings, [turn.number for turn in after.turns]) == (before.findings, [1, 3, 4, 6])
    with database.read() as connection:
        assert "hunter2" not in str(exchanges.load(connection, secret.id))
        assert deliveries.list_alerts(connection, []).items == []
