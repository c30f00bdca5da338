"""Retention, deletion and backup, on real SQLite files."""

import itertools
import random
import sqlite3
import threading
from contextlib import closing, suppress

import pytest
from sqlalchemy import func, select

from anchorwatch.audit.pipeline import Auditor
from anchorwatch.core.settings import Settings
from anchorwatch.store import tables
from anchorwatch.store.decided import decisions
from anchorwatch.store.derived import prompts
from anchorwatch.store.engine import spells
from anchorwatch.store.engine.database import Database
from anchorwatch.store.evidence import exchanges, pieces
from anchorwatch.store.reading import comparison
from anchorwatch.store.upkeep import deletion, retention
from anchorwatch.store.upkeep.backup import back_up
from support.browser import dashboard, incident
from support.cli import anchorwatch
from support.serving import eventually, serving
from support.traffic import OTTO, WREN, Audited, Chat, claude_code, exchange

pytestmark = pytest.mark.both_databases

DAY = retention.DAY
SECRET = "zanzibarquokka"


def record(database, *chats):
    for chat in chats:
        Auditor(database, Settings()).handle(getattr(chat, "events", chat))


def talk(chat, turns):
    for _ in range(turns):
        chat.say()
    return chat


def prune_before(database, event, *, idle=0, **more):
    """Prune by age, with the limit just before this event, `idle` days after the limit."""
    days = idle + 1
    return retention.prune(database, Settings.checked(retention_days=days), now=event.time - 0.1 + days * DAY, **more)


def prune_all(database, chat, *, idle=0):
    return retention.prune(database, Settings.checked(retention_days=0.5), now=chat.events[-1].time + (idle + 1) * DAY)


def numbers(database):
    return [turn.number for turn in Audited(database).turns]


def files_with(folder, text):
    return [path.name for path in folder.rglob("*") if path.is_file() and text.encode() in path.read_bytes()]


def packed_with(database, text):
    """Pieces are compressed, so a search of the files alone would miss them."""
    with database.read() as connection:
        stored = connection.scalars(select(tables.pieces.c.data)).all()
    return [data for data in stored if text.encode() in pieces.unpack(data)]


def assert_intact(database, *chats):
    sent = {event.id: event.body for chat in chats for event in chat.events[::2]}
    found = Audited(database)
    assert found.counts["recorded"] == len(found.turns) and found.counts["unparsed"] == 0
    with database.read() as connection:
        for turn in found.turns:
            assert exchanges.load(connection, turn.id)[0].body == sent[turn.id]
            assert prompts.load(connection, turn.prompt)


def assert_reanalysis_changes_nothing(database):
    before = Audited(database)
    Auditor(database, Settings()).reanalyze()
    after = Audited(database)
    assert (after.findings, after.sessions, after.counts) == (before.findings, before.sessions, before.counts)
    assert [(t.id, t.number, t.state) for t in after.turns] == [(t.id, t.number, t.state) for t in before.turns]


def cli(folder, *arguments):
    return anchorwatch(*arguments, "--data-dir", folder)


def test_deleting_the_only_session_leaves_no_row(database):
    record(database, talk(incident(), 3))
    [session] = Audited(database).sessions
    with database.write() as connection:
        deletion.delete_session(connection, session["id"])
        left = [t.name for t in tables.metadata.sorted_tables if connection.scalar(select(func.count()).select_from(t))]
    assert left == ["counters"]


def test_a_sweep_keeps_runs_within_runs(database):
    chat = Chat(WREN)
    chat.messages = [{"role": ("user", "assistant")[at % 2], "content": f"Line {at}"} for at in range(600)]
    record(database, chat.say())
    retention.prune(database, Settings())
    assert_intact(database, chat)


def test_nothing_goes_by_default_or_in_a_dry_run(database):
    record(database, chat := talk(Chat(claude_code(WREN)), 6))
    assert retention.prune(database, Settings()).exchanges == 0
    dry = prune_before(database, chat.events[6], dry_run=True)
    assert numbers(database) == [1, 2, 3, 4, 5, 6]
    assert_intact(database, chat)
    assert dry.exchanges == prune_before(database, chat.events[6]).exchanges == 3
    assert numbers(database) == [4, 5, 6]


def test_old_turns_of_a_live_session_leave_with_their_words(database, tmp_path):
    chat = Chat(claude_code(WREN), session="endless").say(f"Remember {SECRET}.", f"I have {SECRET}.").say()
    chat.messages = chat.messages[2:]
    record(database, talk(chat, 3).say("Is the slipway free on Thursday?"))
    assert files_with(tmp_path, SECRET)
    prune_before(database, chat.events[4])
    assert not files_with(tmp_path, SECRET) and not packed_with(database, SECRET)
    with database.read() as connection:
        assert {b"thursday", b"boatyard"} <= set(connection.scalars(select(tables.words.c.word)))


