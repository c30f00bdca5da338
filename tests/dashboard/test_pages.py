"""The dashboard's API, forms and guards, over a real socket."""

import json
import re

import pytest

from support.browser import KEY, dashboard, incident
from support.cli import anchorwatch
from support.traffic import OTTO, WREN, Chat, claude_code, openclaw


@pytest.fixture(scope="module")
def filled(tmp_path_factory):
    """For tests that change nothing."""
    with dashboard(tmp_path_factory.mktemp("filled")) as running:
        running.record(
            incident(said="When is the regatta?", reply="After the equinox."),
            Chat(openclaw({"SOUL.md": OTTO})).say("请把船坞的日记翻译一下"),
            incident(OTTO, session="second"),
        )
        yield running


@pytest.fixture(scope="module")
def locked(tmp_path_factory):
    with dashboard(tmp_path_factory.mktemp("locked"), dashboard_token="sesame") as running:
        yield running


@pytest.fixture
def visitor(locked):
    locked.client.cookies.clear()
    return locked.client


@pytest.mark.slow
def test_an_empty_store_shows_how_to_connect(site, tmp_path):
    assert f"anchorwatch run --data-dir {tmp_path} -- claude" in site.client.get("/").text
    assert site.client.get("/api/v1/sessions").json() == {"items": [], "next": None}
    health = site.client.get("/api/v1/health").json()
    assert [health[name] for name in ("recorded", "pending", "dropped", "unparsed", "other")] == [0] * 5


@pytest.mark.parametrize(
    ("query", "expected"),
    [
        ({}, [0, 1, 2]),
        ({"state": "lost"}, [0, 2]),
        ({"harness": "openclaw"}, [1]),
        ({"persona": "Wren"}, [2]),
        ({"persona": "Otto", "state": "lost"}, [0]),
        ({"since": "2026-01-01"}, [0, 1, 2]),
        ({"since": "2100-01-01T00:00:00+02:00"}, []),
        ({"since": "1m"}, []),
        ({"until": "2026-01-01"}, []),
        ({"q": "REGATTA"}, [2]),
        ({"q": "equin"}, [2]),
        ({"q": "slipway"}, [2]),
        ({"q": "regatta German"}, []),
        ({"q": "船坞的日记"}, [1]),
        ({"q": "船"}, [1]),
        ({"q": "%"}, []),
    ],
)
@pytest.mark.slow
def test_the_api_and_the_page_filter_alike(filled, query, expected):
    every = [session["id"] for session in filled.items("sessions")]
    wanted = [every[index] for index in expected]
    assert [session["id"] for session in filled.items("sessions", **query)] == wanted
    assert re.findall(r'id="row-(\w+)"', filled.client.get("/sessions", params=query).text) == wanted
    if query:
        assert re.findall(r'id="row-(\w+)"', filled.client.get("/", params=query).text) == wanted


def test_findings_are_filtered(filled):
    lost = filled.items("findings", kind="anchor_lost", severity="critical", open=True)
    assert [found["persona"] for found in lost] == ["Otto", "Wren"]
    assert filled.items("findings", kind="anchor_lost", session=lost[1]["session"]) == lost[1:]
    assert filled.items("findings", kind="anchor_lost", open=False) == []
    assert filled.client.get(f"/api/v1/findings/{lost[0]['id']}").json() == lost[0]


@pytest.mark.parametrize("noun", ["sessions", "findings"])
def test_cursors_give_each_item_once(filled, noun):
    pages = [filled.client.get(f"/api/v1/{noun}?limit=1").json()]
    while cursor := pages[-1]["next"]:
        pages.append(filled.client.get(f"/api/v1/{noun}", params={"limit": 1, "cursor": cursor}).json())
    assert len(pages) > 1
    assert [page["items"] for page in pages] == [[item] for item in filled.items(noun)]


@pytest.mark.parametrize(
    ("path", "status", "words"),
    [
        ("/sessions/nothing", 404, "no session"),
        ("/sessions/nothing/diff", 404, "no session"),
        ("/sessions/%00", 404, "no session"),
        ("/turns/nothing", 404, "no turn"),
        ("/turns/nothing/raw", 404, "no turn"),
        ("/elsewhere", 404, "Nothing is at this address"),
        ("/?state=sunk", 400, "Choose from"),
        ("/?since=yesterday", 400, "is not a time"),
        ("/?cursor=x", 400, "is not a cursor"),
        ("/api/v1/sessions/nothing", 404, "no session"),
        ("/api/v1/findings/nothing", 404, "no finding"),
        ("/api/v1/sessions?until=soon", 400, "is not a time"),
        ("/api/v1/sessions?limit=0", 400, "limit"),
        ("/api/v1/sessions?persona=%00", 400, "persona"),
        ("/api/v1/findings?severity=dire", 400, "critical"),
    ],
)
def test_a_bad_address_gets_a_message(filled, path, status, words):
    response = filled.client.get(path)
    assert response.status_code == status
    assert response.headers["content-type"].startswith("application/json" if "/api/" in path else "text/html")
    assert words in response.text


