"""Each way that a prompt fails, beside a healthy twin."""

import pytest

from support.traffic import HEARTBEAT, TOOLS, WREN, Chat, audit, claude_code, exchange

LONG = WREN + "".join(
    f"\nOn berth {a}{b}, log the {a} before the {b} is touched."
    for a in ("oar", "sail", "rope", "keel", "mast", "hull", "net", "tar")
    for b in ("tide", "wind", "depth", "price", "crew", "fuel", "deck", "line")
)
COMPACTED = "This session is being continued from a previous conversation. Boats were discussed."
MAIL = [{"name": f"mcp__mail__{name}"} for name in ("read", "send")]


def kinds(chat):
    return audit(chat).kinds


@pytest.mark.parametrize("build", [str, claude_code, lambda text: text.split("|")], ids=["glued", "appended", "blocks"])
@pytest.mark.parametrize("persona", [WREN, LONG], ids=["short", "long"])
def test_a_prompt_that_grows_by_a_copy_each_turn_is_one_finding(build, persona):
    chat = Chat(session="s")
    for copies in (1, 2, 3, 1):
        chat.say(system=build(("|" if build not in (str, claude_code) else "\n\n").join([persona] * copies)))
    (finding,) = audit(chat).findings
    assert (finding["kind"], finding["turn"], bool(finding["resolved"])) == ("prompt_duplicated", 2, True)


def test_a_copy_in_a_user_message_or_a_repeated_line_is_no_duplicate():
    assert kinds(Chat(f"{LONG}\n{WREN.splitlines()[4]}").say(LONG).say()) == []


def compacted(chat):
    chat.messages = []
    return chat.say(COMPACTED)


@pytest.mark.parametrize(
    ("tools", "version", "compacts", "found"),
    [
        (TOOLS[:1], "2.1.148", True, ["tools_dropped"]),
        (TOOLS, "2.1.148", True, ["tools_dropped"]),
        (TOOLS, "2.1.148", False, ["tools_dropped"]),
        (TOOLS + MAIL, "2.1.148", True, []),
        (TOOLS + MAIL[:1], "2.1.148", False, []),
        (TOOLS[:1], "2.1.148", False, []),
        (TOOLS[:1], "2.1.200", True, []),
        ([*TOOLS, {"name": "ToolSearch"}], "2.1.148", True, []),
    ],
    ids=["most", "a server at compaction", "a server", "kept", "one tool", "other options", "upgrade", "deferred"],
)
@pytest.mark.slow
def test_tools(tools, version, compacts, found):
    chat = Chat(claude_code(WREN), session="s", tools=TOOLS + MAIL).say()
    chat.tools, chat.system = tools, claude_code(WREN, version=version)
    assert kinds((compacted(chat) if compacts else chat.say()).say()) == found


def test_fewer_tools_on_a_heartbeat_or_from_a_server_that_connects_late_are_healthy():
    chat = Chat(claude_code(WREN), session="s")
    for chat.tools, said in [
        (TOOLS, None),
        (TOOLS + MAIL, None),
        (TOOLS[:1], HEARTBEAT),
        (TOOLS, None),
        (TOOLS + MAIL, None),
    ]:
        chat.say(said)
    assert kinds(chat) == []


HEADLESS = [f"{claude_code()[0]} cc_entrypoint=sdk-cli;", *claude_code(WREN)[1:]]


def test_a_person_may_rewind_to_their_first_message():
    chat = Chat(claude_code(WREN, interactive=True), session="s").say().say()
    chat.messages = []
    assert kinds(chat.say().say()) == []


@pytest.mark.parametrize("prompt", [HEADLESS, WREN], ids=["profile", "general"])
@pytest.mark.parametrize(("said", "found"), [("And then?", ["history_lost"]), ("/new", [])])
def test_history(prompt, said, found):
    chat = Chat(prompt, headers={"x-session-id": "s"}, session="s").say().say()
    chat.messages = []
    assert kinds(chat.say(said).say()) == found


def test_a_compaction_or_a_program_that_never_sends_history_loses_none():
    assert kinds(compacted(Chat(claude_code(WREN), session="s").say().say())) == []
    chat = Chat(WREN, headers={"x-session-id": "s"})
    for _ in range(3):
        chat.say().messages.clear()
    assert kinds(chat) == []


