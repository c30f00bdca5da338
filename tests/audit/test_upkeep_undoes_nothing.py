"""Any mix of calls, decisions and upkeep: no decision is lost, and everyone sees the same."""

import itertools
import json
from contextlib import suppress

import httpx
import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, precondition, rule, run_state_machine_as_test
from msgspec.structs import replace

from anchorwatch.alerts.delivery import Sender
from anchorwatch.audit.pipeline import Auditor
from anchorwatch.core.errors import UserError
from anchorwatch.core.records.finding import ANCHOR_AWAY
from anchorwatch.core.settings import Settings
from anchorwatch.store import tables
from anchorwatch.store.decided import assignments, decisions, pins
from anchorwatch.store.upkeep import deletion, retention
from support.traffic import OTTO, WREN, Audited, Chat, claude_code, wait

PINNED = WREN.splitlines()[5]
PROMPTS = [WREN, WREN, WREN, None, OTTO, WREN.replace(PINNED, ""), WREN.replace("Wren", "Heron")]
NAMES = ["yard", "shed", "loft"]
SETTINGS = Settings.checked(webhook=[{"url": "http://127.0.0.1:9/"}])

prompts, names, picks = st.sampled_from(PROMPTS), st.sampled_from(NAMES), st.integers(0, 20)


def pick(items, number):
    return items[number % len(items)] if items else None


def derived(found):
    """What a reanalysis must leave as it is."""
    findings = {
        (f["id"], f["kind"], f["exchange"], f["session"], f["agent_id"], bool(f["resolved"]), bool(f["accepted"]))
        for f in found.findings
    }
    sessions = {(s["id"], s["name"], s["state"], s["turns"], s["agent_id"]) for s in found.sessions}
    agents = {(agent["id"], agent["name"], agent["state"], agent["sessions"]) for agent in found.agents}
    return findings, sessions, agents


