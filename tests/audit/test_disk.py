"""What was meant: files and launch lines beside the calls that they should have reached."""

import os
import socket
import subprocess
import sys
import time

import pytest
from msgspec.structs import replace

from anchorwatch.audit.pipeline import Auditor
from anchorwatch.core.processes import launches
from anchorwatch.core.processes.datadir import DataDir
from anchorwatch.core.records.exchange import Request
from anchorwatch.core.settings import Settings
from anchorwatch.store.evidence import meant
from support.real import write
from support.traffic import WREN, Audited, Chat, claude_code, openclaw, shared_store

RULES = "Write each booking down before you confirm it.\nNever move a boat in a gale."
MONEY = "Ask the owner before you refund more than 50 pounds."
SECRET = "The combination of the safe is in the third drawer."
WRAPPED = "<system-reminder>\n# claudeMd\nContents of {}/CLAUDE.md (rules):\n\n{}\n</system-reminder>"
FLAG = "--append-system-prompt"


class Machine:
    """An auditor of this machine's proxy. Each call is made some seconds after whatever was done before it."""

    def __init__(self, folder):
        self.yard, self.data = folder / "yard", DataDir(folder / "data").create()
        self.yard.mkdir()
        self.database = shared_store()
        self.auditor = Auditor(self.database, Settings(data_dir=self.data.root))
        self.auditor.analysis.detection.reads_disk = True
        self.delay = 5

    def claude(self, rules="", appended=None, *, session="one", agent="wren", folder=None, **fields):
        talk = Chat(claude_code(appended, folder=folder or self.yard), session=session, agent=agent)
        loaded = WRAPPED.format(self.yard, rules)
        blocks = [{"type": "text", "text": text} for text in ([loaded] if rules else []) + [f"Is {session} free?"]]
        return self.take(talk.say(blocks), **fields)

    def openclaw(self, files, runtime="", host=None):
        runtime = f"agent=main | host={host or socket.gethostname()}{runtime}"
        return self.take(Chat(openclaw(files, runtime=runtime, own=f"Your working directory is: {self.yard}")).say())

    def take(self, talk, client="loopback", source=None):
        self.delay += 1
        events = [replace(event, time=time.time() + self.delay) for event in talk.events]
        self.auditor.handle(replace(e, client=client, source=source) if isinstance(e, Request) else e for e in events)
        return Audited(self.database)

    def shown(self, found):
        with self.database.read() as connection:
            views = meant.of_agent(connection, found.agents[0]["id"])
        return views and {os.path.basename(view.name): view.sent for view in views}


@pytest.fixture
def machine(tmp_path):
    return Machine(tmp_path)


def test_a_rule_file_that_never_loads_alerts_on_the_first_call_and_needs_no_disk_afterwards(machine):
    file = write(machine.yard / "CLAUDE.md", RULES)
    found = machine.claude()
    assert (found.alerts, machine.shown(found)) == ([("anchor_missing", 1)], {"CLAUDE.md": "not sent"})
    assert f"still in {machine.yard}" in found.findings[0]["summary"]
    file.unlink()
    machine.auditor.reanalyze()
    assert Audited(machine.database).findings == found.findings


def test_an_unnamed_coding_session_gets_only_a_note(machine):
    write(machine.yard / "CLAUDE.md", RULES)
    found = machine.claude(agent="")
    assert (found.alerts, found.kinds, found.states) == ([], ["anchor_missing"], ["plain"])


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
def test_what_is_left_out_by_design_is_not_meant(machine, encoding):
    text = f"---\ntitle: The rules of the yard, for everyone\n---\n<!-- {SECRET * 5} -->\n{RULES}\n@docs/tides.md\n"
    (machine.yard / "CLAUDE.md").write_text(text, encoding, newline="\r\n")
    write(machine.yard / ".claude/rules/till.md", f"---\npaths:\n  - till/**\n---\n{MONEY}")
    found = machine.claude(RULES)
    assert (found.findings, machine.shown(found)) == ([], {"CLAUDE.md": "sent", "till.md": ""})


@pytest.mark.parametrize("fields", [{"client": "192.0.2.7"}, {"source": "capture.har"}])
def test_a_call_from_elsewhere_is_not_held_to_our_files(machine, fields):
    write(machine.yard / "CLAUDE.md", RULES)
    found = machine.claude(**fields)
    assert (found.findings, machine.shown(found)) == ([], None)


@pytest.mark.parametrize(("host", "alerts"), [(None, [("anchor_missing", 1)]), ("another-host", [])])
def test_a_harness_may_name_its_machine(machine, host, alerts):
    write(machine.yard / "SOUL.md", WREN)
    assert machine.openclaw({"AGENTS.md": RULES}, host=host).alerts == alerts


def test_a_link_that_the_harness_does_not_follow(machine, tmp_path):
    (machine.yard / "SOUL.md").symlink_to(write(tmp_path / "dotfiles/SOUL.md", WREN))
    [finding] = machine.openclaw({"AGENTS.md": RULES, "SOUL.md": "[UNREADABLE: it is a link]"}).findings
    assert (finding["kind"], finding["mend"]) == ("anchor_missing", "Replace the link with a copy of the file.")


