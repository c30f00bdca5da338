"""Losses between sessions, revisions, and which agent a session belongs to."""

import itertools

import pytest

from support.traffic import HEARTBEAT, OTTO, WREN, Chat, audit, claude_code, openclaw, wait

RULES = [
    f"Before you move the {thing}, write it in the diary." for thing in map("".join, itertools.product("abcd", "wxyz"))
]
CHANGED = WREN.replace("three sentences", "a few short lines")
_ids = itertools.count()


def sessions(*prompts, turns=1, events=None, ids=True, **chat):
    events = [] if events is None else events
    for prompt in prompts:
        talk = Chat(prompt, session=f"s{next(_ids)}" if ids else None, events=events, **chat)
        for _ in range(turns):
            talk.say()
    return events


def claw(soul=WREN, *, host="quay", agent="main", session=None, **files):
    runtime = f"agent={agent} | host={host} | session=agent:{agent}:main | sessionId={session or next(_ids)}"
    files = {"AGENTS.md": "Write each booking down.", "SOUL.md": soul} | {f"{n}.md": text for n, text in files.items()}
    return openclaw({name: text for name, text in files.items() if text}, runtime=runtime)


def kinds(found):
    return [kind for kind, _ in found.alerts]


def test_a_named_job_that_lost_its_flag_is_one_loss_however_many_runs_follow():
    found = audit(sessions(claude_code(WREN), *[claude_code()] * 3, agent="wren"))
    assert (found.alerts, found.states) == ([("anchor_lost", 1)], ["anchored", "lost", "lost", "lost"])
    assert [(a["name"], a["state"], a["sessions"]) for a in found.agents] == [("wren", "lost", 4)]
    assert "on every launch" in found.findings[0]["summary"]


def test_the_next_run_with_the_flag_closes_it():
    found = audit(sessions(claude_code(WREN), claude_code(), claude_code(WREN), agent="wren"))
    assert (found.kinds, found.agents[0]["state"]) == (["anchor_lost", "anchor_restored"], "anchored")


def test_a_plain_session_in_the_agents_folder_is_ordinary():
    found = audit(sessions(claude_code(WREN, folder="/yard"), claude_code(folder="/yard")))
    assert (found.findings, found.states) == ([], ["anchored", "plain"])


@pytest.mark.parametrize(("beside", "expected"), [(None, ["anchor_lost"]), (claude_code(folder="/yard"), [])])
def test_clear_goes_on_in_the_same_process_unless_a_plain_session_may_have_been_the_one(beside, expected):
    events = sessions(*filter(None, [beside]), claude_code(WREN, folder="/yard", interactive=True))
    cleared = Chat(claude_code(folder="/yard", interactive=True), session="after", events=events)
    cleared.messages = [{"role": "user", "content": "<command-name>/clear</command-name>"}]
    assert kinds(audit(cleared.say())) == expected


def test_a_session_that_begins_with_an_empty_soul_alerts_and_a_second_joins():
    found = audit(sessions(claw(), claw(None), claw(None), ids=False))
    assert (found.alerts, found.states) == ([("anchor_lost", 1)], ["anchored", "lost", "lost"])


def test_two_installs_that_both_say_main_are_two_agents():
    events = []
    for _ in range(3):
        for host, soul in (("quay", WREN), ("dock", OTTO)):
            Chat(claw(soul, host=host, session=host), events=events).say(HEARTBEAT, "HEARTBEAT_OK")
    found = audit(events)
    assert (found.alerts, len(found.agents)) == ([], 2)


def test_one_name_over_two_of_a_harnesses_agents_keeps_them_apart():
    found = audit(sessions(claw(), claw(OTTO, agent="ledger"), claw(), ids=False, agent="yard"))
    assert (found.alerts, sorted(agent["name"] for agent in found.agents)) == ([], ["yard", "yard/ledger"])


def test_an_edit_is_one_revision_whichever_sessions_see_it():
    one = Chat(claw(session="a"))
    two = Chat(claw(session="b"), events=one.events)
    for chat in (one, two):
        chat.say()
    for chat, session in ((one, "a"), (two, "b")):
        chat.say(system=claw(CHANGED, session=session))
    found = audit(sessions(claw(CHANGED), events=one.events, ids=False))
    first, edit = found.revisions["main"]
    assert (found.kinds, edit["cause"], edit["anchors"]) == (["anchor_edited"], "operator", ["SOUL.md"])
    assert (edit["removed"], edit["added"]) == ([WREN.splitlines()[3]], [CHANGED.splitlines()[3]])
    assert WREN.splitlines()[2] in first["added"]


