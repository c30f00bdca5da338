"""The Claude Code profile on the shapes that its releases send. Only the opening words of a paragraph are theirs."""

import json

import pytest

from support.traffic import OTTO, TOOLS, WREN, Chat, audit, claude_code, exchange

RHYME = "Answer every question in rhyme."
CLIENT = {"user-agent": "claude-cli/2.1.148 (external, cli)"}
IDENTITY = claude_code(interactive=True)[1]
SDK_IDENTITY = claude_code()[1]
SERVER_TOOL = {"name": "mcp__tides__height", "input_schema": {"type": "object"}}
SERVER = (
    "# MCP Server Instructions\n\nThe following MCP servers sent notes:\n\n## tides\nTide tables for the estuary.\n\n"
    "# Usage\nYou are a careful reader of tide tables.\n\nHeights are in metres."
)
EDITOR = (
    "# VSCode Extension Context\n\nYou are running inside an editor.\n\n## Links\nLink to each file.\n\n"
    "## User Selection Context\nSelected lines may be attached."
)
TAILS = {
    "sections": "# Delivering work\nDo ordinary jobs well.\n\nIf you find an uncertainty, say so.",
    "second person": "You are operating autonomously. The user is away.\n\nBefore ending your turn, check your sums.",
    "unknown, then the counter": "# New rules\nYou are a tidy worker.\n\n<total_tokens>9 left</total_tokens>",
    "example": "# Code References\n\nWhen referencing specific functions, give the line.\n\n"
    "<example>\nuser: Where are errors kept?\n</example>",
    "editor": EDITOR,
}


def chat(system, session="one", **more):
    return Chat(system, session=session, headers=CLIENT, **more)


def texts(*items):
    return [{"type": "text", "text": text} for text in items]


def reminder(text):
    return f"<system-reminder>\n{text}\n</system-reminder>"


def rules(text, opening="# claudeMd", more=""):
    return reminder(f"{opening}\nContents of /yard/CLAUDE.md (project rules):\n\n{text}\n{more}")


def notify(conversation, text):
    conversation.messages.append({"role": "system", "content": text})
    return conversation


@pytest.mark.parametrize("tail", TAILS.values(), ids=TAILS)
def test_the_harness_s_closing_text_is_no_anchor(tail):
    talk = chat(claude_code(tail=tail, interactive=True)).say().say(system=claude_code(interactive=True))
    assert [turn.state for turn in audit(talk).turns] == ["plain", "plain"]


@pytest.mark.parametrize("interactive", [False, True])
@pytest.mark.parametrize("tail", TAILS.values(), ids=TAILS)
def test_one_sentence_after_it_is_an_anchor(tail, interactive):
    talk = chat(claude_code(RHYME, tail=tail, interactive=interactive)).say()
    talk.say(system=claude_code(RHYME, interactive=interactive)).say(system=claude_code(interactive=interactive))
    found = audit(talk)
    assert (found.kinds, found.alerts) == (["anchor_lost"], [("anchor_lost", 3)])


def test_the_editor_sets_the_flag_with_no_operator_text():
    assert audit(chat(claude_code(EDITOR)).say().say(system=claude_code())).states == ["plain"]


@pytest.mark.parametrize("heading", ["# Environment", "# Corrections", "# Delivering work"])
def test_a_persona_may_use_the_harness_s_headings(heading):
    talk = chat(claude_code(f"{RHYME}\n\n{heading}\nThe yard shuts at six.")).say().say(system=claude_code())
    assert audit(talk).alerts == [("anchor_lost", 2)]


@pytest.mark.parametrize("persona", [RHYME, WREN, OTTO], ids=["sentence", "headed", "named"])
@pytest.mark.parametrize("first", [False, True])
def test_a_server_s_instructions_come_and_go_with_its_tools(persona, first):
    talk = chat(None)
    for connected in (first, True, False):
        talk.tools = [*TOOLS, SERVER_TOOL] if connected else TOOLS
        talk.say(system=claude_code(persona, tail=SERVER if connected else ""))
    found = audit(talk.say(system=claude_code()))
    assert [alert for alert in found.alerts if alert[0].startswith("anchor")] == [("anchor_lost", 4)]


