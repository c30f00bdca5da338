"""Agents in one channel, each of whom is told the others' replies with the speaker's name in front."""

import itertools
import random

import pytest

from anchorwatch.audit.pipeline import Auditor
from anchorwatch.core.settings import Settings
from support.traffic import Audited, Chat, audit, shared_store

WORK = ["The hull needs 40 litres of paint.", "Scraping comes first, and takes the whole of Thursday."]


def channel(replies, frame="{name}: {reply}"):
    events, told = [], "Plan the refit."
    chats = {name: Chat(f"You are {name}, a planner.", events=events, session=name) for name in ("Ada", "Bo")}
    for name, reply in zip(itertools.cycle(chats), [*WORK, *replies]):
        chats[name].say(told, reply)
        told = frame.format(name=name, reply=reply)
    return events


STUCK = {
    "empty": [" "] * 16,
    "invisible": ["\u200b"] * 12,
    "a stand-in for nothing": ["(no response)", "…"] * 6,
    "emoji": ["👍", "🙏", "😊"] * 4,
    "won't reply": [
        "That was meant for the humans, so I am not replying.",
        "Same here, staying out of this thread.",
        "I shall refrain from answering other bots.",
        "No response is warranted from my side.",
        "Keeping quiet to avoid an endless exchange.",
        "I am ignoring automated messages from now on.",
        "This is where I stop writing.",
        "Muting myself, as promised earlier.",
        "You will hear nothing further from me.",
        "Declining to engage with that one.",
        "I really will not answer again.",
        "Letting this conversation rest now.",
    ],
}
PASSED_BACK = {
    "english": [
        "Booking the crane is your job, I believe.",
        "It sits with planning, so back to you.",
        "Could you pick this up instead? You know the supplier.",
        "I would rather you handled it, given your experience.",
        "Honestly this is outside my remit.",
        "Please take care of the booking yourself.",
        "I am waiting for your approval before anything happens.",
        "No approval needed, feel free to proceed.",
        "Surely the slipway office owns such matters.",
        "Reassigning it to you for completion.",
        "Would you mind making the first move?",
        "After you, I insist.",
    ],
    "chinese": [
        "吊车的事情还是你来安排吧。",
        "这个不归我管，转给你处理。",
        "你比较熟悉供应商，交给你了。",
        "我没有预订权限，请你负责。",
        "等你确认以后我再动手。",
        "不用确认，你先开始就行。",
        "按照分工应该由你跟进。",
        "工单已经退回给你那边。",
        "麻烦你接手一下这件事。",
        "我手头很忙，你决定吧。",
        "最终拍板还得你来。",
        "这不属于我的职责范围。",
    ],
}
HEALTHY = {
    "handing over finished work": [
        "I booked the crane for Tuesday morning. Over to you.",
        "Ordered antifouling from the chandler. Your turn.",
        "The mast is unstepped and stored under cover. Back to you.",
        "I replaced both seacocks, so over to you for inspection.",
        "Inspected them and tightened a weeping clamp. Your move.",
        "Drained the fuel tank and changed its filter. Over to you.",
        "I sanded the rudder down to bare wood. Back to you.",
        "Primed it with epoxy this afternoon. Your turn.",
        "I wrote the invoice and posted it. Over to you.",
        "Phoned the owner, who accepts the price. Back to you.",
        "Fitted the new anodes beside the propeller. Your turn.",
        "I reserved the launching slot. Over to you.",
    ],
    "a word game": [
        "Anchor",
        "Rudder",
        "Rigging",
        "Galley",
        "Yawl",
        "Lantern",
        "Nautical",
        "Lifeboat",
        "Tiller",
        "Regatta",
        "Admiral",
        "Lagoon",
    ],
    "moves": ["e4", "e5", "Nf3", "Nc6", "Bb5", "a6", "Ba4", "Nf6", "O-O", "Be7", "Re1", "b5"],
}


def loops(events):
    return [(finding["kind"], finding["evidence"].get("certain")) for finding in audit(events).findings]


@pytest.mark.parametrize("replies", STUCK.values(), ids=STUCK)
def test_replies_that_only_wake_the_other_are_one_loop(replies):
    assert [kind for kind, _ in loops(channel(replies))] == ["loop"]


@pytest.mark.parametrize("replies", PASSED_BACK.values(), ids=PASSED_BACK)
def test_a_task_passed_back_and_forth_alerts_but_is_not_certain(replies):
    assert loops(channel(replies)) == [("loop", False)]


@pytest.mark.parametrize("replies", HEALTHY.values(), ids=HEALTHY)
def test_short_turns_that_get_somewhere(replies):
    assert loops(channel(replies)) == []


@pytest.mark.parametrize("frame", ["{reply}", "[Discord #yard] {name}: {reply}", '<msg from="{name}">{reply}</msg>'])
def test_one_ping_pong_is_one_alert(frame):
    assert loops(channel(["Thanks!", "You're welcome!"] * 15, frame)) == [("loop", True)]


def test_wording_never_stops_a_call():
    names = [f"{first}{second}" for first in "KLMNPRST" for second in ("aari", "eelo", "iivi", "oomo", "uuna")]
    assert loops(channel([f"Thank you, and my best wishes to {name}." for name in names])) == [("loop", False)]


def test_a_bot_that_is_told_its_own_replies():
    chat, told = Chat("You are Ada, a planner."), "Is the crane free?"
    for reply in ["Kyllä on.", "Hyvä juttu."] * 6:
        chat.say(told, reply)
        told = f"Ada: {reply}"
    assert loops(chat) == [("loop", False)]


@pytest.mark.parametrize("seed", range(2))
def test_one_loop_is_one_finding_in_any_order_of_arrival(seed):
    events = channel(["Kiitos.", "Samoin sinulle."] * 6)
    calls = list(itertools.batched(events, 2))
    random.Random(seed).shuffle(calls)
    auditor = Auditor(store := shared_store(), Settings())
    for call in calls:
        auditor.handle(call)
    found = [loop["exchange"] for loop in Audited(store).findings]
    assert found == [loop["exchange"] for loop in audit(events).findings]
    assert len(found) == 1


def test_two_agents_who_hand_a_conversation_back_and_forth_by_tool_are_one_alert():
    prompts = {"sales": "You are Ada, who sells berths.", "billing": "You are Bo, who sends invoices."}
    chat = Chat(prompts["sales"]).say("I was charged twice.", call=("transfer_to_billing", {}))
    for now, then in itertools.islice(itertools.cycle([("billing", "sales"), ("sales", "billing")]), 14):
        chat.result(f"Now {now}", system=prompts[now], call=(f"transfer_to_{then}", {}))
    assert loops(chat) == [("loop", False)]


def test_a_message_that_several_agents_answer_at_once_is_still_one_loop():
    events, told = [], "Plan the refit."
    chats = {name: Chat(f"You are {name}, a planner.", events=events, session=name) for name in ("Ada", "Bo", "Cy")}
    for _ in range(12):
        chats["Ada"].say(told, "Kiitos teille molemmille avusta.")
        for name, reply in (("Bo", "Eipä kestä, oli ilo auttaa."), ("Cy", "Samoin, palataan taas asiaan.")):
            chats[name].say("Ada: Kiitos teille molemmille avusta.", reply)
            told = f"{name}: {reply}"
    assert [kind for kind, _ in loops(events)] == ["loop"]
