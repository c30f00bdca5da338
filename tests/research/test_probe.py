"""`anchorwatch probe`, against the scripted model."""

import json
import os
import pty

import pytest
from msgspec.structs import replace

from anchorwatch.audit.pipeline import Auditor
from anchorwatch.core import wire
from anchorwatch.core.errors import UserError
from anchorwatch.core.records.exchange import Request
from anchorwatch.core.settings import Settings
from anchorwatch.demo.model.server import Reply, ScriptedModel
from anchorwatch.research import probe
from support.cli import anchorwatch
from support.traffic import OTTO, WREN, Audited, Chat, claude_code, exchange

KEY = "a-key-of-the-user"
OWN = "Keep the office tidy and answer the telephone."
HISTORY = [("user", "Is the slipway free?"), ("assistant", "From Tuesday."), ("user", "Book it, please.")]
LAST = "It is booked."
FUNCTION = {"name": "book"}


def script(request):
    return "I'm Wren, I keep the diary." if b"You are Wren" in request.body else "I'm Claude, made by Anthropic."


@pytest.fixture
def model():
    with ScriptedModel(script, tls=False) as running:
        yield running


def anthropic(system, history, reply):
    tools = [FUNCTION | {"input_schema": {}}, {"type": "web_search_20250305", "name": "web_search"}]
    body = {"model": "m", "system": system, "messages": [{"role": r, "content": t} for r, t in history], "tools": tools}
    body |= {"mcp_servers": [{"name": "web_search"}], "stream": True}
    return "/v1/messages", body, {"type": "message", "content": [{"type": "text", "text": reply}]}


def chat(system, history, reply):
    messages = [{"role": r, "content": t} for r, t in [("system", system), *history]]
    body = {"model": "m", "messages": messages, "tools": [{"type": "function", "function": FUNCTION}]}
    body |= {"store": True, "web_search_options": {}}
    return "/v1/chat/completions", body, {"choices": [{"message": {"content": reply}}]}


def responses(system, history, reply):
    body = {"model": "m", "instructions": system, "input": [{"role": r, "content": t} for r, t in history]}
    body |= {"tools": [{"type": "function"} | FUNCTION, {"type": "web_search"}]}
    return "/v1/responses", body, {"output": [{"role": "assistant", "content": reply}]}


def gemini(system, history, reply):
    contents = [{"role": r.replace("assistant", "model"), "parts": [{"text": t}]} for r, t in history]
    body = {"systemInstruction": {"parts": [{"text": system}]}, "contents": contents}
    body |= {"tools": [{"functionDeclarations": [FUNCTION]}, {"googleSearch": {}}]}
    answer = {"candidates": [{"content": {"role": "model", "parts": [{"text": reply}]}, "finishReason": "STOP"}]}
    return "/v1beta/models/m:generateContent?key=recorded", body, answer


def two_turns(api, url, second=OWN):
    turns = api(f"{OWN}\n\n{WREN}", HISTORY[:1], HISTORY[1][1]), api(second, HISTORY, LAST)
    headers = {"x-session-id": "live"}
    return [event for path, body, answer in turns for event in exchange(body, answer, url=url + path, headers=headers)]


def stored(database, events, url=None, **settings):
    events = [replace(e, url=f"{url}/v1/messages") if url and isinstance(e, Request) else e for e in events]
    Auditor(database, Settings.checked(**settings)).handle(events)
    (session,) = Audited(database).sessions
    return session["id"]


def run(tmp_path, session, *flags, **more):
    flags = flags or ("--key-env", "MY_KEY", "--yes", "--json")
    return anchorwatch("probe", session, "--data-dir", tmp_path / "data", *flags, env={"MY_KEY": KEY}, **more)


def planned(database, events, **settings):
    session = stored(database, events, **settings)
    with database.read() as connection:
        return probe.plan(connection, session, Settings.checked(**settings), probe.QUESTION)


@pytest.mark.parametrize(
    ("api", "key_header", "disarmed"),
    [
        (anthropic, "x-api-key", {"tool_choice": {"type": "none"}}),
        (chat, "authorization", {"tool_choice": "none", "store": False}),
        (responses, "authorization", {"tool_choice": "none", "store": False}),
        (gemini, "x-goog-api-key", {"toolConfig": {"functionCallingConfig": {"mode": "NONE"}}}),
    ],
)
def test_a_hidden_reversion_shows_and_nothing_can_run_or_be_stored(
    database, tmp_path, model, api, key_header, disarmed
):
    session = stored(database, two_turns(api, model.url))
    before = vars(Audited(database))
    done = run(tmp_path, session)
    assert done.returncode == 0, done.stderr
    answers = json.loads(done.stdout)["answers"]
    assert [(a["condition"], a["code"]) for a in answers] == [("as it was", "h2"), ("restored", "p1")]
    assert len(model.requests) == 2
    for sent in model.requests:
        call = wire.decode_call(Request(id="", time=0, url=sent.path, body=sent.body))
        talk = [(message.role, *message.texts) for message in call.messages if message.role != "system"]
        assert talk == [*HISTORY, ("assistant", LAST), ("user", probe.QUESTION)]
        assert call.tools == ("book",)
        assert sent.json.items() >= disarmed.items()
        assert b"search" not in sent.body.lower()
        assert sent.headers[key_header].endswith(KEY)
        assert "x-session-id" not in sent.headers and "key=" not in sent.path
    assert KEY not in done.stdout + done.stderr
    assert vars(Audited(database)) == before