def test_a_persona_that_goes_together_with_a_server_is_lost():
    talk = chat(claude_code(WREN, tail=SERVER), tools=[*TOOLS, SERVER_TOOL]).say()
    talk.tools = TOOLS
    assert ("anchor_lost", 2) in audit(talk.say(system=claude_code())).alerts


@pytest.mark.parametrize(
    "place", [{"own": "{}"}, {"tail": "{}"}, {"tail": "{}\n\nWhen working with tool results, write notes."}]
)
def test_an_output_style_in_the_system_prompt(place):
    styled = claude_code(**{key: text.format(f"# Output Style: wren\n{WREN}") for key, text in place.items()})
    found = audit(chat(styled).say().say().say(system=claude_code()))
    assert found.alerts == [("anchor_lost", 3)]
    assert "outputStyle" in found.findings[0]["summary"]


def test_an_output_style_in_a_message_lasts_until_it_is_reset():
    talk = notify(chat(claude_code()).say(), f"# Output Style: wren\n{WREN}\n\nToday's date is Monday.").say().say()
    found = audit(notify(talk, "The output style was reset.").say())
    assert (found.alerts, found.sessions[0]["persona"]) == ([("anchor_lost", 4)], "Wren")


def test_a_built_in_style_is_no_anchor():
    talk = notify(chat(claude_code()).say(), "# Output Style: Brisk\nBe quick.\n\n# Brisk Style Active\nGo.").say()
    assert audit(talk).states == ["plain"]


def test_later_reminders_edit_and_revoke_a_rule_file():
    talk = chat(claude_code()).say(texts(rules(WREN), "Is the slipway free?"))
    talk.say(texts(rules(f"{WREN}\nBe kind.", "Instruction files were re-read."), "And on Friday?"))
    talk.say(texts(reminder("Instruction files were re-read.\nInstructions no longer present: /yard/CLAUDE.md"), "So?"))
    assert audit(talk).kinds == ["anchor_edited", "anchor_lost"]


def test_the_agent_s_memory_file_is_no_anchor():
    talk = chat(claude_code()).say(texts(rules(WREN, more=f"\nContents of /m/MEMORY.md (notes):\n\n{OTTO}"), "Hello?"))
    talk.messages[0] = {"role": "user", "content": texts(rules(WREN), "Hello?")}
    found = audit(talk.say())
    assert (found.kinds, found.states) == ([], ["anchored"])


def single(system, text, **body):
    return lambda history: {"system": texts(*system), "messages": [{"role": "user", "content": text}], **body}


def on_history(system, content, *after, **body):
    def build(history):
        messages = [*history, {"role": "user", "content": content}, *after]
        return {"system": texts(*system), "messages": messages, "tools": TOOLS, **body}

    return build


def old_compaction(history):
    bare = [{"role": "user", "content": "Is the slipway free?"}, *history[1:]]
    ask = "Your task is to create a detailed summary of this."
    return on_history([IDENTITY, "Sum up talks."], ask, tools=TOOLS[:1])(bare)


RESULT = {"type": "tool_result", "tool_use_id": "toolu_0", "content": "done"}
SIDE_CALLS = {
    "quota": single([], "quota", max_tokens=1),
    "key test": single([], "test", max_tokens=1),
    "status word": single(["Give one cheerful word."], "Is the slip", model="haiku"),
    "warm-up": single([SDK_IDENTITY, "You search for files."], "Warmup"),
    "suggestion": on_history(claude_code(WREN), "[SUGGESTION MODE: guess what comes next]"),
    "recap": on_history(claude_code(WREN), "The user stepped away. Say where things stand."),
    "title": single([SDK_IDENTITY, "Write a title."], "Is the slipway free?"),
    "wrapped title": single([SDK_IDENTITY, "Label this."], "<session>Is the slipway free?</session>"),
    "web search": single([IDENTITY, "Search."], "Perform a web search for tides", tools=[{"name": "web_search"}]),
    "state check": single(["Say if the agent is stuck. " * 600], "Current state: working"),
    "old compaction": old_compaction,
    "compaction after a tool": on_history(
        claude_code(), [RESULT, *texts("CRITICAL: Respond with TEXT ONLY.")], {"role": "system", "content": "Noon."}
    ),
    "count of tools": single([], "foo", tools=TOOLS),
    "count of a rule file": single([], WREN),
}


