"""What an operator does in Chromium: logging in and out, redelivering, reading the rules page, and exporting."""

import csv
import os
import re
import shlex
import time
from datetime import datetime

import httpx
import msgspec
import pytest

from anchorwatch.alerts.by_hand import send_due
from anchorwatch.audit.pipeline import Auditor
from anchorwatch.core.private import login
from anchorwatch.core.settings import Settings
from anchorwatch.store.decided import mutes
from support.browser import dashboard, incident, serious_violations, watched_page
from support.chat import Clock, StandIn
from support.nginx import reserved_port, tls_proxy
from support.traffic import OTTO, WREN, Chat, claude_code, openclaw

pytestmark = pytest.mark.external

TOKEN = "open-sesame-4711"


@pytest.fixture
def receiver():
    with StandIn("json", Clock()) as server:
        yield server


@pytest.fixture
def settings(tmp_path, receiver):
    return Settings.checked(data_dir=tmp_path / "data", webhook=[receiver.url])


@pytest.fixture
def site(database, settings, receiver):
    with dashboard(settings.data_dir, webhook=[receiver.url]) as running:
        yield running


def press(page, label):
    with page.expect_navigation():
        page.get_by_role("button", name=label).click()


def log_in(page, url, token=TOKEN):
    page.goto(url)
    page.get_by_label("Token").fill(token)
    press(page, "Log in")


def test_each_dashboard_on_a_host_has_its_own_login_and_logout(browser, tmp_path):
    with (
        dashboard(tmp_path / "one", dashboard_token=TOKEN) as one,
        dashboard(tmp_path / "two", dashboard_token=TOKEN[::-1]) as two,
        browser.new_context() as context,
    ):
        page = context.new_page()
        log_in(page, one.url)
        log_in(page, two.url, TOKEN[::-1])
        assert [page.goto(site.url).status for site in (one, two)] == [200, 200]
        press(page, "Log out")
        assert (page.inner_text("h1"), page.get_by_role("button", name="Log out").count()) == ("Log in", 0)
        assert [page.goto(site.url).status for site in (one, two)] == [200, 401]


@pytest.mark.parametrize(
    "directives",
    ["", "proxy_set_header Host $http_host; proxy_set_header X-Forwarded-Proto $scheme;"],
    ids=["nginx's defaults", "forwarded headers"],
)
def test_login_behind_a_tls_reverse_proxy(browser, tmp_path, directives):
    with reserved_port() as port:
        public = f"https://127.0.0.1:{port}"
        with (
            dashboard(tmp_path / "data", dashboard_token=TOKEN, public_url=public) as site,
            tls_proxy(tmp_path / "nginx", port, site.url, directives),
            browser.new_context(ignore_https_errors=True) as context,
        ):
            site.record(incident())
            page = context.new_page()
            log_in(page, f"{public}/sessions?state=lost")
            assert page.url == f"{public}/sessions?state=lost"
            assert [(cookie["secure"], cookie["httpOnly"]) for cookie in context.cookies()] == [(True, True)]
            page.goto(f"{public}/incidents")
            press(page, "Acknowledge")
            assert page.url.startswith(public)
            assert page.goto(f"{public}/api/v1/findings").json()["items"][0]["acknowledged"]
            page.goto(public)
            press(page, "Log out")
            assert (page.url, context.cookies()) == (f"{public}/login", [])
            # A link sends no Origin, so only forwarded headers tell it from a plain visit on loopback.
            page.goto(f"{public}/?token={TOKEN}")
            assert page.url == f"{public}/"
            assert [cookie["secure"] for cookie in context.cookies()] == [bool(directives)]


def raise_alert(database, settings, session):
    Auditor(database, settings, alert=True).handle(incident(session=session, agent=session).events)


def send(database, settings):
    send_due(database, settings, settings.webhook[0])


