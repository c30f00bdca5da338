"""Real Apprise against stand-ins on loopback. Where a service's host is fixed, Apprise is pointed at the stand-in."""

import email
import email.policy
import json
import socket
import socketserver
import subprocess
import sys
import threading
import time

import httpx
import pytest
import requests
from apprise.plugins import pagerduty, telegram

from anchorwatch.alerts import services
from anchorwatch.alerts.delivery import Sender
from anchorwatch.alerts.message import Message
from anchorwatch.audit.pipeline import Auditor
from anchorwatch.core.errors import UserError
from anchorwatch.core.network import apprise_client, apprise_process
from anchorwatch.core.network.client import child_environment
from anchorwatch.core.settings import Settings, load_settings
from anchorwatch.demo.receiver import Receiver
from support.chat import Clock
from support.cli import anchorwatch
from support.serving import ANY_PORTS, spawn
from support.traffic import WREN, Chat, claude_code

pytestmark = pytest.mark.filterwarnings("ignore:.imghdr. is deprecated")  # Apprise imports it.

TELEGRAM = "tgram://123456789:sesame_sesame/42"
PAGERDUTY = "pagerduty://sesame@sesame"
MARKUP = "<b>x</b> <at>Ann</at> @all [go](https://evil.example) *y* evil.example /stop\r\nBcc: eve@example.org"
MESSAGE = Message(f"Critical: {MARKUP}", [MARKUP, "See 'anchorwatch findings'"], "critical", "https://w.example/t/1")


@pytest.fixture
def receiver(monkeypatch):
    monkeypatch.setenv("no_proxy", "*")
    with Receiver() as receiver:
        yield receiver


@pytest.fixture
def in_process(monkeypatch, receiver):
    monkeypatch.setattr(telegram.NotifyTelegram, "notify_url", f"{receiver.url}/bot")
    monkeypatch.setitem(pagerduty.PAGERDUTY_API_LOOKUP, pagerduty.NotifyPagerDuty.default_region, receiver.url)
    monkeypatch.setattr(apprise_client, "ask", lambda request, _: apprise_process.answer(request))


def ntfy(port):
    return f"ntfy://ann:sesame@127.0.0.1:{port}/sesame?mode=private"


def send(url, message=MESSAGE):
    return services.send(url, message, "cause", 0, 0)


def assert_inert(text):
    assert [live for live in ("<b>x", "<at>", "@all", "://evil", "\nBcc") if live in text] == []


def test_telegram_gets_no_markup(receiver, in_process):
    assert send(TELEGRAM).status == "delivered"
    [sent] = [delivery.json for delivery in receiver.deliveries]
    assert_inert(sent["text"])
    assert "evil.example" not in sent["text"] and " /stop" not in sent["text"]
    assert sent["parse_mode"] == "HTML" and "<" not in sent["text"]
    assert sent["text"].startswith("Critical: &lt;") and sent["text"].endswith(MESSAGE.link)


def test_teams_gets_no_markup_and_no_mention(receiver, in_process, monkeypatch):
    post = requests.post
    monkeypatch.setattr(requests, "post", lambda _, **options: post(receiver.url, **options))  # It insists on TLS.
    assert send(f"workflows://127.0.0.1:{receiver.port}/flow/sesame").status == "delivered"
    card = receiver.deliveries[0].json["attachments"][0]["content"]
    [block] = card["body"]
    assert_inert(block["text"])
    assert block["text"].count(r"\[go\]") == block["text"].count(r"\*y\*") == 2
    assert "entities" not in card["msteams"]


def test_mail_is_plain_and_gets_no_header_from_captured_text(in_process):
    mails = []

    class Smtp(socketserver.StreamRequestHandler):
        def handle(self):
            self.wfile.write(b"220 ready\r\n")
            for line in self.rfile:
                if line.upper().startswith(b"DATA"):
                    self.wfile.write(b"354 go on\r\n")
                    mails.append(b"".join(iter(self.rfile.readline, b".\r\n")))
                self.wfile.write(b"250 ok\r\n")

    with socketserver.TCPServer(("127.0.0.1", 0), Smtp) as server:
        threading.Thread(target=server.handle_request, daemon=True).start()
        answer = send(f"mailto://127.0.0.1:{server.server_address[1]}?from=watch@example.org&to=ann@example.org")
    assert answer.status == "delivered"
    [mail] = [email.message_from_bytes(raw, policy=email.policy.default) for raw in mails]
    assert (mail.get_content_type(), mail["To"], mail["Bcc"]) == ("text/plain", "ann@example.org", None)
    assert " evil.example /stop " in mail.get_content()
    assert mail["Subject"].startswith("Critical: ")
    assert_inert(mail["Subject"] + mail.get_content())