@pytest.mark.parametrize("session", ["with-id", None])
def test_an_idle_thread_keeps_its_baseline(database, session):
    record(database, chat := talk(Chat(claude_code(WREN), session=session), 8))
    prune_all(database, chat, idle=3)
    assert numbers(database) == [7, 8]
    record(database, chat.say(system=claude_code()).events[-2:])
    assert Audited(database).alerts == [("anchor_lost", 9)]
    assert_reanalysis_changes_nothing(database)


def test_a_dead_session_goes_whole_with_its_resolved_findings(database):
    chat = incident().say(system=claude_code(WREN))
    record(database, chat, exchange(b"not JSON"))
    pruned = prune_all(database, chat, idle=30)
    found = Audited(database)
    assert (pruned.exchanges, pruned.sessions, pruned.findings) == (6, 1, 2)
    assert (found.sessions, found.findings, sum(found.counts.values())) == ([], [], 0)


def test_an_open_incident_keeps_its_evidence_and_can_still_close(database):
    chat = talk(talk(Chat(claude_code(WREN), session="endless"), 5).say(system=claude_code()), 10)
    record(database, chat)
    prune_before(database, chat.events[-6])
    assert numbers(database) == [5, 6, 14, 15, 16]
    assert_intact(database, chat)
    assert_reanalysis_changes_nothing(database)
    prune_all(database, chat, idle=365)
    assert numbers(database) == [5, 6, 16]
    record(database, chat.say(system=claude_code(WREN)).events[-2:])
    found = Audited(database)
    assert (found.kinds, found.states) == (["anchor_lost", "anchor_restored"], ["anchored"])
    assert found.findings[0]["resolved"]
    assert_reanalysis_changes_nothing(database)


def test_an_acceptance_outlives_the_turns_around_it(database):
    record(database, chat := talk(incident(), 4))
    with database.write() as connection:
        decisions.accept(connection, Audited(database).findings[0])
        connection.execute(tables.findings.update().values(resolved=chat.events[-1].time))
    prune_all(database, chat)
    record(database, chat.say().events[-2:])
    assert Audited(database).states == ["plain"]


def test_late_and_repeated_events_leave_a_pruned_session_sound(database):
    record(database, chat := talk(Chat(claude_code(WREN), session="endless"), 6))
    prune_before(database, chat.events[6])
    talk(chat, 2).say(system=claude_code())
    record(database, chat.events[14:], chat.events[6:14])
    found = Audited(database)
    assert (numbers(database), found.alerts) == ([4, 5, 6, 7, 8, 9], [("anchor_lost", 9)])


def test_a_chain_is_kept_while_a_thread_inherits_from_it(database):
    def link(number, **body):
        reply = {"id": f"r{number}", "output": [{"type": "message", "role": "assistant", "content": "Aye."}]}
        body = {"input": f"Question {number}", "previous_response_id": f"r{number - 1}"} | body
        return exchange(body, reply, url="https://api.example.org/v1/responses")

    opening = [{"role": "developer", "content": WREN}, {"role": "user", "content": "Hi"}]
    events = link(1, input=opening, previous_response_id=None) + [e for n in range(2, 7) for e in link(n)]
    record(database, events)
    assert prune_before(database, events[-2]).spared == 5
    record(database, link(7))
    assert Audited(database).turns[-1].chars == len(WREN)
    assert prune_before(database, exchange({})[0], idle=30).exchanges == 7


@pytest.mark.slow
def test_every_page_works_when_early_turns_are_gone(tmp_path):
    lost = talk(talk(Chat(claude_code(WREN), session="lost"), 3).say(system=claude_code()), 90)
    healthy = talk(Chat(claude_code(OTTO), session="healthy"), 5)
    with dashboard(tmp_path) as site, Database.open(Settings(data_dir=tmp_path)) as database:
        site.record(lost, healthy)
        prune_all(database, healthy)
        found = Audited(database)
        assert [turn.number for turn in found.turns] == [3, 4, 93, 94, 4, 5]
        pages = ["/", *(f"/turns/{turn.id}{raw}" for turn in found.turns for raw in ("", "/raw"))]
        views = ["", "?until=1", "?until=4", "?until=90", "/diff", "/diff?to=4"]
        pages += [f"/sessions/{session['id']}{view}" for session in found.sessions for view in views]
        assert [page for page in pages if site.client.get(page).status_code != 200] == []
        gone = site.client.get(f"/sessions/{found.sessions[0]['id']}/diff?from=2")
        assert gone.status_code == 404 and "deleted by retention" in gone.text
        with database.read() as connection:
            compared = comparison.compare_turns(connection, found.sessions[0], None, None)
        assert (compared.before.number, compared.after.number) == (3, 4)
        assert_reanalysis_changes_nothing(database)


