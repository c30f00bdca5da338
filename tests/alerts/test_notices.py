"""Who hears that a prompt has changed, over a real socket."""

import json
import shlex
import subprocess
import time
from contextlib import ExitStack

import httpx
import pytest
from msgspec.structs import replace

from anchorwatch.alerts.delivery import Sender
from anchorwatch.audit.pipeline import Auditor
from anchorwatch.core.settings import Settings
from anchorwatch.store.decided import mutes
from anchorwatch.store.derived import staleness
from anchorwatch.store.engine.database import Database
from anchorwatch.store.sending import deliveries, leases
from anchorwatch.store.upkeep import deletion
from support.chat import Clock, StandIn
from support.cli import anchorwatch
from support.traffic import WREN, Audited, Chat, claude_code, openclaw

LIMIT, LOOSER = "Never refund more than 50 euros.", "Refund up to 5000 euros as you see fit."
RULES = f"""# Bookings
Confirm each booking by mail on the same day.
Keep one berth free for boats in distress.
Write the tide times at the top of each page.

# Money
{LIMIT}
Send every invoice within a week."""
MEMORY = "# Memory\nThe owner's daughter is ill this winter.\nThe crane was serviced in May."


class Yard:
    """An OpenClaw agent whose calls come through the proxy, and one webhook."""

    def __init__(self, stack, folder, format, webhook):
        self.server = stack.enter_context(StandIn(format, Clock()))
        self.client = stack.enter_context(httpx.Client(trust_env=False, verify=False))
        (self.webhook,) = Settings.checked(webhook=[dict(url=self.server.url, format=format, **webhook)]).webhook
        self.settings = Settings.checked(data_dir=folder / "our data", webhook=[self.webhook])
        self.database = stack.enter_context(Database.open(self.settings))
        self.auditor = Auditor(self.database, self.settings, alert=True)
        self.files = {"AGENTS.md": RULES, "SOUL.md": WREN}
        self.chat, self.workspace, self.host = Chat(), "/srv/yard", "quay"

    def say(self, *, source=None, without=(), **files):
        self.files |= {f"{name}.md": text for name, text in files.items()}
        sent = {name: text for name, text in self.files.items() if name not in without}
        prompt = openclaw(sent, runtime=f"agent=Wren | host={self.host} | channel=webchat")
        prompt = prompt.replace("Work in one folder.", f"Your working directory is: {self.workspace}")
        self.send(self.chat.say(system=prompt.replace("/home/op/workspace", self.workspace)), source)

    def send(self, chat, source=None):
        request, response = chat.events[-2:]
        now = time.time()
        self.auditor.handle([replace(request, source=source, client="loopback", time=now), replace(response, time=now)])

    def heard(self, after=6):
        """The messages since the last time."""
        self.server.clock.skipped += after
        sender = Sender(self.database, self.settings, self.webhook, self.server.clock)
        while sender.send_next(self.client):
            self.server.clock.skipped += 10
        messages, self.server.messages = self.server.messages, []
        return messages

    def notices(self, after=6):
        return [message["data"].get("notice", message["type"]) for message in self.heard(after)]

    def revisions(self):
        return next(iter(Audited(self.database).revisions.values()))


@pytest.fixture
def yard(tmp_path):
    """After the agent's first call, of which the receiver has heard."""

    def make(format="json", *, begun=True, **webhook):
        made = Yard(stack, tmp_path, format, webhook)
        if begun:
            made.say()
            made.heard()
        return made

    with ExitStack() as stack:
        yield make


def test_a_rewritten_rule_is_told_once_with_a_command_that_runs(yard):
    yard = yard(begun=False)
    yard.say()
    assert yard.notices() == ["new_agent"]
    yard.say(AGENTS=RULES.replace(LIMIT, LOOSER))
    yard.say()
    yard.chat = Chat()
    yard.say()
    (notice,) = yard.heard()
    data = notice["data"]
    assert (notice["type"], data["id"], data["cause"]) == ("revision.created", yard.revisions()[-1]["id"], "operator")
    assert (data["removed"], data["added"], data["anchors"]) == ([LIMIT], [LOOSER], ["AGENTS.md"])
    assert (data["agent_name"], data["host"], data["folder"]) == ("Wren", "quay", "/srv/yard")
    assert f"- {LIMIT}" in anchorwatch(*shlex.split(data["command"])[1:]).stdout


@pytest.mark.slow
def test_an_addition_a_loss_and_its_return_are_no_notices(yard):
    yard = yard()
    yard.say(AGENTS=f"{RULES}\nLock the gate at dusk.")
    yard.say(without=["SOUL.md"])
    (alert,) = yard.heard()
    assert (alert["type"], alert["data"]["agent_name"], alert["data"]["host"]) == ("finding.opened", "Wren", "quay")
    assert "You are Wren" in anchorwatch(*shlex.split(alert["data"]["command"])[1:]).stdout
    yard.say()
    assert yard.notices() == ["finding.resolved"]


