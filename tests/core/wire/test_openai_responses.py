import pytest

from anchorwatch.audit.pipeline import Auditor
from anchorwatch.core import wire
from anchorwatch.core.settings import Settings
from support.traffic import WREN, Audited, audit, exchange, sse

URL = "https://api.example.org/v1/responses"
ITEM = {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": "Hello"}]}
DELTAS = [{"type": "response.output_text.delta", "output_index": 0, "delta": text} for text in ("Hel", "lo")]
CREATED = {"type": "response.created", "response": {"id": "r"}}
DONE = {"type": "response.output_item.done", "output_index": 0, "item": ITEM}


@pytest.mark.parametrize(
    ("answer", "error"),
    [
        ({"id": "r", "output": [ITEM]}, None),
        (sse(CREATED, *DELTAS, DONE, {"type": "response.completed", "response": {"output": [ITEM]}}), None),
        (sse(CREATED, *DELTAS, DONE, {"type": "response.completed", "response": {"output": []}}), None),
        (sse(CREATED, *DELTAS), "the reply ended early"),
        (sse(CREATED, *DELTAS, {"type": "response.failed", "response": {"error": {"code": "busy"}}}), "busy"),
    ],
)
def test_replies(answer, error):
    reply = wire.decode_reply("openai-responses", exchange({}, answer)[1])
    assert (reply.id, reply.text, reply.error) == ("r", "Hello", error)


def chain(*bodies, start=None):
    events = []
    for number, body in enumerate(bodies):
        link = {"previous_response_id": f"r{number - 1}" if number else start}
        events += exchange(
            {"input": f"Question {number}"} | link | body, {"id": f"r{number}", "output": [ITEM]}, url=URL
        )
    return events


def test_a_chained_call_does_not_inherit_instructions():
    assert audit(chain({"instructions": WREN}, {"instructions": WREN}, {})).alerts == [("anchor_lost", 3)]


def test_a_chained_call_inherits_input_items_across_restarts(database):
    first = {"input": [{"role": "developer", "content": WREN}, {"role": "user", "content": "Hi"}]}
    for event in chain(first, {}, {}):
        Auditor(database, Settings()).handle([event])
    found = Audited(database)
    assert (found.findings, [turn.state for turn in found.turns]) == ([], ["anchored"] * 3)


@pytest.mark.parametrize("events", [chain({}, {}, start="unseen"), chain({"prompt": {"id": "stored"}})])
def test_a_prompt_that_lives_on_the_server_raises_nothing(events):
    assert audit(events, anchor=[{"name": "Wren", "text": WREN}]).findings == []
