"""The list of agents, an agent's page, and what a person can do from there."""

import re
import time
from html import unescape

from msgspec.structs import replace

from support.browser import dashboard
from support.traffic import OTTO, WREN, Chat, claude_code, wait

DAY = 86400


def job(agent, persona, session):
    return Chat(claude_code(persona), session=session, agent=agent).say()


def text_of(site, path):
    html = site.client.get(path).raise_for_status().text
    return " ".join(unescape(re.sub(r"<[^>]+>", " ", html)).split())


def agents(site):
    return {agent["name"]: (agent["state"], agent["sessions"]) for agent in site.items("agents")}


def test_incidents_with_one_cause_are_told_once_under_their_agent(site):
    site.record(job("otto", OTTO, "o"))
    for number in range(3):
        site.record(job("wren", WREN, f"w{number}").say(reply="HEARTBEAT_OK", system=claude_code()))
    site.record(job("otto", OTTO, "o2"))
    shown = text_of(site, "/")
    assert shown.index("wren") < shown.index("otto")
    assert (shown.count("anchor lost"), shown.count("token leak"), shown.count("3 times")) == (1, 1, 2)
    assert "3 open findings of wren" in text_of(site, "/incidents?agent=wren&kind=anchor_lost")


def test_the_strip_has_each_days_worst_state(site):
    noon = time.time() // DAY * DAY + DAY / 2
    for days_ago, persona in [(40, WREN), (9, WREN), (6, None), (4, WREN), (1, WREN)]:
        chat = job("wren", persona, f"s{days_ago}")
        chat.events = [replace(event, time=noon - days_ago * DAY + n) for n, event in enumerate(chat.events)]
        site.record(chat)
    days = re.findall(r'<rect class="(\w+)"', site.client.get("/").text)
    assert "".join(state[0] for state in days) == "i" * 20 + "aii" + "lll" + "iiai"


def test_the_page_gives_the_cost_of_anchors_and_the_revision_at_which_the_cache_fell(site):
    chat = Chat(session="s", agent="wren")
    for added, cached in [("", 900), ("\nSign with an anchor.", 850), ("\nSign with an anchor.\nBe brief.", 100)]:
        for _ in range(5):
            usage = {"input_tokens": 1000 - cached, "cache_read_input_tokens": cached}
            chat.say(system=claude_code(WREN + added), usage=usage)
    site.record(chat)
    shown = text_of(site, "/agents/wren")
    assert "10% of its input is read from the cache. That fell from 85% at revision 3" in shown
    a_call, a_day = (
        int(n.replace(",", "")) for n in re.search(r"([\d,]+) tokens a call (?:about )?([\d,]+) a day", shown).groups()
    )
    assert 13 * a_call < a_day < 15 * a_call


def test_two_revisions_compare_across_an_upgrade_with_the_harnesss_text_apart(site):
    site.record(job("wren", WREN, "a"), job("wren", f"{WREN}\nBe brief.", "b"))
    upgraded = claude_code(
        f"{WREN}\nBe brief.\nBe kind.", version="2.1.150", own="# Hooks\nA new paragraph of stock text."
    )
    site.record(Chat(upgraded, session="c", agent="wren").say())
    last, upgrade, _, first = (revision["id"] for revision in site.items("agents/wren/revisions"))
    assert "stock text" in text_of(site, f"/agents/wren/compare?to={upgrade}")
    operators, harnesss = text_of(site, f"/agents/wren/compare?from={first}&to={last}").split("The harness's own text")
    assert "Be brief." in operators and "Be kind." in operators and "stock text" not in operators
    assert "stock text" in harnesss
    assert site.client.get("/agents/wren/compare?to=ffff").status_code == 404


def test_a_renamed_agent_keeps_its_sessions_its_declared_anchor_and_its_old_name(tmp_path):
    with dashboard(tmp_path, anchor=[{"name": "Rule", "text": "Never sail alone.", "agent": "wren"}]) as site:
        site.record(job("wren", f"{WREN}\nNever sail alone.", "a"), job("otto", OTTO, "o"))
        assert site.client.patch("/api/v1/agents/wren", json={"name": "otto"}).status_code == 400
        site.client.patch("/api/v1/agents/wren", json={"name": "Boatyard"}).raise_for_status()
        site.record(job("wren", WREN, "b"))
        site.reanalyze()
        assert agents(site) == {"Boatyard": ("lost", 2), "otto": ("anchored", 1)}
        assert site.client.patch("/api/v1/agents/wren", json={"name": None}).json()["name"] == "wren"


def test_merged_agents_share_one_baseline_until_the_merge_is_undone(site):
    site.record(job("wren", WREN, "a"), job("wren-new-host", None, "b"))
    merged = site.client.get("/api/v1/agents/wren-new-host").json()["id"]
    assert site.client.post("/api/v1/agents/wren/merge", json={"into": "wren"}).status_code == 400
    assert site.client.post("/api/v1/agents/wren-new-host/merge", json={"into": "wren"}).json()["sessions"] == 2
    site.record(job("wren-new-host", None, "c"))
    for _ in range(2):
        assert agents(site) == {"wren": ("lost", 3)}
        assert [finding["kind"] for finding in site.items("findings", agent="wren-new-host")] == ["anchor_lost"]
        site.reanalyze()
    site.client.post("/agents/wren/split", data={"agent": merged})
    site.catch_up()
    assert agents(site) == {"wren": ("anchored", 1), "wren-new-host": ("plain", 2)}
    assert site.items("findings") == []


def test_a_moved_session_takes_its_false_alarm_along_and_can_come_back(site):
    site.record(job("wren", WREN, "a"))
    stranger = job("wren", OTTO, "b")
    site.record(stranger)
    [session] = site.items("sessions", state="lost")
    site.client.post("/api/v1/agents/wren/move", json={"session": session["id"], "to": "otto"}).raise_for_status()
    site.record(stranger.say())
    wait(60)
    site.record(job("otto", OTTO, "c"), job("wren", WREN, "d"))
    for _ in range(2):
        assert agents(site) == {"wren": ("anchored", 2), "otto": ("anchored", 2)}
        assert (site.items("findings"), len(site.items("agents/wren/revisions"))) == ([], 1)
        site.reanalyze()
    site.client.post("/api/v1/agents/otto/move", json={"session": session["id"], "to": "wren"}).raise_for_status()
    site.catch_up()
    assert {name: sessions for name, (_, sessions) in agents(site).items()} == {"wren": 3, "otto": 1}
    assert "anchor_replaced" in [finding["kind"] for finding in site.items("findings")]


def test_accepting_shows_the_findings_own_change_and_not_a_later_one(site):
    chat = job("wren", WREN, "a").say(system=claude_code(WREN.replace("Wren", "Kestrel"))).say(system=claude_code())
    site.record(chat)
    first = site.items("findings")[-1]
    shown = text_of(site, f"/findings/{first['id']}/accept")
    assert "You are Kestrel" in shown and "1 finding will close" in shown
