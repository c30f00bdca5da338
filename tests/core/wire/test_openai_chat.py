import json

import pytest

from anchorwatch.core import wire
from anchorwatch.core.records.call import Block, Usage
from support.traffic import WREN, audit, exchange

URL = "https://api.example.org/v1/chat/completions"
CALL = {"id": "c", "function": {"name": "look", "arguments": '{"b": 2, "a": 1}'}}
USAGE = {"prompt_tokens": 100, "completion_tokens": 7, "prompt_tokens_details": {"cached_tokens": 90}}


def stream(*deltas):
    events = [{"id": "r", "choices": [{"index": 0, "delta": delta}]} for delta in deltas]
    events += [{"choices": [{"delta": {}, "finish_reason": "stop"}]}, {"choices": [], "usage": USAGE}]
    return "".join(f": keep-alive\n\ndata: {json.dumps(event)}\n\n" for event in events).encode() + b"data: [DONE]\n\n"


@pytest.mark.parametrize(
    "answer",
    [
        {"id": "r", "choices": [{"message": {"content": "Hello", "tool_calls": [CALL]}}], "usage": USAGE},
        stream(
            {"content": "Hel"},
            {"content": "lo"},
            {"tool_calls": [{"index": 0, "function": {"name": "look", "arguments": '{"b": 2,'}}]},
            {"tool_calls": [{"index": 0, "function": {"arguments": '"a": 1}'}}]},
        ),
    ],
    ids=["whole", "streamed"],
)
def test_replies(answer):
    reply = wire.decode_reply("openai-chat", exchange({}, answer)[1])
    assert reply.blocks == [Block("text", "Hello"), Block("tool_call", '{"a":1,"b":2}', "look")]
    assert (reply.id, reply.usage, reply.error) == ("r", Usage(input=100, output=7, cached=90), None)


def test_a_reply_that_a_capture_tool_rewrote_in_another_format_is_read():
    answer = {"type": "message", "content": [{"type": "text", "text": "Hello"}]}
    assert wire.decode_reply("openai-chat", exchange({}, answer)[1]).text == "Hello"


@pytest.mark.parametrize("url", [URL, ""])
@pytest.mark.parametrize(("role", "alerts"), [("developer", []), ("system", []), ("user", [("anchor_demoted", 2)])])
def test_instructions_count_wherever_they_stand_in_a_privileged_role(url, role, alerts):
    asked = [{"role": "user", "content": "Hi"}]
    history = [*asked, {"role": "assistant", "content": None, "tool_calls": [CALL]}, {"role": "tool", "content": "ok"}]
    events = exchange(
        {"messages": [{"role": "system", "content": WREN}, *asked]}, stream({"tool_calls": [CALL]}), url=url
    )
    events += exchange({"messages": [*history, {"role": role, "content": [{"type": "text", "text": WREN}]}]}, url=url)
    found = audit(events)
    assert (found.alerts, len(found.sessions)) == (alerts, 1)