class Upkeep(RuleBasedStateMachine):
    def __init__(self, database):
        super().__init__()
        with database.write() as connection:
            for table in reversed(tables.metadata.sorted_tables):
                connection.execute(table.delete())
        self.database, self.ids = database, itertools.count()
        self.chats, self.held_back, self.heard = [], [], {}
        self.accepted, self.named, self.pinned, self.moved = set(), {}, set(), {}
        self.restart()

    @property
    def found(self):
        return Audited(self.database)

    def decide(self, action, *arguments):
        """Returns whether the product took the decision."""
        with suppress(UserError), self.database.write() as connection:
            self.result = action(connection, *arguments)
            return True
        return False

    def send(self, events):
        self.auditor.handle([replace(event, source=None) if hasattr(event, "source") else event for event in events])

    @rule(name=names, prompt=prompts, is_late=st.sampled_from([False, False, False, True]))
    def begin_a_session(self, name, prompt, is_late):
        chat = Chat(claude_code(prompt), session=f"s{next(self.ids)}", agent=name).say()
        self.chats.append(chat)
        self.held_back.append(chat.events[:]) if is_late else self.send(chat.events)

    @precondition(lambda self: self.chats)
    @rule(which=picks, prompt=prompts, pause=st.sampled_from([0, 0, 700]))
    def go_on(self, which, prompt, pause):
        wait(pause)
        self.send(pick(self.chats, which).say(system=claude_code(prompt)).events[-2:])

    @precondition(lambda self: self.held_back)
    @rule()
    def import_late(self):
        before = {session["id"] for session in self.found.sessions}
        self.auditor.handle(self.held_back.pop())
        assert before <= {session["id"] for session in self.found.sessions}

    @rule(which=picks)
    def accept(self, which):
        finding = pick([f for f in self.found.findings if f["kind"] in ANCHOR_AWAY and not f["resolved"]], which)
        if finding and self.decide(decisions.accept, finding):
            self.accepted.add(finding["id"])

    @rule(which=picks)
    def undo(self, which):
        if finding := pick([f for f in self.found.findings if f["accepted"]], which):
            assert self.decide(decisions.undo_accept, finding)
            still = {f["id"] for f in self.found.findings if f["accepted"]}
            assert finding["id"] not in still
            self.accepted &= still

    @rule(which=picks)
    def pin_or_unpin(self, which):
        if (agent := pick(self.found.agents, which)) is None:
            return
        if agent["pins"]:
            self.decide(pins.unpin, agent["id"], PINNED)
            self.pinned.clear()
        elif self.decide(pins.pin, agent["id"], PINNED):
            self.pinned.add(agent["id"])

    @rule(which=picks)
    def rename(self, which):
        name = f"name{next(self.ids)}"
        if (agent := pick(self.found.agents, which)) and self.decide(assignments.rename, agent["id"], name):
            self.named[agent["id"]] = name
            count = len(self.found.agents)
            self.begin_a_session(name, WREN, is_late=False)
            assert len(self.found.agents) == count

    @rule(one=picks, other=picks)
    def merge(self, one, other):
        if agents := [agent["id"] for agent in self.found.agents]:
            self.decide(assignments.merge, pick(agents, one), pick(agents, other))
            self.moved.clear()

    @rule(which=picks)
    def split(self, which):
        with self.database.read() as connection:
            merges = [(a["id"], m.agent) for a in self.found.agents for m in assignments.merges_of(connection, a["id"])]
        if merge := pick(merges, which):
            assert self.decide(assignments.split, *merge)
            self.moved.clear()
            self.pinned.discard(merge[0])

    @rule(which=picks, name=names)
    def move(self, which, name):
        session = pick(self.found.sessions, which)
        if session and self.decide(assignments.move, session["agent_id"], session["id"], name):
            self.moved[session["id"]] = self.result

    @rule(which=picks)
    def delete(self, which):
        if session := pick(self.found.sessions, which):
            self.decide(deletion.delete_session, session["id"])

    @precondition(lambda self: self.chats)
    @rule(which=picks, idle=st.sampled_from([0, 30]))
    def prune(self, which, idle):
        agents, days = {agent["id"] for agent in self.found.agents}, idle + 1
        now = pick(self.chats, which).events[-1].time + 0.1 + days * retention.DAY
        retention.prune(self.database, Settings.checked(retention_days=days), now=now)
        assert len(self.found.agents) <= len(agents)

    @rule()
    def restart(self):
        self.auditor = Auditor(self.database, SETTINGS, alert=True)

    @invariant()
    def all_is_well(self):
        self.auditor.catch_up()
        found = self.found
        self.no_decision_is_lost(found)
        self.whatever_is_lost_has_an_incident(found)
        self.the_receiver_knows_what_is_open(found)
        self.auditor.reanalyze()
        assert derived(self.found) == derived(found)
        self.the_receiver_knows_what_is_open(found)

    def no_decision_is_lost(self, found):
        assert all(f["accepted"] and f["resolved"] for f in found.findings if f["id"] in self.accepted)
        assert all(agent["name"] == self.named.get(agent["id"], agent["name"]) for agent in found.agents)
        assert all(agent["pins"] == [PINNED] for agent in found.agents if agent["id"] in self.pinned)
        assert all(s["agent_id"] == self.moved.get(s["id"], s["agent_id"]) for s in found.sessions)

    def whatever_is_lost_has_an_incident(self, found):
        """An old session stays lost when a newer one has closed its incident, or retention has taken that."""
        still_open = [f for f in found.findings if f["kind"] in ANCHOR_AWAY and not f["resolved"]]
        assert {a["id"] for a in found.agents if a["state"] == "lost"} <= {f["agent_id"] for f in still_open}
        known = {f["id"]: f for f in found.findings}
        last = {turn.session: turn for turn in found.turns}
        for session in (session for session in found.sessions if session["state"] == "lost"):
            holding = [known.get(finding) for finding in last[session["id"]].incidents]
            is_own = any(f["session"] == session["id"] for f in still_open)
            assert is_own or any(f is None or not f["accepted"] for f in holding)

    def the_receiver_knows_what_is_open(self, found):
        def receive(request):
            event = json.loads(request.content)
            assert self.heard.get(event["data"]["id"], "finding.resolved") != event["type"]
            self.heard[event["data"]["id"]] = event["type"]
            return httpx.Response(200)

        sender = Sender(self.database, SETTINGS, SETTINGS.webhook[0])
        with httpx.Client(transport=httpx.MockTransport(receive)) as client:
            while sender.send_next(client):
                pass
        heard_open = {finding for finding, event in self.heard.items() if event == "finding.opened"}
        assert heard_open == {f["id"] for f in found.findings if f["severity"] != "info" and not f["resolved"]}


@pytest.mark.both_databases
@pytest.mark.parametrize("runs", [3, pytest.param(40, marks=pytest.mark.slow)])
def test_any_mix(database, runs):
    steps = settings(max_examples=runs, stateful_step_count=25)
    run_state_machine_as_test(lambda: Upkeep(database), settings=steps)