def test_a_double_click_redelivers_once(database, settings, receiver, page):
    raise_alert(database, settings, "porter")
    send(database, settings)
    page.goto("/alerts")
    with page.expect_request(lambda request: request.method == "POST") as click, page.expect_navigation():
        page.get_by_role("button", name="Redeliver").dblclick()
    assert "Waits for its turn to be sent again" in page.inner_text("article")
    send(database, settings)
    # The worst case: the second click gets past the page's script, and arrives after the first was delivered.
    form = {"content-type": "application/x-www-form-urlencoded"}
    assert page.request.post(click.value.url, data=click.value.post_data, headers=form).ok
    send(database, settings)
    assert len(receiver.messages) == 2
    page.reload()
    press(page, "Redeliver")
    send(database, settings)
    assert len(receiver.messages) == 3


def test_an_alert_that_waits_says_why_is_counted_and_offers_no_redelivery(database, settings, receiver, site, page):
    raise_alert(database, settings, "delivered")
    send(database, settings)
    raise_alert(database, settings, "muted")
    with database.write() as connection:
        mutes.add(connection, "", site.items("alerts")[0]["session"], time.time() + 3600)
    raise_alert(database, settings, "queued")
    page.goto("/alerts")
    assert page.inner_text("#counts") == "In all: 1 queued, 1 muted, 1 delivered."
    with page.expect_navigation():
        page.get_by_role("link", name="Show the 2 that have not arrived").click()
    queued, muted = page.locator("article").all_inner_texts()
    assert "Waits for its turn" in queued and "anchorwatch unmute" in muted
    assert page.get_by_role("button", name="Redeliver").count() == 0
    receiver.script = [(429, {"Retry-After": 3600})]
    send(database, settings)
    page.reload()
    assert "The receiver asked for a pause" in page.locator("article").first.inner_text()
    assert page.inner_text("#counts") == "In all: 1 paused, 1 muted, 1 delivered."
    assert page.get_by_role("button", name="Redeliver").count() == 0
    assert serious_violations(page) == []


def record_at(site, chat, moment):
    shift = moment - chat.events[-1].time
    site.record(Chat(events=[msgspec.structs.replace(event, time=event.time + shift) for event in chat.events]))


@pytest.fixture
def workspace(tmp_path, site):
    """OpenClaw's, with no `.git`. Its AGENTS.md was sent cut at line 403, well before the predicted line."""
    root = tmp_path / "workspace"
    rules = [f"- Check buoy {number:04}\n" for number in range(1500)]
    files = {"AGENTS.md": "# Buoys\n\n" + "".join(rules), "SOUL.md": WREN}
    root.mkdir()
    for name, text in files.items():
        (root / name).write_text(text)
        os.utime(root / name, (0, 0))
    cut = "".join(["# Buoys\n\n", *rules[:400], "\n[...truncated, read AGENTS.md for the rest...]\n", *rules[-99:]])
    prompt = openclaw(files | {"AGENTS.md": cut}, own=f"Your working directory is: {root}")
    record_at(site, Chat(prompt.replace("/home/op/workspace", str(root))).say(), time.time() - 60)
    return root


def test_a_workspace_with_no_git_gets_its_folder_and_advice_whose_figures_agree(workspace, page):
    page.goto("/rules")
    assert str(workspace) in page.locator("h2").first.inner_text()
    problems = page.inner_text(".incident")
    assert "Shorten the file" in problems
    assert re.findall(r"(?:not.delivered|over.limit)\s+AGENTS\.md:(\d+)", problems, re.I) == ["403", "403"]
    in_file, in_section = re.search(r'About ([\d,]+) tokens.*"Buoys" \(([\d,]+)\)', problems).groups()
    assert int(in_section.replace(",", "")) <= int(in_file.replace(",", ""))


def test_touching_a_file_that_was_cut_does_not_make_it_sent(workspace, page):
    def deliveries():
        page.goto("/rules")
        cells = page.get_by_role("group", name="Files", exact=True).locator("td:nth-child(2)")
        return [re.sub(r"^\W+", "", text).strip() for text in cells.all_text_contents()]

    for name in ("AGENTS.md", "SOUL.md"):
        (workspace / name).touch()
    assert deliveries() == ["cut when last sent", "sent"]
    assert "was cut at line 403" in page.inner_text("main")
    (workspace / "SOUL.md").write_text(OTTO)
    assert deliveries()[1] == "changed since sent"


