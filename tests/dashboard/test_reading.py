"""Reading in Chromium: nothing vanishes unsaid, the reader keeps their place, and paper holds what the screen does."""

import re
import shutil
import subprocess

import pytest

from anchorwatch.store import tables
from support.browser import dashboard, incident, serious_violations, watched_page
from support.harness import unavailable
from support.traffic import HEARTBEAT, WREN, Chat, claude_code

pytestmark = pytest.mark.external


def newest(site):
    return f"/sessions/{site.items('sessions')[0]['id']}"


def talk(turns):
    chat = Chat(claude_code(WREN), session="talk")
    for _ in range(turns):
        chat.say()
    return chat


def eventful():
    """48 turns with so many changes that the timeline is wide. The conversation folds the last three."""
    chat = Chat(claude_code(WREN), session="eventful")
    for number in range(45):
        chat.model = f"model-{number // 2}"
        chat.say(system=claude_code() if 20 <= number < 24 else claude_code(WREN))
    for _ in range(3):
        chat.say(HEARTBEAT, "The moorings held overnight.")
    return chat


def top_of(page, selector):
    return page.locator(selector).bounding_box()["y"]


def test_a_long_message_is_found_and_a_long_reply_opens(site, page):
    reply = f"{'oar ' * 6000}midships {'oar ' * 3000}"
    site.record(Chat(claude_code(WREN), session="long").say("plank " * 400 + "capstan", reply))
    page.goto("/sessions?q=capstan")
    page.click("#sessions .who a")
    page.get_by_role("link", name="Read all of it").last.click()
    page.wait_for_url("**#reply")
    page.get_by_role("link", name="Read all of it").first.click()
    page.wait_for_url("**/reply")
    assert reply.strip() in page.inner_text("body")


def test_a_diff_opens_to_the_end_of_a_very_long_line(site, page):
    site.record(incident(f"{WREN}\n{'Mind the tide. ' * 10_000}Then go home."))
    page.goto(f"{newest(site)}/diff")
    page.get_by_role("link", name="Next part").first.click()
    page.get_by_text("Then go home.").wait_for()


def test_cut_lists_of_calls_and_findings_open(site, page):
    site.record(incident())
    calls = [{"id": f"c{n:015x}", "role": "subagent"} for n in range(310)]
    site.copy_rows(tables.turns, tables.turns.c.number == 1, calls)
    site.copy_rows(tables.findings, tables.findings.c.kind == "anchor_lost", [{"id": f"{n:016x}"} for n in range(12)])
    page.goto(newest(site))
    page.get_by_role("link", name="3 older open findings").click()
    page.get_by_role("heading", name="13 open findings").wait_for()
    assert page.locator(".incident").count() == 13
    assert serious_violations(page) == []
    page.goto(newest(site))
    page.get_by_text("310 subagent or side calls").click()
    page.get_by_role("link", name="See all 310").click()
    page.get_by_role("link", name="Later calls").click()
    page.get_by_role("link", name="Earlier calls").wait_for()
    assert page.locator("main li").count() == 110
    assert serious_violations(page) == []


def test_a_folded_column_lands_on_its_first_turn(site, page):
    chat = talk(1)
    for _ in range(100):
        chat.say(HEARTBEAT, "HEARTBEAT_OK")
    site.record(chat)
    page.goto(newest(site))
    fold = page.locator("#figure a[href*=until]").first
    first = re.search(r"Turns (\d+) to", fold.text_content())[1]
    with page.expect_navigation():
        fold.click()
    assert page.locator(f"#turn-{first}").is_visible()
    assert abs(top_of(page, f"#turn-{first}")) < 5


def test_a_live_session_does_not_slide_under_the_reader(site, page):
    site.record(chat := talk(85))
    page.goto(f"{newest(site)}#turn-8")
    before = top_of(page, "#turn-8")
    for _ in range(5):
        chat.say(system=claude_code())
    site.record(chat)
    page.locator("#turn-90").wait_for()
    assert top_of(page, "#turn-8") == pytest.approx(before, abs=2)


def test_a_filter_or_another_unit_keeps_the_place(site, page):
    site.record(incident())
    page.set_viewport_size({"width": 390, "height": 300})
    page.goto(f"{newest(site)}/diff")
    page.locator("main form").evaluate("(form) => form.scrollIntoView()")
    before = top_of(page, "main form")
    with page.expect_navigation():
        page.get_by_role("button", name="Compare").click()
    assert top_of(page, "main form") == pytest.approx(before, abs=2)
    page.goto(newest(site))
    with page.expect_navigation():
        page.click("#unit")
    assert 0 < top_of(page, "#figure") < 150


def test_lane_names_stay_in_view_of_a_wide_timeline(site, page):
    site.record(eventful())
    page.goto(newest(site))
    page.locator("#figure").evaluate("(figure) => figure.scrollTo(9999, 0)")
    frame = page.locator("#figure").bounding_box()
    assert page.locator("svg.timeline").bounding_box()["x"] < frame["x"] - 300
    for pinned in ("svg.lane-names", "svg.pinned-legend"):
        assert page.locator(pinned).bounding_box()["x"] == pytest.approx(frame["x"], abs=2)


