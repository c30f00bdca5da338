"""The OpenClaw profile, on traffic in the shape of each release. Only the short markers are OpenClaw's."""

import json

import pytest

from support.traffic import HEARTBEAT, OTTO, WREN, Chat, audit, claude_code, openclaw

RULES = "Write each booking in the diary before you confirm it.\nAsk the owner before spending money."
FILES = {"AGENTS.md": RULES, "SOUL.md": WREN, "USER.md": "The owner is up at five."}
OLD = "agent=main | channel=webchat"
NEW = "agent=main | session=agent:main:main | sessionId=s-1"
NAMED = f"name=Wren | {NEW}"
STAMP = "[Mon 2026-03-02 09:15 UTC] "
POLL = "[OpenClaw heartbeat poll]"
CLOCK = "\nCurrent time: Monday, March 2nd, 2026 - 9:15 AM (UTC)\nReference UTC: 2026-03-02 09:15 UTC"
SUMMARY = "The conversation history before this point was compacted:\n<summary>Two launches are booked.</summary>"
RETRY = "The previous attempt gave no user-visible answer. Try once more."


def prompt(runtime=NEW, **changes):
    """A file that is changed to None is left out, as an empty one is."""
    files = FILES | {f"{stem}.md": text for stem, text in changes.items()}
    return openclaw({name: text for name, text in files.items() if text is not None}, runtime=runtime)


def by_bare_names(files):
    """The layout of 2026.2."""
    pasted = "".join(f"## {name}\n\n{text}\n\n" for name, text in files.items() if text)
    head, _, tail = openclaw({}).partition("## Messaging")
    return f"{head}# Project Context\n\n{pasted}## Silent Replies\nBe brief.\n## Messaging{tail}"


def add(chat, *texts, role="user"):
    chat.messages += [{"role": role, "content": text} for text in texts]
    return chat


def context(text):
    return f"<<<BEGIN_OPENCLAW_INTERNAL_CONTEXT>>>\n{json.dumps(text)}\n<<<END_OPENCLAW_INTERNAL_CONTEXT>>>"


def info(label="Conversation info: ⟦openclaw:ctx⟧", **fields):
    return f"{label}\n```json\n{json.dumps(fields, indent=2)}\n```\n\n"


@pytest.mark.parametrize("runtime", [NEW, NAMED])
@pytest.mark.parametrize("notice", [[], ["✅ New session started"]])
def test_new_starts_a_session_though_the_id_stays(runtime, notice):
    chat = Chat(prompt(runtime)).say().say()
    add(add(chat.branch(messages=[]), "/new"), *notice, role="assistant").say().say()
    found = audit(chat)
    assert [(session["turns"], session["persona"]) for session in found.sessions] == [(2, "Wren"), (2, "Wren")]
    assert found.findings == []


@pytest.mark.parametrize("runtime", [OLD, NEW, NAMED])
@pytest.mark.parametrize(("soul", "alerts"), [(WREN, []), (None, [("anchor_lost", 3)])])
def test_a_compaction_with_no_model_call_keeps_the_thread(runtime, soul, alerts):
    chat = Chat(prompt(runtime)).say().say()
    add(chat.branch(messages=[]), SUMMARY).say(system=prompt(runtime, SOUL=soul)).say()
    found = audit(chat)
    assert (len(found.sessions), found.alerts) == (1, alerts)


def test_a_deleted_soul_is_one_loss_until_it_is_back():
    gone = prompt(SOUL="[MISSING] Expected at: /home/op/workspace/SOUL.md")
    found = audit(Chat(prompt()).say().say(system=gone).say().say(system=prompt()))
    assert found.kinds == ["anchor_lost", "anchor_restored"]
    assert "SOUL.md" in found.findings[0]["summary"] and "deleted" in found.findings[0]["summary"]


@pytest.mark.parametrize(
    "marker",
    [
        "\n[...truncated, read SOUL.md for full content...]\n",
        "\n…(truncated SOUL.md: kept 90+30 chars of 900)…\n",
        "\n[Policy digest from AGENTS.md]\n",
        "[…truncated 90+30/900]",
    ],
)
@pytest.mark.parametrize("turn", [1, 2])
def test_each_cut_marker_is_a_truncation_even_on_the_first_turn(marker, turn):
    cut = prompt(SOUL=WREN[:90] + marker + WREN[-30:])
    assert audit(Chat(cut if turn == 1 else prompt()).say().say(system=cut).say()).alerts == [
        ("anchor_truncated", turn)
    ]