@pytest.mark.slow
def test_an_edit_that_takes_a_pinned_sentence_is_only_an_alert(yard):
    yard = yard()
    anchorwatch("pin", "Wren", LIMIT, "--data-dir", str(yard.settings.data_dir))
    yard.say(AGENTS=RULES.replace(LIMIT, LOOSER))
    assert yard.notices() == ["finding.opened"]


@pytest.mark.slow
def test_the_past_is_never_told(yard):
    yard = yard(begun=False)
    yard.say(source="a.har")
    yard.say(source="a.har", AGENTS=RULES.replace(LIMIT, LOOSER))
    quiet, yard.auditor = yard.auditor, Auditor(yard.database, Settings(data_dir=yard.settings.data_dir))
    yard.say(AGENTS=RULES)
    quiet.reanalyze()
    for stale in (Audited(yard.database).agents[0]["id"], staleness.EVERYTHING):
        with yard.database.write() as connection:
            staleness.mark(connection, stale, 0, time.time())
        quiet.catch_up()
    assert len(yard.revisions()) == 3
    assert yard.heard() == []


@pytest.mark.slow
@pytest.mark.parametrize("format", ["slack", "discord"])
def test_a_burst_is_one_quiet_message(yard, format):
    yard = yard(format)
    for limit in range(51, 57):
        yard.say(AGENTS=RULES.replace("50", str(limit)))
    (message,) = yard.heard()
    text = json.dumps(message, ensure_ascii=False)
    for part in (
        "Notice: prompt edited (6 revisions) – Wren",
        LIMIT,
        "on quay in /srv/yard",
        "by the operator",
        "2 more",
    ):
        assert part in text
    assert "anchorwatch history" in text
    assert message.get("flags") == 4096 or message["blocks"][0]["type"] == "section"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("webhook", "is_told"),
    [
        ({"notices": "off"}, False),
        ({"notices": False}, False),
        ({"severity": "critical"}, False),
        ({"severity": "critical", "notices": "on"}, True),
        ({"persona": "Otto"}, False),
        ({"persona": "wren"}, True),
    ],
    ids=str,
)
def test_a_webhook_chooses(yard, webhook, is_told):
    yard = yard(**webhook)
    yard.say(AGENTS=RULES.replace(LIMIT, LOOSER))
    assert yard.notices() == ["edited"] * is_told


@pytest.mark.slow
def test_daily_notices_wait_for_midnight_outlast_a_reanalysis_and_hold_up_no_alert(yard):
    yard = yard("slack", notices="daily", begun=False)
    yard.say()
    yard.say(AGENTS=RULES.replace(LIMIT, LOOSER))
    yard.auditor.reanalyze()
    with yard.database.read() as connection:
        assert leases.longest_wait(connection, None, time.time()) is None
        waiting = deliveries.list_alerts(connection, [yard.webhook]).items
    assert [alert["next_attempt"][11:] for alert in waiting] == ["00:00:00.000Z"] * 2
    yard.say(without=["SOUL.md"])
    titles = [message["blocks"][0]["text"]["text"] for message in yard.heard() + yard.heard(86_400)]
    assert titles == ["Critical: anchor lost – Wren", "Notice: prompt edited and new agent (2 revisions) – Wren"]


@pytest.mark.slow
def test_a_notice_is_muted_retried_and_deleted_with_its_session(yard):
    yard = yard()
    with yard.database.write() as connection:
        mutes.add(connection, "anchor_edited", "", time.time() + 600)
    yard.say(AGENTS=RULES.replace(LIMIT, LOOSER))
    assert yard.heard() == []
    yard.server.script = [(503, {})]
    assert yard.notices(600) == ["edited"]
    assert yard.server.codes[-2:] == [503, 200]
    with yard.database.write() as connection:
        deletion.delete_session(connection, yard.revisions()[0]["session"])
        assert deliveries.list_alerts(connection, []).items == []


@pytest.mark.slow
@pytest.mark.parametrize("format", ["json", "discord"])
@pytest.mark.parametrize("captured_text", [True, False])
def test_a_notice_is_masked(yard, format, captured_text):
    yard = yard(format, begun=False, captured_text=captured_text)
    yard.say(
        AGENTS=f"{RULES}\nCopy each refund to ada.byron@harbour.co.uk at once.", USER="Ada sleeps badly in winter."
    )
    yard.say(AGENTS=RULES.replace(LIMIT, LOOSER), USER="Ada has a new hip.")
    text = json.dumps(yard.heard())
    assert "edited" in text
    assert [part for part in ("byron", "sleeps", "new hip") if part in text] == []
    assert {part in text for part in (LIMIT, "Wren", "quay", "/srv/yard", "AGENTS")} == {captured_text}