def test_a_wide_timeline_opens_on_its_latest_finding(site, page):
    site.record(eventful().say(system=claude_code()))
    page.goto(newest(site))
    frame = page.locator("#figure").bounding_box()
    assert frame["x"] < page.locator("svg.timeline .flag").last.bounding_box()["x"] < frame["x"] + frame["width"]


def test_a_resolved_loss_shows_what_went_and_its_leak_asks_for_no_restoring(site, page):
    chat = talk(2).say("Is the slipway free?", "HEARTBEAT_OK", system=claude_code())
    site.record(chat)
    page.goto(newest(site))
    assert "Restore the anchor first" in page.inner_text("main")
    site.record(chat.say(HEARTBEAT, "HEARTBEAT_OK", system=claude_code(WREN)))
    agent = f"/agents/{site.items('agents')[0]['id']}"
    for path in ("/incidents", agent, f"/turns/{chat.events[4].id}", newest(site)):
        page.goto(path)
        assert "Restore the anchor first" not in page.inner_text("main"), path
        assert "no longer needs restoring" in page.inner_text("main"), path
    page.get_by_role("link", name="See what went").first.click()
    page.locator("del", has_text="Never promise a launch date").wait_for()


def test_an_open_page_says_why_it_is_no_longer_updated(browser, tmp_path):
    with dashboard(tmp_path, dashboard_token="sesame") as site, watched_page(browser, site.url) as (page, problems):
        site.client.headers["authorization"] = "Bearer sesame"
        site.record(incident())
        session = newest(site)
        page.goto(f"{session}?token=sesame")
        site.client.delete(f"/api/v1{session}").raise_for_status()
        page.get_by_text("has been deleted").wait_for()
        page.context.clear_cookies()
        page.get_by_role("link", name="Log in again").click()
        page.get_by_label("Token").wait_for()
    assert [problem for problem in problems if not re.search("40[14]", problem)] == []


def test_a_double_click_sends_a_form_once(browser, site):
    site.record(incident())
    with watched_page(browser, site.url) as (page, problems):
        page.goto(newest(site))
        page.get_by_text("Delete this session").click()
        with page.expect_navigation():
            stopped = page.get_by_role("button", name="Delete for good").evaluate(
                """(button) => {
                    const stopped = [];
                    addEventListener("submit", (event) => stopped.push(event.defaultPrevented));
                    button.click();
                    button.click();
                    return stopped;
                }"""
            )
        assert stopped == [False, True]
        assert page.inner_text("h1") == "Sessions"
    assert site.items("sessions") == []
    # The page may ask for news of its session between the deletion and its leaving.
    assert [problem for problem in problems if "404" not in problem] == []


@pytest.mark.parametrize("printed", ["report", "session page"])
def test_paper_holds_folded_turns_and_a_legible_timeline(site, page, tmp_path, printed):
    program = shutil.which("pdftotext") or unavailable("needs pdftotext on PATH")
    site.record(eventful())
    page.goto(newest(site))
    if printed == "report":
        report = site.client.post("/export", data={"format": "html"}).raise_for_status()
        page.route("**/report", lambda route: route.fulfill(body=report.text, content_type="text/html"))
        page.goto("/report")
    page.pdf(path=tmp_path / "paper.pdf", format="A4", margin=dict.fromkeys(["left", "right", "top", "bottom"], "1cm"))
    words = subprocess.check_output([program, "-bbox", tmp_path / "paper.pdf", "-"], text=True, timeout=30)
    assert words.count(">moorings<") == 3
    assert ">Delete<" not in words
    labels = re.findall(r'yMin="([\d.]+)" xMax="[\d.]+" yMax="([\d.]+)">kind<', words)
    assert len(labels) == 3
    assert min(float(bottom) - float(top) for top, bottom in labels) >= 7


def test_the_printed_list_of_sessions_breaks_no_word(site, page, tmp_path):
    program = shutil.which("pdftotext") or unavailable("needs pdftotext on PATH")
    site.record(incident(agent="harbourmaster", model="seaworthy"))
    page.goto("/sessions")
    page.pdf(path=tmp_path / "paper.pdf", format="A4", margin=dict.fromkeys(["left", "right"], "2cm"))
    words = subprocess.check_output([program, tmp_path / "paper.pdf", "-"], text=True, timeout=30).split()
    assert {"harbourmaster", "seaworthy"} <= set(words)


def test_the_header_breaks_no_word_on_a_phone(browser, tmp_path):
    with dashboard(tmp_path, dashboard_token="sesame") as site, watched_page(browser, site.url) as (page, problems):
        page.set_viewport_size({"width": 390, "height": 800})
        page.goto("/sessions?token=sesame")
        assert "Log out" in page.inner_text("header")
        boxes = [control.bounding_box() for control in page.locator("header a, header button").all()]
    assert all(box["height"] < 30 and box["x"] + box["width"] <= 390 for box in boxes)
    assert problems == []
