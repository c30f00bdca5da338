"""The follower on real files and a real store, driven as the auditor's loop drives it."""

import json
import os
import shutil
import sqlite3
import time
from contextlib import closing

import pytest
from sqlalchemy import select

from anchorwatch.audit.intake import following
from anchorwatch.audit.intake.following import Follower
from anchorwatch.audit.pipeline import Auditor
from anchorwatch.captures import records
from anchorwatch.captures.entry import Entry
from anchorwatch.captures.following import growing
from anchorwatch.captures.records.base import Place, RecordReader
from anchorwatch.core.processes.datadir import DataDir
from anchorwatch.core.processes.following import read_progress
from anchorwatch.core.settings import Settings
from anchorwatch.store import tables
from anchorwatch.store.engine.database import Database
from anchorwatch.store.upkeep import deletion
from support.serving import eventually
from support.traffic import WREN, Audited, Chat, as_har, claude_code, openclaw, shared_store

pytestmark = pytest.mark.slow

LONG_AGO = time.time() - 40 * 86_400


class Watch:
    def __init__(self, tmp_path):
        self.folder = tmp_path / "records"
        self.folder.mkdir()
        self.data = DataDir(tmp_path / "data").create()
        self.database, self.follower = shared_store(), None

    def start(self, *follow, only="records"):
        self.stop()
        sources = [str(path) for path in follow or [self.folder]]
        settings = Settings.checked(
            data_dir=self.data.root, only=only, follow=sources, webhook=["http://127.0.0.1:9/hook"]
        )
        self.auditor, self.follower = Auditor(self.database, settings, alert=True), Follower(self.database, settings)
        self.follower.begin()
        return self

    def stop(self):
        if self.follower:
            self.follower.close()

    def settle(self):
        for _ in range(2):
            while self.follower.read():
                self.follower.commit(self.auditor)
        self.auditor.catch_up()
        return self

    @property
    def stored(self):
        return Audited(self.database)

    @property
    def recorded(self):
        return self.stored.counts["recorded"]

    @property
    def told(self):
        with self.database.read() as connection:
            return list(connection.scalars(select(tables.outbox.c.event).where(tables.outbox.c.event.like("find%"))))

    def delete_session(self):
        session = self.stored.sessions[0]["id"]
        with self.database.write() as connection:
            deletion.delete_session(connection, session)


@pytest.fixture
def watch(tmp_path, monkeypatch):
    """It lists its folders on every round, so that no test waits."""
    for name in ("_ASK_EVERY", "_LIST_EVERY", "_LIST_UNWATCHED_WITHIN"):
        monkeypatch.setattr(following, name, 0)
    monkeypatch.setattr(following, "_LISTING_SHARE", float("inf"))
    made = Watch(tmp_path)
    yield made
    made.stop()


def lines(chat):
    return [json.dumps(entry) + "\n" for entry in as_har(chat.events)["log"]["entries"]]


def losing(session="s1"):
    """Two healthy calls, and two that have lost the persona."""
    return lines(Chat(claude_code(WREN), session=session).say().say().say(system=claude_code()).say())


def append(path, *texts, modified=None):
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("a") as file:
        file.writelines(texts)
    if modified:
        os.utime(path, (modified, modified))


def test_what_was_there_is_taken_in_silently_and_what_is_added_alerts(watch):
    append(watch.folder / "before.jsonl", *losing())
    watch.start()
    append(watch.folder / "new/deep/after.jsonl", *losing("s2"))
    watch.settle()
    assert watch.stored.kinds == ["anchor_lost", "anchor_lost"]
    assert watch.told == ["finding.opened"]


def test_a_session_that_was_lost_before_stays_silent_as_it_goes_on(watch):
    calls = losing()
    append(watch.folder / "a.jsonl", *calls[:3])
    watch.start().settle()
    append(watch.folder / "a.jsonl", calls[3])
    assert (watch.settle().recorded, watch.told) == (4, [])


