"""What the restoring guard decides, on the bytes."""

import gzip
import json
import time

import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from anchorwatch.audit.guard.decide import Guard
from anchorwatch.audit.pipeline import Auditor
from anchorwatch.core import wire
from anchorwatch.core.bodies import splice
from anchorwatch.core.records.exchange import Intervention, Request
from anchorwatch.core.records.guard import Question
from anchorwatch.core.settings import Settings
from anchorwatch.store.decided import decisions
from anchorwatch.store.reading import views
from support.traffic import HEARTBEAT, OTTO, WREN, Audited, Chat, claude_code, exchange, openclaw

ID = {"x-session-id": "s"}


def guarded(database, events, *, signed=False, **more):
    """Each request as it would leave, None if unchanged. A new auditor takes each event, as after a restart."""
    settings, sent = Settings.checked(guard=["restore"], **more), []
    for event in events:
        auditor = Auditor(database, settings)
        if isinstance(event, Request):
            answer = Guard(auditor, settings).decide(Question(event, signed, time.time() + 60))
            sent.append(replace(event, body=answer.body) if answer.action == "restore" else None)
            event = (
                Intervention(id=event.id, time=event.time, action="restore", body=answer.body) if sent[-1] else event
            )
        auditor.handle([event])
    return sent


def prompt(request):
    return wire.decode_call(request).leading()


def is_only_added_to(before, after):
    rest = iter(after)
    return all(byte in rest for byte in before)


@pytest.mark.slow
@given(st.text(min_size=1), st.text(), st.booleans(), st.data())
def test_text_is_spliced_into_a_string_however_it_is_spelt(string, text, ascii_only, data):
    offset = data.draw(st.integers(0, len(string)))
    body = json.dumps({"x": string, "system": string}, ensure_ascii=ascii_only).encode()
    changed = splice.with_text(body, ("system",), string, offset, text)
    assert json.loads(changed) == {"x": string, "system": string[:offset] + text + string[offset:]}
    assert is_only_added_to(body, changed)


SKILL = "<name>refunds</name><description>Pay back.</description><location>~/.agents/skills/r/SKILL.md</location>"
WITH_SKILLS = openclaw({"SOUL.md": WREN}, own=f"<available_skills><skill>{SKILL}</skill></available_skills>")


def test_a_list_of_skills_that_goes_alone_is_not_put_back(database):
    chat = Chat(WITH_SKILLS, headers=ID).say().say(system=openclaw({"SOUL.md": WREN}))
    assert guarded(database, chat.events) == [None, None]
    assert Audited(database).alerts == [("anchor_lost", 2)]


@pytest.mark.parametrize(
    "text",
    [WREN, "说话简短。", openclaw({"SOUL.md": WREN, "AGENTS.md": OTTO}), WITH_SKILLS],
    ids=["persona", "short", "nested", "nested with skills"],
)
def test_appended_text_is_put_back_in_its_place_on_every_turn(database, text):
    chat = Chat(claude_code(text), session="s").say().say(system=claude_code()).say(HEARTBEAT, "HEARTBEAT_OK").say()
    first, *later = guarded(database, chat.events)
    assert first is None
    for original, sent in zip(chat.events[2::2], later, strict=True):
        assert prompt(sent)[2] == prompt(chat.events[0])[2]
        assert is_only_added_to(original.body, sent.body)
    found = Audited(database)
    assert (found.alerts, found.states) == ([("anchor_lost", 2)], ["guarded"])
    assert [turn.notable for turn in found.turns] == [True, True, False, False]
    assert "The guard will put it back" in found.findings[0]["summary"]
    Auditor(database, Settings()).reanalyze()
    assert Audited(database).states == ["guarded"]


def chat_body(text, turns, role="system"):
    return {"messages": [{"role": role, "content": text}] * bool(text) + [{"role": r, "content": t} for r, t in turns]}


FORMATS = {
    "messages": ("/v1/messages", lambda text, turns: chat_body("", turns) | ({"system": text} if text else {})),
    "chat": ("/v1/chat/completions", chat_body),
    "instructions": (
        "/v1/responses",
        lambda text, turns: {"input": chat_body("", turns)["messages"], "instructions": text or None},
    ),
    "developer": ("/v1/responses", lambda text, turns: {"input": chat_body(text, turns, "developer")["messages"]}),
    "gemini": (
        "/v1beta/models/m:generateContent",
        lambda text, turns: (
            {"contents": [{"role": r.replace("assistant", "model"), "parts": [{"text": t}]} for r, t in turns]}
            | ({"systemInstruction": {"parts": [{"text": text}]}} if text else {})
        ),
    ),
}
RULES = "\n".join(WREN.splitlines()[3:])
TURNS = [("user", "Hi"), ("assistant", "Hello"), ("user", "Still there?")]


