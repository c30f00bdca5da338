"""Calls that were rebuilt from records: one that comes twice, and one whose prompt was left out."""

import itertools

import pytest
from msgspec.structs import replace

from anchorwatch.core.records.exchange import UNSEEN_PROMPT, VIA, Request
from support.traffic import OTTO, WREN, Chat, audit

WHY = "The gateway leaves the prompt out. Turn its content logging on."


def recorded(talk, via, *, unseen=""):
    """The same calls as another source reports them."""
    notes = [(VIA, via), *([(UNSEEN_PROMPT, unseen)] if unseen else [])]
    events = [replace(event, id=f"{via[0]}{event.id}", time=event.time + 0.1) for event in talk.events]
    return [replace(e, headers=e.headers + notes) if isinstance(e, Request) else e for e in events]


def without_prompt(talk):
    prompt = b'"system": '
    for event in talk.events:
        event.body = event.body.replace(prompt, b'"left_out": ')
    return talk


@pytest.mark.parametrize("order", list(itertools.permutations(["proxy", "spans", "gateway"], 2)))
def test_one_call_from_two_sources_is_one_turn(order):
    talk = Chat(WREN).say().say().say(system=None)
    ways = {"proxy": talk.events, "spans": recorded(talk, "spans"), "gateway": recorded(talk, "gateway")}
    found = audit(ways[order[0]] + ways[order[1]])
    assert (len(found.turns), found.counts["recorded"], found.alerts) == (3, 3, [("anchor_lost", 3)])


@pytest.mark.parametrize("blind_first", [False, True])
def test_the_record_that_shows_the_prompt_wins(blind_first):
    talk = Chat(WREN).say().say()
    whole = recorded(talk, "spans")
    blind = recorded(without_prompt(talk), "gateway", unseen=WHY)
    found = audit(blind + whole if blind_first else whole + blind)
    assert [(turn.via, turn.state) for turn in found.turns] == [("spans", "anchored")] * 2
    assert (found.counts["recorded"], found.findings) == (2, [])


def test_two_agents_that_are_greeted_alike_are_two_calls():
    found = audit(recorded(Chat(WREN).say("Hello"), "spans") + recorded(Chat(OTTO).say("Hello"), "gateway"))
    assert [turn.persona for turn in found.turns] == ["Wren", "Otto"]


def test_a_prompt_that_was_left_out_is_neither_lost_nor_whole():
    talk = Chat(WREN).say().say(system=None).say(system=WREN)
    events = recorded(talk, "spans")
    events[2].headers.append((UNSEEN_PROMPT, WHY))
    found = audit(events)
    assert ([turn.state for turn in found.turns], found.findings) == (["anchored", "unknown", "anchored"], [])


def test_a_call_through_the_proxy_cannot_claim_to_be_unseen():
    talk = Chat(WREN, headers={UNSEEN_PROMPT: WHY}).say().say().say(system=None)
    found = audit([replace(event, source=None) if isinstance(event, Request) else event for event in talk.events])
    assert found.alerts == [("anchor_lost", 3)]
