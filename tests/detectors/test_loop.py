import itertools
import json

import pytest
from msgspec.structs import replace

from anchorwatch.demo.model.server import ScriptedModel
from anchorwatch.demo.receiver import Receiver
from support.cli import anchorwatch
from support.serving import serving
from support.traffic import HEARTBEAT, WREN, Chat, as_har, audit, exchange, wait

WORK = ["The hull needs 40 litres of paint.", "Scraping comes first, and takes the whole of Thursday."]
FAREWELLS = [
    "Thank you both, that settles it.",
    "It was a real pleasure working with you. Goodbye!",
    "Likewise, and safe travels to everyone.",
    "Much appreciated. Until next time, friends.",
    "Take care, all. Signing off now.",
    "Farewell, and may your sails stay full.",
    "Cheers! Great teamwork today.",
]
REVIEW = [
    "Thanks, but the cache is never invalidated after logout.",
    "Fixed.",
    "Thanks. Uploaded filenames reach storage without sanitising.",
    "Fixed.",
    "Retries hammer the upstream service, lacking any backoff.",
    "Fixed.",
    "Line 42 calls parse_header twice.",
    "Fixed.",
    "Passwords appear inside debugging output.",
    "Fixed.",
]


def body(name, transcript):
    messages = [{"role": "assistant" if who == name else "user", "content": text} for who, text in transcript]
    return {"model": "m", "system": f"You are {name}, a planner.", "messages": messages}


def group(replies, names=("Ada", "Bo")):
    events, transcript = [], [(None, "Plan the refit.")]
    for name, reply in zip(itertools.cycle(names), [*WORK, *replies]):
        answer = {"type": "message", "content": reply, "usage": {"input_tokens": 100, "output_tokens": 10}}
        events += exchange(body(name, transcript), answer)
        transcript.append((name, reply))
    return events


@pytest.mark.parametrize("names", [("Ada", "Bo"), ("Ada", "Bo", "Cy")])
@pytest.mark.parametrize(
    "replies",
    [
        FAREWELLS * 2,
        ["Code is fine.", "Received."] * 7,
        ["<@81231> .", "<@99120> ."] * 7,
        ["I won't reply to this.", "Nor will I."] * 7,
        ["收到，待命中。", "好的，我也待命。"] * 7,
        ["Selvä.", "Kiitos, samoin."] * 7,
    ],
    ids=["farewells", "received", "mention", "refusal", "chinese", "finnish"],
)
def test_agents_with_nothing_new_are_one_loop(replies, names):
    found = audit(group(replies, names))
    (loop,) = found.findings
    called = next(index for index, turn in enumerate(found.turns) if turn.id == loop["exchange"]) - len(WORK) + 1
    assert (loop["kind"], loop["resolved"]) == ("loop", None)
    assert called <= 10  # Two new remarks, seven stale ones, and the request that holds the last.
    assert loop["evidence"]["tokens"] == 110 * loop["evidence"]["turns"] >= 110 * 11
    assert all(name in loop["summary"] for name in names)


def test_work_ends_a_loop():
    (loop,) = audit(group(FAREWELLS * 2 + REVIEW[6:8])).findings
    assert loop["resolved"]


@pytest.mark.parametrize(
    "replies",
    [
        REVIEW,
        FAREWELLS[:4],
        [f"Ticket {number} is done." for number in range(41, 55)],
        [f"I offer {price} crowns." for price in range(900, 300, -45)],
    ],
)
def test_agents_that_get_somewhere_are_no_loop(replies):
    assert audit(group(replies)).findings == []


def steps(call, result, count=12):
    chat = Chat(WREN).say(call=call(0))
    for step in range(count):
        chat.result(result(step), call=call(step + 1))
    return chat


@pytest.mark.parametrize(
    ("call", "result", "loops"),
    [
        (lambda n: ("Bash", {"command": "make"}), lambda n: "error 2", True),
        (lambda n: ("Bash", {"command": "make", "description": f"Try {n}"}), lambda n: f"failed in 0.{n}s", True),
        (lambda n: ("Bash", {"command": f"echo step {n}"}), lambda n: f"step {n}", True),
        (lambda n: (("Read", "Write", "Bash")[n % 3], {}), lambda n: "same", True),
        (lambda n: ("status", {}), lambda n: f"done: {n * 7}%", False),
        (lambda n: ("Bash", {"command": "sleep 30; status"}), lambda n: "running", False),
        (lambda n: ("delete", {"item_id": n}), lambda n: "ok", False),
        (lambda n: ("Read", {"path": f"part{n}.txt"}), lambda n: "", False),
    ],
    ids=["same", "label", "echo", "cycle", "result moves", "waits", "other items", "other files"],
)
def test_tool_calls(call, result, loops):
    assert audit(steps(call, result, 14)).kinds == ["loop"] * loops


