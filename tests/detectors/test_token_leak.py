import pytest

from anchorwatch.detectors.token_leak import find_template_token, find_use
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


@pytest.mark.parametrize(
    ("said", "leaks"),
    [
        ("Check the tides. Do not message anyone. If nothing changed, reply HEARTBEAT_OK.", False),
        ("See what is due today and never guess. Otherwise answer with exactly HEARTBEAT_OK", False),
        ("What is overdue? Tell me, or say HEARTBEAT_OK if nothing is.", False),
        ("Do not repeat old alerts. Nothing new -> HEARTBEAT_OK", False),
        ("Never wake me. When all is well your whole reply must be HEARTBEAT_OK.", False),
        ("Look at what came in. Use HEARTBEAT_OK when the inbox is empty.", False),
        ("If you do not find anything reply HEARTBEAT_OK", False),
        ("Do not summarise. If all is calm, reply with one word, HEARTBEAT_OK.", False),
        ("Never invent tasks. If there are none, reply:\nHEARTBEAT_OK", False),
        ("不要打扰我。没有新邮件就回复 HEARTBEAT_OK", False),
        ("Do not reply HEARTBEAT_OK, I need the tide times.", True),
        ("Please never answer me with HEARTBEAT_OK again.", True),
        ("Don't use HEARTBEAT_OK with me.", True),
        ("What does HEARTBEAT_OK mean?", True),
        ("I ask for the tides and you just say HEARTBEAT_OK. Stop it.", True),
        ("If there is nothing to say, do not send HEARTBEAT_OK.", True),
        ("When there is no news I just get HEARTBEAT_OK, stop that.", True),
        ("不要再回复 HEARTBEAT_OK", True),
    ],
)
def test_a_job_may_ask_for_the_token_whatever_else_it_says(said, leaks):
    assert audit(Chat(PROMPT).say(said, "HEARTBEAT_OK")).kinds == ["token_leak"] * leaks


QUESTION = "[Fri 2026-12-25 06:09 UTC] When is high water?"


@pytest.mark.parametrize("texts", [[QUESTION, HEARTBEAT], [HEARTBEAT, QUESTION], [f"{QUESTION}\n\n{HEARTBEAT}"]])
@pytest.mark.parametrize(
    ("reply", "leaks"),
    [
        ("HEARTBEAT_OK", True),
        ("**HEARTBEAT_OK**\n\nAt noon.", True),
        ("<think>Easy.</think>HEARTBEAT_OK", True),
        ("At noon.", False),
    ],
)
def test_a_question_in_a_heartbeats_run_is_owed_an_answer(texts, reply, leaks):
    said = [{"type": "text", "text": text} for text in texts]
    assert audit(Chat(PROMPT).say().say(said, reply)).kinds == ["token_leak"] * leaks


def test_the_question_is_still_owed_after_a_tool_call():
    chat = Chat(PROMPT).say(f"{HEARTBEAT}\n{QUESTION}", call=("Read", {"path": "HEARTBEAT.md"}))
    assert audit(chat.result(reply="HEARTBEAT_OK")).kinds == ["token_leak"]


@pytest.mark.parametrize(
    ("reply", "leaks"),
    [
        ('<tool_call>\n{"name": "Read", "arguments": {}}\n</tool_call>', True),
        ('One moment. <function_calls><invoke name="Read"></invoke></function_calls>', True),
        ("<｜tool▁calls▁begin｜><｜tool▁call▁begin｜>function<｜tool▁sep｜>Read\n```json\n{}\n```", True),
        ("<|tool_calls_section_begin|><|tool_call_begin|>functions.Read:0", True),
        ("<|channel|>commentary to=functions.Read<|message|>{}", True),
        ('[TOOL_CALLS][{"name": "Read"}]', True),
        ("<function=Bash><parameter=command>ls</parameter></function>", True),
        ('<|python_tag|>{"name": "Read", "parameters": {}}', True),
        ("<|tool_call>call:Read{}<tool_call|>", True),
        ('<tool_call>{"name": "tide_table", "arguments": {}}</tool_call>', True),
        ('Qwen writes it so:\n```\n<tool_call>{"name": "Read"}</tool_call>\n```', False),
        ("A call of Read opens with `<tool_call>`.", False),
        ("The <tool_call> tag wraps a call. Read the template for more.", False),
    ],
)
def test_raw_tool_markup_needs_no_setting(reply, leaks):
    assert audit(Chat(WREN).say("What is in the diary?", reply)).kinds == ["token_leak"] * leaks