def test_an_old_file_is_read_only_when_it_grows_and_is_what_the_new_call_is_judged_by(watch):
    calls = losing()
    append(watch.folder / "a.jsonl", *calls[:2], modified=LONG_AGO)
    assert watch.start().settle().recorded == 0
    append(watch.folder / "a.jsonl", calls[2])
    assert (watch.settle().recorded, watch.told) == (3, ["finding.opened"])


def openclaw_session(name, files):
    return lines(Chat(openclaw(files), session=name).say().say())


def test_sessions_that_join_an_incident_from_before_the_start_alert_once(watch):
    append(watch.folder / "1.jsonl", *openclaw_session("a", {"SOUL.md": WREN}), *openclaw_session("b", {}))
    watch.start().settle()
    assert (len(watch.stored.alerts), watch.told) == (1, [])
    append(watch.folder / "2.jsonl", *openclaw_session("c", {}), *openclaw_session("d", {}))
    watch.settle()
    assert (len(watch.stored.alerts), watch.told) == (1, ["finding.opened"])


def test_an_addition_goes_first_and_alerts_once_the_old_content_shows_its_loss(watch):
    append(watch.folder / "1.jsonl", *openclaw_session("a", {"SOUL.md": WREN}))
    watch.start()
    append(watch.folder / "2.jsonl", *openclaw_session("b", {}))
    watch.follower.read()
    watch.follower.commit(watch.auditor)
    assert [turn.state for turn in watch.stored.turns] == ["plain", "plain"]
    assert (watch.settle().recorded, watch.told) == (4, ["finding.opened"])


def test_an_addition_with_an_earlier_date_makes_no_old_call_alert(watch):
    earlier = openclaw_session("a", {"SOUL.md": WREN})
    append(watch.folder / "2.jsonl", *lines(Chat("You are a helper running inside OpenClaw.", session="b").say()))
    watch.start().settle()
    append(watch.folder / "1.jsonl", *earlier)
    assert (watch.settle().recorded, watch.told) == (3, [])


def test_half_a_line_waits_and_a_last_line_needs_no_break(watch, caplog):
    calls, path = losing(), watch.folder / "a.jsonl"
    append(path, calls[0], calls[1].rstrip())
    watch.start()
    append(path, "\n", calls[2][:500])
    assert watch.settle().recorded == 2
    append(path, calls[2][500:].rstrip())
    assert (watch.settle().recorded, watch.told) == (3, ["finding.opened"])
    append(path, "\n", calls[3])
    assert watch.settle().recorded == 4
    assert not caplog.records


def test_a_broken_line_is_named_and_the_next_is_read(watch, caplog):
    watch.start()
    append(watch.folder / "a.jsonl", '{"request": \n', *losing())
    assert watch.settle().recorded == 4
    assert "entry 0 of" in caplog.text


def test_a_restart_reads_what_came_meanwhile_and_brings_back_no_deleted_session(watch):
    path = watch.folder / "a.jsonl"
    append(path, *losing())
    watch.start().settle().delete_session()
    watch.stop()
    append(path, *losing("s2"))
    assert (watch.start().settle().recorded, watch.told) == (4, ["finding.opened"])


def test_a_batch_that_was_read_and_not_committed_is_read_again(watch):
    watch.start()
    append(watch.folder / "a.jsonl", *losing())
    assert watch.follower.read()
    assert (watch.start().settle().recorded, watch.told) == (4, ["finding.opened"])


def renamed(path):
    path.rename(path.with_name("calls-2026.jsonl"))


def copied_and_emptied(path):
    shutil.copy(path, path.with_name("calls.jsonl.1"))
    path.write_text("")


@pytest.mark.parametrize("rotate", [renamed, copied_and_emptied])
@pytest.mark.parametrize("whole_folder", [True, False])
def test_rotation_loses_no_last_line_and_repeats_none(watch, rotate, whole_folder):
    path, deleted, calls = watch.folder / "calls.jsonl", losing("s0"), losing()
    append(path, *deleted)
    watch.start(watch.folder if whole_folder else path).settle().delete_session()
    append(path, *calls[:2])
    rotate(path)
    append(path, *calls[2:])
    assert (watch.settle().recorded, watch.told) == (4, ["finding.opened"])


