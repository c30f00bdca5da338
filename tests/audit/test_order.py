"""The same calls give the same result: live, imported in any order, or reanalysed."""

import random
from itertools import batched

import pytest
from msgspec.structs import replace

from anchorwatch.audit.pipeline import Auditor
from anchorwatch.core.settings import Settings
from anchorwatch.store.engine.database import Database
from support.crowd import NAMES, crowd_of
from support.traffic import WREN, Audited, Chat, audit, claude_code

SEEDS = [1, *(pytest.param(seed, marks=pytest.mark.external) for seed in (2, 3))]
CONVERSATIONS = 200


def assert_exact(database, crowd):
    found = Audited(database)
    alerts = [finding for finding in found.findings if finding["severity"] != "info"]
    assert len(crowd.planted) > 10
    assert {(finding["kind"], finding["exchange"]) for finding in alerts} == {
        ("anchor_lost", id) for id in crowd.planted
    }
    assert all(finding["resolved"] for finding in alerts)
    assert (len(found.sessions), len(found.agents), found.counts["unparsed"]) == (CONVERSATIONS, len(NAMES), 0)
    return [(turn.id, turn.role, turn.parent, turn.number, turn.state, turn.agent_id) for turn in found.turns]


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.slow
def test_a_crowd_live(seed):
    """Each reply comes after the next request, unless that request waited for it."""
    crowd, events = crowd_of(CONVERSATIONS, seed), []
    for one, other in batched(list(batched(crowd.events, 2))[: len(crowd.events) // 4 * 2], 2):
        overlap = len(other[0].body) < len(one[0].body) and b'"tools": []' not in one[0].body + other[0].body
        events += [one[0], other[0], one[1], other[1]] if overlap else [*one, *other]
    events += crowd.events[len(events) :]
    with Database.in_memory() as database:
        auditor = Auditor(database, Settings())
        for batch in batched(events, 32):
            auditor.handle([replace(event, source=None) if hasattr(event, "source") else event for event in batch])
        assert_exact(database, crowd)


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.slow
def test_a_crowd_imported_out_of_order_and_then_reanalysed(seed):
    crowd = crowd_of(CONVERSATIONS, seed)
    calls = list(batched(crowd.events, 2))
    random.Random(seed).shuffle(calls)
    with Database.in_memory() as database:
        auditor = Auditor(database, Settings())
        for part in (calls[:300], calls[300:]):
            auditor.handle(event for call in part for event in call)
        imported = assert_exact(database, crowd)
        auditor.reanalyze()
        assert assert_exact(database, crowd) == imported


def stepped_back(events, start, seconds):
    return [replace(event, time=event.time - seconds * (at >= 2 * start)) for at, event in enumerate(events)]


@pytest.mark.parametrize("session", ["s", None])
@pytest.mark.parametrize("seconds", [2.25, 301, 7200])
@pytest.mark.parametrize("by_clock", [False, True], ids=["as they came", "sorted by the clock"])
@pytest.mark.slow
def test_a_clock_that_steps_back_hides_no_loss(session, seconds, by_clock):
    chat = Chat(claude_code(WREN), session=session).say().say().say().say(system=claude_code()).say().say()
    calls = list(batched(stepped_back(chat.events, 3, seconds), 2))
    if by_clock:
        calls.sort(key=lambda call: call[0].time)
    found = audit([event for call in calls for event in call])
    assert (found.alerts, found.states, found.findings[0]["resolved"]) == ([("anchor_lost", 4)], ["lost"], None)


def test_live_calls_keep_their_order_between_sessions_too(database):
    events = Chat(claude_code(WREN), session="a", agent="wren").say().events
    Chat(claude_code(), session="b", agent="wren", events=events).say()
    live = [
        replace(event, source=None) if hasattr(event, "source") else event for event in stepped_back(events, 1, 400)
    ]
    auditor = Auditor(database, Settings())
    auditor.handle(live)
    assert Audited(database).alerts == [("anchor_lost", 1)]
    auditor.reanalyze()
    assert Audited(database).alerts == [("anchor_lost", 1)]
