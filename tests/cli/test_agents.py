"""Naming agents, their history, pins, and accepting a change."""

import json

import pytest

from support.cli import anchorwatch
from support.traffic import HEARTBEAT, OTTO, WREN, Chat, as_har, claude_code, openclaw

PRICES = "Quote every price with tax included, and say so."


class Store:
    def __init__(self, folder):
        self.folder, self.files = folder, 0

    def run(self, *args, status=0):
        done = anchorwatch(*args, "--data-dir", self.folder / "data")
        assert done.returncode == status, done.stderr
        return json.loads(done.stdout) if "--json" in args else done.stdout + done.stderr

    def file(self, chat):
        self.files += 1
        path = self.folder / f"{self.files}.har"
        path.write_text(json.dumps(as_har(chat.events)))
        return path

    def add(self, chat, *flags):
        self.run("import", self.file(chat), *flags)

    def run_once(self, persona):
        self.add(Chat(claude_code(persona), session=f"s{self.files}").say(), "--agent", "wren")

    def alerts(self):
        return [finding for finding in self.run("findings", "--json") if finding["severity"] != "info"]

    def states(self):
        return [session["state"] for session in reversed(self.run("sessions", "--json"))]


@pytest.fixture
def store(tmp_path):
    return Store(tmp_path)


@pytest.mark.parametrize(("flags", "status"), [(["--agent", "wren"], 1), ([], 0), (["--agent", " "], 2)])
def test_check_compares_two_captures_of_a_named_agent(store, flags, status):
    before, after = (store.file(Chat(claude_code(text), session=str(text)[:3]).say()) for text in (WREN, None))
    assert anchorwatch("check", *flags, before, after).returncode == status


def test_agents_history_and_filters(store):
    store.run_once(WREN)
    store.run_once(WREN.replace("three", "four"))
    store.add(Chat(OTTO).say().say(system=None))
    assert [(a["name"], a["state"], a["sessions"]) for a in store.run("agents", "--json")] == [
        ("Otto", "lost", 1),
        ("wren", "anchored", 2),
    ]
    assert "+ Answer in the first person and keep to four sentences." in store.run("history", "wren")
    assert len(store.run("sessions", "--agent", "wren", "--json")) == 2
    assert [finding["kind"] for finding in store.run("findings", "--agent", "otto", "--json")] == ["anchor_lost"]
    assert "there is no agent 'pip'" in store.run("history", "pip", status=2)


def test_the_diff_of_a_session_that_began_without_the_text_reaches_into_the_one_before(store):
    for persona in (WREN, None, None):
        store.run_once(persona)
    assert f"- {PRICES}" in store.run("diff", store.run("sessions", "--json")[0]["id"])


def test_a_pinned_sentence_alerts_where_an_edit_would_not(store):
    store.run_once(WREN)
    assert "do not hold" not in store.run("pin", "wren", PRICES)
    store.run_once(WREN.replace(PRICES, ""))
    [lost] = store.alerts()
    assert (lost["kind"], PRICES in lost["summary"]) == ("anchor_lost", True)
    assert "is not pinned" in store.run("unpin", "wren", "Something else.", status=2)
    store.run("unpin", "wren", PRICES)
    store.run_once(WREN.replace(PRICES, ""))
    assert ([bool(finding["resolved"]) for finding in store.alerts()], store.states()) == ([True], ["anchored"] * 3)


def test_accepting_holds_for_the_whole_agent_and_can_be_undone(store):
    for persona in (WREN, OTTO, OTTO):
        store.run_once(persona)
    [replaced] = store.alerts()
    store.run("accept", replaced["id"])
    store.run_once(OTTO)
    assert (len(store.alerts()), store.states()) == (1, ["anchored"] * 4)
    store.run("accept", "--undo", replaced["id"])
    assert [(found["id"], found["resolved"]) for found in store.alerts()] == [(replaced["id"], None)]
    assert store.states() == ["anchored", "lost", "lost", "lost"]
    assert "nothing to undo" in store.run("accept", "--undo", replaced["id"], status=2)


def test_accepting_a_rename_does_not_accept_the_loss_after_it(store):
    chat = Chat(claude_code(WREN), session="s").say().say(system=claude_code(OTTO)).say(system=claude_code())
    store.add(chat)
    renamed, lost = store.alerts()
    store.run("accept", renamed["id"])
    store.add(chat.say())
    assert [(found["kind"], bool(found["resolved"])) for found in store.alerts()] == [
        ("anchor_replaced", True),
        ("anchor_lost", False),
    ]
    assert (lost["turn"], store.states()) == (3, ["lost"])


def test_an_accepted_loss_does_not_return_on_the_next_heartbeat(store):
    chat = Chat(claude_code(openclaw({"SOUL.md": WREN})), session="s").say().say(system=claude_code())
    store.add(chat)
    store.run("accept", store.alerts()[0]["id"])
    store.add(chat.say(HEARTBEAT, "HEARTBEAT_OK"))
    assert len(store.alerts()) == 1


