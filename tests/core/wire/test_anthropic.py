import json

import pytest

from anchorwatch.core import wire
from anchorwatch.core.errors import DecodeError
from anchorwatch.core.records.call import Block, Usage
from anchorwatch.core.records.exchange import Request, Response
from anchorwatch.core.wire.base import thought
from support.traffic import sse


def call(body, url="https://x/v1/messages?beta=true"):
    return wire.decode_call(Request(id="1", time=0, url=url, body=body))


def reply(body, **more):
    return wire.decode_reply("anthropic", Response(id="1", time=0, body=body, **{"status": 200} | more))


def delta(index, **fields):
    return {"type": "content_block_delta", "index": index, "delta": fields}


START = {"type": "message_start", "message": {"id": "m", "usage": {"input_tokens": 0, "cache_read_input_tokens": 90}}}
BLOCKS = [thought("hm", "x"), Block("text", "Hello"), Block("tool_call", '{"a":1,"b":2}', "Read")]


def test_a_stream_is_folded_into_blocks_and_usage():
    found = reply(
        sse(
            START,
            {"type": "ping"},
            {"type": "content_block_start", "index": 0, "content_block": {"type": "thinking", "thinking": ""}},
            delta(0, thinking="hm"),
            delta(0, signature="x"),
            {"type": "content_block_start", "index": 1, "content_block": {"type": "text", "text": ""}},
            delta(1, text="Hel"),
            delta(1, text="lo"),
            {"type": "content_block_start", "index": 2, "content_block": {"type": "tool_use", "name": "Read"}},
            delta(2, partial_json='{"b": 2,'),
            delta(2, partial_json=' "a": 1}'),
            {"type": "message_delta", "usage": {"input_tokens": 10, "output_tokens": 7}},
        ).replace(b"\n", b"\r\n")
    )
    assert (found.blocks, found.usage, found.error) == (BLOCKS, Usage(input=100, output=7, cached=90), None)


def test_a_whole_reply_reads_like_a_streamed_one():
    content = [
        {"type": "thinking", "thinking": "hm", "signature": "x"},
        {"type": "text", "text": "Hello"},
        {"type": "tool_use", "name": "Read", "input": {"b": 2, "a": 1}},
    ]
    found = reply(json.dumps({"type": "message", "id": "m", "content": content}, indent=1).encode())
    assert (found.id, found.blocks, found.error) == ("m", BLOCKS, None)


@pytest.mark.parametrize(
    ("ending", "more", "error"),
    [
        (sse({"type": "error", "error": {"type": "overloaded", "message": "later"}}), {}, "overloaded: later"),
        (b'data: {"type": "content_bl', {"problem": "the client left"}, "the client left"),
        (b"", {"status": 529}, "HTTP 529"),
    ],
)
def test_a_broken_stream_keeps_its_text_and_says_why(ending, more, error):
    found = reply(sse(START, delta(0, text="So far")) + ending, **more)
    assert (found.text, found.error) == ("So far", error)


def test_half_a_surrogate_pair_does_not_spoil_a_request():
    found = call(rb'{"system":"cut \ud83d, whole \ud83d\ude00","messages":[{"role":"user","content":"\\ud83d"}]}')
    assert found.system == ["cut \ufffd, whole 😀"]
    assert found.messages[0].texts == ["\\ud83d"]


@pytest.mark.parametrize("body", [b"", b"[]", b"{}", b'{"messages": 3}', b'{"messages": [3]}', b'{"messages": [{}]'])
def test_a_body_of_the_wrong_shape_is_a_decode_error(body):
    with pytest.raises(DecodeError):
        call(body)
