"""Auditors that write to one PostgreSQL at the same time."""

import random
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest

from anchorwatch.audit.pipeline import Auditor
from anchorwatch.core.settings import Settings, Webhook
from anchorwatch.store import tables
from anchorwatch.store.engine.database import Database
from support.serving import eventually
from support.traffic import OTTO, WREN, Audited, Chat, claude_code


@pytest.fixture
def shared(postgres):
    with Database.open(Settings.checked(database=postgres.new_database())) as database:
        yield database


def node(database, name):
    return Auditor(
        database, Settings.checked(node=name, webhook=[Webhook(url="https://hooks.example.org/a")]), alert=True
    )


@contextmanager
def in_the_middle_of(auditor, events):
    """The events are audited, and not committed until the block ends."""
    audited, go_on = threading.Event(), threading.Event()

    def slowly():
        yield from events
        audited.set()
        assert go_on.wait(60)

    with ThreadPoolExecutor() as pool:
        done = pool.submit(auditor.handle, slowly())
        assert audited.wait(60)
        try:
            yield pool
        finally:
            go_on.set()
        done.result()


def waiting_writers(database):
    with database.read() as connection:
        waiting = "wait_event_type = 'Lock' AND datname = current_database()"
        return connection.exec_driver_sql(f"SELECT query FROM pg_stat_activity WHERE {waiting}").all()


def test_unrelated_agents_do_not_wait_for_each_other(shared):
    wren, otto = Chat(WREN).say("Is the slipway free on Monday?"), Chat(OTTO).say("Who has paid so far?")
    node(shared, "east").handle(wren.events + otto.events)
    with in_the_middle_of(node(shared, "east"), wren.say().events[2:]) as pool:
        other = pool.submit(node(shared, "west").handle, otto.say().events[2:])
        assert eventually(lambda: other.done() or waiting_writers(shared)) is True
        assert Audited(shared).counts["recorded"] == 3
    assert [session["turns"] for session in Audited(shared).sessions] == [2, 2]


@pytest.mark.parametrize("session", [None, "s"])
@pytest.mark.parametrize("later_first", [False, True])
def test_a_loss_across_two_nodes_at_one_moment_alerts_once(shared, session, later_first):
    prompt = claude_code if session else lambda persona=None: persona
    chat = Chat(prompt(WREN), session=session).say("Is the slipway free on Monday?").say(system=prompt())
    halves = [chat.events[:2], chat.events[2:]]
    with in_the_middle_of(node(shared, "east"), halves[later_first]) as pool:
        second = pool.submit(node(shared, "west").handle, halves[not later_first])
        eventually(lambda: waiting_writers(shared), "the second node to wait")
    second.result()
    found = Audited(shared)
    assert (len(found.sessions), found.alerts, found.counts["recorded"]) == (1, [("anchor_lost", 2)], 2)
    with shared.read() as connection:
        assert len(connection.execute(tables.outbox.select()).all()) == 1


def test_four_nodes_with_every_turn_at_any_of_them(shared):
    chats = [Chat(claude_code(WREN), session=f"s{number}").say(f"Question {number}?").say() for number in range(6)]
    spools = [[], [], [], []]
    chance = random.Random(0)
    for chat in chats:
        events = chat.say(system=claude_code()).say().events
        for at in range(0, len(events), 2):
            chance.choice(spools).append(events[at : at + 2])

    def drain(number):
        auditor = node(shared, f"node{number}")
        for events in spools[number]:
            auditor.handle(events)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(drain, range(4)))
    found = Audited(shared)
    assert (found.counts["recorded"], found.counts["unparsed"]) == (24, 0)
    assert [session["turns"] for session in found.sessions] == [4] * 6
    assert found.alerts == [("anchor_lost", 3)] * 6


def test_a_row_that_the_database_refuses_costs_only_its_own_call(shared):
    with shared.write() as connection:
        connection.exec_driver_sql("ALTER TABLE turns ADD CHECK (model <> 'refused')")
    events = Chat(OTTO, model="refused").say().events + Chat(WREN).say().say(system=None).events
    node(shared, "east").handle(events)
    found = Audited(shared)
    assert (found.counts["unparsed"], found.counts["recorded"], found.alerts) == (1, 2, [("anchor_lost", 2)])
