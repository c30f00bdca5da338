"""With no profile: routers, checks, chores, handoffs and retries, each beside the loss that looks like it."""

import json
import time

import pytest
from msgspec.structs import replace

from anchorwatch.audit.pipeline import Auditor
from anchorwatch.core.records.exchange import NO_REPLY_CAPTURED
from anchorwatch.core.settings import Settings
from anchorwatch.store.sending import deliveries, leases
from support.traffic import OTTO, WREN, Chat, audit, openclaw

ROUTER = "Decide who should answer the last message. Reply with desk or billing."
CRITIC = "List whatever a customer could misunderstand in the conversation so far."


def aside(chat, prompt, reply, said=None):
    """A call on the chat's history whose reply does not enter it."""
    return chat.branch(tools=[]).say(said, reply, system=prompt)


def roles(found):
    return [turn.role[0] for turn in found.turns]


@pytest.mark.parametrize("reply", ["desk", '{"route": "desk"}'])
@pytest.mark.parametrize("agent", ["", "wren"])
def test_a_router_before_each_turn(reply, agent):
    chat = Chat(WREN, agent=agent)
    for said in ("When can you lift the boat?", "And what does that cost?", "Is Friday free as well?"):
        aside(chat, ROUTER, reply, said)
        chat.say(said)
    found = audit(chat)
    assert (found.findings, roles(found), len(found.sessions), len(found.agents)) == ([], list("smsmsm"), 1, 1)


@pytest.mark.parametrize(
    ("label", "prompt", "alerts"),
    [("billing", OTTO, []), ("desk", OTTO, [("anchor_replaced", 2)]), ("billing", None, [("anchor_lost", 2)])],
)
def test_a_router_that_chooses_anew_explains_another_whole_prompt(label, prompt, alerts):
    chat = Chat(WREN)
    for said, chosen, system in (("When can you lift the boat?", "desk", WREN), ("Why this invoice?", label, prompt)):
        aside(chat, ROUTER, chosen, said)
        chat.say(said, system=system)
    assert audit(chat).alerts == alerts


@pytest.mark.parametrize(
    ("verdicts", "alerts"),
    [
        ([f'{{"route": "{to}", "why": "see line {n}"}}' for n, to in enumerate(("desk", "desk", "billing"))], []),
        ([f'{{"safe": true, "score": 0.{n}, "why": "see line {n}"}}' for n in range(3)], [("anchor_replaced", 3)]),
        (['{"mood": "calm"}', '{"mood": "curious"}', '{"mood": "cross"}'], [("anchor_replaced", 3)]),
    ],
    ids=["a router that gives reasons", "a guardrail", "a label that never moved the turn"],
)
def test_only_a_routers_choice_explains_another_prompt(verdicts, alerts):
    chat, messages = Chat(WREN), ("When can you lift the boat?", "Is Friday free as well?", "Why this invoice?")
    for said, verdict, system in zip(messages, verdicts, (WREN, WREN, OTTO), strict=True):
        aside(chat, ROUTER, verdict, said)
        chat.say(said, system=system)
    assert audit(chat).alerts == alerts


@pytest.mark.parametrize(("is_asked_again", "alerts"), [(False, []), (True, [("anchor_lost", 2)])])
def test_a_bare_call_whose_question_and_reply_never_enter_the_history_was_a_side_call(is_asked_again, alerts):
    chat, said = Chat(WREN, tools=[]).say(), "Gib diesem Gespräch einen Namen aus vier Wörtern."
    aside(chat, None, "Ein Boot im Frühling", said)
    assert audit(chat.say(said if is_asked_again else None)).alerts == alerts


def test_a_check_in_prose_is_known_by_the_next_turn_and_its_alert_never_leaves(database):
    settings = Settings.checked(webhook=[{"url": "http://127.0.0.1:9/"}])
    auditor, chat = Auditor(database, settings, alert=True), Chat(WREN).say()
    aside(chat, CRITIC, "Nothing in it could mislead anyone, as far as I can see.")
    auditor.handle(chat.events)
    made_at = time.time()
    with database.read() as connection:
        [waiting] = deliveries.list_alerts(connection, settings.webhook).items
        assert waiting["next_attempt"] > waiting["created"]
        assert not leases.any_due(connection, settings.webhook[0], made_at)
    auditor.handle(chat.say().events)
    with database.read() as connection:
        assert deliveries.list_alerts(connection, settings.webhook).items == []
    assert (audit(chat).findings, roles(audit(chat))) == ([], list("msm"))


@pytest.mark.parametrize("reply", ["It is booked for Friday at nine.", '{"answer": "Friday"}', "HEARTBEAT_OK"])
def test_another_prompt_whose_replies_enter_the_history_is_a_loss(reply):
    chat = Chat(WREN, tools=[]).say().say(None, reply, system=f"{CRITIC} Or say HEARTBEAT_OK.").say()
    assert ("anchor_replaced", 2) in audit(chat).alerts