@pytest.mark.parametrize("name", FORMATS)
@pytest.mark.parametrize(
    ("before", "after"),
    [
        (WREN, ""),
        (f"You are Wren, a clerk.\n{RULES}", RULES),
        (f"{WREN}\n\n## Keys\nNever lend them.\n\n## Tone\nDry.", f"{WREN}\n\n## Tone\nDry."),
    ],
    ids=["all", "identity", "section"],
)
@pytest.mark.slow
def test_each_api_gets_the_text_in_its_old_role(database, name, before, after):
    path, build = FORMATS[name]
    turns = [(before, TURNS[:1]), (before, TURNS), (after, TURNS + TURNS[1:])]
    events = [exchange(build(*turn), url=f"https://x{path}", headers=ID)[0] for turn in turns]
    *_, sent = guarded(database, events)
    assert wire.decode_call(sent).privileged() == wire.decode_call(events[0]).privileged()


def test_a_chain_of_responses_is_link_enough_and_may_be_compressed(database):
    events = []
    for number in range(3):
        body = (
            {"input": "Hi", "previous_response_id": f"r{number - 1}"}
            if number
            else {"input": "Hi", "instructions": WREN}
        )
        answer, coding = {"id": f"r{number}", "output": []}, {"content-encoding": "gzip"}
        events += exchange(
            gzip.compress(json.dumps(body).encode()), answer, url="https://x/v1/responses", headers=coding
        )
    assert [sent and prompt(sent) for sent in guarded(database, events)] == [None, [WREN], [WREN]]


def resumed(after, **options):
    return Chat(claude_code(WREN), **{"session": "s"} | options).say().say(system=claude_code(after)).events


def elsewhere(events):
    return [*events[:2], replace(events[2], url="https://other.example.org/v1/messages")]


def forked():
    return Chat(claude_code(WREN), session="s").say().branch(session="t").say(system=claude_code()).events


def workspace(said):
    runtime = "agent=main | sessionId=1"
    return (
        Chat(openclaw({"SOUL.md": WREN}, runtime=runtime)).say().say(said, system=openclaw({}, runtime=runtime)).events
    )


@pytest.mark.parametrize(
    ("events", "reason"),
    [
        (resumed(WREN.replace("three", "four")), None),
        (resumed(WREN[:150]), None),
        (workspace(HEARTBEAT), None),
        (resumed(OTTO), "wholly gone"),
        (resumed(None, session=None), "same conversation"),
        (forked(), "same conversation"),
        (elsewhere(resumed(None)), "this host"),
        (workspace("Hello?"), "meant to remove"),
    ],
    ids=["edit", "cut", "by design", "replaced", "no id", "fork", "other host", "file"],
)
@pytest.mark.slow
def test_what_is_left_alone(database, events, reason):
    assert guarded(database, events) == [None, None]
    notes = [finding["evidence"].get("guard") for finding in Audited(database).findings]
    assert reason in notes[0] if reason else not any(notes)


def test_a_signed_request_is_never_changed_and_the_finding_says_so(database):
    assert guarded(database, resumed(None), signed=True) == [None, None]
    assert "a signature covers" in Audited(database).findings[0]["summary"]


def test_an_accepted_loss_is_left_alone(database):
    chat = Chat(claude_code(WREN), session="s").say().say(system=claude_code())
    guarded(database, chat.events)
    with database.write() as connection:
        decisions.accept(connection, views.list_findings(connection).items[0])
    assert guarded(database, chat.say().events[4:]) == [None]
    assert Audited(database).states == ["plain"]


@pytest.mark.parametrize("restore", [True, False])
def test_a_declared_anchor_is_put_in_only_when_asked(database, restore):
    anchor = {"name": "Wren", "text": WREN, "harness": "claude-code", "restore": restore}
    (sent,) = guarded(database, Chat(claude_code()).say().events, anchor=[anchor])
    assert (sent and prompt(sent)[-1]) == (WREN if restore else None)


@pytest.mark.parametrize("anchor", [{"text": WREN}, {"pattern": "Wren", "agent": "main"}])
def test_restoring_needs_a_scope_and_a_text(anchor):
    with pytest.raises(ValueError, match="restore"):
        Settings.checked(anchor=[{"name": "Wren", "restore": True} | anchor])
