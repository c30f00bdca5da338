"""What must hold for any text, in any script."""

import json

import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from anchorwatch.core.texts.text import sentences
from anchorwatch.demo.model.server import Reply, ScriptedModel
from support.cli import anchorwatch
from support.serving import serving
from support.traffic import HEARTBEAT, OTTO, WREN, Chat, as_har, audit, claude_code, openclaw

SCRIPTS = [
    "abcdefghijklmnop ",
    "абвгдежзиклмноп ",
    "你我他天地人山水火木。",
    "ابتثجحخدذرزسش ",
    "あいうえおかきくけこ、",
    "कखगघचछजझ ",
    "🙂🚤🌊 ",
]
lines = (
    st.sampled_from(SCRIPTS)
    .flatmap(lambda letters: st.text(letters, min_size=1, max_size=200))
    .map(str.strip)
    .filter(bool)
)
prose = st.lists(lines, min_size=1, max_size=12).flatmap(
    lambda found: st.sampled_from(["\n", "\n\n"]).map(lambda gap: gap.join(found))
)
HARNESSES = {
    "appended": lambda text, own: claude_code(text, own=own, git=own),
    "interactive": lambda text, own: claude_code(text, own=own, interactive=True),
    "workspace": lambda text, own: openclaw({"SOUL.md": text} if text else {}, own=own),
    "nested": lambda text, own: claude_code(text and openclaw({"SOUL.md": text}, own=own), own=own),
}
harnesses = st.sampled_from(sorted(HARNESSES))


@given(harnesses, prose, st.lists(st.just("") | prose, min_size=2, max_size=4))
def test_changing_only_the_harness_text_never_alerts(harness, persona, versions):
    chat = Chat()
    for own in versions:
        chat.say(system=HARNESSES[harness](persona, own))
    found = audit(chat)
    assert (found.findings, found.states) == ([], ["anchored"])


@pytest.mark.slow
@given(prose, prose, prose, st.booleans())
def test_unknown_paragraphs_that_come_and_go_with_the_model_never_alert(persona, first, second, interactive):
    chat = Chat(session="s")
    for chat.model, tail in enumerate([first, second, "", first]):
        chat.say(system=claude_code(persona, tail=tail, interactive=interactive))
    assert audit(chat).alerts == []


@pytest.mark.slow
@given(harnesses, prose, prose, prose)
def test_removing_the_operators_text_always_alerts(harness, persona, own, other):
    assume(set(sentences(persona)).isdisjoint(sentences(other)))  # Or the text would still be in the prompt.
    build = HARNESSES[harness]
    chat = Chat().say(system=build(persona, own)).say(system=build(None, other))
    assert audit(chat).alerts == [("anchor_lost", 2)]


@pytest.mark.parametrize("harness", HARNESSES)
def test_removing_a_persona_alerts_in_each_layout(harness):
    build = HARNESSES[harness]
    chat = Chat().say(system=build(WREN, "Be brief.")).say(system=build(None, "Be exact."))
    assert audit(chat).alerts == [("anchor_lost", 2)]


@given(prose)
def test_removing_a_prompt_that_no_profile_knows_always_alerts(prompt):
    assert audit(Chat(prompt).say().say(system=None)).alerts == [("anchor_lost", 2)]


steps = st.lists(
    st.tuples(
        st.sampled_from([WREN, WREN, OTTO, WREN[:90], None]),
        st.sampled_from([None, HEARTBEAT]),
        st.sampled_from([None, "HEARTBEAT_OK"]),
    ),
    min_size=1,
    max_size=5,
)


def play(chat, harness, step):
    persona, said, reply = step
    chat.say(said, reply, system=HARNESSES[harness](persona, ""))


def outcome(events):
    return {
        (finding["id"], finding["kind"], finding["turn"], finding["resolved"]) for finding in audit(events).findings
    }


@given(harnesses, steps, steps, st.randoms(use_true_random=False), st.booleans())
@pytest.mark.slow
def test_two_sessions_interleaved_give_the_findings_of_each_alone(harness, first, second, random, with_ids):
    chats = [Chat(session=name if with_ids else None) for name in "ab"]
    queues = [iter([(WREN, None, None), *script]) for script in (first, second)]
    order = [0] * (len(first) + 1) + [1] * (len(second) + 1)
    random.shuffle(order)
    for index in order:
        play(chats[index], harness, next(queues[index]))
    together = sorted(chats[0].events + chats[1].events, key=lambda event: event.time)
    assert outcome(together) == outcome(chats[0].events) | outcome(chats[1].events)


@pytest.mark.slow
def test_live_capture_and_check_agree(tmp_path):
    events = []

    @given(harnesses, steps)
    def record(harness, script):
        chat = Chat(session=f"s{len(events)}", events=events)
        for step in script:
            play(chat, harness, step)

    record()
    answers = (response.body for response in events[1::2])
    with ScriptedModel(lambda request: Reply(raw=[next(answers)])) as model:
        flags = "--audit-host", model.host, "--upstream-ca", model.ca_file
        with serving(tmp_path / "data", *flags) as serve, serve.client() as client:
            for request in events[::2]:
                client.post(f"{model.url}/v1/messages", content=request.body, headers=request.headers)
            serve.wait_until_idle(len(events) // 2)
            live = serve.get("/api/v1/findings?limit=500").json()["items"][::-1]
    (tmp_path / "all.har").write_text(json.dumps(as_har(events)))
    checked = json.loads(anchorwatch("check", tmp_path / "all.har", "--json").stdout)["findings"]
    assert len(checked) > 20
    assert sorted(finding["summary"] for finding in live) == sorted(finding["summary"] for finding in checked)
