"""OpenTelemetry's records and LiteLLM's, from files."""

import json

import pytest

from anchorwatch.captures.files import Reading, read_capture
from anchorwatch.core import limits
from anchorwatch.core.bodies.codings import zstd
from anchorwatch.core.errors import UserError
from support import telemetry as made
from support.telemetry import LOSS, PERSONA, event, genai, logs, span, traces
from support.traffic import audit

DETAILS = "gen_ai.client.inference.operation.details"


@pytest.fixture
def audited(tmp_path):
    def of(content):
        path = tmp_path / "records"
        path.write_bytes(content if isinstance(content, bytes) else "\n".join(map(json.dumps, content)).encode())
        return audit(list(read_capture(path)))

    return of


def states(found):
    return [turn.state for turn in found.turns]


def spread(prefix, messages):
    return {prefix.format(at, key): text for at, one in enumerate(messages) for key, text in one.items()}


def in_history(turn, prompt):
    return genai(turn, None) | {"gen_ai.input.messages": made.parts(made.chat(turn, prompt))}


def openinference(turn, prompt):
    request = {"model": "m", "messages": made.chat(turn, prompt)}
    values = {"input.value": json.dumps(request), "output.value": json.dumps(made.completion(turn))}
    return {"openinference.span.kind": "LLM"} | values


def openinference_spread(turn, prompt):
    messages = spread("llm.input_messages.{}.message.{}", made.chat(turn, prompt))
    reply = spread("llm.output_messages.{}.message.{}", [{"role": "assistant", "content": made.answer(turn)}])
    return {"openinference.span.kind": "LLM", "input.value": '{"messages": [[{"lc": 1}]]}'} | messages | reply


def openllmetry(turn, prompt):
    return spread("gen_ai.prompt.{}.{}", made.chat(turn, prompt)) | {"gen_ai.completion.0.content": made.answer(turn)}


def langfuse(turn, prompt):
    logged = {"type": "generation", "input": json.dumps(made.chat(turn, prompt)), "output": made.answer(turn)}
    return {f"langfuse.observation.{name}": text for name, text in logged.items()}


def message_events(turn, prompt):
    said = [event(turn, f"gen_ai.{one['role']}.message", body=one) for one in made.chat(turn, prompt)]
    return [*said, event(turn, "gen_ai.choice", body={"message": {"content": made.answer(turn)}})]


def gemini_cli(turn, prompt):
    roles = {"user": "user", "assistant": "model"}
    contents = [{"role": roles[one["role"]], "parts": [{"text": one["content"]}]} for one in made.history(turn)]
    reply = {"candidates": [{"content": {"parts": [{"text": made.answer(turn)}]}, "finishReason": "STOP"}]}
    shared = {"session.id": "one", "prompt_id": f"p{turn}", "role": "main"}
    details = event(turn, DETAILS, shared | genai(turn, prompt or "You are Gemini CLI, an agent."))
    return [
        event(turn, "gemini_cli.api_request", shared | {"request_text": json.dumps(contents)}),
        details,
        event(turn, "gemini_cli.api_response", shared | {"response_text": json.dumps([reply])}),
        details,
    ]


def assert_one_loss(found):
    assert (states(found), found.alerts) == (["anchored", "anchored", "lost"], [("anchor_lost", 3)])
    assert [turn.reply for turn in found.turns] == [made.answer(turn) for turn in range(3)]


@pytest.mark.parametrize("convention", [genai, in_history, openinference, openinference_spread, openllmetry, langfuse])
def test_a_loss_in_spans_that_come_out_of_order_and_twice(audited, convention):
    batch = traces([span(turn, convention(turn, prompt)) for turn, prompt in enumerate(LOSS)][::-1])
    assert_one_loss(audited([batch, batch]))


@pytest.mark.parametrize(
    ("events", "service"),
    [
        (lambda turn, prompt: [event(turn, DETAILS, in_history(turn, prompt))], "pool"),
        (message_events, "pool"),
        (made.claude_code, "claude-code"),
        (gemini_cli, "gemini-cli"),
    ],
)
def test_a_loss_in_log_events_that_come_one_to_a_batch(audited, events, service):
    assert_one_loss(audited([logs([one], service) for turn, text in enumerate(LOSS) for one in events(turn, text)]))


def framed(data):
    return len(data).to_bytes(4) + data


@pytest.mark.parametrize(
    "packed",
    [
        made.protobuf,
        lambda batch: framed(made.protobuf(batch)) * 2,
        lambda batch: framed(zstd.compress(json.dumps(batch).encode())),
    ],
)
def test_the_collectors_binary_files(audited, packed):
    assert_one_loss(audited(packed(made.lost())))
    assert_one_loss(audited(packed(logs([one for at, text in enumerate(LOSS) for one in message_events(at, text)]))))


