"""Programs as tool steps, calls that only warm a cache, and replies that were cut."""

import pytest

from anchorwatch.core import wire
from support.traffic import exchange


def test_a_program_is_a_tool_step():
    items = [
        {"type": "program", "id": "p", "call_id": "c", "code": "tide()", "fingerprint": "new each time"},
        {"type": "program_output", "id": "o", "call_id": "c", "result": "noon", "status": "completed"},
    ]
    call = wire.decode_call(exchange({"input": items}, url="https://host/v1/responses")[0])
    steps = [(message.role, block.kind, block.text) for message in call.messages for block in message.blocks]
    assert steps == [("assistant", "tool_call", '{"code":"tide()"}'), ("user", "tool_result", "noon")]


@pytest.mark.parametrize(("limit", "purpose"), [(0, "warm-up"), (16, None)])
def test_a_call_that_asks_for_no_tokens_warms_the_cache(limit, purpose):
    request, _ = exchange({"max_tokens": limit, "messages": [{"role": "user", "content": "Hello"}]})
    assert wire.decode_call(request).purpose == purpose


@pytest.mark.parametrize(
    ("api", "answer", "is_cut"),
    [
        ("anthropic", {"content": [], "stop_reason": "model_context_window_exceeded"}, True),
        ("anthropic", {"content": [], "stop_reason": "end_turn"}, False),
        ("bedrock-converse", {"stopReason": "model_context_window_exceeded"}, True),
        ("ollama", {"response": "Th", "done": True, "done_reason": "length"}, True),
        ("ollama", {"response": "There.", "done": True, "done_reason": "stop"}, False),
    ],
)
def test_a_reply_that_ran_out_of_room(api, answer, is_cut):
    assert wire.decode_reply(api, exchange({}, answer)[1]).hit_limit is is_cut