def test_chores_that_quote_the_chat_are_not_asked_for_a_declared_persona():
    chat = Chat(WREN, tools=[]).say("My rear brake squeals when it rains.", "Wet pads often do that.")
    quoted = "USER: My rear brake squeals when it rains.\nASSISTANT: Wet pads often do that."
    Chat(events=chat.events, tools=[]).say(f"Suggest follow-ups.\n<chat>\n{quoted}\n</chat>", '{"next": ["Why?"]}')
    found = audit(chat.say(), anchor=[{"name": "Wren", "text": WREN}])
    assert (found.findings, roles(found)) == ([], list("msm"))


def test_a_program_that_only_answers_in_json_is_an_agent():
    assert roles(audit(Chat(ROUTER, tools=[]).say(None, '{"route": "desk"}'))) == ["m"]


def test_a_handoff_that_the_framework_filters_from_the_history():
    chat = Chat(WREN)
    for said in ("What is this line on my invoice?", "Can you send it again?"):
        chat.branch().say(said, call=("transfer_to_billing", {}), system=WREN)
        chat.say(said, system=OTTO)
    found = audit(chat)
    assert (found.findings, len(found.sessions), len({turn.thread for turn in found.turns})) == ([], 1, 2)


@pytest.mark.parametrize(
    ("other", "alerts"), [(OTTO, 1), ("You are a helpful assistant.", 3)], ids=["mode", "fallback"]
)
def test_switching_between_two_whole_prompts_alerts_only_the_first_time(other, alerts):
    chat = Chat()
    for prompt in (WREN, other) * 3:
        chat.say(system=prompt)
    assert len(audit(chat).alerts) == alerts


@pytest.mark.parametrize(
    "identify", [{"headers": {"x-session-id": "s"}}, {"session": None}], ids=["in a header", "in metadata.user_id"]
)
def test_persona_and_history_gone_together_under_one_id(identify):
    chat = Chat(WREN, **identify).say().say()
    chat.messages = []
    chat.say(system="You are a helpful assistant.").say()
    metadata = b', "metadata": {"user_id": "user_1_session_77"}}'
    events = [replace(e, body=e.body[:-1] + metadata) if e.body.startswith(b"{") else e for e in chat.events]
    assert ("anchor_replaced", 3) in audit(chat if "headers" in identify else events).alerts


@pytest.mark.parametrize(("prompt", "alerts"), [(WREN, []), ("Be brief.", [("anchor_replaced", 2)])])
def test_a_fallback_after_an_error_on_the_first_turn(prompt, alerts):
    chat = Chat(WREN).say("When is the slipway free?", status=529)
    found = audit(chat.branch(model="model-b").say("When is the slipway free?", system=prompt))
    assert (found.alerts, len(found.sessions)) == (alerts, 1)


def test_a_fallback_that_drops_the_history_is_no_new_conversation():
    chat = Chat(openclaw({"SOUL.md": WREN}, runtime="agent=main | sessionId=s")).say().say()
    chat.say("And the mast?", status=529).branch(model="model-b", messages=[]).say("And the mast?")
    assert audit(chat).alerts == [("history_lost", 4)]


def test_retries_of_a_request_whose_reply_was_not_captured_are_one_session():
    events = [event for _ in range(3) for event in Chat(WREN).say("When is the slipway free?").events]
    bare = [replace(e, body=b"", problem=NO_REPLY_CAPTURED) if e.body.startswith(b"event") else e for e in events]
    assert (len(audit(bare).sessions), len(audit(events).sessions)) == (1, 3)


def test_a_summary_is_found_behind_a_busy_neighbour():
    summary = "They booked the slipway for Friday and asked twice about the price of the crane."
    chat = Chat(WREN).say("Is the slipway free on Friday?").say("What does the crane cost, then?")
    quoted = "Summarize this conversation:\nuser: What does the crane cost, then?"
    Chat("Be terse.", events=chat.events, tools=[]).say(quoted, summary)
    neighbour = Chat(OTTO, events=chat.events)
    for _ in range(45):
        neighbour.say()
    assert audit(Chat(events=chat.events).say(f"So far: {summary}")).alerts == [("anchor_lost", 3)]


def test_thirty_bots_that_open_alike_each_keep_their_own_thread():
    events = []
    bots = [Chat(f"You are Clerk{a}{b}, who answers the door.", events=events) for a in "abcde" for b in "uvwxyz"]
    for bot in bots:
        bot.say("hi", "Hello!")
    for bot in bots:
        bot.say()
    found = audit(events)
    assert (found.findings, [session["turns"] for session in found.sessions]) == ([], [2] * 30)


