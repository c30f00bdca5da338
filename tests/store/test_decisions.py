"""What people decide stays decided, through pruning, deletion, late calls and reanalysis."""

import dataclasses
import itertools

import pytest
from msgspec.structs import replace
from sqlalchemy import select

from anchorwatch.audit import pipeline
from anchorwatch.audit.pipeline import Auditor
from anchorwatch.core.settings import Settings
from anchorwatch.store import tables
from anchorwatch.store.decided import assignments, decisions, pins
from anchorwatch.store.derived import staleness
from anchorwatch.store.sending import leases
from anchorwatch.store.upkeep import deletion, retention
from support.traffic import OTTO, WREN, Audited, Chat, claude_code, wait

pytestmark = pytest.mark.both_databases

SETTINGS = Settings.checked(webhook=[{"url": "http://127.0.0.1:9/"}])
PRICES = "Quote every price with tax included, and say so."


class Yard:
    def __init__(self, database):
        self.database, self.auditor, self._ids = database, Auditor(database, SETTINGS, alert=True), itertools.count()

    def job(self, *personas, agent="wren"):
        """One session, with a turn for each persona."""
        chat = Chat(session=f"s{next(self._ids)}", agent=agent)
        for persona in personas:
            chat.say(system=claude_code(persona, folder="/yard"))
        self.auditor.handle(chat.events)
        return chat

    def do(self, action, *arguments):
        with self.database.write() as connection:
            action(connection, *arguments)
        self.auditor.catch_up()

    @property
    def found(self):
        return Audited(self.database)

    @property
    def losses(self):
        return [finding for finding in self.found.findings if finding["severity"] == "critical"]

    @property
    def agents(self):
        return {agent["name"]: agent for agent in self.found.agents}

    @property
    def told(self):
        with self.database.read() as connection:
            events = connection.scalars(select(tables.outbox.c.event).order_by(tables.outbox.c.created))
            return [event.removeprefix("finding.") for event in events]

    def take_alerts(self):
        """As a sender does just before it posts them."""
        with self.database.write() as connection:
            assert leases.claim_oldest(connection, SETTINGS.webhook[0], 4e9)


@pytest.fixture
def yard(database):
    return Yard(database)


def test_a_dormant_agent_keeps_its_ledger(yard):
    last = yard.job(WREN, WREN).events[-1]
    retention.prune(yard.database, Settings.checked(retention_days=1), now=last.time + 400 * retention.DAY)
    assert (yard.found.sessions, yard.agents["wren"]["sessions"]) == ([], 0)
    yard.job(None)
    assert ([loss["persona"] for loss in yard.losses], yard.found.states) == (["Wren"], ["lost"])


@pytest.mark.parametrize("went_on", [False, True])
def test_an_acceptance_outlives_its_session(yard, went_on):
    yard.job(WREN)
    yard.job(OTTO)
    yard.do(decisions.accept, yard.losses[0])
    if went_on:
        yard.job(OTTO)
    yard.do(deletion.delete_session, yard.found.sessions[1]["id"])
    yard.job(OTTO)
    yard.auditor.reanalyze()
    assert (yard.losses, set(yard.found.states)) == ([], {"anchored"})


def test_a_shared_incident_outlives_the_session_that_opened_it_and_the_last_healthy_one(yard):
    for persona in (WREN, None, None):
        yard.job(persona)
    [loss] = yard.losses
    for session in yard.found.sessions[1::-1]:
        yard.do(deletion.delete_session, session["id"])
        yard.auditor.reanalyze()
        assert [(f["id"], f["session"], f["resolved"]) for f in yard.losses] == [
            (loss["id"], yard.found.sessions[-1]["id"], None)
        ]
    assert (yard.told, yard.agents["wren"]["state"]) == (["opened"], "lost")


def test_a_receiver_hears_the_end_of_a_deleted_sessions_incident(yard):
    yard.job(WREN)
    yard.job(None)
    yard.take_alerts()
    yard.do(deletion.delete_session, yard.found.sessions[1]["id"])
    with yard.database.read() as connection:
        [payload] = connection.scalars(select(tables.outbox.c.payload))
    assert (payload["type"], "Wren" in str(payload)) == ("finding.resolved", False)


@pytest.mark.parametrize(
    "personas",
    [[WREN.replace("Wren", name) for name in ("Moss", "Sedge", "Heron")], ["Be brief.", "Use rhyme.", "Shout a lot."]],
    ids=["named", "nameless"],
)
def test_accepting_one_replacement_does_not_accept_the_next(yard, personas):
    yard.job(*personas)
    first, second = yard.losses
    yard.do(decisions.accept, first)
    assert yard.found.states == ["lost"]
    yard.do(decisions.undo_accept, yard.losses[0])
    yard.do(decisions.accept, second)
    assert (yard.found.states, [bool(loss["accepted"]) for loss in yard.losses]) == (["anchored"], [True, True])


