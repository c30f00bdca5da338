"""The Codex, Gemini CLI, pi and opencode profiles, on traffic in the shape of each. Only short markers are theirs."""

import itertools
import json

import pytest

from support.traffic import OTTO, TOOLS, WREN, Chat, audit, exchange

RULES = "Write each booking in the diary before you confirm it.\nAsk the owner before spending money."
OWN = "Use each tool for its own job. " * 20
DIGEST = "Two launches are booked for Friday, and the crane is due for its yearly inspection."

_ticks = itertools.count()


def outcome(traffic):
    found = audit(traffic)
    return found.states, found.alerts


def lost_on(turn):
    return ["lost"], [("anchor_lost", turn)]


HEALTHY = ["anchored"], []


def item(role, *texts):
    kind = "output_text" if role == "assistant" else "input_text"
    return {"type": "message", "role": role, "content": [{"type": kind, "text": text} for text in texts]}


def agents_md(text):
    return item("user", f"# AGENTS.md instructions for /yard\n\n<INSTRUCTIONS>\n{text}\n</INSTRUCTIONS>")


def codex_opening(developer=WREN, rules=RULES, base=f"You are Codex, a helper. {OWN}"):
    context = filter(None, [developer, "<permissions instructions>Read only.</permissions instructions>"])
    return [item("developer", base), item("developer", *context), *([agents_md(rules)] if rules else [])]


def codex_turn(events, items, *added, **metadata):
    """Returns the history after the turn."""
    tick = next(_ticks)
    items, answer = [*items, *added, item("user", f"Question {tick}?")], item("assistant", f"Answer {tick}.")
    metadata = {"session_id": "s-1", "thread_id": "s-1", "request_kind": "turn"} | metadata
    events += exchange(
        {"model": "m", "input": items, "store": False, "tools": [{"type": "function", "name": "shell"}]},
        {"id": f"resp_{tick}", "object": "response", "status": "completed", "output": [answer]},
        url="https://api.example.org/v1/responses",
        headers={"originator": "codex_exec", "x-codex-turn-metadata": json.dumps(metadata)},
    )
    return [*items, answer]


@pytest.mark.parametrize(("developer", "expected"), [(WREN, HEALTHY), (None, lost_on(2))])
def test_codex_rebuilds_its_prompt_at_a_compaction(developer, expected):
    events = []
    history = codex_turn(events, codex_opening())
    codex_turn(events, history, request_kind="compaction")
    codex_turn(events, codex_opening(developer), {"type": "compaction", "encrypted_content": "b3BhcXVl"})
    assert outcome(events) == expected


@pytest.mark.parametrize(
    ("notice", "kinds"),
    [
        ("The earlier instructions no longer apply.", ["anchor_lost"]),
        (f"These replace all previously provided ones.\n\n{OTTO}", ["anchor_replaced"]),
        (f"These replace all previously provided ones.\n\n{RULES}", []),
    ],
)
def test_codex_follows_the_last_word_on_agents_md_though_the_old_text_stays(notice, kinds):
    events = []
    codex_turn(events, codex_turn(events, codex_opening()), agents_md(notice))
    assert audit(events).kinds == kinds


@pytest.mark.parametrize(("size", "alerts"), [(32_768, [("anchor_truncated", 1)]), (30_000, [])])
def test_codex_cuts_agents_md_at_its_limit_without_a_marker(size, alerts):
    events = []
    codex_turn(events, codex_opening(rules="".join(f"Berth {n} is dry at noon. " for n in range(2000))[:size]))
    assert audit(events).alerts == alerts


def test_a_codex_subagent_is_part_of_its_parents_session():
    events = []
    history = codex_turn(events, codex_opening())
    codex_turn(events, codex_opening(None, None), thread_id="s-2", parent_thread_id="s-1")
    codex_turn(events, history)
    assert outcome(events) == HEALTHY
    assert [turn.role for turn in audit(events).turns] == ["main", "subagent", "main"]


def gemini_md(text, path="/yard/GEMINI.md"):
    return f"--- Context from: {path} ---\n{text}\n--- End of Context from: {path} ---" if text else ""


def content(role, *texts):
    return {"role": role, "parts": [{"text": text} for text in texts]}


