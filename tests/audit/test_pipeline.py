import gzip
import itertools
import json

import pytest
from msgspec.structs import replace

from anchorwatch.audit.pipeline import Auditor
from anchorwatch.core.settings import Settings
from anchorwatch.store import tables
from anchorwatch.store.decided import decisions
from anchorwatch.store.evidence import exchanges
from anchorwatch.store.reading import views
from support.traffic import OTTO, WREN, Audited, Chat, claude_code, exchange

pytestmark = pytest.mark.both_databases

SETTINGS = {"webhook": ["http://127.0.0.1:9/never-called"]}


def auditor(database):
    return Auditor(database, Settings.checked(**SETTINGS), alert=True)


def queued(database):
    with database.read() as connection:
        return [row.event for row in connection.execute(tables.outbox.select().order_by(tables.outbox.c.created))]


def incident(session="s"):
    return Chat(claude_code(WREN), session=session).say().say().say(system=claude_code()).say()


def test_doing_events_twice_changes_nothing(database):
    events = incident().events
    assert [auditor(database).handle(events) for _ in range(2)] == [4, 0]
    found = Audited(database)
    assert (found.alerts, found.counts["recorded"], queued(database)) == ([("anchor_lost", 3)], 4, ["finding.opened"])


def test_a_loss_is_queued_before_the_reply_and_by_a_new_process(database):
    for event in incident().events[:5]:
        auditor(database).handle([event])
    assert queued(database) == ["finding.opened"]


@pytest.mark.slow
@pytest.mark.parametrize("session", ["s", None])
@pytest.mark.parametrize("order", list(itertools.permutations(range(4)))[1::2], ids=str)
def test_turns_in_any_order_give_one_session_one_finding_and_one_alert(database, order, session):
    pairs = list(itertools.batched(incident(session).events, 2))
    for index in order:
        auditor(database).handle(pairs[index])
    found = Audited(database)
    assert ([s["turns"] for s in found.sessions], found.alerts) == ([4], [("anchor_lost", 3)])
    assert queued(database) == ["finding.opened"]


def test_lineage_outranks_a_clock_that_is_behind(database):
    first, answer, second, _ = Chat(claude_code(WREN), session="s").say().say(system=claude_code()).events
    auditor(database).handle([replace(second, time=first.time - 20), first, answer])
    assert Audited(database).alerts == [("anchor_lost", 2)]


def test_a_body_that_cannot_be_decoded_is_kept_and_counted(database):
    broken = exchange(b'{"messages": [oops')
    auditor(database).handle(broken + incident().events)
    assert Audited(database).counts == {"recorded": 4, "unparsed": 1, "other": 0}
    with database.read() as connection:
        assert exchanges.load(connection, broken[0].id)[0].body == b'{"messages": [oops'


def test_bodies_are_stored_without_their_coding_or_credentials(database):
    body = b'{ "mcp_servers": [{"authorization_token": "%b"}],\n "messages": [{"role": "user", "content": "Hi"}] }'
    request, _ = exchange(gzip.compress(body % b"hush"), headers={"x-api-key": "hush"})
    auditor(database).handle([request])
    with database.read() as connection:
        stored, _ = exchanges.load(connection, request.id)
        assert connection.execute(tables.exchanges.select()).one().redacted
    assert json.loads(stored.body) == json.loads(body % b"[redacted]")
    assert stored.headers == [("x-api-key", "[redacted]")]


def accept(database):
    with database.write() as connection:
        decisions.accept(connection, views.list_findings(connection).items[0])


@pytest.mark.parametrize(("new", "state"), [(OTTO, "anchored"), (WREN[:120], "anchored"), (None, "plain")])
def test_an_accepted_change_is_the_baseline_from_then_on(database, new, state):
    chat = Chat(claude_code(WREN), session="s").say().say(system=claude_code(new))
    auditor(database).handle(chat.events)
    accept(database)
    assert Audited(database).states == [state]
    auditor(database).handle(chat.say().events)
    assert (Audited(database).states, queued(database)) == ([state], ["finding.opened", "finding.resolved"])
    auditor(database).handle(chat.say(system=claude_code()).events)
    assert Audited(database).alerts[1:] == ([("anchor_lost", 4)] if new else [])


def test_reanalysis_keeps_ids_and_decisions_and_repeats_no_alert(database):
    chat = Chat(claude_code(WREN), session="s").say().say(system=claude_code(OTTO))
    auditor(database).handle(chat.events)
    accept(database)
    auditor(database).handle(chat.say().say(reply="HEARTBEAT_OK").events + incident("t").events)
    before, alerts = Audited(database), queued(database)
    assert auditor(database).reanalyze() == 8
    after = Audited(database)
    assert (after.sessions, after.turns, queued(database)) == (before.sessions, before.turns, alerts)
    summary = [[(f["id"], f["accepted"], bool(f["resolved"])) for f in side.findings] for side in (before, after)]
    assert summary[0] == summary[1]
    assert [accepted for _, accepted, _ in summary[1]] == [True, False, False]


def test_reanalysis_applies_new_settings_both_ways(database):
    Auditor(database, Settings()).handle(Chat(WREN).say(reply="[[SKIP]]").events)
    Auditor(database, Settings.checked(control_tokens=["[[SKIP]]"])).reanalyze()
    assert Audited(database).kinds == ["token_leak"]
    Auditor(database, Settings()).reanalyze()
    assert Audited(database).kinds == []
