"""Pages tell agents apart, lead to what was sought, and stay true and still when news arrives."""

import json
import os
import zipfile

import pytest

from anchorwatch.core import extras
from anchorwatch.store.tables import agents
from support.browser import incident, serious_violations
from support.cli import anchorwatch
from support.traffic import OTTO, WREN, Chat, claude_code, openclaw

in_a_browser = pytest.mark.external
PIN = "Never sell the last boat of a kind."


def job(persona, session, turns=1):
    chat = Chat(claude_code(persona), session=session, agent="wren")
    for _ in range(turns):
        chat.say()
    return chat


@pytest.fixture
def joined(site):
    """The session that joined an incident, and that incident. The last whole turn is another session's fifth."""
    site.record(job(WREN, "whole", 5), job(None, "opener"), job(None, "joiner", 2))
    (finding,) = site.items("findings")
    session = site.items("sessions")[0]["id"]
    assert finding["session"] != session
    return session, finding


def test_the_api_and_the_command_list_the_incident_that_a_session_joined(site, joined, tmp_path):
    session, finding = joined
    assert site.items("findings", session=session) == [finding]
    assert site.items("findings", session=site.items("sessions")[-1]["id"]) == []
    assert finding["id"] in anchorwatch("findings", "--session", session, "--data-dir", tmp_path).stdout


def test_a_joined_incident_is_still_shown_when_it_is_over(site, joined):
    session, finding = joined
    site.client.post(f"/findings/{finding['id']}/accept")
    assert "Earlier, and now accepted" in site.client.get(f"/sessions/{session}").text
    assert "1 resolved finding" in site.client.get(f"/sessions/{session}/findings?open=false").text


@pytest.mark.slow
def test_a_report_tells_of_the_incident_that_its_session_joined(site, joined, tmp_path):
    session, finding = joined
    report = site.client.post("/export", data={"format": "html", "session": session}).text
    assert "Nothing was found" not in report
    assert f"of session {finding['session']}, whose incident this one joined" in report
    assert "turn 5 of an earlier session → turn 1" in report
    assert str(tmp_path) not in report
    for chosen in (finding["id"], "anchor_lost"):
        report = site.client.post("/export", data={"format": "html", "finding": chosen}).text
        assert f'id="session-{session}"' in report
        assert report.count('id="session-') == 2


@pytest.mark.slow
def test_a_bundle_holds_the_incident_that_its_session_joined(site, joined, tmp_path):
    session, finding = joined
    path = tmp_path / "bundle.zip"
    path.write_bytes(site.client.post("/export", data={"format": "bundle", "session": session}).content)
    with zipfile.ZipFile(path) as bundle:
        (name,) = (name for name in bundle.namelist() if name.endswith("findings.jsonl"))
        assert json.loads(bundle.read(name))["id"] == finding["id"]
    assert anchorwatch("verify", path).returncode == 0


@in_a_browser
def test_every_page_of_a_session_shows_the_incident_that_it_joined(page, joined):
    session, finding = joined
    for path in ("/findings", ""):
        page.goto(f"/sessions/{session}{path}")
        assert finding["verdict"] in page.inner_text(".incident")
        assert "this one joined it" in page.inner_text(".incident")
    assert page.locator("#figure .timeline .flag").count() == 1
    page.locator("#figure .timeline a").last.click()
    page.wait_for_url("**/turns/*")
    assert finding["verdict"] in page.inner_text(".incident")


@in_a_browser
def test_the_compare_form_keeps_a_turn_of_an_earlier_session(page, joined):
    page.goto(f"/sessions/{joined[0]}/diff")
    heading = page.inner_text("h1")
    assert heading == "Turn 5 of an earlier session → turn 2"
    with page.expect_navigation():
        page.get_by_role("button", name="Compare").click()
    assert page.inner_text("h1") == heading
    page.fill("[name=from]", "1")
    with page.expect_navigation():
        page.get_by_role("button", name="Compare").click()
    assert page.inner_text("h1") == "Turn 1 → turn 2"


