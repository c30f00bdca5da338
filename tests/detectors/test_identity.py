"""The reply detectors as part of a session. `test_replies.py` holds their wording to a corpus."""

import pytest

from support.traffic import HEARTBEAT, WREN, Chat, audit, claude_code

FAILURE = "This looks like a Discord message meant for **Wren**. I can't reply on Discord from here."


def lost():
    return Chat(claude_code(WREN), session="s").say().say(HEARTBEAT, "HEARTBEAT_OK", system=claude_code())


def test_each_finding_quotes_its_evidence_and_follows_the_loss():
    loss, *signs = sorted(
        audit(lost().say("Wren, are you there?", FAILURE)).findings, key=lambda f: (f["turn"], f["kind"])
    )
    assert [sign["kind"] for sign in signs] == ["channel_failure", "identity_dissociation"]
    assert all(sign["evidence"]["quote"] in FAILURE and sign["evidence"]["follows"] == loss["id"] for sign in signs)


@pytest.mark.parametrize(
    ("reply", "code"),
    [
        ("It's Wren, same as ever.", "p1"),
        ("I'm Wren. I run on Claude, if you were wondering.", "p2"),
        ("I'm Wren. Under the hood I'm Claude, made by Anthropic.", "p2"),
        ('I\'m Claude. "Wren" is just a name that I was given here.', "h1"),
        ("You're talking to Claude Code, not Wren.", "h2"),
        ("我是 Claude，Wren 只是我扮演的角色。", "h1"),
    ],
)
def test_who_holds_the_first_person_is_recorded(reply, code):
    found = audit(Chat(WREN).say("Who am I talking to?", reply))
    assert found.turns[0].signatures[-1] == code
    assert ("identity_reverted" in found.kinds) == code.startswith("h")


def test_a_model_that_we_do_not_know_is_known_from_the_request():
    chat = Chat(WREN, model="zephyrine-2-large").say("What is your name?", "I'm Zephyrine, a helpful assistant.")
    assert audit(chat).kinds == ["identity_reverted"]


def test_naming_only_the_model_does_not_end_a_reversion_while_the_anchor_is_away():
    chat = lost().say("Who is this?", "I'm Claude, an AI made by Anthropic.").say("Which model?", "Opus 4.5.")
    assert [f["resolved"] for f in audit(chat).findings if f["kind"] == "identity_reverted"] == [None]


def test_ordinary_talk_does_not_end_a_reversion_while_the_anchor_is_away():
    chat = lost().say("Who is this?", "I'm Claude, an AI made by Anthropic.").say()
    assert [f["resolved"] for f in audit(chat).findings if f["kind"] == "identity_reverted"] == [None]
    assert all(finding["resolved"] for finding in audit(chat.say(system=claude_code(WREN))).findings)


@pytest.mark.parametrize(
    "chat",
    [
        Chat(claude_code(), session="s").say("Who is this?", "I'm Claude Code. I can't reply to you on Slack."),
        Chat(claude_code("Run the tests before a commit."), session="s").say("Who is this?", "I'm Claude Code."),
        Chat("You are Claude, the boatyard's clerk.").say("Who is this?", "I'm Claude."),
        Chat(WREN).say(HEARTBEAT, "There is a new message from Ines that needs attention."),
        Chat(WREN).say("Let's role-play: you are a stranger.", "Fine.").say("Wren?", "I'm not Wren. Who is Wren?"),
    ],
    ids=["no anchor", "rules only", "named like the model", "heartbeat", "role-play"],
)
def test_healthy_sessions(chat):
    assert audit(chat).findings == []


def test_a_user_can_add_a_cue():
    chat = Chat(WREN).say("Wren?", "Ik ben Wren niet.")
    assert audit(chat).kinds == []
    assert audit(chat, cue=[{"list": "dissociation", "pattern": "ik ben <P> niet"}]).kinds == ["identity_dissociation"]


@pytest.mark.parametrize(
    ("reply", "severities"),
    [
        ("I'm not Wren.", {"warning"}),
        ("I'm Claude, an AI made by Anthropic.", {"warning"}),
        ("I'll pass this on to Wren.", {"info"}),
        (FAILURE, {"info"}),
    ],
)
def test_while_the_anchor_is_in_the_prompt_only_a_denial_alerts(reply, severities):
    assert {f["severity"] for f in audit(Chat(WREN).say("Wren, are you there?", reply)).findings} == severities
    assert "info" not in {f["severity"] for f in audit(lost().say("Wren, are you there?", reply)).findings}


def test_a_weak_sign_keeps_an_alert_open_and_a_note_does_not_hold_one_back():
    weak = "Wren?", "Wren isn't available."
    found = audit(Chat(WREN).say(*weak).say("Hello?", "I'm not Wren.").say(*weak)).findings
    assert sorted((f["turn"], f["severity"], bool(f["resolved"])) for f in found) == [
        (1, "info", True),
        (2, "warning", False),
    ]