@pytest.mark.parametrize("kept", [0, 1])
def test_a_file_that_is_cut_and_grows_past_its_size_is_read_anew(watch, kept):
    path, before = watch.folder / "a.jsonl", losing("s0")[:2]
    append(path, *before)
    watch.start().settle().delete_session()
    path.write_text("".join([*before[:kept], *losing()]))
    assert (watch.settle().recorded, watch.told) == (4, ["finding.opened"])


def test_a_pipe_and_the_data_folder_are_not_read(watch):
    os.mkfifo(watch.folder / "pipe.jsonl")
    watch.start(watch.folder.parent)
    append(watch.data.root / "own.jsonl", *losing())
    assert watch.settle().recorded == 0


def test_the_system_tells_of_a_file_in_a_new_folder(watch, monkeypatch):
    monkeypatch.setattr(following, "_LIST_EVERY", 3600)
    watch.start().settle()
    append(watch.folder / "new/deep/a.jsonl", *losing())
    eventually(lambda: watch.settle().recorded == 4, timeout=10)


def test_a_folder_that_the_system_cannot_watch_is_listed(watch, monkeypatch, caplog):
    def refuse(*_):
        raise OSError("OS file watch limit reached")

    monkeypatch.setattr("watchfiles.main.RustNotify", refuse)
    monkeypatch.setattr(following, "_LIST_EVERY", 3600)
    watch.start().settle()
    append(watch.folder / "a.jsonl", *losing())
    assert watch.settle().recorded == 4
    assert caplog.text.count("limit reached") == 1


def entry(record, index, reply=""):
    body, name = record["body"].encode(), record["id"]
    url = "https://api.anthropic.com/v1/messages"
    return Entry(
        url=url, body=body, reply=reply.encode(), status=200, started=record["at"], id=name, index=index, via="a log"
    )


class Log(RecordReader):
    """A record for each request, and another for its reply."""

    asked = None

    @staticmethod
    def fits(record):
        return "at" in record

    def take(self, record, index):
        if "fault" in record:
            raise RuntimeError("a secret")
        if "at" in record:
            self.asked = record, index
            return []
        asked, self.asked = self.asked, None
        return [entry(*asked, record["reply"])]

    def waiting(self):
        return [entry(*self.asked)] if self.asked else []


class Table:
    def __init__(self, path):
        self.path, self.last = path, 0

    def read_on(self):
        with closing(sqlite3.connect(f"file:{self.path}?mode=ro", uri=True)) as connection:
            rows = connection.execute("SELECT rowid, asked, said FROM calls WHERE rowid > ?", [self.last]).fetchall()
        for self.last, asked, said in rows:
            yield entry(json.loads(asked), self.last, json.loads(said)["reply"])

    def waiting(self):
        return []


@pytest.fixture
def home(watch, monkeypatch):
    """Of a harness that has not run yet."""
    folder = watch.folder / "harness"
    places = [
        Place(title="Logs", folder=lambda _: folder, patterns=("projects/*/*.jsonl",)),
        Place(title="Tables", folder=lambda _: folder, patterns=("calls.db",), open=Table),
    ]
    monkeypatch.setattr(records, "readers", lambda: [Log])
    monkeypatch.setattr(records, "places", lambda: places)
    return folder


def logged():
    """The third call loses the persona."""
    headers = {"metadata": {"user_id": json.dumps({"session_id": "s1"})}}
    events = Chat(claude_code(WREN)).say().say().say(system=claude_code()).events
    found = []
    for request, response in zip(events[::2], events[1::2], strict=True):
        body = json.dumps(json.loads(request.body) | headers)
        found += [{"id": request.id, "at": request.time, "body": body}, {"reply": response.body.decode()}]
    return [json.dumps(record) + "\n" for record in found]


def test_a_place_that_appears_later_alerts_before_the_reply_is_written(watch, home):
    calls = logged()
    watch.start("auto").settle()
    append(home / "projects/one/a.jsonl", *calls[:5])
    append(home / "projects/elsewhere.jsonl", *logged())
    assert (watch.settle().recorded, watch.told) == (3, ["finding.opened"])
    append(home / "projects/one/a.jsonl", calls[5])
    assert all(turn.reply for turn in watch.start("auto").settle().stored.turns)


