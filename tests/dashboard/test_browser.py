"""The dashboard in Chromium. Every test also fails on a console error or a request to anywhere else."""

import re

import pytest

from support.browser import KEY, dashboard, incident, open_folds, serious_violations, watched_page
from support.traffic import HEARTBEAT, OTTO, WREN, Chat, claude_code, openclaw

pytestmark = pytest.mark.external


def tab_to(page, label):
    for _ in range(80):
        page.keyboard.press("Tab")
        if page.evaluate("document.activeElement.textContent").strip() == label:
            return
    pytest.fail(f"the keyboard does not reach {label!r} on {page.url}")


def follow(page, label):
    tab_to(page, label)
    with page.expect_navigation():
        page.keyboard.press("Enter")


def test_from_overview_to_accepting_a_change_by_keyboard(site, page):
    site.record(incident())
    page.goto("/")
    assert page.inner_text("h1") == "1 open incident"
    follow(page, "Session")
    assert "lost" in page.inner_text("h1")
    assert page.locator("#figure svg").first.is_visible()
    follow(page, "See what went")
    assert "Never promise a launch date" in " ".join(page.locator("del").all_inner_texts())
    follow(page, "Accept…")
    follow(page, "Accept as the new baseline")
    assert "lost" not in page.inner_text("h1")
    assert [found["accepted"] for found in site.items("findings", kind="anchor_lost")] == [True]
    follow(page, "Agents")
    assert page.inner_text("h1") == "No open incidents"


def test_the_overview_shows_news_without_a_reload(site, page):
    page.goto("/")
    assert page.inner_text("h1") == "Connect an agent"
    site.record(incident())
    page.get_by_role("heading", name="1 open incident").wait_for()
    page.goto("/sessions")
    page.fill("[name=q]", "half a thought")
    site.record(Chat(claude_code(OTTO), session="other").say())
    page.get_by_role("link", name="Otto").wait_for()
    assert page.input_value("[name=q]") == "half a thought"


def test_a_live_turn_leaves_folds_and_focus_as_they_were(site, page):
    chat = Chat(claude_code(WREN), session="live").say()
    for _ in range(3):
        chat.say(HEARTBEAT, "HEARTBEAT_OK")
    site.record(chat.say())
    page.goto(site.pages_of(chat)[1])
    page.evaluate("window.sameDocument = true")
    page.locator("details.run > summary").press("Enter")
    site.record(chat.say("Is the slipway free?", "From Tuesday on.", system=claude_code()))
    page.get_by_text("From Tuesday on.").last.wait_for()
    assert "lost" in page.inner_text("h1")
    assert page.evaluate("window.sameDocument")
    with page.expect_response(lambda response: response.status == 204):
        pass  # The next poll finds nothing new, and by then the swap has settled.
    assert page.locator("details.run").evaluate("(fold) => fold.open && fold.contains(document.activeElement)")
    assert not any("UTC" in shown for shown in page.locator("time").all_text_contents())


def test_the_lists_of_incidents_and_sessions_lead_from_the_first_screen(site, page):
    site.record(incident(agent="wren"), Chat(claude_code(OTTO), session="other", agent="otto").say())
    page.goto("/")
    page.get_by_role("link", name="List the incidents").click()
    page.get_by_role("heading", name="1 open finding").wait_for()
    page.get_by_role("button", name="Acknowledge").click()
    page.get_by_text("acknowledged").wait_for()
    assert page.url.endswith("/incidents")
    page.get_by_role("link", name="Sessions").click()
    page.locator("[role=search] [name=agent]").select_option(label="otto")
    with page.expect_navigation():
        page.get_by_role("button", name="Filter").click()
    assert page.locator("#sessions .who").all_inner_texts() == ["Otto"]
    page.get_by_role("link", name="otto", exact=True).click()
    page.get_by_role("heading", name="otto anchored").wait_for()


def test_times_are_local_with_utc_on_hover(site, page):
    site.record(incident())
    page.goto("/sessions")
    time = page.locator("#sessions time")
    hour, minute = re.search(r"(\d\d):(\d\d):\d\d UTC", time.get_attribute("title")).groups()
    assert f"{(int(hour) + 9) % 24:02}:{minute}" in time.inner_text()


@pytest.mark.parametrize("theme", ["light", "dark"])
def test_no_page_has_a_serious_accessibility_violation(site, page, theme):
    page.emulate_media(color_scheme=theme)
    page.goto("/")
    found = {"empty": serious_violations(page)}
    cut = Chat(claude_code(WREN), session="cut").say().say(system=claude_code(WREN[:130]))
    chat = incident(reply="HEARTBEAT_OK")
    site.record(Chat(claude_code(WREN), session="whole").say(), Chat(claude_code(), session="plain").say(), cut, chat)
    for path in [*site.pages_of(chat), "/docs", "/login"]:
        page.goto(path)
        open_folds(page)
        found[path] = serious_violations(page)
    assert {path: violations for path, violations in found.items() if violations} == {}


def test_the_error_and_login_pages_work_in_a_browser(browser, tmp_path):
    with dashboard(tmp_path, dashboard_token="sesame") as site, watched_page(browser, site.url) as (page, problems):
        assert page.goto("/sessions/ffff").status == 401
        page.get_by_label("Token").fill("sesame")
        with page.expect_navigation():
            page.keyboard.press("Enter")
        assert page.inner_text("h1") == "Not found"
        for theme in ("light", "dark"):
            page.emulate_media(color_scheme=theme)
            assert serious_violations(page) == []
    # Chromium logs the two statuses themselves as errors.
    assert [problem for problem in problems if not re.search("status of 40[14]", problem)] == []


