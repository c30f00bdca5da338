"""Whatever a page cuts short says so, and leads to the rest."""

import html
import re
from urllib.parse import urljoin

import pytest

from anchorwatch.core.texts.diff import Section
from anchorwatch.export.diff_parts import within_budget
from anchorwatch.store import tables
from support.browser import KEY, incident
from support.traffic import OTTO, WREN, Chat, claude_code


def newest(site):
    return f"/sessions/{site.items('sessions')[0]['id']}"


def follow(site, page, label):
    """The page behind the first link whose text matches, if there is one."""
    link = re.search(rf'href="([^"]*)">{label}</a>', page.text)
    return link and site.client.get(urljoin(str(page.url), html.unescape(link[1]))).raise_for_status()


def pages_from(site, page, label):
    pages = [page]
    while following := follow(site, pages[-1], label):
        pages.append(following)
    return pages


@pytest.mark.slow
def test_search_reads_whole_messages_names_and_ids(site):
    chat = Chat(claude_code(WREN), session="long").say("plank " * 50_000 + "capstan", call=("Read", {}))
    site.record(Chat(claude_code(OTTO), session="other").say(), chat.result("bilge"))
    wanted = site.items("sessions")[0]["id"]
    site.client.patch(f"/api/v1/sessions/{wanted}", json={"name": "Über-Werft 船坞"})
    for query in ("capstan", "über", "werf capstan", "船坞", wanted, wanted[:6].upper()):
        assert [session["id"] for session in site.items("sessions", q=query)] == [wanted], query
    for query in ("bilge", "erft", "werft german", wanted[1:]):
        assert site.items("sessions", q=query) == [], query


@pytest.mark.parametrize(
    "sections",
    [
        [Section("one line", "operator", "x" * 500_000, "")],
        [Section("many lines", "operator", "\n".join(map(str, range(3000))), "")],
        [Section(f"section {number}", "harness", str(number), "") for number in range(450)],
    ],
)
def test_the_parts_of_a_diff_add_up_to_all_of_it(sections):
    parts = [within_budget(sections)]
    while parts[-1].next:
        parts.append(within_budget(sections, {"part": str(len(parts) + 1)}))
    shown = "".join(line.text for part in parts for excerpt in part.excerpts for line in excerpt.lines)
    assert len(parts) > 2
    assert shown == "".join(section.before for section in sections).replace("\n", "")
    assert within_budget(sections, {"part": "999"}).number == len(parts)
    assert within_budget(sections, {"part": "soon"}).number == 1


def test_a_change_far_into_a_long_line_is_marked():
    start = "word " * 2000
    lines = Section("SOUL.md", "operator", f"{start}never{start}", f"{start}always{start}").lines()
    assert [text for line in lines for changed, text in line.spans if changed] == ["never", "always"]


def test_every_page_with_a_diff_leads_to_its_end(site):
    rules = "\n".join(f"Rule {number} is to mind berth {number}." for number in range(1500))
    site.record(incident(f"{WREN}\n{rules}"))
    [lost] = site.items("findings", kind="anchor_lost")
    for path in (f"{newest(site)}/diff?to=4", f"/findings/{lost['id']}/accept", f"/agents/{lost['agent_id']}/compare"):
        pages = pages_from(site, site.client.get(path), "Next part")
        assert "berth 1499" not in pages[0].text
        assert "berth 1499" in pages[-1].text, path


@pytest.mark.slow
def test_a_long_reply_and_earlier_messages_open_with_keys_masked(site):
    chat = Chat(claude_code(WREN), session="long").say("first " * 30_000 + "lastly")
    for _ in range(13):
        chat.say()
    site.record(chat.say(reply=f"{'oar ' * 6000}midships {KEY} {'oar ' * 3000}"))
    page = site.client.get(f"/turns/{chat.events[-1].id}")
    assert "midships" not in page.text
    reply = follow(site, page, "Read all of it")
    assert "midships" in reply.text and KEY[20:40] not in reply.text
    assert "Messages 1 to 5 of 29" in pages_from(site, page, "Earlier messages")[-1].text
    parts = pages_from(site, site.client.get(f"{page.url}/messages/1"), "Next part")
    assert sum(part.text.count("first ") for part in parts) == 30_000
    assert "lastly" in parts[-1].text
    for path, status in {"messages/0": 404, "messages/30": 404, "prompt/1": 200, "tools": 200, "headers": 200}.items():
        assert site.client.get(f"{page.url}/{path}").status_code == status


def test_subagent_calls_are_counted_rightly_and_all_open(site):
    site.record(Chat(claude_code(WREN), session="busy").say().say())
    calls = [{"id": f"c{n:015x}", "role": "subagent", "number": 1 + (n >= 450)} for n in range(455)]
    site.copy_rows(tables.turns, tables.turns.c.number == 1, calls)
    page = site.client.get(newest(site))
    assert re.findall(r"(\d+) subagent or side calls", page.text) == ["450", "5"]
    pages = pages_from(site, follow(site, page, "See all 450"), "Later calls")
    assert len({call for page in pages for call in re.findall(r'/turns/(c\w+)"', page.text)}) == 450


def test_findings_past_the_end_of_a_list_open(site):
    site.record(incident())
    copies = [{"id": f"{n:016x}", "verdict": f"Copy {n}.", "resolved": None if n < 50 else 1.0} for n in range(100)]
    site.copy_rows(tables.findings, tables.findings.c.kind == "anchor_lost", copies)
    page = site.client.get(newest(site))
    for label in ("41 older open findings", "See them all"):
        pages = pages_from(site, follow(site, page, label), "Older findings")
        assert len({copy for page in pages for copy in re.findall(r"Copy \d+\.", page.text)}) == 50
    assert follow(site, site.client.get(f"{newest(site)}/diff"), "48 more open changes")


@pytest.mark.slow
def test_lanes_past_the_eighth_open(site):
    files = {f"NOTE{number}.md": "whole" for number in range(11)}
    site.record(Chat(claude_code(WREN)).say())
    with site._auditor._database.write() as connection:
        connection.execute(tables.turns.update().values(lanes=files))
    page = site.client.get(newest(site))
    assert "and 3 more" in page.text
    assert all(name in follow(site, page, "Show 3 more anchors").text for name in files)


@pytest.mark.slow
def test_an_open_page_keeps_its_first_turn_and_says_when_more_follow(site):
    chat = Chat(claude_code(WREN), session="live")
    for _ in range(125):
        chat.say()
    site.record(chat)
    page = site.client.get(newest(site), params={"start": 2})
    assert "Turns 2 to 121" in page.text
    assert 'id="turn-122"' in follow(site, page, "Read on: 4 later turns").text
    assert "Turns 125 to 125" in site.client.get(newest(site), params={"start": 999}).text


def test_a_repeated_delete_ends_on_the_list_and_half_an_id_deletes_nothing(site):
    site.record(incident())
    session = newest(site)
    assert site.client.post(f"{session[:-2]}/delete").status_code == 404
    assert [site.client.post(f"{session}/delete").headers["location"] for _ in range(2)] == ["/sessions"] * 2
