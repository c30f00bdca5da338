"""Trying a webhook, the delivery log and redelivery, against a real receiver."""

import json
import threading
import time
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from sqlalchemy import func, select
from standardwebhooks.webhooks import Webhook as Verifier

from anchorwatch.alerts.by_hand import send_due, send_sample
from anchorwatch.audit.pipeline import Auditor
from anchorwatch.core.settings import Settings
from anchorwatch.store import tables
from anchorwatch.store.decided import mutes
from anchorwatch.store.sending import deliveries, outbox
from support.browser import dashboard, incident
from support.cli import anchorwatch
from support.traffic import WREN, as_har, claude_code

HIDDEN = "path-that-is-secret"
SECRET = "whsec_c2lnbmluZyBrZXkgZm9yIHRlc3Rz"


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        self.server.got.append((dict(self.headers), self.rfile.read(int(self.headers["content-length"]))))
        self.send_response(self.server.status)
        self.end_headers()

    def log_message(self, *_):
        pass


@pytest.fixture
def receiver():
    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.got, server.status, server.url = [], 200, f"http://127.0.0.1:{server.server_port}/{HIDDEN}"
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def failed(database, receiver, tmp_path):
    """Settings whose store has one alert, which the receiver has refused once."""
    settings = Settings.checked(data_dir=tmp_path / "data", webhook=[receiver.url])
    Auditor(database, settings, alert=True).handle(incident().events)
    receiver.status = 503
    send_due(database, settings, settings.webhook[0])
    receiver.status = 200
    return settings


def test_a_sample_is_signed_and_passes_the_filters(receiver, tmp_path):
    config = tmp_path / "config.toml"
    config.write_text(f'[[webhook]]\nurl = "{receiver.url}"\nsecret = "{SECRET}"\nkind = ["loop"]')
    result = anchorwatch("alerts", "test", "--config", config)
    [(headers, body)] = receiver.got
    assert Verifier(SECRET).verify(body, headers)["data"]["kind"] == "test"
    assert result.returncode == 0 and ": delivered (HTTP 200)" in result.stdout


def test_a_refused_sample_exits_1_and_shows_no_url(receiver):
    receiver.status = 500
    result = anchorwatch("alerts", "test", "--webhook", receiver.url, "--json")
    assert [(each["delivered"], each["answer"]) for each in json.loads(result.stdout)] == [(False, "HTTP 500")]
    assert result.returncode == 1 and HIDDEN not in result.stdout + result.stderr


@pytest.mark.parametrize(
    ("args", "message"),
    [
        (["alerts", "test"], "no webhook is set"),
        (["alerts", "redeliver"], "either"),
        (["alerts", "redeliver", "%"], "there is no alert"),
        (["alerts", "redeliver", "--failing"], "not in the settings"),
    ],
)
def test_bad_input_gets_one_line(failed, args, message):
    result = anchorwatch(*args, env={"ANCHORWATCH_DATA_DIR": str(failed.data_dir)})
    assert result.returncode == 2 and message in result.stderr and result.stderr.count("\n") == 1


def test_the_log_shows_each_answer_and_redelivery_keeps_the_id(failed, receiver):
    flags = "--data-dir", failed.data_dir, "--webhook", receiver.url
    [alert] = json.loads(anchorwatch("alerts", "log", "--failing", "--json", *flags).stdout)
    assert (alert["status"], alert["kind"]) == ("pending", "anchor_lost")
    assert "Nothing is left" in anchorwatch("alerts", "redeliver", alert["id"][:10], *flags).stdout
    assert [headers["webhook-id"] for headers, _ in receiver.got] == [alert["id"]] * 2
    head, first, second = anchorwatch("alerts", "log", *flags).stdout.splitlines()
    assert head.startswith(f"delivered {alert['id']}") and HIDDEN not in head
    assert first.endswith("HTTP 503") and second.endswith("HTTP 200")


@pytest.mark.both_databases
def test_asking_twice_for_what_was_seen_once_redelivers_once(database, receiver, tmp_path):
    settings = Settings.checked(data_dir=tmp_path, webhook=[receiver.url])
    Auditor(database, settings, alert=True).handle(incident().events)
    send_due(database, settings, settings.webhook[0])
    for seen, state, requests in [(1, "queued", 2), (1, "delivered", 2), (2, "queued", 3)]:
        with database.write() as connection:
            deliveries.redeliver(connection, settings.webhook, deliveries.ALL, attempts_seen=seen)
            assert deliveries.count_by_state(connection) == {state: 1}
        send_due(database, settings, settings.webhook[0])
        assert len(receiver.got) == requests