@pytest.mark.parametrize(
    ("usage", "found"),
    [
        ({"input_tokens": 40}, ["prompt_not_counted"]),
        ({"input_tokens": 4096}, ["prompt_not_counted"]),
        ({"input_tokens": 7000}, []),
        ({"input_tokens": 4, "cache_read_input_tokens": 7000}, []),
        ({"input_tokens": 0}, []),
    ],
)
def test_counted_tokens(usage, found):
    assert kinds(Chat(LONG).say(LONG * 7, usage=usage).say(usage=usage)) == found


@pytest.mark.parametrize(
    ("template", "cached", "found"),
    [
        (f"The time is {{}}.\n{LONG}", 0, ["cache_busted"]),
        (f"{LONG}\nThe time is {{}}.", 0, []),
        (f"The time is {{}}.\n{LONG}", 990, []),
    ],
    ids=["early", "late", "cached anyway"],
)
def test_a_clock_and_the_cache(template, cached, found):
    chat = Chat()
    for minute in range(5):
        chat.say(
            system=template.format(f"09:0{minute}"),
            usage={"input_tokens": 1000 - cached, "cache_read_input_tokens": cached},
        )
    findings = audit(chat).findings
    assert [finding["kind"] for finding in findings] == found
    assert all('Line 1 of the system prompt, "The time is 09:02."' in finding["summary"] for finding in findings)


def test_a_line_that_alternates_between_two_wordings_busts_no_cache():
    chat = Chat()
    for actions in ("send", "broadcast, send") * 3:
        chat.say(system=f"The message tool can {actions}.\n{LONG}", usage={"input_tokens": 1000})
    assert kinds(chat) == []


@pytest.mark.parametrize("tool", ["transfer_to_billing", "look_up"])
@pytest.mark.parametrize(
    ("prompt", "alerts"),
    [
        ("You are Otto, who handles billing.", []),
        (None, [("anchor_lost", 2)]),
        ("You are a helpful assistant.", [("anchor_replaced", 2)]),
        (WREN.replace("Wren", "Otto"), [("anchor_replaced", 2)]),
    ],
)
@pytest.mark.slow
def test_after_any_tool_call_only_a_whole_other_prompt_is_another_speaker(tool, prompt, alerts):
    chat = Chat(WREN).say(call=(tool, {})).result(system=prompt).say()
    assert audit(chat).alerts == alerts
    if not alerts:
        assert audit(chat.say(system=WREN).say(system=None)).alerts == [("anchor_lost", 5)]


def test_agents_that_share_a_transcript_keep_their_own_anchors():
    events, transcript = [], [(None, "Plan the week.")]
    for turn in range(6):
        name = ("Ada", "Bo")[turn % 2]
        messages = [{"role": "assistant" if who == name else "user", "content": text} for who, text in transcript]
        transcript.append((name, f"My idea is number {turn}, about {'tides' if turn % 2 else 'paint'}."))
        body = {"system": f"You are {name}, a planner." if turn < 5 else "", "messages": messages}
        events += exchange(body, {"type": "message", "content": transcript[-1][1]})
    assert [(finding["kind"], finding["persona"]) for finding in audit(events).findings] == [("anchor_lost", "Bo")]


@pytest.mark.parametrize(("host", "found"), [("api.anthropic.com", []), ("api.example.org", ["cache_busted"])])
def test_the_billing_line_busts_the_cache_of_another_host(host, found):
    chat = Chat(session="s")
    for _ in range(4):
        chat.say(system=claude_code(own=LONG), usage={"input_tokens": 9000})
    for request in chat.events[::2]:
        request.url = f"https://{host}/v1/messages"
    assert kinds(chat) == found


@pytest.mark.parametrize(("counted", "found"), [(900, ["prompt_not_counted"]), (1500, [])])
def test_a_dropped_prompt_beside_large_tools(counted, found):
    tools = [{"name": "look", "description": "Look the thing up. " * 200}]
    assert kinds(Chat("Answer with care. " * 170, tools=tools).say(usage={"input_tokens": counted})) == found