def test_shortening_a_file_that_was_cut_changes_neither_what_was_sent_nor_its_cost(workspace, page):
    def cells():
        page.goto("/rules")
        return page.get_by_role("group", name="Files", exact=True).locator("tbody tr").first.locator("td")

    cost = cells().last.inner_text()
    file = workspace / "AGENTS.md"
    file.write_text("".join(file.read_text().splitlines(keepends=True)[:20]))
    assert "changed since sent" in cells().nth(1).inner_text()
    assert cells().last.inner_text() == cost


def test_an_export_takes_the_days_that_the_page_shows_and_is_named_after_them(site, page):
    """The browser is in Tokyo, where both calls fall on another day than in UTC."""
    for name, moment in [("early", "2026-05-27T15:30Z"), ("late", "2026-05-28T15:30Z")]:
        record_at(site, Chat(claude_code(WREN), session=name).say(), datetime.fromisoformat(moment).timestamp())
    late, early = (session["id"] for session in site.items("sessions"))
    for day, session in [("2026-05-28", early), ("2026-05-29", late)]:
        page.goto("/sessions")
        page.click("#export summary")
        page.select_option("#export [name=format]", "csv")
        page.get_by_label("First day").fill(day)
        page.get_by_label("Last day").fill(day)
        press(page, "See what it holds")
        assert "Asia/Tokyo" in page.inner_text("main")
        with page.expect_download() as download:
            page.get_by_role("button", name="Download").click()
        name = download.value.suggested_filename
        assert re.fullmatch(rf"anchorwatch-from-{day}-to-{day}-masked-\d{{8}}T\d{{6}}\.csv", name)
        with open(download.value.path(), encoding="utf-8-sig", newline="") as file:
            assert [row["session"] for row in csv.DictReader(file)] == [session]


def test_the_example_on_the_api_page_works(browser, tmp_path):
    with dashboard(tmp_path, dashboard_token=TOKEN) as site, watched_page(browser, site.url) as (page, problems):
        site.record(incident())
        page.goto(f"/docs?token={TOKEN}")
        _, _, header, url = shlex.split(page.locator("#example pre").first.inner_text().replace("$TOKEN", TOKEN))
        assert url.startswith(f"{site.url}/")
        answer = httpx.get(url, headers=[header.split(": ")], trust_env=False)
    assert ([finding["kind"] for finding in answer.json()["items"]], problems) == (["anchor_lost"], [])


@pytest.mark.external
def test_going_back_to_a_token_link_does_not_undo_log_out(browser, tmp_path):
    with dashboard(tmp_path, dashboard_token=TOKEN) as site, watched_page(browser, site.url) as (page, _):
        page.goto(f"/?token={TOKEN}")
        page.goto(f"/sessions?token={TOKEN}")
        assert "token" not in page.url
        page.get_by_role("button", name="Log out").click()
        page.get_by_label("Token").wait_for()
        page.go_back()
        page.get_by_label("Token").wait_for()


def test_a_link_from_a_log_opens_pages_for_a_while_and_never_the_api(tmp_path, monkeypatch):
    with dashboard(tmp_path, dashboard_token=TOKEN) as site:
        fresh, foreign = login.new_pass(TOKEN), login.new_pass("another token")
        monkeypatch.setattr(login, "PASS_MINUTES", -1)
        old = login.new_pass(TOKEN)
        prolonged = f"{fresh.partition('.')[0]}.{old.partition('.')[2]}"
        refused = [site.client.get("/", params={"token": given}).status_code for given in (old, prolonged, foreign)]
        assert refused == [401] * 3
        assert site.client.get("/api/v1/sessions", params={"token": fresh}).status_code == 401
        assert site.client.get("/", params={"token": fresh}, follow_redirects=True).status_code == 200
