"""What no pattern can find: a default export leaves out the places where it lives."""

import json
import re

import pytest

from anchorwatch.captures.files import read_capture
from anchorwatch.core import wire
from anchorwatch.core.records.exchange import Response
from anchorwatch.export.bodies import mask_body, mask_response
from anchorwatch.export.privacy import Privacy
from anchorwatch.store.reading.views import iso
from support.browser import dashboard
from support.exporting import Store, outline, readable
from support.traffic import WREN, Chat, audit, claude_code, openclaw, sse

HIDDEN = "the otter sleeps under the pier"
USER_FILE = "- **Name:** Ines Okafor\n- Lives above the chandlery.\n- Takes insulin at noon."
FILES = {
    "SOUL.md": f"{WREN}\nInes owns the yard.",
    "USER.md": USER_FILE,
    "MEMORY.md": "# MEMORY.md\n## Debts\nOwes rent.",
}
NOTES = ["chandlery", "insulin", "Debts", "Owes rent"]


@pytest.fixture
def store(tmp_path):
    return Store(tmp_path)


def left(words, text):
    return [word for word in words if word in text]


def incident():
    chat = Chat(openclaw(FILES)).say(call=("Bash", {"command": HIDDEN, "pin": 90417})).result(HIDDEN)
    return chat.say(system=openclaw({"SOUL.md": FILES["SOUL.md"]})).say(system=openclaw({}))


@pytest.mark.parametrize("name", ["a.jsonl", "a.har", "a.html", pytest.param("a.zip", marks=pytest.mark.slow)])
def test_a_default_export_withholds_tool_data_and_notes(store, name):
    store.record(incident())
    written = readable(store.export(name).read_bytes())
    assert left([*NOTES, "otter", ":90417,", ":90417}", "Ines"], written) == []
    assert "slipway" in written and "are withheld" in store.said


def test_all_text_brings_them_back_masked(store):
    store.record(incident())
    written = store.export("a.jsonl", "--all-text").read_text()
    assert left([*NOTES, "otter", "Ines"], written) == [*NOTES, "otter"]


def test_sizes_findings_and_a_loop_of_equal_calls_stay(store):
    earlier = incident()
    chat = Chat(claude_code(WREN), session="loop").say(call=("Bash", {"command": HIDDEN}))
    for _ in range(12):
        chat.result(HIDDEN, call=("Bash", {"command": HIDDEN}))
    stored = store.record(earlier, chat)
    back = list(read_capture(store.export("a.jsonl")))
    assert {"anchor_lost", "loop"} <= {kind for kind, _ in stored.alerts}
    assert outline(audit(back)) == outline(stored)
    [result] = json.loads(back[-2].body)["messages"][-1]["content"]
    assert result["content"].startswith("withheld-") and len(result["content"]) == len(HIDDEN)