@in_a_browser
@pytest.mark.parametrize("path", ["/", "/incidents", "/agents/wren"])
def test_an_incidents_card_accepts_it_and_leaves_no_red_row(site, page, joined, path):
    page.goto(path)
    page.locator(".incident, .cause").get_by_role("link", name="Accept…").click()
    page.get_by_role("button", name="Accept as the new baseline").click()
    page.goto("/agents/wren")
    assert site.items("findings")[0]["accepted"]
    assert page.locator("#live .badge.lost").count() == 0


@in_a_browser
def test_unpinning_leaves_no_red_row(site, page):
    chat = job(f"{WREN}\n{PIN}", "s")
    site.record(chat)
    site.client.post("/agents/wren/pin", data={"text": PIN})
    site.record(chat.say().say(system=claude_code(WREN)))
    page.goto("/agents/wren")
    assert page.locator("#live .part .badge.lost").count() == 1
    page.get_by_role("button", name="Unpin").click()
    page.get_by_role("heading", name="wren anchored").wait_for()
    assert page.locator("#live .part .badge.lost").count() == 0
    assert page.locator("#live .part .badge.anchored").count() == 1


@in_a_browser
def test_agents_of_one_name_are_told_apart_by_host_or_folder(site, page):
    for host in ("attic", "cellar"):
        site.record(Chat(openclaw({"SOUL.md": WREN}, runtime=f"agent=main | host={host} | channel=webchat")).say())
    for folder in ("/srv/a/work", "/srv/b/work", "/srv/yard"):
        site.record(Chat(claude_code(OTTO, folder=folder), session=folder).say())
    labels = [
        *("Claude Code in work (/srv/a/work)", "Claude Code in work (/srv/b/work)", "Claude Code in yard"),
        *("main (attic)", "main (cellar)"),
    ]
    page.goto("/")
    assert sorted(page.locator(".agent h2 a").all_inner_texts()) == labels
    page.goto("/sessions")
    assert page.locator("[name=agent] option").all_inner_texts() == ["any", *labels]
    assert {agent["host"] for agent in site.items("agents") if agent["name"] == "main"} == {"attic", "cellar"}


@in_a_browser
def test_the_undo_of_a_merge_names_the_agent(site, page):
    site.record(job(WREN, "a"), Chat(claude_code(WREN), session="b", agent="old laptop").say())
    site.client.post("/api/v1/agents/old laptop/merge", json={"into": "wren"}).raise_for_status()
    page.goto("/agents/wren")
    assert page.locator("form", has_text="Undo the merge").inner_text().startswith("old laptop (")


def test_agents_alike_in_all_else_are_told_apart_by_id_and_none_is_nameless(site):
    site.record(job(WREN, "s"))
    site.copy_rows(agents, agents.c.name == "wren", [{"id": "a" * 12, "name": " "}, {"id": "b" * 12, "name": ""}])
    labels = {agent["label"] for agent in site.items("agents")}
    assert labels == {"wren", "Unnamed claude-code agent (aaaaaa)", "Unnamed claude-code agent (bbbbbb)"}


def test_search_finds_a_session_by_the_title_and_the_agent_that_the_list_shows(site):
    site.record(Chat(openclaw({"SOUL.md": "Be brief."}, runtime="agent=porter | channel=webchat")).say())
    site.record(Chat(claude_code(), session="bare", agent="nightly job").say())
    bare, porter = site.items("sessions")
    site.client.patch(f"/api/v1/agents/{porter['agent_id']}", json={"name": "Gatehouse"})
    for words, found in [
        ("porter", [porter]),
        ("gateh", [porter]),
        ("Nightly job", [bare]),
        (f"Session {bare['id'][:6]}", [bare]),
        ("nightly porter", []),
    ]:
        assert site.items("sessions", q=words) == found
    assert site.client.get(f"/sessions/{bare['id']}/match?q=nightly").headers["location"] == f"/sessions/{bare['id']}"


