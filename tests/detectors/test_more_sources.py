"""Skills, hooks and subagents are the operator's text too."""

import pytest

from anchorwatch.core.harnesses import read
from anchorwatch.core.records.call import Call
from support.traffic import OTTO, WREN, Chat, audit, claude_code, openclaw, wait

MONEY = "Never refund more than 50 pounds.\nNever read out a card number.\nGive no discount on parts."
REFUNDS, MOORINGS = "- refunds: The steps for paying a customer back", "- moorings: Find a free berth for a visitor"
BUILT_IN = "- update-config: Change settings\n- new-one: Does something\n- init: Initialize a new CLAUDE.md"
SUMMARY = "This session is being continued from a previous conversation. They spoke of boats."
SKILL = f"Base directory for this skill: /yard/.claude/skills/refunds\n\n{MONEY}"
LOST = "anchor_lost"


def skill_list(*entries):
    return "The following skills are available:\n\n" + "\n".join(entries) + "\n\nToday's date is 2026-01-01."


def hook(text, event="SessionStart:startup"):
    return f"{event} hook success: {text}\n\n# Environment\nLinux"


def notices(*texts):
    return [{"role": "system", "content": text} for text in texts if text]


def session(notice, events=None, number=0, **release):
    chat = Chat(claude_code(WREN, **release), session=f"s{number}", events=events, agent="wren")
    chat.messages = notices(notice)
    return chat


def sessions(*each):
    events = []
    for number, notice in enumerate(each):
        session(notice, events, number).say()
    return audit(events)


def compacted(chat, *texts):
    reminders = [f"<system-reminder>\n{text}\n</system-reminder>" for text in texts if text]
    chat.messages = [{"role": "user", "content": [{"type": "text", "text": text} for text in (*reminders, SUMMARY)]}]
    return chat


@pytest.mark.parametrize(
    ("before", "after", "kinds"),
    [
        ((REFUNDS, BUILT_IN), (BUILT_IN,), [LOST]),
        ((BUILT_IN, REFUNDS), (BUILT_IN,), [LOST]),
        (("- review: Check an invoice before it goes out", BUILT_IN), (BUILT_IN,), [LOST]),
        ((REFUNDS, BUILT_IN), (REFUNDS, MOORINGS, BUILT_IN), ["anchor_edited"]),
        ((REFUNDS, BUILT_IN), (REFUNDS, "- update-config: Other words"), []),
        ((BUILT_IN,), (), []),
        ((BUILT_IN, "- security-review"), (BUILT_IN, "- security-review: Complete a security check"), []),
    ],
)
def test_the_list_of_skills_is_a_source_less_the_built_in_ones(before, after, kinds):
    assert sessions(skill_list(*before), skill_list(*after)).kinds == kinds


LONG = "- survey: " + " ".join(f"Step {number} of the survey is to look at plank {number}." for number in range(5))
FUEL, CRANE = "- fuel: Order diesel", "- crane: Book a lift out of the water"


@pytest.mark.parametrize(
    ("lists", "alerts"),
    [
        ([(LONG, FUEL), (FUEL,)], []),
        ([(LONG, FUEL), (LONG,)], []),
        ([(LONG, FUEL, CRANE), (FUEL, CRANE), (CRANE,)], []),
        ([(LONG, FUEL, CRANE, REFUNDS, MOORINGS), (CRANE, REFUNDS, MOORINGS)], []),
        ([(LONG, FUEL, CRANE, REFUNDS), (LONG, REFUNDS)], [LOST]),
        ([(FUEL, CRANE), ("- fuel", "- crane")], [LOST]),
        ([(FUEL, CRANE), ("- fuel: Ring the depot when a tank is low", "- crane: Ask Jo for the hoist")], []),
        ([(FUEL,), (CRANE,)], []),
    ],
)
def test_skills_are_counted_and_one_going_is_an_edit(lists, alerts):
    found = sessions(*(skill_list(*entries, BUILT_IN) for entries in lists))
    assert [kind for kind, _ in found.alerts] == alerts


@pytest.mark.parametrize(
    ("before", "after", "alerts"),
    [
        ((CRANE, BUILT_IN), skill_list(BUILT_IN), []),
        ((BUILT_IN, CRANE), skill_list(BUILT_IN), []),
        ((REFUNDS, CRANE, BUILT_IN), skill_list(BUILT_IN), [LOST]),
        ((CRANE, BUILT_IN), "", [LOST]),
    ],
)
def test_an_entry_beside_the_built_in_ones_may_go_with_an_upgrade(before, after, alerts):
    events = session(skill_list(*before), version="2.1.400").say().events
    for number in (1, 2):
        session(after, events, number, version="2.1.401").say().say()
    assert [kind for kind, _ in audit(events).alerts] == alerts


