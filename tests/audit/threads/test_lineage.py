import pytest

from support.traffic import HEARTBEAT, OTTO, WREN, Chat, audit, claude_code, openclaw

SUMMARY = "They talked about the slipway, the price of paint and a launch in May."


def shape(found):
    return sorted(session["turns"] for session in found.sessions)


def test_look_alike_conversations_with_no_id_are_kept_apart():
    events = []
    chats = [Chat(prompt, events=events) for prompt in (WREN, OTTO, None)]
    for text in ("Hi", "And then?", "Thanks"):
        for chat in chats:
            chat.say(text, "Fine.")
    found = audit(events)
    assert (shape(found), found.findings) == ([3, 3, 3], [])


def test_the_same_opening_with_another_reply_is_another_conversation():
    events = Chat(WREN).say("Hi", "Morning, Wren here.").events
    events += Chat(OTTO).say("Hi", "Guten Tag.").say().events[2:]
    assert (shape(found := audit(events)), found.findings) == ([1, 1], [])


@pytest.mark.parametrize("kept", [1, 2, 4])
def test_a_sliding_window_is_one_thread(kept):
    chat = Chat(WREN)
    for turn in range(8):
        chat.say(system=WREN if turn < 7 else None)
        del chat.messages[:-kept]
    assert (shape(found := audit(chat)), found.alerts) == ([8], [("anchor_lost", 8)])


def test_a_loss_after_a_gap_is_placed_between_two_turns():
    events = Chat(WREN).say().say().say().say(system=None).events
    (finding,) = audit(events[:4] + events[6:]).findings
    assert "between turns 2 and 3" in finding["summary"]


@pytest.mark.parametrize("session", ["s", None])
def test_a_first_turn_that_is_retried_is_one_session(session):
    assert shape(audit(Chat(WREN, session=session).say("Hi", status=429).say("Hi").say())) == [3]


def test_a_fork_has_its_own_state():
    parent = Chat(claude_code(WREN), session="s").say()
    fork = parent.branch(session="t").say(system=claude_code())
    parent.say()
    fork.say()
    found = audit(parent)
    assert (shape(found), found.kinds) == ([4], ["anchor_lost"])
    assert "fork" in found.findings[0]["summary"]


@pytest.mark.parametrize(("after", "alerts"), [(WREN, []), (None, [("anchor_lost", 3)])])
def test_a_summary_bridges_a_compaction_with_no_id(after, alerts):
    chat = Chat(WREN).say().say()
    chat.branch(system="Summarise the conversation in one line.", tools=[]).say("Go.", SUMMARY)
    Chat(after, events=chat.events).say(f"Earlier: {SUMMARY}\n\nWhat next?")
    found = audit(chat)
    assert (shape(found), found.alerts, found.turns[2].role) == ([3], alerts, "side")


def test_an_agent_that_is_called_as_a_tool_is_a_subagent():
    chat = Chat(WREN).say(call=("translate", {"input": "The boat is ready."}))
    Chat(OTTO, events=chat.events).say("The boat is ready.")
    found = audit(chat.result())
    assert (shape(found), found.findings, [turn.role for turn in found.turns]) == (
        [2],
        [],
        ["main", "subagent", "main"],
    )


def test_heartbeats_that_history_drops_are_one_session_when_the_proxy_starts_late():
    chat = Chat(openclaw({"SOUL.md": WREN})).say().say()
    chat.events.clear()
    for _ in range(3):
        chat.branch().say(HEARTBEAT, "HEARTBEAT_OK")
    assert (shape(found := audit(chat.say(system=openclaw({})))), found.alerts) == ([4], [("anchor_lost", 4)])