@pytest.mark.parametrize(
    ("attributes", "more", "advice"),
    [
        (made.bare(1), {}, "CAPTURE_MESSAGE_CONTENT"),
        (genai(1, None) | {"gen_ai.system_instructions": '[{"type": "te'}, {}, "LENGTH_LIMIT"),
        (genai(1, None) | {"gen_ai.system_instructions": '[{"type": "text"}]'}, {}, "CAPTURE_MESSAGE_CONTENT"),
        (genai(1, None) | {"gen_ai.system_instructions_ref": "s3://b/k"}, {}, "upload"),
        (genai(1, None) | {"anthropic.content.truncated": True}, {}, "limit on content"),
        (genai(1, None), {"droppedAttributesCount": 2}, "COUNT_LIMIT"),
        (openinference_spread(1, "__REDACTED__"), {}, "HIDE_INPUTS"),
        (openinference_spread(1, PERSONA[:40]) | {"input.value": "{" * 40}, {}, "LENGTH_LIMIT"),
        (langfuse(1, None) | {"langfuse.observation.input": "<masked>"}, {}, "masked"),
    ],
)
def test_a_prompt_that_is_hidden_or_cut_is_unknown(audited, attributes, more, advice):
    calls = [(genai(0, PERSONA), {}), (attributes, more), (genai(2, PERSONA), {})]
    spans = [span(turn, given | {"session.id": "one"}, **rest) for turn, (given, rest) in enumerate(calls)]
    found = audited([traces(spans)])
    assert (states(found), found.findings) == (["anchored", "unknown", "anchored"], [])
    assert len({turn.session for turn in found.turns}) == 1
    assert advice in found.turns[1].unseen


@pytest.mark.parametrize("cut", [60, -60, -5])
def test_a_body_that_claude_code_cut_is_unknown(audited, cut):
    calls = [made.claude_code(0, PERSONA), made.claude_code(1, PERSONA, cut=cut), made.claude_code(2, PERSONA)]
    found = audited([logs(events, "claude-code") for events in calls])
    assert (states(found), found.findings) == (["anchored", "unknown", "anchored"], [])


def test_a_loss_is_measured_from_the_last_prompt_that_was_seen(audited):
    calls = [genai(0, PERSONA), made.bare(1), genai(2, None)]
    found = audited([traces([span(turn, given | {"session.id": "one"}) for turn, given in enumerate(calls)])])
    assert f"{len(PERSONA)} → 0 characters" in found.findings[0]["summary"]


def test_claude_codes_spans_prove_nothing(audited):
    spans = [
        span(at, genai(at, text) | {"session.id": "s"}, name="claude_code.llm_request") for at, text in enumerate(LOSS)
    ]
    found = audited([traces(spans, "claude-code")])
    assert (states(found), found.findings) == (["unknown"] * 3, [])


@pytest.mark.parametrize("step", [1, -1])
@pytest.mark.parametrize("copy", ["inner span", "message events", "details event"])
def test_a_call_and_its_empty_copy_are_one_turn(audited, copy, step):
    empty, full = [span(turn, made.bare(turn)) for turn in range(3)], made.lost()
    if copy == "inner span":
        empty = [one | {"parentSpanId": one["spanId"], "spanId": f"f{one['spanId'][1:]}"} for one in empty]
    elif copy == "message events":
        full = logs([one for turn, prompt in enumerate(LOSS) for one in message_events(turn, prompt)])
    else:
        full = logs([event(turn, DETAILS, genai(turn, prompt)) for turn, prompt in enumerate(LOSS)])
    assert_one_loss(audited([traces(empty, scope="sdk"), full][::step]))


def test_events_whose_start_is_missing_are_no_loss(audited):
    found = audited([logs(message_events(0, PERSONA)[1:] + message_events(1, PERSONA))])
    assert (states(found), found.findings) == (["unknown", "anchored"], [])


@pytest.mark.parametrize("name", ["service", "agent"])
def test_names_tell_agents_with_one_persona_apart(audited, name):
    def batch(number):
        attributes = genai(0, PERSONA) | {"session.id": f"s{number}", "gen_ai.response.id": f"r{number}"}
        if name == "agent":
            return traces([span(number, attributes | {"gen_ai.agent.name": f"clerk-{number}"})])
        return traces([span(number, attributes)], service=f"pool-{number}")

    assert len({turn.agent_id for turn in audited([batch(1), batch(2)]).turns}) == 2


def test_bad_input_is_named(audited, tmp_path, monkeypatch):
    with pytest.raises(UserError, match="holds no model call"):
        audited([traces([span(0, genai(0, PERSONA) | {"gen_ai.operation.name": "invoke_agent"})])])
    with pytest.raises(UserError, match="protobuf is cut"):
        audited(made.protobuf(made.lost())[:-9])
    (tmp_path / "mixed").write_text(json.dumps(traces([{"attributes": 7}, span(0, genai(0, PERSONA))])))
    assert len(list(read_capture(tmp_path / "mixed", reading := Reading()))) == 2
    assert reading.skipped_calls == 1
    monkeypatch.setattr(limits, "OTLP_FIELDS", 20)
    with pytest.raises(UserError, match="limit of 20 fields"):
        audited(made.protobuf(made.lost()))


def test_litellm_gives_a_loss_with_the_replies(audited):
    records = [made.litellm(turn, prompt) for turn, prompt in enumerate(LOSS)]
    assert_one_loss(audited([*records, made.litellm(3, None, call_type="aembedding")]))


@pytest.mark.parametrize(
    "hidden",
    [
        {"call_type": "anthropic_messages"},
        {"messages": [{"role": "user", "content": "redacted-by-litellm"}]},
        {"messages": made.chat(1, "You are ... (litellm_truncated skipped 80 chars) ... number.")},
    ],
)
def test_what_litellm_leaves_out_is_unknown(audited, hidden):
    session = {"metadata": {"requester_custom_headers": {"x-litellm-session-id": "one"}}}
    found = audited([made.litellm(0, PERSONA, **session), made.litellm(1, None, **session | hidden)])
    assert (states(found), found.findings) == (["anchored", "unknown"], [])
