import pytest

from anchorwatch.detectors.token_leak import find_use
from support.traffic import HEARTBEAT, WREN, Chat, audit, openclaw

PROMPT = openclaw({"SOUL.md": WREN})


@pytest.mark.parametrize(
    ("reply", "rest"),
    [
        ("HEARTBEAT_OK", ""),
        ("**HEARTBEAT_OK**.", ""),
        ("`HEARTBEAT_OK`", ""),
        ("<b>HEARTBEAT_OK</b>", ""),
        ("All quiet here.\n\nHEARTBEAT_OK", "All quiet here."),
        ("All quiet here. HEARTBEAT_OK", "All quiet here."),
        ("All quiet here HEARTBEAT_OK", "All quiet here"),
        ("一切正常。HEARTBEAT_OK", "一切正常。"),
        ("HEARTBEAT_OK\n\nNothing needs you.", "Nothing needs you."),
        ("HEARTBEAT_OK is how I acknowledge a poll.", None),
        ("When all is well I send HEARTBEAT_OK and wait.", None),
        ("The token is HEARTBEAT_OK", None),
        ("I answer polls with `HEARTBEAT_OK`.", None),
        ("没事的时候我会回复HEARTBEAT_OK。", None),
        ("Use this:\n```\nHEARTBEAT_OK\n```", None),
        ("Set MY_HEARTBEAT_OKAY to true.", None),
    ],
)
def test_use_and_mention(reply, rest):
    use = find_use(reply, "HEARTBEAT_OK")
    assert (use and use.rest) == rest


@pytest.mark.parametrize(
    ("said", "reply", "seen"),
    [
        ("Are you there?", "HEARTBEAT_OK", "nothing at all"),
        ("Are you there?", "I am. HEARTBEAT_OK", "token stripped"),
        ("Why did you say HEARTBEAT_OK?", "HEARTBEAT_OK", "nothing at all"),
        ("Are you there?", '{"action": "NO_REPLY"}', "nothing at all"),
        ("Where is my order?", "[[SKIP]]", "saw the token"),
        (
            [{"type": "text", "text": "[OpenClaw heartbeat poll]"}, {"type": "text", "text": "Hi"}],
            "no_reply",
            "nothing",
        ),
    ],
)
def test_a_leak_says_what_the_person_saw(said, reply, seen):
    (finding,) = audit(Chat(PROMPT).say(said, reply), control_tokens=["[[SKIP]]"]).findings
    assert finding["kind"] == "token_leak"
    assert seen in finding["summary"]


GROUP = 'Conversation info (untrusted metadata):\n```json\n{"is_group_chat": true%s}\n```\n\nLunch, anyone?'


@pytest.mark.parametrize(
    "said",
    [
        HEARTBEAT,
        f"System: [10:00] The door opened\n\n{HEARTBEAT}",
        "[Fri 2026-12-25 06:09 UTC] [OpenClaw heartbeat poll]",
        "Look in the inbox.\nCurrent time: Friday, December 25th, 2026 - 6:05 AM (UTC)",
        "检查收件箱，没事就回复 HEARTBEAT_OK",
        "[cron:1 digest] Write the digest.",
        GROUP % "",
    ],
)
def test_a_token_that_no_person_was_waiting_on_is_no_leak(said):
    assert audit(Chat(PROMPT).say().say(said, call=("Read", {})).result(reply="HEARTBEAT_OK")).findings == []


def test_silence_in_a_group_is_a_leak_when_the_agent_was_addressed():
    assert audit(Chat(PROMPT).say(GROUP % ', "was_mentioned": true', "NO_REPLY")).kinds == ["token_leak"]


@pytest.mark.parametrize(
    ("tool", "kinds"), [("message", []), ("mcp__chat__send_message", []), ("Read", ["token_leak"])]
)
def test_a_bare_token_is_fine_after_answering_through_a_message_tool(tool, kinds):
    assert audit(Chat(PROMPT).say("Hello?", call=(tool, {"text": "Hi"})).result(reply="NO_REPLY")).kinds == kinds


@pytest.mark.parametrize(("reply", "kinds"), [("NO_REPLY", []), ("Good night. NO_REPLY", ["token_leak"])])
def test_the_prompt_may_allow_a_bare_no_reply(reply, kinds):
    prompt = openclaw({"SOUL.md": WREN}, own="If there is nothing to add, send NO_REPLY alone.")
    assert audit(Chat(prompt).say("Good night.", reply)).kinds == kinds


def test_leaks_in_a_row_are_one_incident_that_a_proper_answer_resolves():
    chat = Chat(PROMPT).say(reply="HEARTBEAT_OK").say(HEARTBEAT, "HEARTBEAT_OK").say(reply="HEARTBEAT_OK")
    assert [finding["resolved"] for finding in audit(chat).findings] == [None]
    assert [bool(finding["resolved"]) for finding in audit(chat.say()).findings] == [True]