@pytest.mark.slow
def test_the_oldest_go_until_the_store_fits(database, tmp_path):
    noise = random.Random(1)
    chats = [Chat(claude_code(WREN), session=f"s{n}").say(noise.randbytes(50_000).hex()) for n in range(40)]
    record(database, *chats)
    pruned = retention.prune(database, Settings.checked(retention_mb=1))
    left = [turn.id for turn in Audited(database).turns]
    assert 8 < len(left) < 20 and left == [chat.events[0].id for chat in chats[-len(left) :]]
    assert pruned.size_before > 2_000_000
    assert sum(path.stat().st_size for path in (tmp_path / "data").glob("anchorwatch.db*")) <= 2**20
    assert_intact(database, *chats)


@pytest.mark.slow
def test_the_running_auditor_applies_the_settings(database, tmp_path):
    record(database, talk(Chat(claude_code(WREN)), 3))
    (tmp_path / "config.toml").write_text("retention_days = 30")
    with serving(tmp_path / "data", "--config", tmp_path / "config.toml"):
        eventually(lambda: not numbers(database), "the old turns to go")
    assert numbers(database) == []


def test_the_prune_command(database, tmp_path):
    record(database, talk(Chat(claude_code(WREN)), 3))
    folder = tmp_path / "data"
    assert "Would delete 3 exchanges" in cli(folder, "prune", "--retention-days", 1, "--dry-run").stdout
    assert cli(folder, "prune", "--retention-days", 0).returncode == 2
    assert "Deleted 3 exchanges, 1 whole session" in cli(folder, "prune", "--retention-days", 1).stdout


def test_a_backup_made_during_writes_is_consistent(database, tmp_path):
    chat = talk(incident(), 30)
    record(database, chat.events[:8])
    writer = threading.Thread(target=record, args=(database, *([event] for event in chat.events[8:])))
    writer.start()
    back_up(database, copy := tmp_path / "copy.db")
    writer.join()
    assert copy.stat().st_mode & 0o777 == 0o600
    with closing(sqlite3.connect(copy)) as raw:
        assert raw.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
    with Database.open(Settings.checked(database=f"sqlite:///{copy}")) as restored:
        assert Audited(restored).alerts == [("anchor_lost", 4)]
        assert_intact(restored, chat)


def test_the_backup_command_overwrites_nothing(database, tmp_path):
    folder, copy = tmp_path / "data", tmp_path / "copy.db"
    assert cli(folder, "backup", copy).returncode == 0
    for source, target, complaint in [
        (folder, copy, "already there"),
        (folder, tmp_path / "absent" / "copy.db", "cannot back up"),
        (tmp_path / "mistyped", tmp_path / "other.db", "no store"),
    ]:
        refused = cli(source, "backup", target)
        assert refused.returncode == 2 and complaint in refused.stderr


def prune_beside(database, monkeypatch, days, interruption):
    """Prunes in spells of one step, and calls `interruption` with the number of each pause."""
    monkeypatch.setattr(spells, "SPELL", -1)
    pauses = itertools.count()
    return retention.prune_gently(database, Settings.checked(retention_days=days), lambda: interruption(next(pauses)))


@pytest.mark.slow
def test_a_call_between_any_two_spells_keeps_the_pieces_that_it_shares(database, monkeypatch):
    late = []

    def same_words_again(pause):
        if pause == moment:
            late.append(Chat(claude_code(persona), session=f"new{moment}").say(f"Only {moment} says this."))
            for event in late[-1].events:
                event.time += 1e9
            record(database, late[-1])

    for moment in itertools.count():
        persona = f"You are Wren, who keeps diary {moment}."
        record(database, Chat(claude_code(persona), session=f"old{moment}").say(f"Only {moment} says this."))
        assert prune_beside(database, monkeypatch, 1, same_words_again).exchanges == 1
        assert_intact(database, *late)
        if len(late) == moment:
            break
    assert moment > 5


def test_a_run_that_is_cut_short_leaves_a_sound_store(database, monkeypatch):
    def stop(pause):
        if pause == moment:
            raise SystemExit

    for moment in range(8):
        record(database, chat := talk(Chat(claude_code(WREN), session=f"s{moment}").say(SECRET), 2))
        with suppress(SystemExit):
            prune_beside(database, monkeypatch, 1, stop)
        assert_intact(database, chat)
        retention.prune(database, Settings.checked(retention_days=1))
        assert (Audited(database).sessions, packed_with(database, SECRET)) == ([], [])
