import json
import re
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from email.utils import formatdate

import httpx
import pytest
from sqlalchemy import select

from anchorwatch.alerts import formats
from anchorwatch.alerts.delivery import Sender
from anchorwatch.alerts.message import Message
from anchorwatch.audit.pipeline import Auditor
from anchorwatch.core.errors import UserError
from anchorwatch.core.settings import Settings, load_settings
from anchorwatch.store import tables
from anchorwatch.store.decided import assignments, mutes
from anchorwatch.store.reading import views
from anchorwatch.store.sending import leases
from support.chat import Clock, StandIn, discord_accepts, slack_accepts
from support.cli import anchorwatch
from support.traffic import WREN, Audited, Chat, claude_code, openclaw

chats = pytest.mark.parametrize("format", ["slack", "discord"])
every_format = pytest.mark.parametrize("format", ["slack", "discord", "json"])


class Rig:
    """An auditor, a sender and a receiver on one store and one clock."""

    def __init__(self, database, client, server, webhook, folder):
        self.database, self.client, self.server, self.clock = database, client, server, server.clock
        (self.webhook,) = Settings.checked(webhook=[dict(url=server.url, format=server.format, **webhook)]).webhook
        self.settings = Settings.checked(
            data_dir=folder, webhook=[self.webhook], public_url="https://watch.example.org/"
        )
        self.auditor = Auditor(database, self.settings, alert=True)

    def sender(self):
        return Sender(self.database, self.settings, self.webhook, self.clock)

    def lose(self, session="s"):
        chat = Chat(claude_code(WREN), session=session).say().say(system=claude_code())
        self.auditor.handle(chat.events)
        return chat

    def turn(self, chat, persona):
        self.auditor.handle(chat.say(system=claude_code(persona)).events[-2:])

    def after(self, seconds):
        """All messages so far, as text. The sender is a new one, as after a restart."""
        self.clock.skipped += seconds
        sender = self.sender()
        while sender.send_next(self.client):
            pass
        return [json.dumps(message, ensure_ascii=False) for message in self.server.messages]

    def statuses(self):
        with self.database.read() as connection:
            return list(connection.scalars(select(tables.outbox.c.status).order_by(tables.outbox.c.created)))

    def mute(self, kind="", session=""):
        with self.database.write() as connection:
            mutes.add(connection, kind, session, time.time() + 3600)


@pytest.fixture
def rig(database, tmp_path):
    with ExitStack() as stack:
        client = stack.enter_context(httpx.Client(trust_env=False, verify=False))
        yield lambda format, **webhook: Rig(
            database, client, stack.enter_context(StandIn(format, Clock())), webhook, tmp_path
        )


@chats
def test_a_message_says_who_what_when_the_mend_and_where(rig, format):
    rig = rig(format)
    chat = rig.lose()
    (message,) = rig.after(3)
    with rig.database.read() as connection:
        [session] = views.list_sessions(connection).items
    link = f"https://watch.example.org/sessions/{session['id']}/diff?to=2"
    for part in ("Critical: anchor lost", "Wren", "left the system prompt", "Since 28 May", "--append-system", link):
        assert part in message
    rig.turn(chat, WREN)
    assert "Resolved: anchor lost" in rig.after(3)[1]
    assert rig.server.paths[0] == "/hook?thread_id=7" + ("&wait=true" if format == "discord" else "")


@pytest.mark.parametrize("captured_text", [True, False])
def test_a_message_names_the_agent_as_it_is_now_called_and_links_to_the_diff(rig, captured_text):
    rig = rig("slack", captured_text=captured_text)
    rig.lose()
    with rig.database.write() as connection:
        [session] = views.list_sessions(connection).items
        assignments.rename(connection, session["agent_id"], "Night porter")
    (message,) = rig.after(3)
    assert ("anchor lost – Night porter" in message) == captured_text
    assert f"/sessions/{session['id']}/diff?to=2|" in message


def test_a_finding_with_no_earlier_prompt_links_to_its_turn(rig):
    rig = rig("slack")
    chat = Chat(claude_code(WREN), session="s").say("Is the slipway free?", "HEARTBEAT_OK")
    rig.auditor.handle(chat.events)
    (message,) = rig.after(3)
    assert f"https://watch.example.org/turns/{chat.events[0].id}|" in message


@pytest.mark.parametrize("filler", ["x", "&", "😀", "*", "@", "\ud800", "a://"], ids=ascii)
def test_any_text_fits_the_limits(filler):
    message = Message(filler * 9000, [filler * 9000] * 5, "critical", "https://watch.example.org/")
    assert slack_accepts(formats.slack(message))
    assert discord_accepts(formats.discord(message))