def test_the_log_says_what_a_mute_does_to_an_alert(database, receiver, tmp_path):
    auditor, chat = Auditor(database, Settings.checked(webhook=[receiver.url]), alert=True), incident()
    with database.write() as connection:
        mutes.add(connection, "", "", time.time() + 3600)
    auditor.handle(chat.events)
    assert "muted: it is sent when" in anchorwatch("alerts", "log", "--data-dir", tmp_path / "data").stdout
    auditor.handle(chat.say(system=claude_code(WREN)).events)
    assert "dropped: the finding ended" in anchorwatch("alerts", "log", "--data-dir", tmp_path / "data").stdout


def test_the_dashboard_leads_from_a_failure_to_its_redelivery(failed, database, receiver):
    with dashboard(failed.data_dir, webhook=[receiver.url]) as site:
        assert 'href="/alerts?failing=true"' in site.client.get("/").text
        [alert] = site.items("alerts", failing=True)
        page, form = site.client.get("/alerts?failing=true").text, f"/alerts/{alert['id']}/redeliver"
        assert "HTTP 503" in page and form in page and HIDDEN not in page + json.dumps(alert)
        assert site.client.post(form, headers={"sec-fetch-site": "cross-site"}).status_code == 403
        assert site.client.post(form).headers["location"] == "/alerts"
        send_due(database, failed, failed.webhook[0])
        after = site.client.get(f"/api/v1/alerts/{alert['id']}").json()
        assert [attempt["answer"] for attempt in after["attempts"]] == ["HTTP 503", "HTTP 200"]
        assert site.items("alerts", failing=True) == []
        assert site.client.post("/api/v1/alerts/msg_0x/redeliver").status_code == 404
        site.client.delete(f"/api/v1/sessions/{alert['session']}").raise_for_status()
    with database.read() as connection:
        assert connection.scalar(select(func.count()).select_from(tables.attempts)) == 0


@pytest.mark.slow
@pytest.mark.parametrize("format", ["json", "slack", "discord"])
def test_redelivery_gives_a_webhook_that_was_gone_another_chance(database, receiver, format, tmp_path):
    settings = Settings.checked(data_dir=tmp_path, webhook=[{"url": receiver.url, "format": format}])
    [webhook], receiver.status = settings.webhook, 410
    Auditor(database, settings, alert=True).handle(incident().events)
    send_due(database, settings, webhook)
    receiver.status = 200
    with database.write() as connection:
        assert deliveries.redeliver(connection, [webhook], deliveries.FAILING) == 1
    send_due(database, settings, webhook)
    assert send_sample(settings, webhook).status == "delivered"
    assert [b"Wren" in body for _, body in receiver.got] == [True, True, False]


def test_a_long_outage_shows_its_last_attempts(failed, database):
    with database.write() as connection:
        [alert] = deliveries.list_alerts(connection, []).items
        for code in range(500, 530):
            outbox.record_attempt(connection, alert["id"], "pending", f"HTTP {code}", 0)
        alert = deliveries.get_alert(connection, [], alert["id"])
    assert (alert["attempt_count"], len(alert["attempts"]), alert["attempts"][-1]["answer"]) == (31, 20, "HTTP 529")


@pytest.mark.parametrize("url", ["https://hush.m.example.org/", "https://me:hush@example.org/hush?key=hush"])
def test_a_masked_name_keeps_only_the_domain(url):
    name = deliveries.masked_name(Settings.checked(webhook=[url]).webhook[0])
    assert name.startswith("example.org #") and "hush" not in name


@pytest.mark.parametrize(("flags", "expected"), [([], []), (["--alert"], ["anchor_lost"])])
def test_import_alerts_only_when_asked(receiver, tmp_path, flags, expected):
    (capture := tmp_path / "capture.har").write_text(json.dumps(as_har(incident().events)))
    env = {"ANCHORWATCH_WEBHOOK": receiver.url}
    assert anchorwatch("import", capture, "--data-dir", tmp_path / "data", *flags, env=env).returncode == 0
    assert [json.loads(body)["data"]["kind"] for _, body in receiver.got] == expected