@in_a_browser
def test_a_hit_leads_to_its_turn(site, page):
    filler = "The tide is out. " * 200
    chat = job(WREN, "s", 4).say("Where is the capstan?").say(reply=f"{filler} A windlass. {filler}")
    for _ in range(90):
        chat.say()
    site.record(chat)
    for words, number in [("capstan", 5), ("windl", 6), ("launch date", 1)]:
        page.goto(f"/sessions?q={words}")
        page.click("td.who a")
        page.wait_for_url("**#turn-*")
        assert page.url.endswith(f"#turn-{number}")
        assert 0 <= page.locator(":target").bounding_box()["y"] < page.viewport_size["height"]


@in_a_browser
def test_a_turns_page_shows_a_reply_that_arrives_later(site, page):
    chat = Chat(claude_code(WREN), session="s").say(reply="The slipway is free.")
    reply = chat.events.pop()
    site.record(chat)
    page.goto(f"/turns/{chat.events[0].id}")
    assert "None has arrived." in page.inner_text("main")
    chat.events.append(reply)
    site.record(chat)
    page.get_by_text("The slipway is free.").wait_for()
    assert "None has arrived." not in page.inner_text("main")
    assert serious_violations(page) == []


@in_a_browser
@pytest.mark.parametrize("height", [720, 1100])
def test_news_does_not_move_the_field_that_one_types_in(site, page, height):
    page.set_viewport_size({"width": 1280, "height": height})
    chat = job(WREN, "s")
    site.record(chat)
    page.goto(f"/sessions/{site.items('sessions')[0]['id']}")
    field = page.locator("input[name=name]")
    field.press_sequentially("half a")
    before = field.bounding_box()["y"]
    site.record(chat.say().say(system=claude_code()))
    page.get_by_role("heading", name="lost").wait_for()
    page.keyboard.type(" name")
    assert field.input_value() == "half a name"
    assert field.bounding_box()["y"] == pytest.approx(before, abs=2)


@in_a_browser
def test_a_new_loss_is_drawn_in_view_and_other_news_leaves_the_timeline_where_it_is(site, page):
    page.set_viewport_size({"width": 500, "height": 800})
    chat = job(WREN, "s", 28)
    site.record(chat)
    page.goto(f"/sessions/{site.items('sessions')[0]['id']}")
    figure = page.locator("#figure")
    site.record(chat.say(system=claude_code()))
    page.get_by_role("heading", name="lost").wait_for()
    flag, frame = page.locator("#figure .timeline .flag").bounding_box(), figure.bounding_box()
    assert frame["x"] <= flag["x"] <= frame["x"] + frame["width"] - flag["width"]
    assert figure.evaluate("(frame) => frame.scrollLeft") > 0
    figure.evaluate("(frame) => frame.scrollTo(10, 0)")
    site.record(chat.say(reply="Still here."))
    page.get_by_text("Still here.").last.wait_for(state="attached")
    assert figure.evaluate("(frame) => frame.scrollLeft") == 10


@in_a_browser
@pytest.mark.parametrize("format", ["parquet", "bundle"])
def test_a_download_installs_nothing_and_says_what_it_lacks(site, page, format, tmp_path, monkeypatch):
    script = tmp_path / "setup"
    script.write_text(f"#!/bin/sh\ntouch {tmp_path}/installed\n")
    os.chmod(script, 0o700)
    monkeypatch.setenv("ANCHORWATCH_SETUP_SCRIPT", str(script))
    monkeypatch.setitem(extras._MODULES, "research", ("a_module_that_is_not_installed",))
    site.record(incident())
    page.goto("/sessions")
    page.click("#export summary")
    page.select_option("#export [name=format]", format)
    page.get_by_role("button", name="See what it holds").click()
    assert f"not installed. Run: {script} research" in page.inner_text("main .notice")
    assert page.get_by_role("button", name="Download").is_disabled()
    assert site.client.post("/export", data={"format": format}).status_code == 400
    assert not (tmp_path / "installed").exists()