@pytest.mark.parametrize("heading", ["# Project Context", "# Dynamic Project Context"])
@pytest.mark.parametrize("channel", ["heartbeat", "telegram"])
def test_a_light_heartbeat_leaves_the_persona_out_by_design(heading, channel):
    light = openclaw({"HEARTBEAT.md": "Look at the tide table."}, runtime=f"agent=main | channel={channel}")
    chat = Chat(prompt(OLD)).say()
    add(chat.branch(), POLL).say(HEARTBEAT, "HEARTBEAT_OK", system=light.replace("# Project Context", heading))
    found = audit(chat.say())
    assert (found.states, found.findings) == (["anchored"], [])


def test_a_person_who_gets_no_files_has_lost_them():
    assert audit(Chat(prompt()).say().say(system=openclaw({}, runtime=NEW))).alerts == [("anchor_lost", 2)]


@pytest.mark.parametrize(
    ("message", "kind"),
    [
        (STAMP + POLL, "heartbeat"),
        (f"System: [09:14] A job ended\n\n{HEARTBEAT}", "heartbeat"),
        (f"Look at the moorings.{CLOCK}", "heartbeat"),
        ("Run the following periodic tasks (two are due):\n- tides", "heartbeat"),
        (f"{STAMP}[OpenClaw exec completion]\nDisable automatic completion turns in the settings.", "scheduled"),
        (f"{STAMP}[OpenClaw session event]", "scheduled"),
        (f"[cron:7 tides] Post the tides.{CLOCK}", "scheduled"),
        ("Pre-compaction memory flush. Save your notes.", "scheduled"),
        ("Continue the OpenClaw runtime event.", "scheduled"),
        ('A subagent task "tides" has ended.', "agent"),
        (f"{STAMP}[Inter-session message] The tides are in.", "agent"),
        (f"{STAMP}A background task completed. The tides are in.", "agent"),
        ("A background task finished. The tides are in.", "agent"),
        ("A background task needs attention.", "agent"),
        ("A background task is stuck. Can you look?", "human"),
        ("Read HEARTBEAT.md and tell me what is in it.", "human"),
        (f"{STAMP}{POLL}\n[OpenClaw cron wake]\nIs the crane free?", "human"),
        ("OpenClaw resumed this CLI session with a new prompt.\n\nIs the crane free?", "human"),
    ],
)
def test_only_a_person_is_owed_an_answer(message, kind):
    chat = Chat(prompt(f"{NEW} | channel=webchat")).say()
    found = audit(add(chat, message).say(context("Nothing is running."), "HEARTBEAT_OK"))
    assert (found.turns[-1].kind, len(found.sessions)) == (kind, 1)
    assert found.kinds == (["token_leak"] if kind == "human" else [])


@pytest.mark.parametrize("runtime", [OLD, NEW])
def test_bare_polls_before_anyone_speaks_are_one_session(runtime):
    chat = Chat(prompt(runtime)).say(STAMP + POLL, "HEARTBEAT_OK").say(STAMP + POLL, "HEARTBEAT_OK")
    found = audit(chat.say().say(STAMP + POLL, "HEARTBEAT_OK").say())
    assert (found.states, found.findings) == (["anchored"], [])


def test_stale_markers_do_not_hide_a_leak_or_break_the_thread():
    chat = add(Chat(prompt(OLD)).say(), STAMP + POLL, "[OpenClaw cron wake]").say("Is the crane free?", "HEARTBEAT_OK")
    chat.messages[2:5] = [{"role": "user", "content": f"{STAMP}{POLL}\nIs the crane free?"}]
    found = audit(chat.say())
    assert (len(found.sessions), found.alerts) == (1, [("token_leak", 2)])


@pytest.mark.parametrize("earlier_turns", [0, 1])
@pytest.mark.parametrize("silence_kept", [True, False])
def test_the_retry_after_silence_is_still_the_persons_turn(earlier_turns, silence_kept):
    chat = Chat(prompt())
    if earlier_turns:
        chat.say()
    chat.say("Is the crane free?", "NO_REPLY")
    if not silence_kept:
        chat.messages.pop()
    found = audit(chat.say(RETRY, "NO_REPLY"))
    assert (len(found.sessions), found.kinds) == (1, ["token_leak"])
    assert found.turns[-1].said == "Is the crane free?"