def test_undoing_an_acceptance_tells_the_receiver(yard):
    yard.job(WREN, OTTO)
    yard.do(decisions.accept, yard.losses[0])
    yard.job(OTTO)
    yard.do(decisions.undo_accept, yard.losses[0])
    yard.do(decisions.accept, yard.losses[0])
    assert yard.told == ["opened", "resolved", "opened", "resolved"]


@pytest.mark.parametrize("first_name", ["wren", ""])
def test_a_launch_under_a_new_name_is_the_same_agent(yard, first_name):
    yard.job(WREN, agent=first_name)
    [agent] = yard.found.agents
    yard.do(assignments.rename, agent["id"], "desk")
    yard.job(WREN, agent="desk")
    yard.do(assignments.rename, agent["id"], "counter")
    yard.job(None, agent="desk")
    yard.auditor.reanalyze()
    assert (list(yard.agents), len(yard.losses)) == (["counter"], 1)


def test_undoing_a_merge_takes_back_its_pins_and_what_was_merged_into_it(yard):
    for name, persona in (("a", WREN), ("b", WREN), ("c", WREN.replace(PRICES, ""))):
        yard.job(persona, agent=name)
    a, b, c = (yard.agents[name]["id"] for name in "abc")
    yard.do(pins.pin, a, PRICES)
    yard.do(assignments.merge, a, b)
    yard.do(assignments.merge, b, c)
    assert [loss["agent_id"] for loss in yard.losses] == [c]
    yard.do(assignments.split, c, b)
    yard.job(WREN.replace(PRICES, ""), agent="c")
    after = {name: (agent["sessions"], agent["pins"]) for name, agent in yard.agents.items()}
    assert (after, yard.losses) == ({"b": (2, [PRICES]), "c": (2, [])}, [])


@pytest.mark.parametrize("session", ["s", None])
def test_a_sessions_earlier_half_leaves_it_its_id_and_name(yard, session):
    events = Chat(claude_code(WREN), session=session).say().say().say().say().events
    yard.auditor.handle(events[4:])
    [known] = yard.found.sessions
    yard.do(decisions.name_session, known["id"], "The ketch")
    list(yard.auditor.handle_batches([events[:2], events[2:4]]))
    yard.auditor.reanalyze()
    assert [(s["id"], s["name"], s["turns"]) for s in yard.found.sessions] == [(known["id"], "The ketch", 4)]


@pytest.mark.parametrize("session", ["s", None])
@pytest.mark.parametrize("order", list(itertools.permutations(range(3))))
@pytest.mark.slow
def test_one_loss_alerts_once_in_whatever_order_its_calls_arrive(yard, order, session):
    yard.job(WREN)
    chat = Chat(claude_code(WREN), session=session, agent="wren").say(
        "Is the slipway free on Friday, or the day after?"
    )
    chat.say(system=claude_code()).say()
    for number in order:
        request, response = chat.events[2 * number : 2 * number + 2]
        Auditor(yard.database, replace_node(f"node{number}"), alert=True).handle(
            [replace(request, source=None), response]
        )
        if yard.told == ["opened"]:
            with yard.database.write() as connection:
                leases.claim_oldest(connection, SETTINGS.webhook[0], 4e9)
    assert (yard.told, [loss["turn"] for loss in yard.losses]) == (["opened"], [2])


def replace_node(name):
    return dataclasses.replace(SETTINGS, node=name)


def test_a_long_replay_goes_in_batches_and_other_agents_alert_between_them(yard, monkeypatch):
    monkeypatch.setattr(pipeline, "_BATCH_SECONDS", 0)
    for name in "ababab":
        yard.job(WREN, agent=name)
    with yard.database.write() as connection:
        assignments.merge(connection, yard.agents["a"]["id"], yard.agents["b"]["id"])
    assert yard.auditor.replay_some()
    yard.auditor.take_in(Chat(claude_code(OTTO), agent="c").say().say(system=claude_code()).events)
    with yard.database.read() as connection:
        assert (yard.told, staleness.agents(connection)) == (["opened"], [yard.agents["b"]["id"]])


def test_one_old_capture_has_only_its_neighbours_judged_again(yard, monkeypatch):
    yard.job(WREN)
    for _ in range(3):
        yard.job(WREN)
    old = Chat(claude_code(WREN, folder="/yard"), session="old", agent="wren").say()
    for _ in range(6):
        wait(700)
        yard.job(WREN)
    judged, judge_again = [], yard.auditor.analysis.judge_again
    monkeypatch.setattr(yard.auditor.analysis, "judge_again", lambda c, turn: judged.append(1) or judge_again(c, turn))
    yard.auditor.handle(old.events)
    assert len(judged) == 2