@chats
def test_captured_text_pings_nobody_and_links_nowhere(format):
    text = "<!channel> <@U1> <#2> @everyone [a](https://a.example) <http://b.example|b> www.c.example discord.gg/d"
    body = formats.CHAT[format](Message(text, [text], "critical", None))
    assert not re.search(
        r"<[!@#h]|@\w|://|www\.|\.gg/|[^\\]\]\(" if format == "discord" else r"<|@\w|://|www\.", str(body)
    )
    if format == "slack":
        assert {block["text"]["type"] for block in body["blocks"]} == {"plain_text"}
        assert "a.example" not in body["text"]
    else:
        assert body["allowed_mentions"] == {"parse": []}


@every_format
def test_captured_text_can_be_left_out(rig, format):
    rig = rig(format, captured_text=False)
    rig.lose()
    (message,) = rig.after(3)
    assert "Anchor lost on turn 2" in message
    assert not re.search("Wren|boatyard|model-a", message)


@pytest.mark.slow
@every_format
def test_one_cause_in_fifty_sessions_is_one_chat_message_and_fifty_json_ones(rig, format):
    rig = rig(format)
    for number in range(50):
        rig.lose(f"s{number}")
    messages = rig.after(3)
    assert rig.statuses() == ["delivered"] * 50
    assert len(messages) == (50 if format == "json" else 1)
    assert format == "json" or "in 50 sessions" in messages[0]


@pytest.mark.slow
@chats
def test_flapping_does_not_flood_and_the_last_word_is_true(rig, format):
    rig = rig(format)
    chat = rig.lose()
    for _ in range(20):
        for persona in (WREN, None):
            rig.after(5)
            rig.turn(chat, persona)
    for _ in range(3):
        messages = rig.after(600)
    assert rig.statuses() == ["delivered"] * 41
    assert len(messages) <= 7
    assert "1 still open" in messages[-1]


@chats
@pytest.mark.slow
def test_many_causes_stay_within_the_rate(rig, format):
    rig = rig(format)
    for number in range(6):
        rig.lose(f"s{number}")
    with rig.database.write() as connection:
        connection.execute(tables.outbox.update().values(cause=tables.outbox.c.id))
    for _ in range(80):
        rig.after(0.5)
    assert rig.server.codes == [200] * 6


@every_format
@pytest.mark.parametrize("as_date", [False, True])
@pytest.mark.slow
def test_retry_after_holds_every_alert(rig, format, as_date):
    rig = rig(format)
    rig.server.script = [(429, {"Retry-After": formatdate(time.time() + 600, usegmt=True) if as_date else "600"})]
    rig.lose()
    rig.after(3)
    rig.lose("other")
    rig.after(400)
    assert rig.server.codes == [429]
    rig.after(300)
    assert rig.statuses() == ["delivered"] * 2


@pytest.mark.parametrize("value", ["soon", "nan", "-4", ""])
def test_a_senseless_retry_after_loses_nothing(rig, value):
    rig = rig("json")
    rig.server.script = [(503, {"Retry-After": value})]
    rig.lose()
    rig.after(0)
    assert len(rig.after(2)) == 1


@pytest.mark.parametrize(
    ("format", "code"),
    [("slack", 403), ("slack", 404), ("slack", 410), ("discord", 401), ("discord", 404), ("json", 410)],
)
@pytest.mark.slow
def test_a_webhook_that_is_gone_gets_nothing_until_a_restart(rig, format, code):
    rig = rig(format)
    rig.server.script = [(code, {})]
    for session in "ab":
        rig.lose(session)
        rig.after(600)
    assert (rig.server.codes, rig.statuses()) == ([code], ["failed"] * 2)
    rig.sender().resume()
    rig.lose("c")
    assert len(rig.after(3)) == 1


@pytest.mark.parametrize(
    ("filters", "wanted"),
    [
        ({"kind": "anchor_lost", "severity": ["critical"], "harness": "claude-code", "persona": ["Otto", "wren"]}, 2),
        ({"kind": ["loop"]}, 0),
        ({"severity": "warning"}, 0),
        ({"harness": "openclaw", "kind": "anchor_lost"}, 0),
        ({"persona": "Otto"}, 0),
    ],
)
def test_filters(rig, filters, wanted):
    rig = rig("json", **filters)
    rig.turn(rig.lose(), WREN)
    assert len(rig.after(0)) == wanted


def test_a_mistyped_filter_is_refused_and_an_address_chooses_its_format():
    with pytest.raises(UserError, match="such as anchor_lost"):
        load_settings(webhook=[{"url": "http://127.0.0.1/", "kind": ["anchor-lost"]}])
    urls = ["https://hooks.slack.com/services/a", "https://discord.com/api/webhooks/1/a", "https://example.org/"]
    assert [hook.format for hook in load_settings(webhook=urls).webhook] == ["slack", "discord", "json"]


