"""Many nodes on one PostgreSQL."""

import json
import plistlib
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import httpx
import pytest
from prometheus_client.parser import text_string_to_metric_families

from anchorwatch.audit.pipeline import Auditor
from anchorwatch.core.settings import Settings
from anchorwatch.demo.model.server import ScriptedModel
from anchorwatch.demo.receiver import Receiver
from anchorwatch.store.engine.database import Database
from anchorwatch.store.evidence import exchanges
from support.cli import anchorwatch
from support.postgres import running_postgres
from support.serving import eventually, serving
from support.traffic import WREN, Audited, Chat, claude_code

pytestmark = pytest.mark.both_databases


def incident(session="s", turns=6):
    chat = Chat(claude_code(WREN), session=session).say().say().say(system=claude_code())
    for _ in range(turns - 3):
        chat.say()
    return chat


def send(node, model, request):
    with node.client() as client:
        client.post(f"{model.url}/v1/messages", content=request.body, headers=request.headers).raise_for_status()


def test_one_session_through_two_proxies_is_one_finding_and_one_webhook(tmp_path, postgres):
    with ScriptedModel() as model, Receiver() as receiver, ExitStack() as stack, ThreadPoolExecutor() as pool:
        flags = "--audit-host", model.host, "--upstream-ca", model.ca_file, "--webhook", receiver.url
        flags += "--database", postgres.new_database()
        # All at the same moment, on a database with no tables yet.
        roles = {"east": "proxy", "west": "proxy", "office": "dashboard"}
        starting = [serving(tmp_path / name, *flags, "--node", name, "--only", role) for name, role in roles.items()]
        east, west, office = pool.map(stack.enter_context, starting)
        for number, request in enumerate(incident().events[::2]):
            send((east, west)[number % 2], model, request)
        office.wait_until_idle(6)
        receiver.wait_for(1)
        (session,), (finding,) = office.sessions(), office.findings()
        nodes = eventually(lambda: len(found := office.get("/api/v1/nodes").json()) == 2 and found)
        assert "east" in office.get(f"/turns/{finding['exchange']}").text
        assert "west" in office.get("/").text
        assert (east.pid_of("dashboard"), office.pid_of("proxy")) == (None, None)
    assert (session["turns"], finding["kind"], finding["turn"]) == (6, "anchor_lost", 3)
    assert [delivery.json["data"]["id"] for delivery in receiver.deliveries] == [finding["id"]]
    assert [(node["name"], node["silent"]) for node in nodes] == [("east", False), ("west", False)]


def test_fifty_losses_across_two_nodes_give_fifty_alerts(tmp_path, postgres):
    with ScriptedModel() as model, Receiver() as receiver, ExitStack() as stack:
        flags = "--audit-host", model.host, "--upstream-ca", model.ca_file, "--webhook", receiver.url
        flags += "--database", postgres.new_database()
        east, west = (
            stack.enter_context(serving(tmp_path / name, *flags, "--node", name)) for name in ("east", "west")
        )
        clients = [stack.enter_context(node.client()) for node in (east, west, east)]
        for number in range(50):
            chat = Chat(claude_code(WREN, folder=f"/yard{number % 5}"), session=f"s{number}")
            chat.say(None, "Hello.").say(None, "Hello.", system=claude_code()).say(None, "Hello.")
            for client, request in zip(clients, chat.events[::2], strict=True):
                client.post(
                    f"{model.url}/v1/messages", content=request.body, headers=request.headers
                ).raise_for_status()
        for node in (east, west):
            node.wait_until_idle(150, timeout=300)  # Each call that is overtaken has its agent judged again.
        receiver.wait_for(50)
        eventually(lambda: not east.health()["oldest_alert_seconds"], "every alert to have left")
        losses = east.get("/api/v1/findings?limit=500").json()["items"]
    told = {(delivery.json["type"], delivery.json["data"]["id"]) for delivery in receiver.deliveries}
    assert (len(losses), len(receiver.deliveries)) == (50, 50)
    assert told == {("finding.opened", loss["id"]) for loss in losses}