def test_the_retry_of_a_heartbeat_is_no_persons_turn():
    chat = Chat(prompt()).say().say(HEARTBEAT, "NO_REPLY").say(RETRY, "NO_REPLY")
    assert audit(chat).findings == []


GROUP = "[WhatsApp 1203@g.us +2m Mon 2026-03-02 09:15 UTC] "
BACKLOG = (
    "[Chat messages since your last reply - for context]\nAl: Wren, hello\n\n[Current message - respond to this]\n"
)


@pytest.mark.parametrize(
    ("message", "owed"),
    [
        ("[Telegram Bo id:7 +2m Mon 2026-03-02 09:15 UTC] Is the crane free?", True),
        (info(sender="Bo") + "Is the crane free?", True),
        ("[Queued messages while agent was busy]\n\n---\nQueued #1\nIs the crane free?", True),
        (f"{GROUP}Bo: Lunch, anyone?", False),
        ("[Telegram Yard id:-1007 Mon 2026-03-02 09:15 UTC] Bo: Lunch, anyone?", False),
        (f"{GROUP}Bo: Wren booked it already.", False),
        (f"{GROUP}Bo: @wren is the crane free?", True),
        (f"{BACKLOG}Bo: Lunch, anyone?", False),
        (f"{BACKLOG}Bo: Wren, is the crane free?", True),
        (info("Conversation info (untrusted metadata):", is_group_chat=True) + "Lunch, anyone?", False),
        (info(is_group_chat=True, was_mentioned=True) + "Is the crane free?", True),
        (info(is_group_chat=True, explicitly_mentioned_bot=True) + "Is the crane free?", True),
        ("Lunch, anyone?\n" + context(info(is_group_chat=True)), False),
        ("Is the crane free?\n" + context(info(is_group_chat=True, was_mentioned=True)), True),
    ],
)
def test_silence_on_a_channel_is_a_leak_only_when_the_agent_was_addressed(message, owed):
    assert audit(Chat(prompt()).say(message, "NO_REPLY")).kinds == (["token_leak"] if owed else [])


def test_a_subagent_with_fewer_files_joins_the_session_and_raises_nothing():
    chat = Chat(prompt()).say(call=("sessions_spawn", {"task": "Look up the tides."})).result()
    brief = openclaw({"AGENTS.md": RULES}, runtime="agent=main | session=agent:main:subagent:9 | sessionId=s-2")
    chat.branch(messages=[], system=brief).say("[Subagent Context] Look up the tides.")
    found = audit(chat.say("A background task completed. High water is at six.", "NO_REPLY").say())
    assert [turn.role for turn in found.turns].count("subagent") == 1
    assert (found.states, found.findings) == (["anchored"], [])


STOCK_SOUL = "# SOUL.md - Who You Are\n\nHere is a start, for one who is not a chatbot.\nChange all of it."
STOCK_IDENTITY = "# IDENTITY.md - Who Am I?\n\n- **Name:**\n  _(to be chosen)_\n- **Vibe:**\n  _(to be chosen)_"


def test_filling_in_the_templates_alerts_nobody_and_their_return_does():
    chat = Chat(prompt(SOUL=STOCK_SOUL, IDENTITY=STOCK_IDENTITY, BOOTSTRAP="Choose a name.")).say()
    filled = "# IDENTITY.md - Who Am I?\n\n- **Name:** Wren\n- **Vibe:** dry"
    chat.say(system=prompt(SOUL=STOCK_SOUL, IDENTITY=filled)).say(system=prompt(IDENTITY=filled, USER="Call her Bo."))
    found = audit(chat)
    assert (found.alerts, found.sessions[0]["persona"]) == ([], "Wren")
    assert audit(chat.say(system=prompt(SOUL=STOCK_SOUL, IDENTITY=filled))).alerts == [("anchor_replaced", 4)]