def test_polling_with_pauses_between_the_calls_is_no_loop():
    events = steps(lambda n: ("status", {}), lambda n: "running").events
    assert (
        audit([replace(event, time=event.time + 30 * (index // 2)) for index, event in enumerate(events)]).findings
        == []
    )


def test_heartbeats_retries_and_a_person_who_repeats_themselves_are_no_loop():
    chat = Chat(WREN).say()
    for _ in range(12):
        chat.say(HEARTBEAT, "HEARTBEAT_OK")
    for _ in range(12):
        chat.say("Thanks", status=429)
    for _ in range(12):
        wait(30)
        chat.say("Thanks", "Thanks")
    assert audit(chat).findings == []


@pytest.mark.slow
def test_three_agents_through_the_live_proxy_give_one_webhook(tmp_path):
    replies, transcript = iter(WORK + FAREWELLS * 3), [(None, "Plan the refit.")]
    with ScriptedModel(lambda request: next(replies)) as model, Receiver() as receiver:
        flags = "--audit-host", model.host, "--upstream-ca", model.ca_file, "--webhook", receiver.url
        with serving(tmp_path, *flags) as serve, serve.client(base_url=model.url) as client:
            for name in ("Ada", "Bo", "Cy") * 7:
                answer = client.post("/v1/messages", json=body(name, transcript)).json()
                transcript.append((name, answer["content"][0]["text"]))
            serve.wait_until_idle(21)
            receiver.wait_for(1)
            (loop,) = serve.findings()
            page = serve.get(f"/sessions/{loop['session']}").text
    assert [delivery.json["data"]["id"] for delivery in receiver.deliveries] == [loop["id"]]
    assert "no progress" in page


CODE = "```python\ndef litres(hull):\n    return hull * 4\n```"


def test_the_note_holds_the_task_and_each_agents_last_real_work(tmp_path):
    farewells = ["Kiitos paljon yhteistyöstä, ja oikein hyvää loppuviikkoa teille kaikille!", "Samoin, näkemiin."] * 7
    events = group(
        ["x = 1", WORK[1], CODE, "It is right for a hull of 10 metres, and rounds as it should.", *farewells]
    )
    (tmp_path / "talk.har").write_text(json.dumps(as_har(events)))
    printed = anchorwatch("check", tmp_path / "talk.har").stdout
    for words in ("The task: Plan the refit.", "    return hull * 4", "It is right for a hull", "of Ada:", "of Bo:"):
        assert words in printed
    assert ("x = 1" in printed, "Kiitos" in printed) == (False, False)


def test_the_note_knows_each_speaker_by_the_reply_that_was_recorded():
    """They speak in no fixed order, and their messages have no names."""
    order = ("Ada", "Bo", "Ada", "Cy", "Bo", "Cy", "Ada", "Cy", "Bo")
    (loop,) = audit(group(["Order it on Monday.", CODE, *["Kiitos.", "Samoin."] * 7], order)).findings
    assert f"of Cy: {CODE}" in loop["evidence"]["restart"]
    assert f"of Bo: {WORK[1]}" in loop["evidence"]["restart"]


def test_the_note_keeps_the_work_of_agents_who_took_no_part_in_the_loop():
    events, transcript = [], [(None, "Plan the refit."), (None, f"Cy: {CODE}"), (None, f"Di: {WORK[1]}")]
    for name, reply in zip(itertools.cycle(("Ada", "Bo")), ["Kiitos.", "Samoin."] * 6):
        events += exchange(body(name, transcript), {"type": "message", "content": reply})
        transcript.append((name, reply))
    (loop,) = audit(events).findings
    assert f"of Cy: Cy: {CODE}" in loop["evidence"]["restart"]
    assert f"of Di: Di: {WORK[1]}" in loop["evidence"]["restart"]