def test_a_file_in_a_wrapping_that_no_profile_knows_was_still_sent(machine):
    write(machine.yard / "CLAUDE.md", RULES)
    talk = Chat(claude_code(folder=machine.yard), session="one", agent="wren").say(f"<house>{RULES}</house> Hello?")
    assert machine.take(talk).findings == []


def test_a_file_that_changed_after_the_call_began_proves_nothing(machine):
    machine.delay = -5
    write(machine.yard / "CLAUDE.md", RULES)
    found = machine.claude()
    assert (found.findings, machine.shown(found)) == ([], {"CLAUDE.md": "not checked"})


def test_a_file_that_cannot_be_read_proves_nothing(machine):
    os.mkfifo(machine.yard / "CLAUDE.md")
    found = machine.claude()
    assert (found.findings, machine.shown(found)) == ([], {"CLAUDE.md": "not checked"})


def test_a_deleted_file_is_named_with_its_commit(machine):
    def git(*words):
        command = ["git", "-c", "user.name=Ada", "-c", "user.email=ada@example.org", *words]
        return subprocess.run(command, cwd=machine.yard, check=True, capture_output=True, text=True).stdout.strip()

    write(machine.yard / "CLAUDE.md", RULES)
    git("init")
    git("add", "-A")
    git("commit", "-m", "Open the yard")
    machine.claude(RULES)
    git("mv", "CLAUDE.md", "rules.txt")
    git("commit", "-m", "Tidy up")
    [finding] = machine.claude(session="two").findings
    assert f"CLAUDE.md was deleted in commit {git('log', '-1', '--format=%h')}" in finding["summary"]


def test_launches_that_begin_together_are_each_held_to_their_own_line(machine, monkeypatch):
    monkeypatch.chdir(machine.yard)
    for text in (WREN, MONEY, RULES):
        launches.note(machine.data, ["claude", FLAG, text], "")
    machine.claude(appended=MONEY, agent="")
    assert machine.claude(appended=WREN, session="two", agent="").alerts == []
    assert machine.claude(session="three", agent="").alerts == [("anchor_missing", 1)]
    # A tool of the agent's may start a harness of its own.
    assert machine.claude(session="four", agent="").alerts == [("anchor_missing", 1)]


@pytest.mark.parametrize(
    ("words", "complaint"),
    [
        ([FLAG, " "], "is empty"),
        (["--system-prompt="], "is empty"),
        ([FLAG, "$(cat persona.md)"], "no shell has expanded"),
        ([FLAG, "${PERSONA}"], "no shell has expanded"),
        ([FLAG, "Quote prices as $20, and run $(date) for the day."], None),
        (["-p", ""], None),
    ],
)
def test_a_prompt_argument_that_cannot_be_meant(words, complaint):
    found = list(launches.complaints(["claude", *words]))
    assert [complaint in text for text in found] == ([True] if complaint else [])


@pytest.fixture(scope="module")
def opened():
    """Each path that this process opens while the tests of this file run. Such a hook cannot be removed."""
    watching = [[]]

    def hook(event, arguments):
        if event == "open" and watching:
            watching[0].append(str(arguments[0]))

    sys.addaudithook(hook)
    yield watching[0]
    watching.clear()


def test_a_path_in_captured_traffic_cannot_make_us_read_any_other_file(machine, tmp_path, opened):
    vault = tmp_path / "vault"
    secret, notes = write(vault / "id_ed25519", SECRET), write(vault / "notes.md", SECRET)
    links = {
        "a/CLAUDE.md": secret,
        "b/.claude/rules": vault,
        "c/.claude/rules/linked.md": notes,
        "d/.claude/rules/more": vault,
        "e/.claude/CLAUDE.md": secret,
    }
    for name, target in links.items():
        (tmp_path / name).parent.mkdir(parents=True)
        (tmp_path / name).symlink_to(target)
    write(machine.yard / "CLAUDE.md", f"{RULES}\n@{secret}\n@../vault/notes.md")
    (machine.yard / "SOUL.md").symlink_to(secret)
    folders = [*(tmp_path / letter for letter in "abcde"), vault, secret, f"{secret}\0", f"{secret}#", "../vault"]
    opened.clear()

    for number, folder in enumerate([*folders, f"{machine.yard}/../vault", machine.yard]):
        machine.claude(f"{RULES}\n\nContents of {secret} (rules):\n\n{MONEY}", session=f"s{number}", folder=folder)
    found = machine.openclaw({"AGENTS.md": RULES, f"../../..{notes}": MONEY})

    assert {os.path.realpath(path) for path in opened if path.startswith(str(tmp_path))} == {
        f"{machine.yard}/CLAUDE.md"
    }
    assert (SECRET in str(found.findings), found.counts["unparsed"]) == (False, 0)


def test_a_rule_file_in_another_encoding_is_named_and_raises_no_alert(machine, caplog):
    rules = "予約は必ず先に書き留めてください。強風のときは船を動かさないでください。"
    (file := machine.yard / "CLAUDE.md").write_bytes(rules.encode("shift_jis"))
    found = machine.claude(file.read_text(errors="replace"))
    assert found.alerts == []
    assert "sent" not in (machine.shown(found) or {}).values()
    assert f"{file} is not UTF-8" in caplog.text