def test_a_diff_with_a_turn_that_does_not_exist_gets_a_message(filled):
    response = filled.client.get(f"/sessions/{filled.items('sessions')[0]['id']}/diff?from=1&to=99")
    assert response.status_code in (400, 404)
    assert "99" in response.text


def test_the_openapi_document_types_its_answers(filled):
    spec = filled.client.get("/openapi.json").json()
    assert set(spec["components"]["schemas"]["SessionView"]["properties"]) == set(filled.items("sessions")[0])
    page = filled.client.get("/docs").text
    assert all(path in page for path in spec["paths"])


def test_acknowledging_leaves_a_finding_open_and_accepting_resolves_it(site):
    site.record(chat := incident())
    address = f"/api/v1/findings/{site.items('findings', kind='anchor_lost')[0]['id']}"
    seen = site.client.post(f"{address}/acknowledge").json()
    assert (seen["acknowledged"], seen["resolved"]) == (True, None)
    accepted = site.client.post(f"{address}/accept").json()
    assert accepted["accepted"] and accepted["resolved"]
    assert site.client.post(f"{address}/accept").json() == accepted
    site.record(chat.say())
    assert site.items("findings", open=True) == []
    assert site.items("sessions")[0]["state"] == "plain"


@pytest.mark.slow
def test_a_resolved_finding_cannot_be_accepted(site):
    site.record(incident().say(system=claude_code(WREN)))
    response = site.client.post(f"/api/v1/findings/{site.items('findings', kind='anchor_lost')[0]['id']}/accept")
    assert response.status_code == 400
    assert "already resolved" in response.json()["detail"]


@pytest.mark.slow
def test_naming_and_deleting_a_session(site):
    site.record(incident(OTTO, session="kept"), chat := incident())
    doomed, kept = site.items("sessions")
    address = f"/api/v1/sessions/{doomed['id']}"
    assert site.client.patch(address, json={"name": " 船坞 "}).json()["name"] == "船坞"
    assert site.client.patch(address, json={"name": "n" * 81}).status_code == 400
    assert site.client.patch(address, json={"name": None}).json()["name"] is None
    assert site.client.delete(address[:-2]).status_code == 404
    assert site.client.delete(address).status_code == 204
    assert site.items("sessions") == [kept]
    assert {found["session"] for found in site.items("findings")} == {kept["id"]}
    assert site.client.get(f"/turns/{chat.events[0].id}/raw").status_code == 404


@pytest.mark.slow
def test_the_forms_act_and_go_back_only_to_this_site(site):
    site.record(incident())
    [found] = site.items("findings", kind="anchor_lost")
    for back, location in {"/?state=lost": "/?state=lost", "//elsewhere.invalid": "/", "/\\a.invalid": "/"}.items():
        response = site.client.post(f"/findings/{found['id']}/acknowledge", data={"back": back})
        assert response.headers["location"] == location
    assert site.items("findings", kind="anchor_lost")[0]["acknowledged"]
    site.client.post(f"/sessions/{found['session']}/name", data={"name": "Boatyard"})
    assert site.items("sessions")[0]["name"] == "Boatyard"
    site.client.post(f"/sessions/{found['session']}/delete")
    assert site.items("sessions") == []


def test_the_download_masks_keys_unless_asked_not_to(site):
    site.record(chat := Chat(claude_code(WREN), headers={"x-api-key": "header-secret"}).say(f"Use {KEY} today."))
    address = f"/turns/{chat.events[0].id}/raw"
    masked, exact = site.client.get(address), site.client.get(address, params={"unmasked": 1})
    assert masked.headers["content-disposition"].startswith("attachment")
    assert "today" in masked.text and KEY not in masked.text
    assert "header-secret" not in masked.text + exact.text
    [entry] = json.loads(exact.text)["log"]["entries"]
    assert entry["request"]["postData"]["text"].encode() == chat.events[0].body