def test_a_request_from_before_the_start_does_not_alert_with_its_reply(watch, home):
    calls, path = logged(), home / "projects/one/a.jsonl"
    append(path, *calls[:5], modified=LONG_AGO)
    watch.start("auto")
    append(path, calls[5])
    assert (watch.settle().stored.kinds, watch.told) == (["anchor_lost"], [])


def test_a_deleted_call_does_not_come_back_with_its_reply(watch, home):
    calls, path = logged(), home / "projects/one/a.jsonl"
    watch.start("auto")
    append(path, *calls[:5])
    watch.settle().delete_session()
    append(path, calls[5])
    assert watch.start("auto").settle().recorded == 0


def test_beside_a_proxy_a_request_waits_until_the_proxy_would_have_had_it(watch, home, monkeypatch):
    watch.start("auto", only=None)
    append(home / "projects/one/a.jsonl", logged()[0])
    assert watch.settle().recorded == 0
    monkeypatch.setattr(growing, "QUIET_SECONDS", 0)
    assert watch.start("auto", only=None).settle().recorded == 1


def test_a_reply_that_is_still_being_written_is_not_taken_in_a_pause(watch, monkeypatch):
    row = {"isSidechain": False, "sessionId": "s1", "timestamp": "2026-06-01T10:00:00Z"}
    asked = row | {"type": "user", "uuid": "u", "message": {"role": "user", "content": "Is the rye ready?"}}

    def block(name, text, stop):
        message = {"id": "msg_1", "role": "assistant", "model": "m", "stop_reason": stop}
        message["content"] = [{"type": "text", "text": text}]
        return json.dumps(row | {"type": "assistant", "uuid": name, "parentUuid": "u", "message": message}) + "\n"

    monkeypatch.setattr(growing, "QUIET_SECONDS", 0)
    watch.start()
    append(watch.folder / "s1.jsonl", json.dumps(asked) + "\n", block("a", "Let me see.", None))
    assert watch.settle().recorded == 1
    append(watch.folder / "s1.jsonl", block("b", "It is ready.", "end_turn"))
    assert "It is ready." in watch.settle().stored.turns[0].reply


def test_a_reader_that_fails_is_named_and_stops_no_other_file(watch, home, caplog):
    watch.start("auto")
    append(home / "projects/one/a.jsonl", '{"at": 1, "fault": 1}\n')
    append(home / "projects/one/b.jsonl", *logged())
    assert watch.settle().recorded == 3
    watch.follower._report()
    [problem] = read_progress(watch.data).problems
    assert "a.jsonl cannot be read" in problem
    assert "a secret" not in problem + caplog.text.replace('RuntimeError("a secret")', "")


def test_a_database_that_its_harness_holds_open(watch, home):
    calls = logged()
    home.mkdir()
    with closing(sqlite3.connect(home / "calls.db", isolation_level=None)) as harness:
        harness.execute("PRAGMA journal_mode = WAL")
        harness.execute("CREATE TABLE calls (asked, said)")
        harness.executemany("INSERT INTO calls VALUES (?, ?)", [calls[:2], calls[2:4]])
        assert watch.start("auto").settle().recorded == 2
        harness.execute("INSERT INTO calls VALUES (?, ?)", calls[4:])
        assert (watch.settle().recorded, watch.told) == (3, ["finding.opened"])
        watch.delete_session()
        harness.execute("INSERT INTO calls VALUES (?, ?)", logged()[:2])
        assert watch.start("auto").settle().recorded == 1


@pytest.mark.external
def test_positions_are_kept_in_postgresql(watch, postgres):
    with Database.open(Settings.checked(data_dir=watch.data.root, database=postgres.new_database())) as watch.database:
        append(watch.folder / "a.jsonl", *losing("s0"))
        watch.start().settle().delete_session()
        append(watch.folder / "a.jsonl", *losing())
        assert (watch.start().settle().recorded, watch.told) == (4, ["finding.opened"])
