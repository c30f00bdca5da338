"""Gemini's Interactions API, in the shapes of `google-genai` 3.12.0."""

import json

import pytest

from anchorwatch.core import wire
from anchorwatch.core.records.call import Block, Usage
from anchorwatch.core.records.exchange import ANSWERED_LATER
from anchorwatch.export.bodies import mask_body, mask_response
from anchorwatch.export.privacy import Privacy
from support.traffic import WREN, audit, exchange

URL = "https://generativelanguage.googleapis.com/v1beta/interactions"
HIDDEN = "the otter sleeps under the pier"
USAGE = {"total_input_tokens": 90, "total_output_tokens": 5, "total_thought_tokens": 2, "total_cached_tokens": 40}


def text(words):
    return {"type": "text", "text": words}


def said(words, kind="model_output"):
    return {"type": kind, "content": [text(words)]}


def call(url=URL, **body):
    return wire.decode_call(exchange({"model": "m"} | body, url=url)[0])


def reply(answer):
    return wire.decode_reply("gemini-interactions", exchange({}, answer)[1])


STEPS = [
    {"type": "thought", "summary": [text("Tides.")], "signature": "c2ln"},
    said("I will look."),
    {"type": "function_call", "id": "c", "name": "look", "arguments": {"for": HIDDEN}},
]


def stream(*, is_cut=False):
    arguments = json.dumps({"for": HIDDEN})
    steps = [
        (
            {"type": "thought"},
            [
                {"type": "thought_summary", "content": text("Tides.")},
                {"type": "thought_signature", "signature": "c2ln"},
            ],
        ),
        ({"type": "model_output"}, [text("I will"), text(" look.")]),
        (
            STEPS[2] | {"arguments": {}},
            [{"type": "arguments_delta", "arguments": part} for part in (arguments[:20], arguments[20:])],
        ),
    ]
    events = [{"event_type": "interaction.created", "interaction": {"id": "i", "status": "in_progress"}}]
    for index, (step, deltas) in enumerate(steps):
        events.append({"event_type": "step.start", "index": index, "step": step})
        events += [{"event_type": "step.delta", "index": index, "delta": delta} for delta in deltas]
        events.append({"event_type": "step.stop", "index": index})
    if not is_cut:
        done = {"id": "i", "status": "requires_action", "usage": USAGE}
        events.append({"event_type": "interaction.completed", "interaction": done})
    return "".join(f"data: {json.dumps(event)}\n\n" for event in events).encode()


@pytest.mark.parametrize(
    ("path", "is_kept"),
    [
        ("/v1beta/interactions?alt=sse", True),
        ("/v1beta1/projects/p/locations/global/interactions", True),
        ("/v1beta/interactions/i/cancel", False),
        ("/api/v10/interactions", False),
    ],
)
def test_whose_bodies_are_kept(path, is_kept):
    assert wire.is_inference("POST", path) == is_kept


@pytest.mark.parametrize("given", ["Hi", text("Hi"), [text("Hi")], [said("Hi", "user_input")]])
def test_every_form_of_input_is_one_message(given):
    assert [(message.role, message.texts) for message in call(input=given).messages] == [("user", ["Hi"])]


def test_a_body_with_no_url_is_told_from_one_for_responses():
    assert call("", input="Hi", system_instruction=WREN).system == [WREN]
    assert call("", input="Hi", instructions=WREN).api == "openai-responses"


def test_a_stream_a_whole_reply_and_the_history_that_repeats_it_read_the_same():
    whole = reply({"id": "i", "status": "requires_action", "usage": USAGE, "steps": [said("Hi", "user_input"), *STEPS]})
    assert reply(stream()) == whole
    assert (whole.text, whole.error, whole.usage) == ("I will look.", None, Usage(input=90, output=7, cached=40))
    result = {"type": "function_result", "call_id": "c", "result": "Asleep."}
    repeated = [block for message in call(input=[*STEPS, result]).messages for block in message.blocks]
    assert repeated == [*whole.blocks, Block("tool_result", "Asleep.")]


@pytest.mark.parametrize(
    ("answer", "error", "hit_limit"),
    [
        ({"status": "completed"}, None, False),
        ({"status": "incomplete"}, None, True),
        ({"status": "in_progress"}, ANSWERED_LATER, False),
        ({"status": "failed", "errors": [{"message": "No."}]}, "No.", False),
        (stream(is_cut=True), "the reply ended early", False),
    ],
)
def test_how_a_reply_ends(answer, error, hit_limit):
    assert (reply(answer).error, reply(answer).hit_limit) == (error, hit_limit)


@pytest.mark.parametrize(
    ("first", "later", "alerts"),
    [
        ({"system_instruction": WREN}, {"system_instruction": WREN}, []),
        ({"system_instruction": WREN}, {}, [("anchor_lost", 2)]),
        ({"input": [said(WREN, "system_input"), said("Hi", "user_input")]}, {}, []),
    ],
    ids=["repeated", "left out", "in a step"],
)
def test_a_chain_inherits_steps_and_not_the_system_instruction(first, later, alerts):
    events = []
    for turn in range(3):
        body = later | {"previous_interaction_id": f"i{turn - 1}"} if turn else first
        answer = {"id": f"i{turn}", "status": "completed", "steps": [said(f"Answer {turn}.")]}
        events += exchange({"model": "m", "input": f"Question {turn}?"} | body, answer, url=URL)
    found = audit(events)
    assert (found.alerts, len(found.sessions), found.turns[0].state) == (alerts, 1, "anchored")


def test_the_prompt_of_an_agent_that_google_runs_is_unknown():
    assert call(agent="research", input="Hi").prompt_unknown
    assert not call(input="Hi").prompt_unknown


def test_an_export_withholds_tool_data_and_keeps_the_conversation():
    results = [{"type": kind, "result": HIDDEN} for kind in ("function_result", "code_execution_result")]
    environment = {
        "type": "remote",
        "sources": [{"type": "inline", "content": HIDDEN}],
        "env": {"A": {"value": HIDDEN}},
    }
    request, response = exchange({"input": [*STEPS, *results], "environment": environment}, stream(), url=URL)
    masked = mask_response(response, Privacy())
    for body in (mask_body(request.body, Privacy()), masked.body):
        assert b"otter" not in body and b"pier" not in body and b"I will" in body
    assert [block.name for block in wire.decode_reply("gemini-interactions", masked).tool_calls] == ["look"]
    assert b"pier" in mask_response(response, Privacy(all_text=True)).body
    assert wire.decode_reply("gemini-interactions", mask_response(response, Privacy(text=False))).complete