@pytest.mark.external
def test_stopping_postgresql_under_load_loses_nothing(tmp_path):
    chats = [incident(f"s{number}", turns=12).events[::2] for number in range(4)]
    with running_postgres() as server, ScriptedModel() as model, Receiver() as receiver, ThreadPoolExecutor() as pool:
        flags = "--audit-host", model.host, "--upstream-ca", model.ca_file, "--webhook", receiver.url
        with serving(tmp_path, *flags, "--database", server.new_database()) as node:
            load = [
                pool.submit(lambda chat=chat: [send(node, model, request) for request in chat[:8]]) for chat in chats
            ]
            eventually(lambda: node.health()["recorded"])
            server.stop()
            assert all(len(sent.result()) == 8 for sent in load)
            for request in (request for chat in chats for request in chat[8:]):
                send(node, model, request)
            assert (node.get("/readyz").status_code, node.get("/healthz").status_code) == (503, 200)
            assert "anchorwatch_store_up 0.0" in node.get("/metrics").text
            server.start()
            health = node.wait_until_idle(48)
            eventually(lambda: len({delivery.headers["webhook-id"] for delivery in receiver.deliveries}) == 4)
            assert (health["recorded"], health["dropped"], health["unparsed"]) == (48, 0, 0)
            assert [session["turns"] for session in node.sessions()] == [12] * 4
            assert [finding["kind"] for finding in node.findings()] == ["anchor_lost"] * 4


def test_text_that_a_text_column_cannot_hold_is_stored(database):
    odd = "a NUL \0 and half a pair \ud83d"
    chat = Chat(f"{WREN}\n## {odd}\n{odd}", model=odd).say(odd, odd).say(system=None)
    Auditor(database, Settings()).handle(chat.events)
    found = Audited(database)
    assert (found.alerts, found.counts["unparsed"]) == ([("anchor_lost", 2)], 0)
    with database.read() as connection:
        assert exchanges.load(connection, chat.events[0].id)[0].body == chat.events[0].body


def test_a_sqlite_store_moves_whole(tmp_path, postgres):
    chat, url = incident(), postgres.new_database()
    with Database.open(Settings(data_dir=tmp_path)) as source:
        Auditor(source, Settings()).handle(chat.events)
        before = Audited(source)
    assert "6 exchanges" in anchorwatch("move", "--data-dir", tmp_path, "--to", url).stdout
    again = anchorwatch("move", "--data-dir", tmp_path, "--to", url)
    assert (again.returncode, "already holds data" in again.stderr) == (2, True)
    with Database.open(Settings.checked(database=url)) as target:
        assert vars(Audited(target)) == vars(before)
        Auditor(target, Settings()).handle(chat.say(system=claude_code(WREN)).events)
        assert Audited(target).kinds == ["anchor_lost", "anchor_restored"]


def test_the_options_in_a_url_are_kept(postgres):
    url = f"{postgres.new_database()}?options=-c%20lock_timeout%3D7s"
    with Database.open(Settings.checked(database=url)) as database, database.write() as connection:
        assert connection.exec_driver_sql("SHOW lock_timeout").scalar() == "7s"
        assert connection.exec_driver_sql("SHOW idle_in_transaction_session_timeout").scalar() == "150s"


def test_a_database_password_is_never_shown(tmp_path):
    done = anchorwatch("sessions", "--database", "postgresql://me:hush@127.0.0.1:1/store")
    assert (done.returncode, done.stderr.count("\n"), "hush" in done.stderr) == (2, 1, False)


def test_metrics_hold_no_captured_text(tmp_path):
    with Database.open(Settings(data_dir=tmp_path)) as database:
        Auditor(database, Settings()).handle(incident().events)
    with serving(tmp_path, "--only", "dashboard") as node:
        text = node.get("/metrics").text
        assert node.get("/readyz").status_code == httpx.codes.OK
    samples = {
        (s.name, *s.labels.values()): s.value for family in text_string_to_metric_families(text) for s in family.samples
    }
    assert samples["anchorwatch_calls", "recorded"] == 6
    assert (
        samples["anchorwatch_sessions", "lost"] == samples["anchorwatch_open_findings", "anchor_lost", "critical"] == 1
    )
    assert "Wren" not in text


@pytest.mark.parametrize("manager", ["systemd", "launchd"])
def test_a_user_service_is_installed(tmp_path, manager):
    home = {"HOME": str(tmp_path), "XDG_CONFIG_HOME": str(tmp_path / ".config")}
    done = anchorwatch("service", "--manager", manager, "--install", "--data-dir", tmp_path / "my 100% data", env=home)
    (path,) = (path for path in tmp_path.rglob("*anchorwatch.serv*"))
    assert str(path) in done.stdout
    if manager == "launchd":
        assert plistlib.loads(path.read_bytes())["ProgramArguments"][-1] == str(tmp_path / "my 100% data")
    else:
        assert f'"--data-dir" {json.dumps(str(tmp_path / "my 100%% data"))}\n' in path.read_text()
