"""Findings about the guard and the store."""

import time
from itertools import batched

import pytest
from msgspec.structs import replace

from anchorwatch.audit.chores.notices import MISSES_END_AFTER, Notices
from anchorwatch.audit.guard.decide import Guard
from anchorwatch.audit.pipeline import Auditor
from anchorwatch.core.records.exchange import Intervention
from anchorwatch.core.records.guard import Question
from anchorwatch.core.settings import Settings
from anchorwatch.store.decided import decisions
from anchorwatch.store.sending import deliveries
from support.traffic import WREN, Audited, Chat, claude_code

pytestmark = pytest.mark.both_databases


class Service:
    """Does with each call what the proxy and the auditor do between them."""

    def __init__(self, database, *guard, **more):
        self.database, self.notices = database, Notices(database, store_was_lost=more.pop("store_was_lost", False))
        webhook = {"url": "http://127.0.0.1/never-sent", "notices": "off"}
        self.settings = Settings.checked(guard=list(guard), webhook=[webhook], **more)
        self.auditor = Auditor(database, self.settings, alert=True)
        self.notices.tick(self.settings)

    def relay(self, chat, action=None):
        """`action` is what the proxy did, where that is not what the guard decided."""
        for request, response in batched(chat.events, 2):
            request, done = replace(request, source=None), action
            if self.settings.guard and not action:
                done = Guard(self.auditor, self.settings).decide(Question(request, False, 0)).action
            between = [] if done in (None, "pass") else [Intervention(id=request.id, time=request.time, action=done)]
            self.auditor.handle([request, *between, *between, response])
        chat.events.clear()
        self.notices.resolve_ended(time.time())

    def alerts(self):
        with self.database.read() as connection:
            alerts = deliveries.list_alerts(connection, []).items[::-1]
        return [alert["kind"] + " ended" * (alert["type"] == "finding.resolved") for alert in alerts]

    def finding(self, kind):
        return [finding for finding in Audited(self.database).findings if finding["kind"] == kind][-1]


@pytest.fixture
def guarded(database):
    chat = Chat(claude_code(WREN), session="s").say().say(system=claude_code()).say()
    Service(database, "restore").relay(chat)
    assert Audited(database).states == ["guarded"]
    return chat


def test_a_guard_that_is_switched_off_takes_back_its_promise_and_alerts_once(database, guarded):
    service = Service(database)
    assert "switched off" in service.finding("anchor_lost")["summary"]
    assert service.alerts() == ["anchor_lost"]
    service.relay(guarded.say().say())
    assert service.alerts() == ["anchor_lost", "guard_lapsed"]
    assert "turn 4 left without it: the guard is off" in service.finding("guard_lapsed")["summary"]
    service = Service(database, "restore")
    assert "switched off" not in service.finding("anchor_lost")["summary"]
    service.relay(guarded.say())
    assert service.alerts() == ["anchor_lost", "guard_lapsed", "guard_lapsed ended"]


def test_a_restart_with_the_guard_or_a_mended_harness_is_no_lapse(database, guarded):
    Service(database, "restore").relay(guarded.say())
    service = Service(database)
    service.relay(guarded.say(system=claude_code(WREN)).say())
    assert service.alerts() == ["anchor_lost", "anchor_lost ended"]


def test_a_new_session_that_the_guard_would_have_served_alerts(database):
    anchor = [{"name": "Wren", "text": WREN, "harness": "claude-code", "restore": True}]
    Service(database, "restore", anchor=anchor).relay(Chat(claude_code(), session="a", agent="wren").say())
    service = Service(database, anchor=anchor)
    for session in "bc":
        service.relay(Chat(claude_code(), session=session, agent="wren").say())
    assert service.alerts() == ["anchor_missing", "guard_lapsed"]


def test_a_missed_call_of_a_guarded_session_is_a_lapse_until_the_next_is_restored(database, guarded):
    service = Service(database, "restore")
    service.relay(guarded.say(), "missed")
    assert "the guard missed the call" in service.finding("guard_lapsed")["summary"]
    service.relay(guarded.say())
    told = ["anchor_lost", "guard_missed", "guard_lapsed", "guard_lapsed ended"]
    assert service.alerts() == told
    service.auditor.reanalyze()
    service.notices.resolve_ended(time.time())
    assert (service.alerts(), bool(service.finding("guard_lapsed")["resolved"])) == (told, True)


def test_a_refused_call_is_no_lapse_and_hides_none(database, guarded):
    service = Service(database, "restore", "loops")
    service.relay(guarded.say(status=400), "refuse")
    assert service.alerts() == ["anchor_lost"]
    service.relay(guarded.say(), "missed")
    assert "guard_lapsed" in service.alerts()


def test_a_burst_of_misses_is_one_finding_that_ends_when_they_do(database):
    service, chat = Service(database, "loops"), Chat(WREN)
    service.relay(chat.say().say().say(), "missed")
    assert (service.alerts(), service.finding("guard_missed")["evidence"]) == (["guard_missed"], {"calls": 3})
    service.notices.resolve_ended(time.time() + MISSES_END_AFTER + 1)
    service.relay(chat.say(), "missed")
    assert service.alerts() == ["guard_missed", "guard_missed ended", "guard_missed"]


def test_a_miss_in_a_dry_run_harms_nothing(database):
    service = Service(database, "restore", guard_dry_run=True)
    service.relay(Chat(WREN).say(), "missed")
    assert service.alerts() == []


def test_a_lost_store_stays_open_until_it_is_acknowledged(database):
    service = Service(database, store_was_lost=True)
    assert service.alerts() == ["store_lost"]
    with database.write() as connection:
        decisions.acknowledge(connection, service.finding("store_lost"))
    service.notices.resolve_ended(time.time())
    assert service.alerts() == ["store_lost", "store_lost ended"]