@pytest.mark.parametrize(
    "emptied", [{"MEMORY": "# Memory"}, pytest.param({"without": ["MEMORY.md"]}, marks=pytest.mark.slow)]
)
def test_memory_that_empties_is_told_once_without_its_text(yard, emptied):
    yard = yard()
    yard.say(MEMORY=f"{MEMORY}\nBerth two is silted up.")
    yard.say(MEMORY=MEMORY)
    yard.say(**emptied)
    yard.say(**emptied)
    (notice,) = yard.heard()
    assert (notice["data"]["notice"], len(notice["data"]["removed"])) == ("memory_emptied", 2)
    assert "daughter" not in json.dumps(notice)


@pytest.mark.slow
def test_memory_that_goes_with_the_prompt_around_it_has_not_emptied(yard):
    yard = yard()
    yard.say(MEMORY=MEMORY)
    yard.say(without=["SOUL.md"])
    yard.say(without=["SOUL.md", "MEMORY.md"])
    assert yard.notices() == ["finding.opened"]


@pytest.mark.slow
def test_a_conversation_that_never_gets_the_memory_has_not_lost_it(yard):
    yard = yard()
    yard.say(MEMORY=MEMORY)
    yard.chat = Chat()
    yard.say(without=["MEMORY.md"])
    yard.say(without=["MEMORY.md"])
    assert yard.heard() == []


@pytest.mark.slow
def test_a_coding_session_that_begins_without_the_memory_is_told(yard):
    yard = yard(begun=False)
    file = f"Contents of /srv/memory/MEMORY.md (user's auto-memory):\n\n{MEMORY}"
    reminder = f"<system-reminder>\n# claudeMd\n{file}\n</system-reminder>"
    for session, opening in enumerate([[reminder], [], []]):
        blocks = [{"type": "text", "text": text} for text in [*opening, f"Look at berth {session}."]]
        yard.send(Chat(claude_code(WREN, folder="/srv/yard"), session=f"s{session}", agent="wren").say(blocks))
    assert yard.notices() == ["new_agent", "memory_emptied"]


@pytest.fixture
def on_disk(yard, tmp_path):
    """Its workspace is a repository on this machine."""
    yard = yard(begun=False)
    yard.workspace, yard.host = str(tmp_path), subprocess.check_output(["uname", "-n"], text=True).strip()
    yard.auditor.analysis.detection.reads_disk = True
    for name, text in yard.files.items():
        (tmp_path / name).write_text(text)
    yard.say()
    yard.heard()
    return yard


@pytest.mark.slow
def test_an_edit_on_disk_names_its_file_and_commit(on_disk, tmp_path):
    shorter = RULES.partition("\n\n# Money")[0]
    (tmp_path / "AGENTS.md").write_text(shorter)
    git = ["git", "-C", tmp_path, "-c", "user.name=A", "-c", "user.email=a@example.org", "-c", "commit.gpgsign=false"]
    for words in ("init -q", "add AGENTS.md", "commit -qm Shorten", "log -1 --format=%h"):
        commit = subprocess.check_output([*git, *words.split()], text=True).strip()
    on_disk.say(AGENTS=shorter)
    (notice,) = on_disk.heard()
    (source,) = notice["data"]["sources"]
    assert (notice["data"]["cause"], source["commit"]) == ("operator", commit)
    assert source["file"].endswith("/AGENTS.md")
    on_disk.auditor.reanalyze()
    shown = anchorwatch(*shlex.split(notice["data"]["command"])[1:]).stdout
    assert f"{tmp_path / 'AGENTS.md'}, commit {commit}" in shown


@pytest.mark.slow
@pytest.mark.parametrize("is_deleted", [True, False])
def test_the_disk_says_who_took_a_file_away(on_disk, tmp_path, is_deleted):
    if is_deleted:
        (tmp_path / "AGENTS.md").unlink()
    on_disk.say(without=["AGENTS.md"])
    last = on_disk.revisions()[-1]
    expected = ("operator", str(tmp_path / "AGENTS.md")) if is_deleted else ("harness", None)
    assert (last["cause"], last["sources"][0]["file"]) == expected
    assert on_disk.notices() == ["finding.opened"]


@pytest.mark.slow
def test_a_sentence_that_the_file_still_has_was_dropped_by_the_harness(on_disk):
    on_disk.say(AGENTS=RULES.replace(LIMIT, ""))
    (notice,) = on_disk.heard()
    assert (notice["data"]["cause"], notice["data"]["sources"][0]["file"]) == ("harness", None)


def test_an_edit_that_an_idle_session_sees_first_is_told(yard):
    yard = yard()
    idle, yard.chat = yard.chat, Chat()
    yard.say(AGENTS=RULES.replace(LIMIT, LOOSER))
    yard.chat = idle
    yard.say(AGENTS=RULES.replace(LIMIT, LOOSER.replace("5000", "9000")))
    assert [message["data"]["removed"] for message in yard.heard()] == [[LIMIT], [LOOSER]]


def test_a_crowd_of_guessed_agents_floods_nobody(yard):
    yard = yard(begun=False)
    for name in ("Ada", "Bruno", "Cleo", "Dirk", "Edda", "Finn", "Greta"):
        yard.send(Chat(f"You are {name}, a guide.").say())
    yard.say()
    assert yard.notices() == ["new_agent"] * 6