def test_no_page_scrolls_sideways_on_a_phone(site, page):
    text = f"{'船坞的日记由我来记' * 30} {'أنا أحفظ يوميات حوض القوارب ' * 10} {'W' * 600}"
    chat = incident(
        f"{WREN}\n{text}", said=text, reply=text, tool="T" * 200, model="M" * 200, headers={"x-a": "H" * 400}
    )
    site.record(chat)
    site.client.patch(f"/api/v1/sessions/{site.items('sessions')[0]['id']}", json={"name": "N" * 80}).raise_for_status()
    page.set_viewport_size({"width": 390, "height": 800})
    widths = {}
    for path in [*site.pages_of(chat), f"/?persona={'P' * 150}", "/docs", "/login"]:
        page.goto(path)
        open_folds(page)
        widths[path] = page.evaluate("document.documentElement.scrollWidth")
    assert {path: width for path, width in widths.items() if width > 390} == {}


def markup(place):
    """Breaks out of either kind of attribute, and of a title, if anything lets it."""
    return f"{place}\"' data-x=1 ></title><img data-x src=x onerror=alert(1)>"


def test_captured_markup_is_inert_and_keys_are_masked_on_every_page(site, page):
    persona = f"# {markup('name')}\n\nYou are Wren. {markup('persona')}<script data-x>alert(1)</script>\n{WREN}"
    files = {"SOUL.md": persona, "IDENTITY.md": f"- Name: {markup('identity')}"}
    tools = [{"name": markup("tool"), "input_schema": {"type": "object"}}]
    more = {"model": markup("model"), "tools": tools, "headers": {"x-note": markup("header")}}
    said, reply = f"{markup('message')} {KEY}", f"{markup('reply')} {KEY}"
    chats = [
        incident(persona, said=said, reply=reply, tool=markup("tool"), **more),
        Chat(openclaw(files), **more).say(said, reply).say(system=openclaw({})),
    ]
    shown = drawn = ""
    for number, chat in enumerate(chats):
        chat.model = markup("newmodel")
        site.record(chat.say(said, reply))
        session = site.items("sessions")[0]["id"]
        site.client.patch(f"/api/v1/sessions/{session}", json={"name": markup(f"title{number}")}).raise_for_status()
        for path in [*site.pages_of(chat), str(site.client.build_request("GET", "/", params={"q": markup("q")}).url)]:
            page.goto(path)
            assert page.locator("[data-x], [onerror], main script, main img[src=x]").count() == 0, path
            assert KEY[20:40] not in page.content(), path
            shown += page.text_content("main")
            drawn += "".join(page.locator("svg").all_text_contents())
    assert "data-x" in drawn
    for place in ("persona", "message", "reply", "tool", "model", "header", "title0", "title1"):
        assert markup(place) in shown


def test_an_agent_is_looked_into_and_looked_after_from_its_page(site, page):
    edited = f"{WREN}\nSign each message with an anchor."
    site.record(
        *(Chat(claude_code(text), session=f"s{n}", agent="wren").say() for n, text in enumerate([WREN, edited, None]))
    )
    site.record(Chat(claude_code(OTTO), session="o", agent="otto").say())
    page.goto("/")
    assert page.locator(".agent h2 a").all_inner_texts() == ["wren", "otto"]
    page.get_by_role("link", name="wren").click()
    assert "--append-system-prompt" in page.inner_text(".incident .mend")
    assert "Never promise a launch date" in page.locator("article.revision").first.inner_text()

    page.get_by_label("From revision").select_option(index=2)
    page.get_by_label("To revision").select_option(index=1)
    page.get_by_role("button", name="Compare").click()
    assert page.inner_text("h1") == "Revision 1 → revision 2"
    assert "Sign each message" in " ".join(page.locator("details[open] ins").all_inner_texts())
    page.go_back()

    page.locator("#history").get_by_role("link", name="Accept…").click()
    assert "Sign each message" in " ".join(page.locator("del").all_inner_texts())
    page.get_by_role("button", name="Accept as the new baseline").click()
    page.click("#agent")
    assert "lost" not in page.inner_text("h1")
    page.get_by_role("button", name="Undo").click()
    assert "lost" in page.inner_text("h1")

    page.get_by_label("A sentence that every turn").fill("Quote every price with tax included")
    page.get_by_role("button", name="Pin").click()
    page.get_by_label("Name", exact=True).fill("Boatyard")
    page.get_by_role("button", name="Rename").click()
    assert [(one["name"], one["pins"]) for one in site.items("agents")[:1]] == [
        ("Boatyard", ["Quote every price with tax included"])
    ]
    page.get_by_role("button", name="Unpin").click()

    page.get_by_text("Move a session out").click()
    page.get_by_label("Session, by its id").fill(site.items("sessions", state="lost")[0]["id"])
    page.get_by_label("Agent that it belongs to").fill("chores")
    page.get_by_role("button", name="Move").click()
    site.catch_up()
    page.get_by_role("heading", name="chores plain").wait_for()
    page.get_by_text("Merge it into another agent").click()
    page.get_by_label("The other agent").select_option(index=1)
    page.get_by_role("button", name="Merge").click()
    site.catch_up()
    page.get_by_role("heading", name="Boatyard lost").wait_for()
