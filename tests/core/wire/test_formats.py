"""Gemini, Bedrock, Vertex, Ollama and the hosts that copy OpenAI: one conversation in each."""

import base64
import json
import struct

import pytest

from anchorwatch.core import wire
from anchorwatch.core.records.call import Block
from support.traffic import WREN, audit, exchange


def lines(*events, prefix=""):
    return "".join(f"{prefix}{json.dumps(event)}\n\n" for event in events).encode()


def frames(*events):
    def frame(name, payload):
        pairs = {":event-type": name, ":message-type": "event"}.items()
        headers = b"".join(
            bytes([len(k)]) + k.encode() + b"\7" + struct.pack(">H", len(v)) + v.encode() for k, v in pairs
        )
        body = json.dumps(payload).encode()
        return struct.pack(">III", 16 + len(headers) + len(body), len(headers), 0) + headers + body + bytes(4)

    return b"".join(frame(*event) for event in events)


def messages(prompt, turns):
    return {"system": prompt, "messages": [{"role": role, "content": text} for role, text in turns]}


def chat(prompt, turns):
    return {
        "model": "m",
        "messages": [{"role": role, "content": text} for role, text in [("system", prompt), *turns] if text],
    }


def gemini(prompt, turns):
    contents = [{"role": role.replace("assistant", "model"), "parts": [{"text": text}]} for role, text in turns]
    return {"contents": contents} | (
        {"systemInstruction": {"role": "user", "parts": [{"text": prompt}]}} if prompt else {}
    )


def converse(prompt, turns):
    system = [{"text": prompt}, {"cachePoint": {}}] if prompt else []
    return {"system": system, "messages": [{"role": role, "content": [{"text": text}]} for role, text in turns]}


ANTHROPIC = [
    {"type": "message_start", "message": {"usage": {"input_tokens": 90}}},
    *({"type": "content_block_delta", "index": 0, "delta": {"text": text}} for text in ("Hel", "lo")),
    {"type": "message_stop"},
]
GEMINI = [
    {"candidates": [{"content": {"parts": [{"text": "Hel"}]}}]},
    {
        "candidates": [{"content": {"parts": [{"text": "lo"}]}, "finishReason": "STOP"}],
        "usageMetadata": {"promptTokenCount": 90},
    },
]
CHAT = {"choices": [{"message": {"content": "Hello"}}], "usage": {"prompt_tokens": 90}}
CONVERSE = [
    *(("contentBlockDelta", {"contentBlockIndex": 0, "delta": {"text": text}}) for text in ("Hel", "lo")),
    ("messageStop", {}),
    ("metadata", {"usage": {"inputTokens": 90}}),
]
CASES = {
    "/v1beta/models/m:streamGenerateContent?alt=sse": (gemini, lines(*GEMINI, prefix="data: ")),
    "/v1/projects/p/locations/l/publishers/google/models/m:streamGenerateContent": (gemini, GEMINI),
    "/v1internal:streamGenerateContent": (
        lambda *args: {"model": "m", "request": gemini(*args)},
        lines(*({"response": event} for event in GEMINI), prefix="data: "),
    ),
    "/v1/projects/p/locations/l/publishers/anthropic/models/m:streamRawPredict": (
        messages,
        lines(*ANTHROPIC, prefix="data: "),
    ),
    "/model/m/invoke-with-response-stream": (
        messages,
        frames(*(("chunk", {"bytes": base64.b64encode(json.dumps(event).encode()).decode()}) for event in ANTHROPIC)),
    ),
    "/model/m/converse-stream": (converse, frames(*CONVERSE)),
    "/model/m/converse": (
        converse,
        {
            "output": {"message": {"role": "assistant", "content": [{"text": "Hello"}]}},
            "stopReason": "x",
            "usage": {"inputTokens": 90},
        },
    ),
    "/openai/deployments/m/chat/completions?api-version=1": (lambda *args: chat(*args) | {"model": None}, CHAT),
    "/api/v1/chat/completions": (chat, CHAT),
    "/api/chat": (
        chat,
        lines({"message": {"content": "Hel"}}, {"message": {"content": "lo"}, "done": True, "prompt_eval_count": 90}),
    ),
}


@pytest.mark.parametrize("path", CASES)
@pytest.mark.parametrize(("second", "alerts"), [(WREN, []), ("", [("anchor_lost", 2)])], ids=["kept", "lost"])
def test_a_conversation(path, second, alerts):
    (build, answer), url = CASES[path], f"https://api.example.org{path}"
    turns = [("user", "Hi"), ("assistant", "Hello"), ("user", "Still there?")]
    assert wire.is_inference("POST", path)
    found = audit(exchange(build(WREN, turns[:1]), answer, url=url) + exchange(build(second, turns), answer, url=url))
    assert found.alerts == alerts
    assert {(turn.model, turn.reply, turn.error, turn.input_tokens) for turn in found.turns} == {
        ("m", "Hello", None, 90)
    }


@pytest.mark.parametrize(
    ("api", "answer"),
    [
        ("gemini", {"candidates": [{"content": {"parts": [{"functionCall": {"name": "look", "args": {"a": 1}}}]}}]}),
        ("ollama", {"message": {"tool_calls": [{"function": {"name": "look", "arguments": {"a": 1}}}]}}),
        (
            "bedrock-converse",
            frames(
                ("contentBlockStart", {"contentBlockIndex": 0, "start": {"toolUse": {"name": "look"}}}),
                ("contentBlockDelta", {"contentBlockIndex": 0, "delta": {"toolUse": {"input": '{"a": 1}'}}}),
                ("messageStop", {}),
            )[:-3],
        ),
    ],
)
def test_tool_calls_and_cut_streams(api, answer):
    reply = wire.decode_reply(api, exchange({}, answer)[1])
    assert (reply.blocks, reply.error) == ([Block("tool_call", '{"a":1}', "look")], "the reply ended early")


@pytest.mark.parametrize(
    ("path", "body"),
    [
        ("/v1beta/models/m:generateContent", gemini("", [("user", "Hi")]) | {"cachedContent": "cachedContents/1"}),
        ("/model/arn%3Aaws%3Abedrock%3Ar%3A1%3Aprompt%2FP/converse", {"promptVariables": {}}),
        ("/api/generate", {"model": "m", "prompt": "Hi", "context": [1, 2]}),
    ],
)
def test_a_prompt_that_the_server_keeps_is_unknown_and_raises_nothing(path, body):
    found = audit(exchange(body, url=f"https://api.example.org{path}"), anchor=[{"name": "Wren", "text": WREN}])
    assert (found.findings, found.turns[0].lanes) == ([], {"prompt on the server": "unknown"})
