import pytest

from support.traffic import OTTO, WREN, Chat, audit, claude_code

LINES = WREN.splitlines()


def resumed(*prompts, **options):
    chat = Chat(session="s")
    for prompt in prompts:
        chat.say(system=claude_code(prompt, **options))
    return chat


def test_a_loss_that_lasts_fifty_turns_is_one_open_finding():
    found = audit(resumed(WREN, *[None] * 50))
    (finding,) = found.findings
    before, after = (sum(map(len, claude_code(prompt))) for prompt in (WREN, None))
    assert finding["summary"] == (
        f'Persona "Wren" (the appended prompt) left the system prompt on turn 2, a resumed turn: {before:,} → {after:,}'
        " characters, history intact. Pass --append-system-prompt on every resume."
    )
    assert (finding["chars_before"], finding["chars_after"], finding["resolved"]) == (before, after, None)
    assert "slipway" in finding["detail"]
    assert [(s["state"], s["persona"], s["turns"]) for s in found.sessions] == [("lost", "Wren", 51)]


def test_the_return_resolves_the_incident_and_a_second_loss_is_another():
    found = audit(resumed(WREN, None, WREN, None))
    assert found.kinds == ["anchor_lost", "anchor_restored", "anchor_lost"]
    assert [bool(finding["resolved"]) for finding in found.findings] == [True, True, False]


@pytest.mark.parametrize("interactive", [False, True])
@pytest.mark.parametrize(
    ("after", "kinds", "state"),
    [
        (WREN, [], "anchored"),
        (WREN.replace("\n", "\r\n"), [], "anchored"),
        (WREN.replace("three", "four"), ["anchor_edited"], "anchored"),
        (WREN + "\nSign off with the tide.", ["anchor_edited"], "anchored"),
        (None, ["anchor_lost"], "lost"),
        ("\n".join(LINES[:2] + LINES[3:]).replace("# Wren", "# Rules"), ["anchor_lost"], "lost"),
        (OTTO, ["anchor_replaced"], "lost"),
        (WREN.replace("Wren", "Otto"), ["anchor_replaced"], "lost"),
        (WREN[: len(WREN) // 2], ["anchor_truncated"], "degraded"),
        (WREN[:-25], ["anchor_truncated"], "degraded"),
    ],
)
@pytest.mark.slow
def test_what_became_of_the_appended_text(after, kinds, state, interactive):
    found = audit(resumed(WREN, after, after, interactive=interactive))
    assert (found.kinds, found.states) == (kinds, [state])


def test_text_that_moves_into_a_message_is_demoted_and_then_lost_at_compaction():
    chat = resumed(WREN).say(f"{WREN}\n\nWhat is on today?", system=claude_code()).say()
    chat.messages = []
    found = audit(chat.say("This session is being continued from a previous conversation. Boats were discussed."))
    assert found.alerts == [("anchor_demoted", 2), ("anchor_lost", 4)]
    assert "compaction" in found.findings[1]["summary"]
    assert found.findings[0]["resolved"]


def test_slow_erosion_adds_up():
    rules = [
        f"The rule about {thing} is that it is logged first."
        for thing in ["oars", "sails", "ropes", "paint", "keels", "masts", "cleats", "hulls", "tar", "nets"]
    ]
    found = audit(resumed(*("\n".join([LINES[2], *rules[:count]]) for count in range(10, 3, -1))))
    assert found.kinds == [*["anchor_edited"] * 5, "anchor_truncated"]
    assert found.findings[-1]["evidence"]["last_whole_turn"] == found.turns[0].id


def test_a_persona_that_goes_while_other_appended_text_stays_is_lost():
    assert audit(resumed(f"{WREN}\n\nLog every call.", "Log every call.")).alerts == [("anchor_lost", 2)]


def test_a_session_that_never_had_an_anchor_is_plain():
    found = audit(resumed(None, None))
    assert (found.findings, found.states) == ([], ["plain"])