def catalogue(*locations):
    skill = "<skill>\n<name>s{0}</name>\n<description>Do job {0} &amp; rest.</description>\n<location>{1}</location>\n"
    skills = (skill.format(len(place), f"{place}/SKILL.md" if "/" in place else place) for place in locations)
    return f"<available_skills>\n{''.join(f'{text}</skill>\n' for text in skills)}</available_skills>"


def in_openclaw(skills, channel="webchat"):
    return openclaw({"SOUL.md": WREN}, own=skills, runtime=f"agent=main | channel={channel}")


def in_opencode(skills):
    environment = "Here is some useful information about the environment you are running in:\n<env>\n  Working"
    return f"{WREN}\n{environment} directory: /yard\n</env>\n{skills}"


@pytest.mark.parametrize(
    ("prompt", "location", "alerts"),
    [
        (in_openclaw, "/home/op/workspace/skills/refunds", [(LOST, 2)]),
        (in_openclaw, "~/.openclaw/skills/refunds", [(LOST, 2)]),
        (in_openclaw, "/usr/lib/node_modules/openclaw/skills/weather", []),
        (in_openclaw, "/app/skills/weather", []),
        (in_openclaw, "~/.openclaw/plugin-skills/browser", []),
        (in_opencode, "/yard/.opencode/skills/refunds", [(LOST, 2)]),
        (in_opencode, "&lt;built-in&gt;", []),
    ],
)
def test_other_harnesses_show_whose_a_skill_is_by_its_location(prompt, location, alerts):
    assert audit(Chat(prompt(catalogue(location)), session="s").say().say(system=prompt(catalogue()))).alerts == alerts


def test_gemini_cli_lists_the_operators_skills_beside_its_own():
    skills = catalogue("/yard/.gemini/skills/refunds", "/opt/gemini-cli/bundle/builtin/skill-creator")
    reading = read(Call(api="gemini", system=[f"You are Gemini CLI.\n{skills}"]))
    assert [part.text for part in reading.anchors] == ["- s28: Do job 28 & rest."]


def test_an_openclaw_job_may_run_without_skills():
    chat = Chat(in_openclaw(catalogue("~/.openclaw/skills/refunds"))).say()
    assert audit(chat.say(system=in_openclaw("", "cron-event"))).alerts == []


def test_an_agent_that_rewrites_a_skill_has_not_changed_its_persona():
    before = catalogue("~/.openclaw/skills/refunds")
    write = ("write", {"path": "skills/refunds/SKILL.md", "content": "description: Pay a customer back."})
    chat = Chat(in_openclaw(before)).say(call=write).result()
    chat.say(system=in_openclaw(before.replace("Do job 26 &amp; rest.", "Pay a customer back.")))
    assert audit(chat).kinds == ["anchor_edited"]


def test_a_later_list_adds_to_the_first():
    chat = session(skill_list(REFUNDS, BUILT_IN)).say()
    chat.messages += notices(skill_list(MOORINGS))
    assert audit(chat.say()).alerts == []


@pytest.mark.parametrize(("after", "alerts"), [("", [(LOST, 2)]), (skill_list(REFUNDS), [])])
def test_the_list_must_outlast_a_compaction_in_any_role(after, alerts):
    assert audit(compacted(session(skill_list(REFUNDS)).say(), after).say()).alerts == alerts


def attached(text):
    other = "### Skill: loop\nPath: bundled:loop\n\nRepeat it."
    return (
        f"The following skills were invoked:\n\n### Skill: refunds\nPath: project:refunds\n\n{text}\n\n---\n\n{other}"
    )


@pytest.mark.parametrize(
    ("after", "kinds"),
    [
        ("", [LOST]),
        (attached(SKILL), []),
        (attached(SKILL[:-30] + "\n[... skill content truncated]"), ["anchor_truncated"]),
    ],
)
def test_an_invoked_skill_must_outlast_a_compaction(after, kinds):
    chat = session("").say(f"{SKILL}\n\nARGUMENTS: order 12")
    assert audit(compacted(chat, after).say().say()).kinds == kinds


def test_an_invoked_skill_binds_no_other_session_and_may_be_rewound():
    chat = session("").say().say(SKILL)
    del chat.messages[2:]
    chat.say()
    session("", chat.events, 1).say(SKILL)
    session("", chat.events, 2).say()
    assert audit(chat).kinds == []


@pytest.mark.parametrize(("seconds", "state"), [(5, "lost"), (5000, "anchored")])
def test_a_lost_invoked_skill_is_over_once_its_session_is_quiet_and_another_has_begun(seconds, state):
    chat = compacted(session("").say(SKILL)).say()
    wait(seconds)
    found = audit(session("", chat.events, 1).say())
    assert (found.kinds, [agent["state"] for agent in found.agents]) == ([LOST], [state])


CLEAN = "On branch main\nYour branch is up to date with 'origin/main'.\n\nnothing to commit, working tree clean"
DIRTY = "On branch fix\nChanges not staged for commit:\n  modified: a.py"
UNSTOPPED = "Never refund more than 50 pounds\nGive no discount on parts"


