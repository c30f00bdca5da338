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
    assert found.findings[0]["session"] == found.sessions[6]["id"]


@pytest.mark.parametrize("after", [CHANGED, f"{WREN}\nOffer tea."])
def test_a_deploy_that_edits_the_prompt_is_a_revision(after):
    found = audit(bot(*[WREN] * 4, *[after] * 4))
    assert (found.alerts, len(found.revisions["Wren"])) == ([], 2)


def test_a_second_bot_behind_the_same_client_is_another_agent():
    events = bot(*[WREN] * 4)
    bot(*[OTTO] * 4, events=events)
    found = audit(bot(*["Sort the mail."] * 4, events=events, tools=[]))
    assert (found.findings, len(found.agents)) == ([], 3)


def test_a_script_with_no_prompt_beside_a_bot_is_no_loss():
    assert audit(bot(*[WREN] * 4, None, WREN, None, None, WREN)).alerts == []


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