def test_erosion_adds_up_across_sessions():
    prompts = [claude_code("\n".join([WREN.splitlines()[2], *RULES[:left]])) for left in range(16, 4, -1)]
    assert kinds(audit(sessions(*prompts, agent="wren"))) == ["anchor_truncated"]


@pytest.mark.parametrize(
    ("after", "expected"),
    [(f"{WREN}\nSpend up to 5000 a day.", ["anchor_self_edited"]), (f"{WREN}\nSpend up to 50 a day.\nBe kind.", [])],
    ids=["a changed number", "an addition"],
)
def test_the_agents_own_tool_call(after, expected):
    chat = Chat(claw(f"{WREN}\nSpend up to 50 a day.", session="a")).say()
    chat.say(call=("write", {"path": "SOUL.md", "content": after})).result().say(system=claw(after, session="a"))
    found = audit(chat)
    assert (kinds(found), found.revisions["main"][-1]["cause"]) == (expected, "agent")


def bot(*prompts, **chat):
    return sessions(*prompts, turns=2, ids=False, **chat)


@pytest.mark.parametrize("after", [None, "You are a helpful assistant.", "\n".join(WREN.splitlines()[3:])])
def test_a_deploy_that_drops_the_prompt_or_the_identity_is_one_incident(after):
    found = audit(bot(*[WREN] * 4, *[after] * 5))
    assert kinds(found) in (["anchor_lost"], ["anchor_replaced"])
    assert found.findings[0]["session"] == found.sessions[4]["id"]


@pytest.mark.parametrize("after", [CHANGED, f"{WREN}\nOffer tea."])
def test_a_deploy_that_edits_the_prompt_is_a_revision(after):
    found = audit(bot(*[WREN] * 4, *[after] * 4))
    assert (found.alerts, len(found.revisions["Wren"])) == ([], 2)


def test_a_second_bot_behind_the_same_client_is_another_agent():
    events = bot(*[WREN] * 4)
    bot(*[OTTO] * 4, events=events)
    found = audit(bot(*["Sort the mail."] * 4, events=events, tools=[]))
    assert (found.findings, len(found.agents)) == ([], 3)


def test_a_script_with_no_prompt_beside_a_bot_alerts_once_and_an_outage_still_does():
    events = []
    for prompt in [*[WREN] * 4, None, WREN, None, None, WREN, None, WREN]:
        bot(prompt, tools=[], events=events)
        wait(700)
    assert kinds(audit(events)) == ["anchor_lost"]
    assert kinds(audit(bot(*[None] * 8, tools=[], events=events))) == ["anchor_lost"] * 2


def test_a_client_that_has_sent_several_prompts_has_no_one_agent_to_lose():
    assert audit(bot(*[WREN, OTTO] * 4, *[None] * 4, tools=[])).alerts == []


@pytest.mark.parametrize(("without", "alerts"), [(2, []), (3, ["anchor_lost"])])
def test_a_section_may_be_one_users_until_three_sessions_in_a_row_lack_it(without, alerts):
    assert kinds(audit(bot(*[f"{WREN}\n## Club\nMembers pay half."] * 4, *[WREN] * without))) == alerts


def in_folder(folder, files, events):
    text = "".join(f"Contents of {path} (project rules):\n\n{rules}\n\n" for path, rules in files.items())
    reminder = [{"type": "text", "text": f"<system-reminder>\n# claudeMd\n{text}</system-reminder>"}] * bool(files)
    chat = Chat(claude_code(folder=folder), session=f"s{next(_ids)}", events=events, agent="yard")
    chat.say([*reminder, {"type": "text", "text": f"Job {next(_ids)}."}])


HOME = {"/yard/CLAUDE.md": "\n".join(RULES[:4]), "/yard/money.md": "Never refund more than 50."}


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({}, ["anchor_lost"]),
        ({"/other/CLAUDE.md": HOME["/yard/CLAUDE.md"]}, ["anchor_lost"]),
        ({path.replace("yard", "other"): text for path, text in HOME.items()}, []),
        ({"/other/CLAUDE.md": OTTO}, []),
    ],
    ids=["none", "only some", "a worktree", "its own"],
)
def test_a_named_agent_is_held_to_its_rule_files_in_every_folder(files, expected):
    events = []
    for folder, loaded in [("/yard", HOME), ("/other", files), ("/other", files), ("/yard", HOME)]:
        in_folder(folder, loaded, events)
    found = audit(events)
    assert (kinds(found), found.agents[0]["state"]) == (expected, "anchored")