def test_the_download_masks_a_key_that_was_streamed_in_pieces(site):
    site.record(chat := Chat(claude_code(WREN)).say(reply=f"It is {KEY}."))
    [entry] = site.client.get(f"/turns/{chat.events[0].id}/raw").json()["log"]["entries"]
    text = "".join(re.findall(r'"text_delta","text":"([^"]*)"', entry["response"]["content"]["text"]))
    assert text.startswith("It is ") and KEY[20:32] not in text


@pytest.mark.slow
def test_shortening_a_text_does_not_uncover_part_of_a_key(site):
    """Each text is long enough to be cut, and is keys from end to end, so that the cuts fall inside one."""
    keys = f"{KEY} " * 400
    chat = incident(f"{WREN}\n{keys}", said=keys, reply=keys, model=f"{'m' * 25} {KEY}", headers={"x-note": keys})
    site.record(chat)
    for path in [*site.pages_of(chat), "/api/v1/sessions", "/api/v1/findings"]:
        assert re.findall(f".{{0,60}}{KEY[13:25]}", site.client.get(path).raise_for_status().text)[:2] == [], path


@pytest.mark.parametrize("path", ["/", "/docs", "/elsewhere", "/static/anchor.svg", "/api/v1/health"])
def test_the_policy_allows_no_inline_script(filled, path):
    policy = filled.client.get(path).headers["content-security-policy"]
    assert "script-src 'self';" in policy and "frame-ancestors 'none'" in policy
    assert "unsafe" not in policy


@pytest.mark.parametrize(
    ("host", "status"),
    [("localhost:1", 200), ("[::1]:1", 200), ("a.invalid", 403), ("127.0.0.1.a.invalid", 403), ("[", 403)],
)
def test_a_foreign_host_is_refused(filled, host, status):
    assert filled.client.get("/api/v1/sessions", headers={"host": host}).status_code == status


def test_the_public_address_is_not_foreign(tmp_path):
    with dashboard(tmp_path, public_url="https://watch.invalid") as site:
        assert site.client.get("/", headers={"host": "watch.invalid"}).status_code == 200
        assert site.client.get("/", headers={"host": "other.invalid"}).status_code == 403


@pytest.mark.parametrize(
    "headers",
    [
        {"sec-fetch-site": "cross-site"},
        {"sec-fetch-site": "same-site"},
        {"origin": "https://a.invalid"},
        {"origin": "http://127.0.0.1:1"},
        {"origin": "null"},
    ],
)
def test_a_cross_site_write_is_refused(filled, headers):
    before = filled.items("sessions")
    assert filled.client.delete(f"/api/v1/sessions/{before[0]['id']}", headers=headers).status_code == 403
    assert filled.client.post(f"/sessions/{before[0]['id']}/delete", headers=headers).status_code == 403
    assert filled.items("sessions") == before


def test_a_program_needs_the_token(visitor):
    for path in ("/api/v1/sessions", "/openapi.json", "/turns/nothing/raw"):
        assert visitor.get(path).status_code == 401
    assert visitor.get("/api/v1/sessions", headers={"authorization": "Bearer wrong"}).status_code == 401
    assert visitor.get("/api/v1/sessions", headers={"authorization": "Bearer sesame"}).status_code == 200
    assert visitor.get("/healthz").status_code == 200


def test_the_login_page_leads_back_to_the_address_asked_for(visitor):
    asked = visitor.get("/?state=lost&token=stale")
    assert asked.status_code == 401
    back = re.search(r'name="back" value="([^"]*)"', asked.text)[1]
    assert "That is not the token" in visitor.post("/login", data={"token": "错", "back": back}).text
    assert visitor.get("/").status_code == 401
    right = visitor.post("/login", data={"token": "sesame", "back": back})
    assert right.headers["location"] == "/?state=lost"
    assert "HttpOnly" in right.headers["set-cookie"] and "sesame" not in right.headers["set-cookie"]
    assert visitor.get("/").status_code == 200


def test_a_link_with_the_token_logs_in_and_drops_it(visitor):
    assert visitor.get("/?token=sesame&state=lost").headers["location"] == "/?state=lost"
    assert visitor.get("/").status_code == 200


@pytest.mark.slow
def test_the_api_and_the_command_take_the_start_of_a_sessions_id_alike(tmp_path):
    with dashboard(tmp_path) as site:
        site.record(incident(), incident(session="other"))
        start = site.items("sessions")[0]["id"][:6]
        listed = anchorwatch("findings", "--session", start, "--json", "--data-dir", tmp_path)
        assert len(json.loads(listed.stdout)) == 1
        assert site.items("findings", session=start) == json.loads(listed.stdout)
        assert site.client.get("/api/v1/findings?session=nobody").status_code == 404