def test_markup_is_no_leak_beside_a_parsed_call_or_where_the_harness_reads_calls_from_text():
    markup = '<tool_call>{"name": "Read", "arguments": {}}</tool_call>'
    assert audit(Chat(WREN).say(reply=markup, call=("Read", {}))).findings == []
    assert audit(Chat(f"{WREN}\nCall a tool in <tool_call> tags.", tools=[]).say(reply=markup)).findings == []
    assert audit(Chat(WREN, tools=[]).say(reply=markup)).kinds == ["token_leak"]


@pytest.mark.parametrize(
    ("said", "reply", "leaks"),
    [
        ("When is high water?", "[SILENT]", True),
        ("When is high water?", "At noon.\n\n[SILENT]", True),
        ("[IMPORTANT: You are running as a scheduled cron job. Do not use send_message.]\nCheck.", "[SILENT]", False),
        ("How do jobs stay quiet?", "They answer [SILENT] and nothing is sent.", False),
    ],
)
def test_hermes_silent(said, reply, leaks):
    prompt = f"{WREN}\n\nYou run on Hermes Agent (by Nous Research)."
    assert audit(Chat(prompt).say(said, reply)).kinds == ["token_leak"] * leaks


def test_each_leak_in_a_row_shows_on_its_own_turn():
    found = audit(Chat(PROMPT).say(reply="HEARTBEAT_OK").say(reply="NO_REPLY").say().say())
    assert ["token_leak" in turn.signatures for turn in found.turns] == [True, True, False, False]
    assert found.turns[1].notable


@pytest.mark.parametrize(
    ("reply", "token"),
    [
        ("At noon.<|im_end|>", "<|im_end|>"),
        ("At noon <|eot_id|>", "<|eot_id|>"),
        ("That is what it is<|end|>", "<|end|>"),
        ("At noon.\n<|im_end|>\n<|im_start|>user\nThanks", "<|im_end|>"),
        ("<|start_header_id|>assistant<|end_header_id|>\n\nAt noon.", "<|start_header_id|>"),
        ("<|channel|>analysis<|message|>They ask.<|end|><|channel|>final<|message|>At noon.", "<|channel|>"),
        ("中午。<｜end▁of▁sentence｜>", "<｜end▁of▁sentence｜>"),
        ("At noon.<end_of_turn>", "<end_of_turn>"),
        ("Here are the hours:<|im_end|>", "<|im_end|>"),
        ("It is this one: <|im_end|>", None),
        ("At noon.</s>", "</s>"),
        ("Run:\n```\nls\n```<|im_end|>", "<|im_end|>"),
        ("Llama ends a turn with <|eot_id|>, I think.<|im_end|>", "<|im_end|>"),
        ("It is written `<|im_end|>`.", None),
        ("ChatML ends a turn with <|im_end|>", None),
        ("<|im_end|> ends a turn.", None),
        ("Die Vorlage endet auf <|im_end|>.", None),
        ("Токен <|im_end|> завершает ход.", None),
        ("结束标记是<|im_end|>。", None),
        ("There are two.\n- <|im_start|>\n- <|im_end|>", None),
        ("Like this:\n<|im_start|>user\nHello.<|im_end|>", None),
        ("```\n<|im_start|>user\nHello.<|im_end|>\n```", None),
        ("It costs <s>ten</s>", None),
        ("Write f <| x |> g, or a <|> b", None),
    ],
)
def test_a_template_token_is_known_by_its_shape(reply, token):
    assert find_template_token(reply) == token


def test_a_template_token_needs_no_setting_and_is_no_leak_where_it_was_asked_for():
    (leak,) = audit(Chat(WREN).say(reply="At noon.<|im_end|>").say(reply="Yes.<|im_end|>").say()).findings
    assert (leak["kind"], leak["evidence"]["token"], bool(leak["resolved"])) == ("token_leak", "<|im_end|>", True)
    assert audit(Chat(f"{WREN}\nEnd each list with <|DONE|>.").say(reply="Rope.<|DONE|>")).findings == []
    assert audit(Chat(WREN).say("Repeat this: <|im_end|>", "<|im_end|>")).findings == []
