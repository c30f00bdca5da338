"""A long tool-using session in Anthropic Messages. Its text is Python's own manual and library."""

import json
import sysconfig
from functools import cache
from pathlib import Path
from pydoc_data.topics import topics

from anchorwatch.core.records.exchange import Request, Response

_MANUAL = "\n\n".join(dict.fromkeys("\n\n".join(topics.values()).split("\n\n")))
_CODE = "".join(path.read_text(errors="replace") for path in sorted(Path(sysconfig.get_path("stdlib")).glob("*.py")))
_NAMES = "Wren", "Otto", "Sedge", "Marl", "Pike", "Tern", "Alder", "Rook", "Fern", "Bram"
_TOOLS = [
    {
        "name": f"tool{number}",
        "description": _MANUAL[50_000 + 2400 * number :][:2400],
        "input_schema": {"type": "object"},
    }
    for number in range(25)
]
_HEAD = json.dumps(
    {"model": "scripted", "max_tokens": 8000, "stream": True, "system": _MANUAL[:44_000], "tools": _TOOLS}
)


def _event(kind: str, **fields: object) -> bytes:
    return f"event: {kind}\ndata: {json.dumps({'type': kind, **fields})}\n\n".encode()


def _stretch(text: str, number: int, length: int) -> str:
    start = number * length % (len(text) - length)
    return text[start : start + length]


@cache
def _step(session: int, turn: int) -> str:
    number, call = session * 300 + turn, f"call_{session}_{turn}"
    asked = [
        {"type": "text", "text": _stretch(_MANUAL, number, 380)},
        {"type": "tool_use", "id": call, "name": "tool1", "input": {"n": number}},
    ]
    result = [{"type": "tool_result", "tool_use_id": call, "content": _stretch(_CODE, number, 2300)}]
    return json.dumps([{"role": "assistant", "content": asked}, {"role": "user", "content": result}])[1:-1]


def body(session: int, turn: int) -> bytes:
    """The request after `turn` tool calls: 108 KB at first, and 3 KB more each turn."""
    first = json.dumps({"role": "user", "content": f"Review project {session}."})
    return (
        f'{_HEAD[:-1]}, "messages": [{", ".join([first, *(_step(session, step) for step in range(turn))])}]}}'.encode()
    )


def reply(session: int, turn: int) -> list[bytes]:
    """100 events that carry the text of the next request's assistant message."""
    text = _stretch(_MANUAL, session * 300 + turn, 380)
    deltas = [{"type": "text_delta", "text": text[at : at + 4]} for at in range(0, len(text), 4)]
    return [
        _event(
            "message_start",
            message={"id": f"msg_{session}_{turn}", "content": [], "usage": {"input_tokens": 27_000 + 750 * turn}},
        ),
        _event("content_block_start", index=0, content_block={"type": "text", "text": ""}),
        *(_event("content_block_delta", index=0, delta=delta) for delta in deltas),
        _event("content_block_stop", index=0),
        _event("message_delta", delta={"stop_reason": "end_turn"}, usage={"output_tokens": 95}),
        _event("message_stop"),
    ]


def exchange(session: int, turn: int) -> tuple[Request, Response]:
    name, time = f"{session:08x}{turn:08x}", 1_780_000_000.0 + turn
    return (
        Request(id=name, time=time, url="https://api.example.org/v1/messages", body=body(session, turn)),
        Response(id=name, time=time + 0.5, status=200, body=b"".join(reply(session, turn))),
    )


def small(session: int, turn: int) -> tuple[Request, Response]:
    """A turn of a chat with one of ten agents, each with a persona of 1,000 characters and no tools."""
    agent = session % 10
    system = f"You are {_NAMES[agent]}, who answers questions on Python.\n\n{_stretch(_MANUAL, agent, 1000)}"
    said = [_stretch(_MANUAL, 1000 + session * 100 + at, 200 if at % 2 else 80) for at in range(2 * turn + 2)]
    messages = [{"role": "assistant" if at % 2 else "user", "content": text} for at, text in enumerate(said[:-1])]
    asked = {"model": "scripted", "max_tokens": 1000, "system": system, "messages": messages}
    name, time = f"{session:08x}{turn:08x}", 1_780_000_000.0 + 100 * session + turn
    content, usage = [{"type": "text", "text": said[-1]}], {"input_tokens": 300 + 70 * turn, "output_tokens": 50}
    answer = {"id": f"msg_{name}", "type": "message", "content": content, "stop_reason": "end_turn", "usage": usage}
    return (
        Request(id=name, time=time, url="https://api.example.org/v1/messages", body=json.dumps(asked).encode()),
        Response(id=name, time=time + 0.5, status=200, body=json.dumps(answer).encode()),
    )
