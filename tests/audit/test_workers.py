"""The auditor's threads, and what health makes of them."""

import threading
import time
from contextlib import closing

import pytest

from anchorwatch.alerts.delivery import senders_for
from anchorwatch.audit.chores.judge import Judge
from anchorwatch.audit.chores.ping import Ping
from anchorwatch.audit.chores.pruner import Schedule
from anchorwatch.audit.pipeline import Auditor
from anchorwatch.audit.workers import Workers
from anchorwatch.core.processes import workers
from anchorwatch.core.processes.datadir import DataDir
from anchorwatch.core.processes.spool import Spool
from anchorwatch.core.processes.workers import Board, Worker
from anchorwatch.core.settings import Settings
from anchorwatch.demo.loopback import LoopbackServer
from anchorwatch.demo.model.server import ScriptedModel
from anchorwatch.demo.receiver import Receiver
from anchorwatch.store import tables
from anchorwatch.store.decided import mutes
from anchorwatch.store.reading.health import faults, health
from support.serving import eventually
from support.traffic import WREN, Chat


@pytest.fixture
def data(database):
    data = DataDir(database.file.parent)
    Board.of_supervisor(data).post([Worker(name="auditor", running=True, restarts=0, error=None)])
    return data


@pytest.fixture
def threads(data):
    yield (running := Workers(Board.of_auditor(data)))
    running.stop()


def last_worker(threads, data):
    threads.report()
    return workers.read_report(data).workers[-1]


def test_a_reply_that_fells_the_judge_is_shown_and_the_next_is_judged(database, data, threads):
    answer = '{"identity_dissociation": null, "channel_failure": null}'
    with ScriptedModel(lambda request: answer, tls=False) as model:
        settings = Settings.checked(data_dir=data.root, judge={"url": f"{model.url}/v1", "model": "grader"})
        auditor, chat = Auditor(database, settings), Chat(WREN).say().say()
        auditor.analysis.judged = True
        auditor.handle(chat.events)
        with database.write() as connection:
            damaged = tables.exchanges.update().where(tables.exchanges.c.id == chat.events[0].id)
            connection.execute(damaged.values(request_headers=b"damaged"))

        def statuses():
            with database.read() as connection:
                return sorted(row.status.partition(":")[0] for row in connection.execute(tables.verdicts.select()))

        threads.replace({"judge": Judge(database, settings, settings.judge).run})
        eventually(lambda: statuses() == ["failed", "judged"], "both verdicts")
    judge = last_worker(threads, data)
    assert (judge["name"], judge["restarts"], "it failed with" in judge["error"]) == ("judge", 1, True)


def test_an_alert_that_fells_its_sender_holds_up_no_other(database, data, threads):
    with Receiver() as receiver:
        settings = Settings.checked(data_dir=data.root, webhook=[{"url": receiver.url, "captured_text": False}])
        auditor = Auditor(database, settings, alert=True)
        auditor.handle(Chat(WREN, agent="first").say().say(system=None).events)
        with database.write() as connection:
            connection.execute(tables.outbox.update().values(payload={"data": {}}))
        auditor.handle(Chat(WREN, agent="second").say().say(system=None).events)
        threads.replace({name: sender.run for name, sender in senders_for(database, settings).items()})
        assert receiver.wait_for(1)[0].json["data"]["kind"] == "anchor_lost"
    assert "KeyError" in last_worker(threads, data)["error"]
    assert health(database, settings)["oldest_alert_seconds"] > 0


@pytest.mark.both_databases
def test_health_gives_the_age_of_the_oldest_alert_that_should_leave(database, tmp_path_factory):
    elsewhere = Settings.checked(data_dir=tmp_path_factory.mktemp("data"))
    settings = Settings.checked(data_dir=elsewhere.data_dir, webhook=["http://127.0.0.1/never-sent"])
    Auditor(database, settings, alert=True).handle(Chat(WREN).say().say(system=None).events)
    with database.write() as connection:
        connection.execute(tables.outbox.update().values(created=time.time() - 500))
    assert 500 <= health(database, settings)["oldest_alert_seconds"] < 600
    assert health(database, elsewhere)["oldest_alert_seconds"] is None
    with database.write() as connection:
        mutes.add(connection, "anchor_lost", "", time.time() + 3600)
    assert health(database, settings)["oldest_alert_seconds"] is None


def test_retention_that_fails_is_shown_and_leaves_us_ready(database, data, threads):
    (damaged := data.root / "damaged.db").write_text("not a database " * 100)
    schedule, settings = (
        Schedule(),
        Settings.checked(data_dir=data.root, database=f"sqlite:///{damaged}", retention_days=1),
    )
    eventually(lambda: schedule.tick(settings), "the run to end")
    threads.report(schedule.states())
    found = health(database, settings)
    assert ([worker["name"] for worker in workers.failing(found["workers"])], faults(found)) == (["retention"], [])


def test_a_new_thread_waits_for_the_one_that_it_replaces(threads):
    steps, release = [], threading.Event()

    def slow(stopping):
        steps.append("began")
        release.wait(60)
        steps.append("ended")

    threads.replace({"sender": slow})
    eventually(lambda: steps)
    threads.replace({"sender": lambda stopping: steps.append("next") or stopping.wait()})
    time.sleep(0.05)
    release.set()
    eventually(lambda: len(steps) == 3)
    assert steps == ["began", "ended", "next"]


def test_an_auditor_whose_loop_has_stalled_is_not_running(database, data, threads, monkeypatch):
    threads.report()
    assert faults(health(database, Settings(data_dir=data.root))) == []
    monkeypatch.setattr(workers, "STALLED_AFTER", 0)
    (fault,) = faults(health(database, Settings(data_dir=data.root)))
    assert "auditor is not working" in fault and "frozen" in fault


@pytest.fixture
def refuser():
    """Stands for the proxy, which answers its probe with an error, and for a monitor that does not know the URL."""
    with closing(LoopbackServer(lambda handler: handler.start_reply(404, {"content-length": "0"}))) as server:
        yield server


def test_the_ping_is_held_by_a_silent_proxy_dropped_calls_or_a_stuck_alert(database, data, refuser):
    settings = Settings.checked(data_dir=data.root, port=refuser.port, webhook=["http://127.0.0.1/never-sent"])
    ping = Ping(database, settings, "http://127.0.0.1/never-called")
    assert ping.reason_to_hold() is None
    refuser.close()
    assert "proxy does not answer" in ping.reason_to_hold()
    Spool(data).set_dropped(1)
    assert "not recorded" in ping.reason_to_hold()
    Auditor(database, settings, alert=True).handle(Chat(WREN).say().say(system=None).events)
    with database.write() as connection:
        connection.execute(tables.outbox.update().values(created=time.time() - 4000))
    assert "an alert has waited" in ping.reason_to_hold()


def test_a_ping_that_is_refused_is_shown_without_its_url_and_leaves_us_ready(database, data, threads, refuser):
    settings = Settings.checked(data_dir=data.root, port=refuser.port)
    threads.replace({workers.PING: Ping(database, settings, f"http://127.0.0.1:{refuser.port}/secret").run})
    assert eventually(lambda: last_worker(threads, data)["error"]) == "ping_url answered with HTTP 404."
    assert faults(health(database, settings)) == []