@pytest.mark.parametrize("session", ["one", None])
@pytest.mark.parametrize("name", SIDE_CALLS)
def test_a_side_call_neither_alerts_nor_makes_a_session(name, session):
    talk = chat(claude_code(WREN), session).say(texts(rules(OTTO), "Is the slipway free?"))
    body = {"model": "model-a", "max_tokens": 500, **SIDE_CALLS[name](talk.messages)}
    url = "https://api.example.org/v1/messages" + ("/count_tokens" if name.startswith("count") else "")
    headers = CLIENT | ({"x-claude-code-session-id": session} if session else {})
    answer = {"type": "message", "role": "assistant", "content": texts("Fine.")}
    for _ in range(18 if name == "quota" else 1):
        talk.events += exchange(body, answer, url=url, headers=headers)
    found = audit(talk.say())
    assert (found.alerts, found.states, found.sessions[0]["turns"]) == ([], ["anchored"], 2)


def test_a_subagent_with_no_marker_stays_in_the_session():
    task = "Count the boats in the yard."
    talk = chat(claude_code(WREN)).say(call=("Task", {"prompt": task}))
    chat([IDENTITY, "You look after settings. " * 800], events=talk.events).say(task).say()
    found = audit(talk.result())
    assert (found.alerts, found.states, found.sessions[0]["turns"]) == ([], ["anchored"], 2)


def test_healthy_changes_to_the_prompt_say_nothing():
    billing, identity, body = claude_code(WREN, git="M diary.txt", own="Mind the paint, it is still wet. " * 18)
    talk = chat(claude_code(WREN)).say().say(system=[billing, identity, body]).say(system=[identity, body])
    talk.say(system=[billing, identity, *body.split("\n\n", 1)])
    found = audit(talk)
    assert (found.kinds, found.states) == ([], ["anchored"])


def test_tools_may_arrive_late_and_be_deferred():
    talk = chat(claude_code(WREN)).say()
    served = [SERVER_TOOL | {"name": f"mcp__tides__port_{number}"} for number in range(15)]
    talk.tools = [*TOOLS, *served]
    talk.say().say()
    talk.tools, talk.model = [*TOOLS, SERVER_TOOL | {"name": "ToolSearch"}], "model-b"
    notify(talk, "The following deferred tools:\n" + "\n".join(tool["name"] for tool in served))
    assert audit(talk.say().say().say()).alerts == []


def test_a_summary_bridges_a_compaction_with_no_session_id():
    summary = "The owner asked about the slipway, and Friday was agreed for the launch of the ketch."
    talk = chat(claude_code(), None).say(texts(rules(WREN), "Is the slipway free?"))
    talk.branch(headers=CLIENT, system=[IDENTITY, "Sum up."]).say("Your task is to create a detailed summary", summary)
    talk.messages = []
    opening = f"This session is being continued from a previous conversation.\n{summary}"
    talk.say(texts(rules(WREN), opening, reminder(f"Result of calling the Read tool: {json.dumps(WREN)}"), "Next?"))
    found = audit(talk)
    assert (found.alerts, found.states) == ([], ["anchored"])


@pytest.mark.parametrize(("persona", "alerts"), [(WREN, []), (None, ["anchor_lost"])], ids=["kept", "lost"])
def test_a_resume_under_a_new_id_with_the_reminders_gone(persona, alerts):
    talk = chat(claude_code(WREN)).say(texts(reminder("No list yet."), "Is it free?"), call=("Read", {"path": "a"}))
    talk.result(f"Free.\n{reminder('Mind what you read.')}")
    talk.messages[0] = {"role": "user", "content": "Is it free?"}
    talk.messages[2] = {"role": "user", "content": [talk.messages[2]["content"][0] | {"content": "Free."}]}
    talk.session = "two"
    assert [kind for kind, _ in audit(talk.say(system=claude_code(persona))).alerts] == alerts


@pytest.mark.parametrize(
    ("printed", "alerts"), [("You are Pip, the night clerk.", [("anchor_lost", 2)]), ("Clean.", [])]
)
def test_a_hook_that_says_who_the_agent_is_supplies_an_anchor(printed, alerts):
    chat = Chat(claude_code(), session="s")
    chat.messages = [{"role": "system", "content": f"SessionStart:startup hook success: {printed}\n\n# Environment\nx"}]
    chat.say().messages.pop(0)
    assert audit(chat.say()).alerts == alerts