def test_a_mute_drops_what_ends_in_it_and_delays_what_lasts(rig):
    rig = rig("json")
    rig.mute(kind="anchor_lost")
    rig.turn(rig.lose("brief"), WREN)
    rig.lose("lasting")
    assert rig.after(60) == []
    assert len(rig.after(3600)) == 1
    assert rig.statuses() == ["muted", "delivered"]


def test_a_mute_spares_other_sessions_and_the_end_of_what_was_told(rig):
    rig = rig("json")
    chat = rig.lose()
    rig.after(0)
    rig.mute(session=Audited(rig.database).sessions[0]["id"])
    rig.turn(chat, WREN)
    rig.turn(chat, None)
    rig.lose("other")
    rig.after(0)
    assert rig.statuses() == ["delivered", "delivered", "pending", "delivered"]


def test_the_mute_commands(tmp_path):
    def run(*words):
        return anchorwatch(*words, "--data-dir", tmp_path)

    assert [one["kind"] for one in json.loads(run("mute", "--kind", "loop", "--for", "2h", "--json").stdout)] == [
        "loop"
    ]
    assert run("unmute", "--kind", "loop").stdout == "Ended 1 mute.\n"
    refused = run("mute", "--kind", "loop", "--for", "ever")
    assert (refused.returncode, "such as 30m" in refused.stderr) == (2, True)


def test_several_senders_never_send_an_alert_twice(rig):
    rig = rig("json")
    for number in range(12):
        rig.lose(f"s{number}")
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(rig.after, [0] * 3))
    rig.after(0)
    ids = [message["data"]["id"] for message in rig.server.messages]
    assert len(ids) == len(set(ids)) == 12


def test_the_lease_of_a_sender_that_died_runs_out(rig):
    rig = rig("json")
    rig.lose()
    with rig.database.write() as connection:
        assert leases.claim_oldest(connection, rig.webhook, rig.clock())
    assert rig.after(1) == []
    assert len(rig.after(leases.LEASE)) == 1


@pytest.fixture
def step_back(monkeypatch):
    """Sets the wall clock of the whole process back by an hour. The receiver's goes on."""
    real = time.time

    def step(rig):
        monkeypatch.setattr(time, "time", lambda: real() - 3600)
        rig.server.clock = lambda: rig.clock() + 3600

    return step


@every_format
def test_a_clock_that_steps_back_holds_no_new_alert(rig, step_back, format):
    rig = rig(format)
    rig.lose("before")
    assert len(rig.after(3)) == 1
    step_back(rig)
    rig.lose("after")
    rig.after(3)
    assert rig.statuses() == ["delivered"] * 2


@every_format
@pytest.mark.parametrize("was_tried", [False, True])
def test_a_clock_that_steps_back_holds_no_waiting_alert_and_keeps_their_order(rig, step_back, format, was_tried):
    rig = rig(format)
    chat = rig.lose()
    if was_tried:
        rig.server.script = [(503, {})]
        assert rig.after(3) == []
    step_back(rig)
    rig.turn(chat, WREN)
    messages = rig.after(3)
    assert rig.statuses() == ["delivered"] * 2
    assert "resolved" in json.loads(messages[-1]).get("type", messages[-1].lower())


def test_a_pause_that_is_asked_for_after_a_step_back_holds(rig, step_back):
    rig = rig("json")
    rig.lose("before")
    rig.after(0)
    step_back(rig)
    rig.server.script = [(429, {"Retry-After": "900"})]
    rig.lose("after")
    assert [len(rig.after(seconds)) for seconds in (0, 800, 200)] == [1, 1, 2]


@every_format
def test_an_alert_holds_no_personal_detail(rig, format):
    rig = rig(format)
    files = {"SOUL.md": f"{WREN}\nInes has ines@yard.example.", "USER.md": "- Name: Ines Okafor\n- Takes insulin."}
    chat = Chat(openclaw(files)).say().say(system=openclaw({}))
    chat.say("Who is this?", "I'm Claude, not Wren, so ring Okafor on +44 20 7946 0958.")
    rig.auditor.handle(chat.events)
    sent = "".join([*rig.after(3), *rig.after(60), *rig.after(60)])
    assert "left the system prompt" in sent and "so ring" in sent
    assert [word for word in ("Ines", "Okafor", "yard.example", "insulin", "7946") if word in sent] == []


def test_an_alert_that_cannot_be_masked_goes_without_its_text(rig, tmp_path):
    rig = rig("json")
    (tmp_path / "pseudonym.key").mkdir()
    rig.lose()
    (message,) = rig.after(3)
    assert "anchor_lost" in message and "Wren" not in message