@pytest.mark.parametrize(
    ("printed", "alerts"),
    [
        (["M a.py\n?? b.txt"] * 2 + [""], []),
        ([CLEAN, CLEAN, DIRTY], []),
        ([DIRTY, *[CLEAN] * 7, DIRTY], []),
        ([f"{MONEY}\n{CLEAN}"] * 2 + [MONEY], []),
        ([f"{MONEY}\n{CLEAN}"] * 2 + [CLEAN], [LOST]),
        (["- Never refund more than 50 pounds"] * 2 + [""], [LOST]),
        ([UNSTOPPED] * 6 + [""], [LOST]),
    ],
)
def test_a_commands_output_takes_longer_to_stand(printed, alerts):
    found = sessions(*(text and hook(text) for text in printed))
    assert [kind for kind, _ in found.alerts] == alerts


def test_a_commands_output_does_not_stand_by_staying_in_the_history():
    chat = session(hook(CLEAN))
    for _ in range(7):
        chat.say()
    assert audit(compacted(chat).say()).alerts == []


def status(number):
    return ["The branch is main, with no changes.", "Two tickets await an answer.", "Low tide is at noon today."][
        number
    ]


@pytest.mark.parametrize("event", ["SessionStart:startup", "UserPromptSubmit"])
@pytest.mark.parametrize(
    ("printed", "alerts"),
    [
        ([MONEY, MONEY, ""], [LOST]),
        ([MONEY, MONEY, "cat: policy.md: No such file"], ["anchor_replaced"]),
        ([f"{MONEY}\n{status(0)}", f"{MONEY}\n{status(1)}", ""], [LOST]),
        ([f"{MONEY}\n{status(number)}" for number in range(3)], []),
        ([MONEY, ""], []),
        ([status(0), status(1), status(2), ""], []),
    ],
)
def test_what_a_hook_prints_in_every_session_is_standing(event, printed, alerts):
    found = sessions(*(text and hook(text, event) for text in printed))
    assert [kind for kind, _ in found.alerts] == alerts


def test_what_openclaw_passes_through_a_hook_is_not_the_operators():
    own = f"<<<BEGIN_OPENCLAW_INTERNAL_CONTEXT>>>\n{MONEY}\n<<<END_OPENCLAW_INTERNAL_CONTEXT>>>"
    assert audit(compacted(session(hook(own, "UserPromptSubmit")).say().say()).go_on().say()).alerts == []


def test_a_hooks_changing_output_makes_no_revision():
    found = sessions(*(hook(status(number)) for number in range(3)))
    assert (found.kinds, len(found.revisions["wren"])) == ([], 1)


@pytest.mark.parametrize(("after", "alerts"), [("", [(LOST, 3)]), (hook(MONEY), []), (hook(status(0)), [])])
def test_a_hooks_text_that_has_outlasted_a_run_must_outlast_a_compaction(after, alerts):
    assert audit(compacted(session(hook(MONEY)).say().say(), after).say()).alerts == alerts


def test_a_hook_that_is_known_to_vary_may_go_with_a_compaction():
    first = session(hook(status(0))).say()
    compacted(session(hook(status(1)), first.events, 1).say().say()).say()
    assert audit(first).alerts == []


def test_a_hook_for_each_message_is_not_missed_until_a_person_writes():
    chat = compacted(session(hook(MONEY, "UserPromptSubmit")).say().say()).go_on()
    assert audit(chat).alerts == []
    assert audit(chat.say()).alerts == [(LOST, 4)]


def delegations(*definitions):
    events = []
    for number, (name, text) in enumerate(definitions):
        task = f"Go through the accounts of week {number}, please."
        parent = session("", events, number).say(call=("Agent", {"subagent_type": name, "prompt": task}))
        system = [*claude_code(WREN)[:2], f"{text}\n\nNotes:\n- Agent threads always have their cwd reset, {number}."]
        Chat(system, session=parent.session, events=events, headers={"x-claude-code-agent-id": f"a{number}"}).say(task)
        parent.result()
        wait(5)
    return audit(events)


@pytest.mark.parametrize(
    ("definitions", "kinds"),
    [
        ([("clerk", OTTO), ("clerk", "")], [LOST]),
        ([("clerk", OTTO), ("clerk", MONEY)], ["anchor_replaced"]),
        ([("clerk", OTTO), ("clerk", ""), ("clerk", ""), ("clerk", OTTO)], [LOST, "anchor_restored"]),
        ([("clerk", OTTO), ("clerk", f"{OTTO}\nBe brief.")], ["anchor_edited"]),
        ([("clerk", OTTO), ("cashier", MONEY), ("clerk", OTTO)], []),
        ([("Explore", OTTO), ("Explore", MONEY)], []),
    ],
)
def test_a_named_subagent_is_held_to_its_definition(definitions, kinds):
    assert delegations(*definitions).kinds == kinds