def test_of_users_with_one_greeting_the_one_with_this_very_prompt_wins():
    events = []
    users = [Chat(prompt, events=events).say("hi", "Hello!") for prompt in (WREN, f"{WREN}\n## Club\nHalf price.") * 2]
    for user in users:
        user.say()
    found = audit(events)
    assert [turn.parent for turn in found.turns[4:]] == [found.turns[at].id for at in (2, 3, 0, 1)]


def test_a_closing_question_that_is_not_kept_continues_the_conversation():
    history, events = [{"role": "user", "content": "Plan the launch."}], []
    for step, prompt in enumerate([WREN, WREN, None]):
        chat = Chat(prompt, events=events, tools=[])
        chat.messages = list(history)
        chat.say("Is the task done? Say what comes next.")
        history += [{"role": "assistant", "content": f"Do step {step}."}, {"role": "user", "content": f"Did {step}."}]
    found = audit(events)
    assert (found.alerts, len(found.sessions)) == ([("anchor_lost", 3)], 1)


def test_a_scratchpad_continues_the_conversation():
    pad, events = "Find out how high the tide stands on Friday, and use the tools for it.\nThought:", []
    for step, prompt in enumerate([WREN, WREN, None]):
        Chat(prompt, events=events, tools=[]).say(pad, f"I look at table {step}.")
        pad += f" I look at table {step}.\nObservation: it has {step + 4} rows\nThought:"
    found = audit(events)
    assert (found.alerts, len(found.sessions)) == ([("anchor_lost", 3)], 1)


@pytest.mark.parametrize("asked", ["Summarise all this.", "Tiivistä tämä keskustelu."])
@pytest.mark.parametrize("prompt", [None, WREN, "Ole lyhytsanainen ja tarkka."])
@pytest.mark.parametrize(("after", "alerts"), [(WREN, []), (None, ["anchor_lost"])])
def test_a_summary_is_known_by_what_becomes_of_its_reply(asked, prompt, after, alerts):
    summary = "They booked the slipway for Friday and asked twice about the price of the crane."
    chat = Chat(WREN).say().say()
    aside(chat, prompt, summary, asked)
    found = audit(Chat(after, events=chat.events).say(f"{summary}\n\nWhat next?"))
    assert ([kind for kind, _ in found.alerts], len(found.sessions)) == (alerts, 1)
    assert all(finding["exchange"] == found.turns[-1].id for finding in found.findings)


def test_the_alert_about_what_may_be_a_summary_waits_only_for_the_next_turn(database):
    settings = Settings.checked(webhook=[{"url": "http://127.0.0.1:9/"}])
    auditor, chat = Auditor(database, settings, alert=True), Chat(WREN, tools=[]).say()
    for said, is_due in (("Please summarise my bookings.", False), ("Thank you.", True)):
        auditor.handle(chat.say(said, system=None).events)
        with database.read() as connection:
            assert leases.any_due(connection, settings.webhook[0], time.time() + 60) == is_due


def test_agents_of_a_group_who_quote_one_another_lose_nothing():
    task, answer = "Summarize the history of the yard.", "The yard opened in 1934, and has built ketches ever since."
    first = Chat(WREN, tools=[]).say(task, answer).say("Go on, please.", f"Also: {answer}")
    second = Chat(CRITIC, events=first.events, tools=[])
    second.messages = [{"role": "user", "content": task}]
    assert audit(second.say(f"Also: {answer}")).findings == []


@pytest.mark.parametrize("lost", [None, "\n".join(OTTO.splitlines()[1:])], ids=["all of it", "its name"])
def test_on_a_shared_history_the_loss_is_that_of_whose_turn_it_is(lost):
    chat = Chat(tools=[])
    for second in (OTTO, lost, lost):
        chat.say(system=WREN)
        for prompt in (second, CRITIC):
            chat.system = prompt
            chat.go_on()
    [finding] = audit(chat).findings
    assert (finding["kind"], finding["persona"], finding["turn"]) == ("anchor_lost", "Otto", 5)


@pytest.mark.parametrize(("said", "alerts"), [("", []), ("And on Monday?", [("anchor_lost", 2)])])
def test_a_bare_call_that_puts_the_last_answer_into_a_schema_is_a_side_call(said, alerts):
    chat = Chat(WREN).say()
    aside(chat, None, '{"day": "Friday"}', said)
    schema = {"output_config": {"format": {"type": "json_schema", "schema": {"type": "object"}}}}
    chat.events[-2] = replace(chat.events[-2], body=json.dumps(json.loads(chat.events[-2].body) | schema).encode())
    assert audit(chat).alerts == alerts
