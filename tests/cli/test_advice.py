"""Every command that we show runs as it is shown."""

import json
import re
import shlex
from html import unescape
from pathlib import Path

import httpx
import pytest
import typer.main

from anchorwatch.alerts.posting import post
from anchorwatch.cli.main import application
from anchorwatch.core.settings import Settings, Webhook
from anchorwatch.core.texts import commands
from support.browser import dashboard, incident
from support.cli import anchorwatch
from support.traffic import WREN, Chat, as_har, claude_code

PIN = "Never sell the yard's $5 boats; ask `Otto` first."


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "the data (new)"


@pytest.fixture
def site(folder):
    with dashboard(folder) as running:
        yield running


def shown_in(text, name):
    return re.search(rf"'(anchorwatch {name}\b[^']*)'", text)[1]


def run(command):
    assert "--data-dir" in command
    ran = anchorwatch(*shlex.split(command)[1:])
    assert ran.returncode == 0, ran.stderr
    return ran.stdout


def terminal(site, folder):
    return anchorwatch("findings", "--data-dir", folder).stdout


def doctor(site, folder):
    return anchorwatch("doctor", f"--data-dir={folder}").stdout


def page(site, folder):
    return unescape(site.client.get("/agents/wren").text)


def webhook(site, folder):
    bodies = []

    def receive(request):
        bodies.append(json.loads(request.content))
        return httpx.Response(200)

    event = {"type": "finding.opened", "data": site.items("findings", open=True)[0]}
    with httpx.Client(transport=httpx.MockTransport(receive)) as client:
        post(client, Settings(data_dir=folder), Webhook(url="http://127.0.0.1/hook"), "msg_1", [event])
    assert bodies[0]["data"]["mend"] in bodies[0]["data"]["summary"]
    return bodies[0]["data"]["mend"]


@pytest.mark.parametrize("place", [terminal, doctor, page, webhook])
@pytest.mark.slow
def test_the_advice_to_accept_runs(site, folder, place):
    site.record(Chat(claude_code(WREN), session="a", agent="wren").say())
    site.record(Chat(claude_code(), session="b", agent="wren").say())
    answer = run(shown_in(place(site, folder), "accept"))
    assert site.items("findings")[0]["accepted"]
    assert "anchorwatch accept" not in terminal(site, folder)
    run(shown_in(answer, "accept --undo"))
    assert not site.items("findings")[0]["accepted"]


@pytest.mark.parametrize("place", [terminal, page, webhook])
@pytest.mark.slow
def test_the_advice_to_unpin_runs(site, folder, place):
    chat = Chat(claude_code(f"{WREN}\n{PIN}"), session="a", agent="wren").say()
    site.record(chat)
    site.client.post("/agents/wren/pin", data={"text": PIN})
    site.record(chat.say().say(system=claude_code(WREN)))
    run(shown_in(place(site, folder), "unpin"))
    assert site.items("agents")[0]["pins"] == []
    assert site.items("findings", open=True) == []


def test_an_error_and_the_status_lead_to_the_same_store(site, folder):
    site.record(incident())
    refusal = anchorwatch("diff", "nothing", "--data-dir", folder).stderr
    assert site.items("sessions")[0]["id"] in run(shown_in(refusal, "sessions"))
    status = anchorwatch("status", "--data-dir", folder).stdout
    assert site.items("findings")[0]["id"] in run(shown_in(status, "findings"))
    missing = unescape(site.client.get("/sessions/nothing").text)
    assert site.items("sessions")[0]["id"] in run(shown_in(missing, "sessions"))


def test_check_stores_nothing_and_so_offers_nothing_to_accept(tmp_path):
    events = Chat(claude_code(WREN), session="a").say().events + Chat(claude_code(), session="b").say().events
    capture = as_har(events)
    (tmp_path / "calls.har").write_text(capture if isinstance(capture, str) else json.dumps(capture))
    printed = anchorwatch("check", tmp_path / "calls.har", "--agent", "wren").stdout
    assert "on every launch" in printed
    assert "anchorwatch accept" not in printed


def test_a_databases_password_is_not_repeated(tmp_path):
    url = "postgresql://me:hunter2@127.0.0.1:1/none"
    printed = anchorwatch("status", "--data-dir", tmp_path, "--database", url).stdout
    assert "--database URL'" in printed
    assert "hunter2" not in printed


def every_command(command, words=("anchorwatch",)):
    if not hasattr(command, "commands"):
        yield " ".join(words), {flag for parameter in command.params for flag in parameter.opts}
    for name, below in getattr(command, "commands", {}).items():
        yield from every_command(below, (*words, name))


def test_a_command_gets_the_flags_that_it_takes_and_no_others():
    flags = dict.fromkeys(["--data-dir", "--database", "--config"], "x")
    for command, taken in every_command(typer.main.get_command(application())):
        added = set(commands.with_flags(command, flags).split()) & set(flags)
        # These two keep no store of the user's, or only some of their kind take settings.
        if command.split()[1] in ("demo", "experiment"):
            assert not added
        else:
            assert added == taken & set(flags), command


def test_flags_go_before_the_agents_own_command_and_name_no_account():
    flags = commands.folder_flags(Path.home() / "watch")
    assert commands.with_flags("anchorwatch run -- claude", flags) == "anchorwatch run --data-dir ~/watch -- claude"
    assert commands.folder_flags(Settings().data_dir) == {}