def test_importing_again_under_a_name_names_the_calls(store):
    before, after = (Chat(claude_code(text), session=str(text)[:3]).say() for text in (WREN, None))
    for flags in ([], ["--agent", "wren"]):
        store.run("import", store.file(before), store.file(after), *flags)
    assert ([agent["name"] for agent in store.run("agents", "--json")], store.states()) == (
        ["wren"],
        ["anchored", "lost"],
    )


def test_a_loss_whose_finding_was_deleted_with_its_session_is_reported_again(store):
    for persona in (WREN, None, None):
        store.run_once(persona)
    store.run("delete", store.alerts()[0]["session"], "--yes")
    store.run_once(None)
    assert [finding["kind"] for finding in store.alerts()] == ["anchor_lost"]


def test_a_search_of_the_history_shows_when_a_sentence_came_and_left(store):
    for persona in (WREN, f"{WREN}\nBe brief.", WREN.replace(PRICES, ""), WREN):
        store.run_once(persona)
    found = store.run("history", "wren", "--search", "WITH  TAX", "--json")
    assert [(one["number"], one["added"], one["removed"]) for one in found] == [
        (1, [PRICES], []),
        (3, [], [PRICES]),
        (4, [PRICES], []),
    ]
    assert store.run("history", "wren", "--search", PRICES).count(PRICES) == 3
    assert "No sentence" in store.run("history", "wren", "--search", "gulls")


def test_a_pin_with_a_typo_is_refused_unless_it_is_new_text(store):
    store.run_once(WREN)
    typo = PRICES.replace("price", "prise")
    assert PRICES in store.run("pin", "wren", typo, status=2)
    assert "Did you mean 'wren'" in store.run("pin", "wrenn", PRICES, status=2)
    assert store.run("agents", "--json")[0]["pins"] == []
    assert "do not hold" in store.run("pin", "wren", typo, "--new")
    assert f"Not sent yet: {typo}" in store.run("history", "wren")


def test_a_pin_holds_from_an_agents_first_call(store):
    store.run("pin", "wren", "Be brief.")
    store.run("unpin", "wren", "Be brief.")
    assert "no call yet" in store.run("pin", "wren", PRICES)
    assert PRICES in store.run("history", "wren")
    store.run_once(WREN.replace(PRICES, ""))
    assert [finding["kind"] for finding in store.alerts()] == ["anchor_missing"]


def test_pinning_all_requires_every_sentence_but_the_date(store):
    store.run_once(f"{WREN}\nToday is 2026-03-01.")
    assert "either" in store.run("pin", "wren", status=2)
    assert "Pinned 5 sentences" in store.run("pin", "wren", "--all")
    store.run_once(f"{WREN}\nToday is 2026-03-02.")
    assert store.alerts() == []
    store.run_once(WREN.replace(PRICES, ""))
    assert [PRICES in finding["summary"] for finding in store.alerts()] == [True]
    assert "Unpinned 5 sentences" in store.run("unpin", "wren", "--all")
    assert [bool(finding["resolved"]) for finding in store.alerts()] == [True]


def test_pinning_all_leaves_out_an_invoked_skill_and_a_hooks_changing_output(store):
    def run(status, *said):
        chat = Chat(claude_code(WREN), session=f"s{store.files}")
        chat.messages = [{"role": "system", "content": f"SessionStart:startup hook success: {status}"}]
        store.add(chat.say(*said).say(), "--agent", "wren")

    run("M a.py")
    run("M a.py", "Base directory for this skill: /yard/refunds\n\nNever refund more than 50 pounds.")
    assert "Pinned 5 sentences" in store.run("pin", "wren", "--all")
    run("M b.py")
    assert store.alerts() == []


def test_a_pinned_skill_is_not_missed_in_a_job_that_has_no_skills(store):
    skill = "<name>refunds</name><description>Pay back.</description><location>~/.agents/skills/r/SKILL.md</location>"
    listed = openclaw({"SOUL.md": WREN}, own=f"<available_skills><skill>{skill}</skill></available_skills>")
    store.add(Chat(listed).say(), "--agent", "wren")
    assert "Pinned 6 sentences" in store.run("pin", "wren", "--all")
    job = openclaw({"SOUL.md": WREN}, runtime="agent=main | channel=cron-event")
    store.add(Chat(job).say(), "--agent", "wren")
    assert store.alerts() == []


def test_a_pin_whose_removal_was_accepted_is_not_held_until_it_is_back(store):
    store.run_once(WREN)
    store.run("pin", "wren", PRICES)
    store.run_once(WREN.replace(PRICES, ""))
    store.run("accept", store.alerts()[0]["id"])
    assert store.run("agents", "--json")[0]["pins"] == []
    assert f"Waived: {PRICES}" in store.run("history", "wren")
    store.run_once(WREN)
    assert store.run("agents", "--json")[0]["pins"] == [PRICES]