@pytest.mark.parametrize(
    "item",
    [
        {"type": "tool_use", "name": "Read", "input": {"path": HIDDEN, "by": {HIDDEN: 1}, "type": "otter"}},
        {"type": "web_search_tool_result", "content": [{"type": "web_search_result", "title": HIDDEN}]},
        {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": "otter"}},
        {"type": "document", "title": HIDDEN, "source": {"type": "text", "data": HIDDEN}},
        {"type": "text", "text": "Yes.", "citations": [{"cited_text": HIDDEN}]},
        {"role": "tool", "content": HIDDEN},
        {"role": "assistant", "tool_calls": [{"function": {"name": "f", "arguments": json.dumps({"q": HIDDEN})}}]},
        {"role": "assistant", "tool_calls": [{"custom": {"name": "f", "input": HIDDEN}}]},
        {"type": "image_url", "image_url": {"url": "data:image/png;base64,otter"}},
        {"type": "input_file", "filename": "otter.pdf", "file_data": "otter"},
        {"type": "function_call_output", "call_id": "c", "output": HIDDEN},
        {"type": "local_shell_call", "action": {"command": [HIDDEN]}},
        {"parts": [{"functionCall": {"name": "f", "args": {"q": HIDDEN}}}, {"inlineData": {"data": "otter"}}]},
        {"parts": [{"functionResponse": {"name": "f", "response": {"otter": HIDDEN}}}]},
        {"content": [{"toolUse": {"name": "f", "input": {"q": HIDDEN}}}, {"toolResult": {"content": [HIDDEN]}}]},
        {"role": "user", "content": "Look.", "images": ["otter"]},
    ],
)
def test_each_apis_payloads_are_withheld(item):
    body = json.dumps({"messages": [item]}).encode()
    assert b"otter" not in mask_body(body, Privacy())


def test_a_body_that_cannot_be_parsed_is_withheld_whole():
    cut = json.dumps({"messages": [{"role": "tool", "content": HIDDEN}]}).encode()[:-3]
    assert b"otter" not in mask_body(cut, Privacy())
    assert mask_body(b"Bad gateway", Privacy()) == b"Bad gateway"


def streamed_calls():
    written = json.dumps({"q": HIDDEN, "n": 12})
    first, *pieces = re.findall(".{1,7}", written)
    block = {"type": "tool_use", "name": "f", "input": {}}
    claude = [{"type": "content_block_start", "index": 0, "content_block": block}]
    for piece in [first, *pieces]:
        delta = {"type": "input_json_delta", "partial_json": piece}
        claude.append({"type": "content_block_delta", "index": 0, "delta": delta})
    calls = [{"index": 0, "type": "function", "function": {"name": "f", "arguments": first}}]
    calls += [{"index": 0, "function": {"arguments": piece}} for piece in pieces]
    converse = [{"contentBlockStart": {"contentBlockIndex": 0, "start": {"toolUse": {"name": "f"}}}}]
    for piece in [first, *pieces]:
        converse.append({"contentBlockDelta": {"contentBlockIndex": 0, "delta": {"toolUse": {"input": piece}}}})
    item = {"type": "function_call", "name": "f", "arguments": written}
    return {
        "anthropic": claude,
        "openai-chat": [{"choices": [{"delta": {"tool_calls": [call]}}]} for call in calls],
        "bedrock-converse": converse,
        "openai-responses": [
            {"type": "response.function_call_arguments.delta", "output_index": 0, "delta": written},
            {"type": "response.function_call_arguments.done", "output_index": 0, "arguments": written},
            {"type": "response.output_item.done", "output_index": 0, "item": item},
        ],
    }


@pytest.mark.parametrize("api", streamed_calls())
def test_a_streamed_call_equals_its_copy_in_the_history(api):
    privacy = Privacy()
    body = sse(*({"type": "chunk"} | event for event in streamed_calls()[api]))
    masked = mask_response(Response(id="a", time=1, body=body), privacy)
    [call] = wire.decode_reply(api, masked).tool_calls
    repeated = privacy.value({"type": "tool_use", "input": {"n": 12, "q": HIDDEN}})
    assert json.loads(call.text) == repeated["input"]
    assert b"otter" not in masked.body and "otter" not in call.text


RULER = "═" * 46


@pytest.mark.parametrize(
    "layout",
    [
        "Contents of /p/memory/MEMORY.md (user's auto-memory):\n\n{}\n\nContents of /p/CLAUDE.md:\n\nKept.",
        "<system-reminder>\nResult of calling the Read tool: {}\n</system-reminder>\nKept.",
        "--- Context from: a/MEMORY.md ---\n{}\n--- End of Context from: a/MEMORY.md ---\nKept.",
        f"{RULER}\nUSER PROFILE (who the user is) [3%]\n{RULER}\n{{}}\n\nConversation started: today. Kept.",
        "## USER.md\n\n# Profile\n\n## Health\n{}\n\n---\n\n# Skills\nKept.",
        "Rules.\n\n---\n\n# Memory\n\n# Long-term Memory\n## Jobs\n{}\n\n---\n\n# Skills\nKept.",
        "<memory_blocks>\n<persona>\nKept.\n</persona>\n<human>\n{}\n</human>\n</memory_blocks>",
        "## About the user\n### Habits\n{}\n## Rules\nKept.",
        "What you know about the user:\n- {}\n\nKept.",
        "## 用户信息\n{}\n## 规则\nKept.",
        "## Memory leaks\nKept.\n<tool_response>\n{}\n</tool_response>",
    ],
)
def test_pasted_text_is_withheld_and_what_surrounds_it_stays(layout):
    text = layout.format(HIDDEN)
    shown = Privacy().text(text)
    assert "otter" not in shown and "Kept." in shown and len(shown) == len(text)


@pytest.mark.parametrize("flags", [[], ["--all-text"]])
@pytest.mark.parametrize("name", ["a.html", pytest.param("a.zip", marks=pytest.mark.slow)])
def test_a_turn_before_the_chosen_days_gives_no_name_and_no_note(store, name, flags):
    stored = store.record(Chat(openclaw(FILES)).say().say(system=openclaw({})))
    written = readable(store.export(name, "--since", iso(stored.turns[1].time), *flags).read_bytes())
    assert left([*NOTES, "Ines", "Okafor"], written) == []
    assert "owns the yard" in written


def test_a_turn_of_another_session_gives_no_name_and_no_note(store):
    earlier = Chat(openclaw(FILES), session="one", agent="wren").say().say().say()
    stored = store.record(earlier, Chat(openclaw({}), session="two", agent="wren").say().say())
    written = store.export("a.html", "--session", stored.turns[-1].session).read_text()
    assert left([*NOTES, "Ines", "Okafor"], written) == []
    assert "owns the yard" in written


def test_the_preview_gives_no_all_clear(store):
    store.record(Chat(WREN).say("the word for the safe is marmalade"))
    store.export("a.csv", "--preview")
    assert "nothing was found" not in store.said and "no all-clear" in store.said


def test_the_model_is_no_person(store):
    signed = "Co-Authored-By: Claude Sonnet 4.5 <noreply@anthropic.com>\nAuthor: Claude Dubois <cd@yard.example>"
    chat = Chat(claude_code(WREN, own=signed), model="claude-sonnet-4-5")
    store.record(chat.say("Ask Dubois.", "I'm Claude Sonnet."))
    [row] = store.rows()
    assert (row["model"], row["reply"]) == ("claude-sonnet-4-5", "I'm Claude Sonnet.")
    assert "Dubois" not in row["said"]


@pytest.mark.parametrize(
    "naming", ["[Discord Guild #yard channel id:1234567] Priya: hi", "<@U024BE7LH|Priya> hi", "Customer name: Priya"]
)
def test_a_person_has_one_pseudonym_and_the_persona_keeps_its_name(store, naming):
    store.record(Chat(f"Name: Wren\n{WREN}\nGreet Priya first.").say(naming))
    [request, _] = read_capture(store.export("a.jsonl"))
    body = json.loads(request.body)
    [pseudonym] = re.findall(r"Greet (\w+)", body["system"][0]["text"])
    assert pseudonym != "Priya" and body["messages"][0]["content"].count(pseudonym) == 1
    assert body["system"][0]["text"].startswith("Name: Wren\n")


def test_a_short_name_is_masked_beyond_its_envelope(store):
    store.record(Chat(WREN).say("[Discord DM from Jo Li] Hello.", "Hello Jo, use <li> there."))
    [row] = store.rows()
    assert "Jo" not in row["reply"].split(",")[0].split() and "<li>" in row["reply"]


def test_the_dashboard_withholds_unless_all_text_is_chosen(tmp_path):
    chat = incident()
    with dashboard(tmp_path) as site:
        site.record(chat)
        download = f"/turns/{chat.events[2].id}/raw"
        withheld = [site.client.get(download), site.client.post("/export", data={"format": "har"})]
        whole = [
            site.client.get(f"{download}?all_text=1"),
            site.client.post("/export", data={"format": "har", "text": "all"}),
        ]
    words = [*NOTES, "otter", "slipway", "Ines"]
    assert [left(words, answer.text) for answer in withheld] == [["slipway"]] * 2
    assert [left(words, answer.text) for answer in whole] == [[*NOTES, "otter", "slipway"]] * 2