def gemini_turn(events, history, *, system=WREN, project=RULES, tools=("read_file",), reply=None):
    """Returns the history after the turn. The first message is rebuilt each time, as on a resume."""
    tick = next(_ticks)
    history, answer = [*history, content("user", f"Question {tick}?")], content("model", reply or f"Answer {tick}.")
    setup = f"<session_context>\nThis is the Gemini CLI. We are setting up.\n{tick} files\n{gemini_md(project)}\n"
    first = content("user", f"{setup}</session_context>", history[0]["parts"][0]["text"])
    body = {"systemInstruction": content("user", system), "contents": [first, *history[1:]]}
    events += exchange(
        body | ({"tools": [{"functionDeclarations": [{"name": name} for name in tools]}]} if tools else {}),
        {"candidates": [{"content": answer, "finishReason": "STOP"}]},
        url="https://api.example.org/v1beta/models/m:generateContent",
        headers={"user-agent": "GeminiCLI/0.72.0/m (linux; x64)"},
    )
    return [*history, answer]


GEMINI = f"You are Gemini CLI, a helper. {OWN}"
WITH_GLOBAL = f"{GEMINI}\n<loaded_context>\n{gemini_md(WREN, '/home/op/.gemini/GEMINI.md')}\n</loaded_context>"


@pytest.mark.parametrize(
    ("before", "after", "expected"),
    [
        ({}, {}, HEALTHY),
        ({}, {"system": GEMINI}, lost_on(2)),
        ({}, {"project": ""}, lost_on(2)),
        ({"system": WITH_GLOBAL}, {"system": GEMINI}, lost_on(2)),
        ({"system": WITH_GLOBAL}, {"system": WITH_GLOBAL.replace(OWN, "Be quick.")}, HEALTHY),
    ],
)
def test_gemini_is_judged_on_the_operators_text_and_not_on_its_router(before, after, expected):
    events = []
    history = gemini_turn(events, [], **before)
    gemini_turn(events, history, system="Rate how hard the task is, in JSON.", tools=())
    gemini_turn(events, history, **after)
    assert outcome(events) == expected


@pytest.mark.parametrize(("system", "expected"), [(WREN, HEALTHY), (GEMINI, lost_on(3))])
def test_gemini_keeps_its_thread_across_a_compression_with_no_id(system, expected):
    events, snapshot = [], f"<state_snapshot>{DIGEST}</state_snapshot>"
    history = gemini_turn(events, gemini_turn(events, []))
    gemini_turn(events, history, system="Boil this down to a <state_snapshot>.", tools=(), reply=snapshot)
    gemini_turn(events, [content("user", snapshot), content("model", "Noted.")], system=system)
    assert outcome(events) == expected


def test_a_gemini_subagent_has_a_prompt_of_its_own():
    events = []
    history = gemini_turn(events, [])
    gemini_turn(events, [], system="Search the code.", project="", tools=("read_file", "complete_task"))
    gemini_turn(events, history)
    assert outcome(events) == HEALTHY


PI = "You are a helper working inside pi, a terminal program."


def pi(preamble=PI, addendum=WREN, rules=RULES):
    files = rules and f'<project_instructions path="/yard/AGENTS.md">\n{rules}\n</project_instructions>'
    sections = {"tools": OWN, "addendum": addendum, "project_context": files, "model": "m", "cwd": "/yard"}
    return "\n\n".join([preamble, *(f"<{name}>\n{text}\n</{name}>" for name, text in sections.items() if text)])


def pi_chat(**changes):
    return Chat(pi(**changes), headers={"user-agent": "pi/1.10.0"})


def tell(chat, text):
    chat.messages.append({"role": "system", "content": text})
    return chat.say()


@pytest.mark.parametrize(("change", "mend"), [({"addendum": ""}, "--append-system-prompt"), ({"rules": ""}, "AGENTS")])
def test_pi_rewrites_its_leading_prompt(change, mend):
    found = audit(pi_chat().say().say().say(system=pi(**change)))
    assert found.alerts == [("anchor_lost", 3)]
    assert mend in found.findings[0]["summary"]


def test_pi_replays_removals_and_updates_in_order():
    chat = tell(pi_chat().say(), 'Updated system prompt section "cwd":\n\n<cwd>\n/shed\n</cwd>')
    tell(chat, 'Removed system prompt section "addendum".').say()
    tell(chat, f'Updated system prompt section "addendum":\n\n<addendum>\n{WREN}\n</addendum>')
    assert [turn.state for turn in audit(chat).turns] == ["anchored", "anchored", "lost", "lost", "anchored"]


