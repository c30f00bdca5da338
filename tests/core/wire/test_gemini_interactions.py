"""Gemini's Interactions API, and prompts that are kept in its caches."""

import json

import pytest

from anchorwatch.core import wire
from anchorwatch.core.records.call import Block
from support.traffic import WREN, audit, exchange

API = "https://generativelanguage.googleapis.com/v1beta"


@pytest.mark.parametrize(("last", "alerts"), [(WREN, []), (None, [("anchor_lost", 3)])])
def test_a_chained_interaction_does_not_inherit_its_instructions(last, alerts):
    events = []
    for number, system in enumerate([WREN, WREN, last]):
        body = {"model": "gemini", "input": f"Question {number}?", "system_instruction": system}
        body["previous_interaction_id"] = f"i{number - 1}" if number else None
        steps = [{"type": "model_output", "content": [{"type": "text", "text": f"Answer {number}."}]}]
        events += exchange(body, {"id": f"i{number}", "status": "completed", "steps": steps}, url=f"{API}/interactions")
    found = audit(events)
    assert (found.alerts, len(found.sessions), found.turns[-1].reply) == (alerts, 1, "Answer 2.")


def test_a_streamed_interaction():
    events = [
        {"event_type": "interaction.created", "interaction": {"id": "i", "status": "in_progress"}},
        {"event_type": "step.start", "index": 0, "step": {"type": "model_output"}},
        *({"event_type": "step.delta", "index": 0, "delta": {"type": "text", "text": text}} for text in ("Ay", "e.")),
        {"event_type": "step.start", "index": 1, "step": {"type": "function_call", "name": "tide", "arguments": {}}},
        {"event_type": "step.delta", "index": 1, "delta": {"type": "arguments_delta", "arguments": '{"at": 1}'}},
        {"event_type": "interaction.completed", "interaction": {"status": "completed"}},
    ]
    stream = "".join(f"data: {json.dumps(event)}\n\n" for event in events).encode()
    reply = wire.decode_reply("gemini-interactions", exchange({}, stream)[1])
    assert (reply.id, reply.error) == ("i", None)
    assert reply.blocks == [Block("text", "Aye."), Block("tool_call", '{"at":1}', "tide")]


@pytest.mark.parametrize(
    ("last", "alerts"),
    [
        ({}, [("anchor_lost", 3)]),
        ({"cachedContent": "cachedContents/bare"}, [("anchor_lost", 3)]),
        ({"cachedContent": "cachedContents/unseen"}, []),
        ({"cachedContent": "projects/yard/locations/eu/cachedContents/wren"}, []),
        ({"systemInstruction": {"parts": [{"text": WREN}]}}, []),
    ],
)
def test_a_cache_that_was_made_in_sight_supplies_the_prompt(last, alerts):
    events, contents = [], []
    for name, body in {"wren": {"systemInstruction": WREN}, "bare": {"contents": "The tide tables."}}.items():
        events += exchange(body, {"name": f"cachedContents/{name}"}, url=f"{API}/cachedContents")
    cached = {"cachedContent": "cachedContents/wren"}
    for number, fields in enumerate([cached, cached, last]):
        contents.append({"role": "user", "parts": [{"text": f"Question {number}?"}]})
        answer = {"role": "model", "parts": [{"text": f"Answer {number}."}]}
        reply = {"candidates": [{"content": answer, "finishReason": "STOP"}]}
        events += exchange({"contents": contents} | fields, reply, url=f"{API}/models/m:generateContent")
        contents.append(answer)
    found = audit(events)
    assert (found.alerts, len(found.sessions)) == (alerts, 1)