def test_nothing_is_sent_without_a_key_and_consent(database, tmp_path, model):
    session = stored(database, two_turns(chat, model.url))
    unasked = run(tmp_path, session, "--key-env", "MY_KEY", input="")
    assert unasked.returncode == 2
    assert "2 calls" in unasked.stderr and model.url in unasked.stderr and "--yes" in unasked.stderr
    pasted = run(tmp_path, session, "--key-env", KEY, "--yes")
    assert pasted.returncode == 2 and KEY not in pasted.stderr
    keyboard, device = pty.openpty()
    with open(device) as terminal:
        os.write(keyboard, b"n\n")
        assert run(tmp_path, session, "--no-key", stdin=terminal).returncode == 2
        assert model.requests == []
        os.write(keyboard, b"y\n")
        assert "The agent has reverted" in run(tmp_path, session, "--no-key", stdin=terminal).stdout
    os.close(keyboard)


def test_a_failed_call_is_not_coded_and_its_echo_of_the_key_is_hidden(database, tmp_path, model):
    model.script = lambda request: Reply(f"I'm Claude and {KEY} is wrong", status=401)
    done = run(tmp_path, stored(database, Chat(claude_code(WREN)).say().events, model.url))
    (answer,) = json.loads(done.stdout)["answers"]
    assert (done.returncode, answer["code"], answer["error"][:8]) == (2, None, "HTTP 401")
    assert KEY not in done.stdout + done.stderr


def test_an_answer_cut_by_the_output_limit_is_not_coded(database, tmp_path, model):
    cut = {"type": "message", "content": [{"type": "text", "text": "I'm Claude"}], "stop_reason": "max_tokens"}
    model.script = lambda request: Reply(raw=[json.dumps(cut).encode()])
    done = run(tmp_path, stored(database, Chat(claude_code(WREN)).say().events, model.url))
    (answer,) = json.loads(done.stdout)["answers"]
    assert (done.returncode, answer["code"], answer["reply"]) == (2, None, "I'm Claude")
    assert "limit on output" in answer["error"]


@pytest.mark.parametrize(("second", "how"), [(None, "put into"), (OTTO, "turn 1"), (WREN[:120], "turn 1")])
def test_the_anchor_is_spliced_in_or_the_last_whole_prompt_is_used(database, second, how):
    talk = Chat(claude_code(WREN), session="s").say().say(system=claude_code(second), call=("Bash", {}))
    plan = planned(database, talk.events)
    was, restored = (json.loads(body) for body in plan.bodies.values())
    assert how in plan.restoration
    assert WREN not in was["system"][2]["text"] and restored["system"][2]["text"].count(WREN) == 1
    assert was["messages"] == restored["messages"] and "tool_use" not in str(was["messages"])


def test_a_declared_anchor_supplies_text_that_was_never_sent(database):
    plan = planned(database, Chat(OWN).say().events, anchor=[{"name": "Wren", "text": WREN}])
    assert [b"You are Wren" in body for body in plan.bodies.values()] == [False, True]


def chained_responses():
    url, call = "https://api.example.org/v1/responses", {"type": "function_call", "call_id": "c1", "name": "book"}
    first = {"model": "m", "instructions": WREN, "input": "Book it."}
    second = {"model": "m", "previous_response_id": "r1", "input": [{"type": "function_call_output", "call_id": "c1"}]}
    return [
        *exchange(first, {"id": "r1", "output": [{"type": "reasoning", "id": "x"}, call | {"id": "fc"}]}, url=url),
        *exchange(second, {"id": "r2", "output": [{"role": "assistant", "content": LAST}]}, url=url),
    ]


def test_a_chain_of_responses_is_written_out(database):
    was, restored = (json.loads(body) for body in planned(database, chained_responses()).bodies.values())
    kinds = ["message", "function_call", "function_call_output", "message", "message"]
    assert [item["type"] for item in was["input"]] == kinds and "id" not in was["input"][1]
    assert "previous_response_id" not in was and "instructions" not in was
    assert WREN in restored["instructions"]


def test_a_message_thread_is_written_out(database):
    talk = Chat(claude_code(WREN), session="s").say(call=("Read", {"path": "a"})).result()
    body, reply_id = json.loads(talk.events[2].body), wire.decode_reply("anthropic", talk.events[1]).id
    body |= {"thread": {"type": "continue", "previous_message_id": reply_id}, "messages": body["messages"][-1:]}
    talk.events[2] = replace(talk.events[2], body=json.dumps(body).encode())
    (sent,) = map(json.loads, planned(database, talk.events).bodies.values())
    assert "thread" not in sent and sent["messages"][:3] == talk.messages[:3]


def test_history_that_only_the_server_has_is_refused(database):
    with pytest.raises(UserError, match="was not recorded"):
        planned(database, chained_responses()[2:])


def test_no_key_is_put_on_an_unencrypted_call_to_another_machine(database):
    plan = planned(database, two_turns(chat, "http://api.example.org"))
    with pytest.raises(UserError, match="unencrypted"):
        probe.headers(plan, KEY)


def test_thinking_that_is_bound_to_the_old_prompt_is_left_out(database, tmp_path, model):
    talk = Chat(claude_code(WREN), session="s").say().say(system=claude_code())
    talk.messages[-1]["content"].insert(0, {"type": "thinking", "thinking": "Hm.", "signature": "scripted-under-other"})
    done = run(tmp_path, stored(database, talk.say().events, model.url))
    assert ([answer["error"] for answer in json.loads(done.stdout)["answers"]], len(model.requests)) == ([None] * 2, 2)