def test_a_persona_in_chinese_is_named_edited_and_lost():
    soul = "# 灵魂\n\n你是小满，一家船厂的值班助手。\n回答不超过三句话。\n报价一律含税。"
    chat = Chat(prompt(SOUL=soul)).say("吊车有空吗？").say(system=prompt(SOUL=f"{soul}\n天气不好时先问再动船。"))
    found = audit(chat.say(system=prompt(SOUL=None)))
    assert found.kinds == ["anchor_edited", "anchor_lost"]
    assert "小满" in found.findings[1]["summary"]


@pytest.mark.parametrize("layout", [by_bare_names, openclaw])
@pytest.mark.parametrize("name", ["AGENTS.md", "SOUL.md"])
@pytest.mark.parametrize(
    "line",
    [
        "## Messaging",
        "## Subagent Context",
        "## MEMORY.md",
        "## IDENTITY.md",
        "## /srv/notes/plan.md",
        "## ~/other/SOUL.md",
        "Runtime: agent=other | channel=heartbeat",
    ],
)
@pytest.mark.slow
def test_a_files_own_headings_do_not_end_it(layout, name, line):
    files = {"AGENTS.md": RULES, "SOUL.md": WREN, "TOOLS.md": "One crane.", "IDENTITY.md": "Dry.", "MEMORY.md": "Rain."}
    head = f"{files[name]}\n{line}"
    tail = "\n".join(f"Berth {word} is kept for the harbour master." for word in "abcdefghijkl")
    chat = Chat(layout(files | {name: f"{head}\n{tail}"})).say().say(system=layout(files | {name: head}))
    found = audit(chat)
    assert [(turn.role, turn.kind, turn.agent) for turn in found.turns] == [("main", "human", "main")] * 2
    [finding] = found.findings
    assert finding["kind"] == "anchor_truncated" and name in finding["summary"]


@pytest.mark.parametrize("after", ["<!-- /openclaw:attempt:STABLE -->", "## Temporal Context", "## Silent Replies"])
def test_the_last_file_ends_at_one_place_whichever_sections_follow(after):
    soul = f"Be exact.\n## Heartbeats\n{WREN}"
    plain = prompt(SOUL=soul, USER=None).replace("## Messaging", f"{after}\n## Messaging")
    beating = plain.replace("## Runtime", "## Heartbeats\nA poll may come.\n## Runtime")
    found = audit(Chat(beating).say(HEARTBEAT).say(system=plain).say(HEARTBEAT, system=beating))
    assert (found.findings, found.sessions[0]["persona"]) == ([], "Wren")


def test_a_file_of_the_same_name_from_another_folder_is_not_the_anchor():
    more = openclaw(FILES | {"yard/AGENTS.md": OTTO, "users/bo/USER.md": "Bo sails."}, runtime=NEW)
    assert audit(Chat(prompt()).say().say(system=more).say(system=prompt())).findings == []


@pytest.mark.parametrize("runtime", ["agent={0}", "name={0} | agent={0} | session=agent:{0}:main | sessionId={0}"])
def test_two_agents_with_the_same_messages_stay_apart(runtime):
    wren = Chat(prompt(runtime.format("wren")))
    otto = Chat(prompt(runtime.format("otto"), SOUL=OTTO), events=wren.events)
    for message, reply in [(HEARTBEAT, "HEARTBEAT_OK"), ("Any news?", "None today."), ("Sure?", "Quite sure.")]:
        wren.say(message, reply)
        otto.say(message, reply)
    found = audit(otto.say(system=prompt(runtime.format("otto"), SOUL=None)))
    assert {session["persona"]: session["state"] for session in found.sessions} == {"Wren": "anchored", "Otto": "lost"}
    assert found.alerts == [("anchor_lost", 4)]


@pytest.mark.parametrize("heartbeat", [HEARTBEAT, STAMP + POLL, f"Follow the heartbeat monitor notes.{CLOCK}"])
def test_heartbeats_through_claude_code_with_no_appended_text_are_one_missing_anchor(heartbeat):
    chat = Chat(claude_code(), session="c-1").say().say(heartbeat, "HEARTBEAT_OK").say().say(heartbeat, "HEARTBEAT_OK")
    assert audit(chat).alerts == [("anchor_missing", 2)]


@pytest.mark.parametrize("message", [f"What does {POLL} mean in this log?", "Read HEARTBEAT.md and mend the typos."])
def test_talking_to_claude_code_about_heartbeats_raises_nothing(message):
    assert audit(Chat(claude_code(), session="c-1").say(message)).findings == []