@pytest.mark.parametrize(("preamble", "kind"), [(PI, "anchor_lost"), (OTTO, "anchor_replaced")])
def test_pi_updates_a_custom_preamble(preamble, kind):
    chat = tell(pi_chat(preamble=WREN, addendum="").say(), f'Updated system prompt section "preamble":\n\n{preamble}')
    assert audit(chat).alerts == [(kind, 2)]


@pytest.mark.parametrize(("addendum", "expected"), [(WREN, HEALTHY), ("", lost_on(3))])
def test_pi_keeps_its_thread_across_a_compaction_with_no_id(addendum, expected):
    chat = pi_chat().say().say("When is the crane inspected?")
    summariser = chat.branch(messages=[], tools=[], headers=chat.headers, system="You are a context summarization aid.")
    summariser.say("<conversation>\n[User]: When is the crane inspected?\n</conversation>\n\nSum this up.", DIGEST)
    summary = f"The conversation history before this point was compacted:\n\n<summary>\n{DIGEST}\n</summary>"
    chat.messages = [{"role": "user", "content": summary}]
    assert outcome(chat.say(system=pi(addendum=addendum))) == expected


OPENCODE = f"You are opencode, a helper. {OWN}"


def opencode(agent=WREN, rules=RULES, day="Mon Mar 02 2026", skills="knots"):
    files = rules and f"Instructions from: /yard/AGENTS.md\n{rules}\n"
    environment = f"You are powered by the model named m.\n<env>\n  Today's date: {day}\n</env>"
    return f"{agent}\n{environment}\n{files}<available_skills>{skills}</available_skills>"


def opencode_chat(system, session="ses_1", parent=None, **more):
    headers = {"user-agent": "opencode/1.19.5", "x-opencode-session-id": session}
    return Chat(system, headers=headers | ({"x-parent-session-id": parent} if parent else {}), **more)


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        ({"day": "Tue Mar 03 2026", "skills": "splicing"}, HEALTHY),
        ({"agent": OPENCODE}, lost_on(2)),
        ({"rules": ""}, lost_on(2)),
    ],
)
def test_opencode_is_judged_on_its_agent_and_files_and_not_on_its_title_call(change, expected):
    title = opencode_chat("You are a title generator.", tools=[]).say("When is the launch?")
    chat = opencode_chat(opencode(), events=title.events).say("When is the launch?")
    assert outcome(chat.say(system=opencode(**change))) == expected


def test_an_opencode_subagent_goes_without_the_persona_by_design():
    chat = opencode_chat(opencode()).say(call=(TOOLS[0]["name"], {"prompt": "Count the boats."}))
    opencode_chat(opencode(OPENCODE), "ses_2", "ses_1", events=chat.events).say("Count the boats.")
    assert outcome(chat.result()) == HEALTHY
    assert [turn.role for turn in audit(chat).turns] == ["main", "subagent", "main"]


@pytest.mark.parametrize(("agent", "expected"), [(WREN, HEALTHY), (OPENCODE, lost_on(3))])
def test_opencode_keeps_its_thread_across_a_compaction(agent, expected):
    chat = opencode_chat(opencode()).say().say()
    opencode_chat("Summarise the conversation.", tools=[], events=chat.events).say(reply=DIGEST)
    chat.messages = [{"role": "user", "content": "What did we do so far?"}, {"role": "assistant", "content": DIGEST}]
    assert outcome(chat.say(system=opencode(agent))) == expected


@pytest.mark.parametrize(
    ("agent", "alerts"),
    [
        ("You are an AI agent powered by OpenCode. Be quick.", []),
        ("You are an AI coding agent. Help the user with boats.", []),
        ("You are Wren, an opencode agent for a boatyard.", [("anchor_lost", 2)]),
    ],
)
def test_opencode_may_swap_one_default_prompt_for_another(agent, alerts):
    assert audit(opencode_chat(opencode(agent)).say().say(system=opencode(OPENCODE))).alerts == alerts


def test_a_persona_that_mentions_pi_is_still_the_operators():
    chat = pi_chat(preamble="You are Wren, working inside pi, for a boatyard.", addendum="").say()
    assert outcome(chat.say(system=pi(addendum=""))) == lost_on(2)