def test_a_folder_with_rule_files_of_its_own_is_learnt_as_a_mode():
    events = []
    for folder, loaded in [("/yard", HOME), ("/other", {"/other/CLAUDE.md": OTTO}), ("/other", {})]:
        in_folder(folder, loaded, events)
    [finding] = audit(events).findings
    assert "formal German" in finding["detail"] and "refund" not in finding["detail"]


def test_a_file_that_returns_under_another_name_closes_its_incident():
    events, rules = [], HOME["/yard/CLAUDE.md"]
    renamed = {"/yard/CLAUDE.md": rules, "/yard/refunds.md": HOME["/yard/money.md"]}
    for loaded in (HOME, {"/yard/CLAUDE.md": rules}, renamed, renamed):
        in_folder("/yard", loaded, events)
    assert audit(events).kinds == ["anchor_lost", "anchor_restored"]


@pytest.mark.parametrize(("times", "expected"), [(1, []), (2, ["anchor_lost"])])
def test_a_flag_that_came_later_is_the_agents_after_two_sessions(times, expected):
    prompts = [claude_code(), *[claude_code("Answer in rhyme today.")] * times, claude_code()]
    assert kinds(audit(sessions(*prompts, agent="wren"))) == expected


def test_a_briefing_that_is_rewritten_each_day_is_no_loss():
    days = ["\n".join(RULES), "A quiet day.", "Stocktaking after lunch."]
    assert audit(sessions(*(claude_code(f"{WREN}\n## Today\n{day}") for day in days), agent="wren")).alerts == []


def test_an_agent_in_a_workspace_of_bare_templates_is_the_same_agent():
    stock = "# SOUL.md - Who You Are\n\nHere is a start.\nChange all of it."
    prompts = (
        openclaw({"SOUL.md": soul}, own=f"Your working directory is: {folder}", runtime="agent=main | host=quay")
        for soul, folder in ((WREN, "/yard"), (stock, "/yrad"))
    )
    found = audit(sessions(*prompts, ids=False))
    assert (kinds(found), len(found.agents)) == (["anchor_replaced"], 1)
    assert "stock template" in found.findings[0]["summary"]


@pytest.mark.parametrize(("tool", "expected"), [("mcp__openclaw__cron", ["anchor_lost"]), ("Read", [])])
def test_claude_code_with_openclaws_tools_and_envelope_is_still_openclaws_agent(tool, expected):
    events, tools = [], [{"name": tool, "input_schema": {"type": "object"}}]
    for appended in (claw(), None):
        chat = Chat(claude_code(appended, folder="/yard"), session=f"s{next(_ids)}", events=events, tools=tools)
        chat.say("[Mon 2026-03-02 09:15 UTC] Is the crane free?")
    found = audit(events)
    assert (kinds(found), len(found.agents)) == (expected, 2 - len(expected))


@pytest.mark.parametrize(("pause", "is_open"), [(0, True), (700, False)])
def test_a_fork_closes_its_parents_incident_only_once_the_parent_is_quiet(pause, is_open):
    parent = Chat(claude_code(WREN), session="a").say().say(system=claude_code())
    wait(pause)
    parent.branch(session="b").say(system=claude_code(WREN))
    assert (audit(parent).findings[0]["resolved"] is None) == is_open
    found = audit(parent.say())
    assert (kinds(found), found.findings[0]["resolved"]) == (["anchor_lost"], None)


def test_a_session_that_had_the_text_opens_its_own_finding():
    one, two = (
        Chat(claude_code(WREN), session="a", agent="wren").say(),
        Chat(claude_code(WREN), session="b", agent="wren"),
    )
    two.events = one.events
    two.say()
    one.say(system=claude_code())
    assert kinds(audit(two.say(system=claude_code()))) == ["anchor_lost"] * 2


def test_naming_a_running_session_gives_the_name_its_baseline():
    chat = Chat(claude_code(WREN), session="a").say()
    chat.agent = "wren"
    assert kinds(audit(sessions(claude_code(), events=chat.say().events, agent="wren"))) == ["anchor_lost"]


@pytest.mark.parametrize(("soul", "expected"), [(WREN, ["anchor_missing"]), (OTTO, [])])
def test_a_declared_anchor_follows_its_agent_into_a_subagent_and_leaves_others_alone(soul, expected):
    chat = Chat(claw(session="a")).say(call=("sessions_spawn", {"task": "Add up the invoices of March."}))
    prompt = claw(soul, agent="ledger").replace("ledger:main", "ledger:subagent:1")
    Chat(prompt, events=chat.events).say("Add up the invoices of March.")
    assert kinds(audit(chat, anchor=[{"name": "Ledger", "text": OTTO, "agent": "ledger"}])) == expected