def test_a_long_message_is_cut_with_a_sign_and_keeps_its_end(receiver, in_process):
    send(PAGERDUTY, Message("Critical", ["long " * 400, "more " * 400, "See 'this'"], "critical", MESSAGE.link))
    summary = receiver.deliveries[0].json["payload"]["summary"]
    assert len(summary) <= 1024 and summary.count("…") == 2
    assert summary.endswith(f"See 'this'\n\n{MESSAGE.link}")


def test_a_page_is_retried_and_resolves_with_the_last_finding_of_its_cause(receiver, in_process, database, tmp_path):
    settings, clock = Settings.checked(data_dir=tmp_path, webhook=[PAGERDUTY]), Clock()
    auditor, sender = Auditor(database, settings, alert=True), Sender(database, settings, settings.webhook[0], clock)
    chats = [Chat(claude_code(WREN), session=name).say().say(system=claude_code()) for name in "ab"]

    def after(events):
        auditor.handle(events)
        clock.skipped += 3600
        with httpx.Client(trust_env=False, verify=False) as client:
            assert sender.send_next(client)
        return receiver.deliveries[-1].json["event_action"], receiver.deliveries[-1].status

    receiver.status = lambda attempt: 202 if attempt else 500
    assert after([event for chat in chats for event in chat.events]) == ("trigger", 500)
    assert after([]) == ("trigger", 202)
    assert after(chats[0].say(system=claude_code(WREN)).events[-2:]) == ("trigger", 202)
    assert after(chats[1].say(system=claude_code(WREN)).events[-2:]) == ("resolve", 202)
    assert len({delivery.json["dedup_key"] for delivery in receiver.deliveries}) == 1
    log = anchorwatch("alerts", "log", "--webhook", PAGERDUTY, "--data-dir", database.file.parent).stdout
    assert "to pagerduty #" in log and "answered 500" in log and "sesame" not in log


def test_a_pager_gets_notices_only_when_asked():
    assert [Settings.checked(webhook=[url]).webhook[0].notices for url in (PAGERDUTY, TELEGRAM)] == ["off", "on"]
    assert Settings.checked(webhook=[{"url": PAGERDUTY, "notices": "on"}]).webhook[0].notices == "on"


@pytest.mark.parametrize(
    "table",
    [
        "sesame",
        "https://host:sesame/",
        {"url": TELEGRAM, "format": "json"},
        {"url": TELEGRAM, "secret": "whsec_c2VzYW1l"},
    ],
)
def test_a_table_that_cannot_work_is_refused_without_its_secret(table):
    with pytest.raises(UserError, match="webhook") as refusal:
        load_settings(webhook=[table])
    assert "sesame" not in str(refusal.value)


@pytest.mark.parametrize(("proxy", "is_used"), [("http://127.0.0.1:8788", False), ("http://127.0.0.1:3128", True)])
def test_a_proxy_is_used_unless_it_is_ours(monkeypatch, proxy, is_used):
    monkeypatch.setattr("os.environ", {"https_proxy": proxy})
    monkeypatch.setattr("os.environ", child_environment(8788))
    assert bool(requests.utils.get_environ_proxies("https://chat.example.org")) == is_used
    assert not requests.utils.get_environ_proxies("https://127.0.0.1")


@pytest.mark.slow
@pytest.mark.parametrize("status", [200, 403])
def test_the_test_command_reaches_ntfy_and_shows_no_secret(receiver, status):
    receiver.status = status
    done = spawn("alerts", "test", "--json", "--webhook", ntfy(receiver.port))
    [result] = json.loads(done.stdout)
    assert result["answer"] == {200: "taken by ntfy", 403: "ntfy answered 403"}[status]
    assert done.returncode == (status != 200) and "sesame" not in done.stdout + done.stderr
    [delivery] = receiver.deliveries
    assert delivery.json["title"].startswith("Warning: test") and "x-markdown" not in delivery.headers


@pytest.mark.slow
@pytest.mark.parametrize("url", ["tgram://sesame", "telegrm://sesame/42"])
@pytest.mark.parametrize("command", [["serve"], ["run", "true"]])
def test_a_bad_url_stops_the_start(tmp_path, command, url):
    done = spawn(command[0], "--data-dir", tmp_path, *ANY_PORTS, "--webhook", url, *command[1:])
    assert done.returncode == 2 and "webhook[1].url" in done.stderr and "sesame" not in done.stderr


@pytest.mark.slow
def test_a_service_that_hangs_is_cut_off(monkeypatch):
    monkeypatch.setattr(apprise_client, "LONGEST_CALL", 3)
    with socket.create_server(("127.0.0.1", 0)) as silent:
        began = time.monotonic()
        answer = send(ntfy(silent.getsockname()[1]))
    assert (answer.status, answer.text) == ("pending", "no answer in 3 seconds")
    assert time.monotonic() - began < 14


@pytest.mark.slow
def test_the_sender_does_not_load_apprise():
    code = "import sys, anchorwatch.alerts.delivery; sys.exit('apprise' in sys.modules)"
    assert subprocess.run([sys.executable, "-P", "-c", code]).returncode == 0
