"""Calls whose history or prompt the server keeps."""

import pytest

from support.traffic import WREN, audit, claude_code, exchange

SAID = "How much flour is on order?", "When does it come?", "Who brings it?"
RESPONSES = "https://api.example.org/v1/responses"


def user(turn):
    return {"role": "user", "content": SAID[turn]}


def message(turn, *content):
    return {"type": "message", "id": f"msg_{turn}", "content": content or [{"type": "text", "text": f"Answer {turn}."}]}


def response(turn):
    return {"id": f"resp_{turn}", "output": [{"id": f"m_{turn}", "role": "assistant", "content": f"Answer {turn}."}]}


def played(bodies, answer, **more):
    return audit([event for turn, body in enumerate(bodies) for event in exchange(body, answer(turn), **more)])


@pytest.mark.parametrize(
    "repeats", [lambda system: [], lambda system: system[:1], list], ids=["none", "billing", "all"]
)
def test_a_threads_continue_has_the_prompt_that_it_was_created_with(repeats):
    system = [{"type": "text", "text": text} for text in claude_code(WREN)]
    bodies = [{"system": system, "tools": [{"name": "Read"}], "messages": [user(0)], "thread": {"type": "create"}}]
    for turn in (1, 2):
        thread = {"type": "continue", "previous_message_id": f"msg_{turn - 1}"}
        bodies.append({"system": repeats(system), "messages": [user(turn)], "thread": thread})
    found = played(bodies, message)
    assert (found.findings, found.states) == ([], ["anchored"])
    assert [turn.chars for turn in found.turns] == [found.turns[0].chars] * 3


def test_a_thread_named_in_the_path():
    bodies = [{"system": WREN, "messages": [user(0)]}, {"messages": [user(1)]}]
    found = played(bodies, message, url="https://api.example.org/v1/messages/threads/t1/messages")
    assert (found.findings, [turn.state for turn in found.turns], len(found.sessions)) == ([], ["anchored"] * 2, 1)


@pytest.mark.parametrize(("after", "alerts"), [(WREN, []), ("", [("anchor_lost", 2)])])
def test_the_apis_own_compaction(after, alerts):
    block = {"type": "compaction", "content": "Flour."}
    history = [user(0), {"role": "assistant", "content": "Answer 0."}]
    bodies = [
        {"system": WREN, "messages": history[:1]},
        {"system": WREN, "messages": history, "compaction": {"type": "summarize"}},
        {"system": after, "messages": [{"role": "assistant", "content": [block]}, user(1)]},
    ]
    found = played(bodies, lambda turn: message(turn, block) if turn == 1 else message(turn))
    assert (found.alerts, len(found.sessions), found.turns[2].marks) == (alerts, 1, ["compaction"])


@pytest.mark.parametrize(("is_repeated", "alerts"), [(True, []), (False, [("anchor_lost", 2)])])
def test_a_system_message_that_lapses(is_repeated, alerts):
    persona = {"role": "system", "clear_at": "next_user_message", "content": WREN}
    first = [user(0), persona]
    second = [*first, {"role": "assistant", "content": "Answer 0."}, user(1), *[persona] * is_repeated]
    assert played([{"messages": first}, {"messages": second}], message).alerts == alerts


def test_a_conversation_carries_items_and_not_instructions():
    bodies = [
        {"conversation": {"id": "c"}, "input": [user(turn)], "instructions": WREN * (turn < 2)} for turn in range(3)
    ]
    assert played(bodies, response, url=RESPONSES).alerts == [("anchor_lost", 3)]
    bodies = [{"conversation": "c", "input": [user(turn)]} for turn in range(3)]
    bodies[0]["input"].insert(0, {"role": "developer", "content": WREN})
    found = played(bodies, response, url=RESPONSES)
    assert (found.findings, found.states) == ([], ["anchored"])


@pytest.mark.parametrize("kind", [{"type": "item_reference"}, {}])
def test_a_history_of_references(kind):
    items = [
        {"role": "developer", "content": WREN},
        user(0),
        kind | {"id": "m_0"},
        user(1),
        kind | {"id": "m_1"},
        user(2),
    ]
    found = played([{"input": items[:2]}, {"input": items[:4]}, {"input": items[1:]}], response, url=RESPONSES)
    assert (found.alerts, len(found.sessions)) == ([("anchor_lost", 3)], 1)


GEMINI = "https://generativelanguage.googleapis.com/v1beta"
INSTRUCTED = {"systemInstruction": {"parts": [{"text": WREN}]}}
CACHED = {"cachedContent": "projects/yard/locations/eu/cachedContents/one"}


def cache(name, **body):
    made = {"name": f"projects/123/locations/eu/cachedContents/{name}"}
    return exchange({"model": "models/m"} | body, made, url=f"{GEMINI}/cachedContents")


def generated(*extras, cached_messages=0):
    events, history = [], []
    for turn, extra in enumerate(extras):
        history.append({"role": "user", "parts": [{"text": SAID[turn]}]})
        answer = {"role": "model", "parts": [{"text": f"Answer {turn}."}]}
        body = {"contents": history[cached_messages * ("cachedContent" in extra) :]} | extra
        reply = {"candidates": [{"content": answer, "finishReason": "STOP"}]}
        events += exchange(body, reply, url=f"{GEMINI}/models/m:generateContent")
        history.append(answer)
    return events


@pytest.mark.parametrize(
    ("last", "alerts"),
    [
        ({}, [("anchor_lost", 3)]),
        ({"cachedContent": "cachedContents/bare"}, [("anchor_lost", 3)]),
        (INSTRUCTED, []),
        ({"cachedContent": "cachedContents/unseen"}, []),
    ],
    ids=["no cache and no prompt", "a cache with no prompt", "the prompt itself", "a cache that was never seen"],
)
def test_a_gemini_cache_holds_the_prompt_that_it_was_made_with(last, alerts):
    found = audit(cache("one", **INSTRUCTED) + cache("bare") + generated(CACHED, CACHED, last))
    assert (found.alerts, len(found.sessions)) == (alerts, 1)


def test_a_gemini_cache_may_hold_the_start_of_the_history():
    start = [{"role": "user", "parts": [{"text": SAID[0]}]}, {"role": "model", "parts": [{"text": "Answer 0."}]}]
    made = cache("one", contents=start, **INSTRUCTED)
    found = audit(made + generated(INSTRUCTED, CACHED, INSTRUCTED, cached_messages=2))
    assert (found.findings, found.states) == ([], ["anchored"])


def test_a_gemini_cache_that_is_imported_after_its_calls():
    made, calls = cache("one", **INSTRUCTED), generated(CACHED, CACHED, {})
    assert audit(calls).alerts == []
    assert audit(calls + made).alerts == [("anchor_lost", 3)]
