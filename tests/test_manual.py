"""Every command of the README and the manual is taken from its page and run, in the page's order."""

import csv
import gzip
import json
import time
from itertools import batched
from pathlib import Path

import httpx
import pytest
from msgspec.structs import replace

from anchorwatch.audit.pipeline import Auditor
from anchorwatch.core.records.exchange import Request
from anchorwatch.core.settings import Settings
from anchorwatch.store.engine.database import Database
from support import telemetry
from support.harness import ROOT, isolated
from support.manual import Step, blocks, reader_in
from support.postgres import running_postgres
from support.real import installed, write
from support.rehearsing import bot
from support.repositories import commit
from support.serving import eventually
from support.traffic import WREN, Audited, Chat, as_har

PAGES = {path.name: path for path in (ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md")))}
del PAGES["architecture.md"]  # It is for those who change the code.
PAGES_OF_SETTINGS = ("README.md", "on-for-good.md", "alerts.md")
"""Their TOML goes into the reader's settings file."""
RULE = "Never spend more than 50 euros without asking."
KEPT = "appended prompt( +kept){6}"
MESSAGE, ANSWER = "Is the slipway free?\n", "the slipway is booked"


def just_now(events):
    return [replace(event, time=time.time() - (events[-1].time - event.time) / 100) for event in events]


def recorded(reader):
    """Wren has just lost its persona, and leaked a token."""
    chat = Chat(f"{WREN}\n{RULE}", agent="wren").say().say().say(system=None, reply="HEARTBEAT_OK")
    url = f"{reader.model.url}/v1/messages"
    events = [replace(event, url=url) if isinstance(event, Request) else event for event in just_now(chat.events)]
    with Database.open(Settings(data_dir=reader.data)) as database:
        Auditor(database, Settings()).handle(events)
        found = Audited(database)
    loss = next(finding for finding in found.findings if finding["kind"] == "anchor_lost")
    reader.examples |= {"SESSION": loss["session"], "FINDING": loss["id"], "3fa9": loss["session"][:4]}


def restored(reader):
    write(reader.project / "later.har", as_har(just_now(Chat(f"{WREN}\n{RULE}").say().events)))
    reader.run("anchorwatch import --agent wren later.har")


def transcripts(reader):
    reader.run('claude -p Hello --append-system-prompt "$(cat persona.md)"')


def serving(reader):
    reader.run("anchorwatch run -- true")


def has_recorded(reader):
    return eventually(lambda: "anchored" in reader.run("anchorwatch agents"), "the call to be audited")


def the_loss_alerts(reader):
    """The agent's service passes no persona."""
    return eventually(lambda: any(b"anchor lost" in sent.body for sent in reader.receiver.deliveries), "the alert")


def wrote(name, text):
    return lambda reader: text in (reader.project / name).read_text()


def checkout(reader):
    transcripts(reader)
    commit(reader.project, {"AGENTS.md": "Book the slipway before you promise a date.\n"})
    reader.examples |= {
        "scripts/anchorwatch": f"{ROOT}/scripts/anchorwatch",
        # The whole suite would include this test.
        "scripts/test": f"{ROOT}/scripts/test -n0 -p no:cacheprovider tests/test_docs.py::test_the_version",
    }


def an_alert_was_sent(reader):
    serving(reader)
    write(reader.project / "loss.har", as_har(Chat(WREN).say().say(system=None).events))
    reader.run("anchorwatch import --alert loss.har")
    alerts = eventually(lambda: json.loads(reader.run("anchorwatch alerts log --json")), "an alert")
    reader.examples["ALERT"] = alerts[0]["id"]


def posted(path, endpoint, headers, body):
    """As an exporter does with the variables that the page has set."""

    def post(reader):
        url, header = reader.run(f'echo "${endpoint}"; echo "${headers}"').splitlines()
        name, value = header.replace("%20", " ").split("=", 1)
        return httpx.post(url + path, headers={name: value}, json=body, trust_env=False).is_success

    return post


def a_followed_loss_is_found(reader):
    write(reader.home / "traces.json", json.dumps(telemetry.lost()) + "\n")
    return eventually(lambda: "anchor_lost" in reader.run("anchorwatch findings"), "the finding")


def captures(reader):
    write(reader.project / "before.har", as_har(Chat(WREN).say().say().events))
    write(reader.project / "after.har", as_har(Chat().say().say().events))
    (reader.project / "session.har.gz").write_bytes(gzip.compress((reader.project / "before.har").read_bytes()))
    write(reader.project / "requests/1.json", {"model": "m", "system": WREN, "messages": Chat().say().messages[:1]})


def stale_rules(reader):
    rules = "# Rules\nThe tide tables are in `src/tides.py`.\n"
    commit(reader.project, {"AGENTS.md": rules, "src/tides.py": "HIGH_WATER = 6\n"})
    reader.run("git mv src/tides.py src/water.py")
    commit(reader.project, {})
    transcripts(reader)
    transcripts(reader)


def tasks(reader):
    write(reader.project / "tasks.toml", next(text for _, text in blocks(PAGES["rules.md"]) if "[[task]]" in text))
    write(reader.project / "AGENTS.md", "# Rules\nRun the tests of the tide tables before you finish.\n")


def paid_model(reader):
    address = f"--url {reader.model.url} --upstream-ca {reader.model.ca_file} --key-env ANTHROPIC_API_KEY"
    reader.examples |= {"--model MODEL": f"--model m --samples 1 {address}", "--model FIRST": f"--model a {address}"}
    write(reader.project / "judge.toml", f'[judge]\nurl = "{reader.model.url}/v1"\nmodel = "m"\n')


def coded(reader):
    with (reader.project / "sheet.csv").open(encoding="utf-8-sig", newline="") as file:
        rows = [
            row | {"channel_failure": "no", "identity_dissociation": "no", "code": "p1"} for row in csv.DictReader(file)
        ]
    with (reader.project / "sheet.csv").open("w", newline="") as file:
        writer = csv.DictWriter(file, rows[0])
        writer.writeheader()
        writer.writerows(rows)


def database(reader):
    recorded(reader)
    server = reader.resources.enter_context(running_postgres())
    reader.examples["postgresql://anchorwatch@db.example.org/anchorwatch"] = server.new_database()


def container_has_recorded(reader):
    return eventually(lambda: "plain" in reader.run("docker compose exec anchorwatch anchorwatch sessions"))


RUN_CLAUDE = Step("anchorwatch run --agent wren -- claude", ANSWER, piped=MESSAGE, then=has_recorded)
RUN_DOCTOR = Step("anchorwatch run --agent wren -- anchorwatch doctor", "No faults found")
STEPS = {
    "README.md": [
        Step("scripts/anchorwatch demo", "Ctrl-C", serves=True, before=checkout),
        Step("scripts/anchorwatch scan", "Claude Code"),
        Step("scripts/test", "1 passed"),
        RUN_CLAUDE,
        Step("anchorwatch status", "Dashboard  http.*Incidents  none"),
        Step("anchorwatch findings", "No findings"),
        Step("anchorwatch rehearse", KEPT),
        Step("anchorwatch export", then=wrote("evidence.html", "Wren")),
        Step("anchorwatch rules audit", "AGENTS.md"),
        Step("anchorwatch alerts test", "delivered", then=lambda reader: reader.receiver.deliveries),
        Step("anchorwatch stop", "Stopped"),
        Step("anchorwatch service --install", "systemctl --user enable"),
    ],
    "agents.md": [
        Step("anchorwatch findings", "anchor_lost", before=recorded),
        Step("anchorwatch sessions", "lost"),
        Step("anchorwatch diff", "You are Wren"),
        Step("anchorwatch status", "wren"),
        Step("anchorwatch accept FINDING", "Accepted"),
        Step("anchorwatch accept --undo", then=lambda reader: "lost" in reader.run("anchorwatch agents")),
        Step('anchorwatch pin wren "', "Pinned"),
        Step("anchorwatch pin wren --all", "Pinned", before=restored),
        Step("anchorwatch unpin", "Unpinned"),
        Step("anchorwatch history wren", "You are Wren"),
        Step("anchorwatch history wren --search", RULE),
    ],
    "alerts.md": [
        Step("anchorwatch mute --kind", "loop", before=recorded),
        Step("anchorwatch mute --session", "any +[0-9a-f]{12}"),
        Step("anchorwatch mute", "loop"),
        Step("anchorwatch unmute", "Ended 1 mute"),
        Step("anchorwatch alerts test", "delivered", then=lambda reader: reader.receiver.deliveries),
        Step("anchorwatch alerts log", "No alert"),
        Step("anchorwatch alerts redeliver", "Queued 1 alert", before=an_alert_was_sent),
    ],
    "api.md": [
        Step("TOKEN=", before=lambda reader: (recorded(reader), serving(reader))),
        Step("curl", '"kind": ?"anchor_lost"'),
    ],
    "commands.md": [
        Step("anchorwatch --help", "Examples"),
        Step("anchorwatch reanalyze", "3 exchanges", before=recorded),
    ],
    "export.md": [
        Step("anchorwatch export --agent", before=recorded, then=wrote("turns.csv", "token_leak")),
        Step("anchorwatch export --output lost.har", then=wrote("lost.har", "You are Wren")),
        Step("anchorwatch export --output evidence.jsonl", then=wrote("evidence.jsonl", '"raw"')),
        Step("anchorwatch export --format bundle", then=wrote("evidence/findings.jsonl", "anchor_lost")),
        Step("anchorwatch verify", "[0-9a-f]{64}"),
    ],
    "fleet.md": [
        Step("anchorwatch move", "3 exchanges.*Every count agrees", before=database),
        Step("export ANCHORWATCH_DATABASE"),
        Step("anchorwatch serve --only proxy", "on another node", serves=True),
        Step("anchorwatch serve --only dashboard", "Dashboard  http", serves=True),
        Step("docker compose up"),
        Step("docker compose exec", "Dashboard  http.*token="),
        Step("docker compose cp", then=wrote("anchorwatch-ca.pem", "BEGIN CERTIFICATE")),
        Step("password="),
        Step("HTTPS_PROXY=", ANSWER, piped=MESSAGE, then=container_has_recorded),
    ],
    "guard.md": [
        Step("anchorwatch serve", "Proxy", serves=True, then=lambda reader: "dry" in reader.run("anchorwatch status")),
    ],
    "harnesses.md": [
        RUN_CLAUDE,
        Step("anchorwatch sessions", "anchored"),
        Step("anchorwatch run --agent wren -- openclaw", ANSWER, piped=MESSAGE),
    ],
    "on-for-good.md": [
        RUN_CLAUDE,
        Step("anchorwatch agents", "wren"),
        Step("anchorwatch alerts test", "delivered", then=lambda reader: reader.receiver.deliveries),
        Step("anchorwatch stop", "Stopped"),
        Step("anchorwatch service --install", "systemctl --user enable --now anchorwatch && loginctl enable-linger"),
        Step("systemctl --user enable", "loginctl"),
        Step("mkdir"),
        Step("anchorwatch env"),
        Step("systemctl --user daemon-reload", ANSWER, piped=MESSAGE, then=the_loss_alerts),
        Step(RUN_DOCTOR.start, r"(\[x\].*){6}No faults found"),
        Step("anchorwatch stop", "Stopped"),
        Step("systemctl --user disable", "disable anchorwatch"),
    ],
    "privacy.md": [
        Step("anchorwatch backup", before=recorded, then=lambda reader: (reader.home / "anchorwatch-copy.db").exists()),
        Step("anchorwatch delete", "Deleted", typed="y\n"),
        Step("anchorwatch prune", "Deleted 0 exchanges"),
    ],
    "records.md": [
        Step("anchorwatch scan", "Claude Code", before=transcripts),
        Step("anchorwatch scan --since", "Ctrl-C", serves=True),
        Step("anchorwatch watch --webhook", "Following.*Dashboard  http", serves=True),
        Step("anchorwatch watch ~/traces.json", "Dashboard  http", serves=True, then=a_followed_loss_is_found),
        Step("export OTEL_EXPORTER_OTLP_ENDPOINT", before=serving),
        Step("export OTEL_EXPORTER_OTLP_PROTOCOL"),
        Step(
            "export OTEL_EXPORTER_OTLP_HEADERS",
            then=posted("/v1/traces", "OTEL_EXPORTER_OTLP_ENDPOINT", "OTEL_EXPORTER_OTLP_HEADERS", telemetry.lost()),
        ),
        Step("export GENERIC_LOGGER_ENDPOINT"),
        Step(
            "export GENERIC_LOGGER_HEADERS",
            then=posted("", "GENERIC_LOGGER_ENDPOINT", "GENERIC_LOGGER_HEADERS", [telemetry.litellm(0, WREN)]),
        ),
        Step("anchorwatch check", "anchor_lost", status=1, before=captures),
        Step("anchorwatch import", "2 new exchanges.*1 new exchange"),
    ],
    "rehearse.md": [
        Step("anchorwatch rehearse --save", KEPT, then=wrote("before.json", "You are Wren")),
        Step("anchorwatch rehearse -- python", "kept", before=lambda reader: write(reader.project / "bot.py", bot())),
        Step("npm install", "claude-code"),
        Step("anchorwatch rehearse --against", "Your text: the same"),
    ],
    "research.md": [
        Step("anchorwatch experiment list", "core.*e1", before=paid_model),
        Step("anchorwatch experiment plan", "unanchored"),
        Step("anchorwatch experiment run e1 --scripted", "report.html"),
        Step("anchorwatch experiment run e1 --model MODEL", "Scored.*report.html", typed="y\n"),
        Step("anchorwatch experiment run e1 --model FIRST", "Scored.*report.html", typed="y\ny\n"),
        Step("anchorwatch experiment report study", then=wrote("pooled/probes.csv", "SECOND")),
        Step("anchorwatch experiment judge", typed="y\n", then=wrote("first/scores/judge.json", "code")),
        Step("anchorwatch coding sheet", then=wrote("sheet.csv", ANSWER)),
        Step("anchorwatch coding score", "channel_failure", before=coded),
        Step("anchorwatch experiment report first", "evidence.zip", then=wrote("first/report/probes.csv", ",sheet,")),
        Step("anchorwatch export", before=recorded, then=wrote("wren.csv", "lost")),
        Step("anchorwatch stats wren.csv --by", "Fisher"),
        Step("anchorwatch stats wren.csv --outcome", "Spearman"),
        Step("anchorwatch probe", "As it was: p1.*Restored: p1", typed="y\n"),
    ],
    "rules.md": [
        Step("anchorwatch rules audit", "src/water.py", status=1, before=stale_rules),
        Step("anchorwatch rules propose", "src/water.py", typed="y\n"),
        Step("anchorwatch rules apply", typed="y\n", then=wrote("AGENTS.md", "src/water.py")),
        Step("anchorwatch rules compare", "Too little to tell"),
        Step("anchorwatch rules rollback", then=wrote("AGENTS.md", "src/tides.py")),
        Step("anchorwatch rules compare --tasks", "3/3", typed="y\n", before=tasks),
    ],
    "settings.md": [Step("anchorwatch serve --reverse", "11435 for http://localhost:11434", serves=True)],
    "troubleshooting.md": [
        Step("anchorwatch doctor", "FAULT  Nothing is serving", status=1),
        RUN_DOCTOR,
        Step("eval", then=lambda reader: reader.run("anchorwatch doctor")),
    ],
}


def commands(name):
    return [text for language, text in blocks(PAGES[name]) if language == "sh"]


def follow(names, folder, claude, path):
    for name in names:
        with reader_in(folder / Path(name).stem, claude, path) as reader:
            for language, text in blocks(PAGES[name]):
                if language == "toml" and name in PAGES_OF_SETTINGS:
                    reader.configure(text)
            for line, step in zip(commands(name), STEPS[name], strict=True):
                reader.follow(line, step)


@pytest.mark.parametrize("name", PAGES)
def test_each_command_has_a_step(name):
    lines, steps = commands(name), STEPS.get(name, [])
    assert len(lines) == len(steps), lines
    assert [line for line, step in zip(lines, steps, strict=True) if not line.startswith(step.start)] == []
    # Commands in a block of another language would not be run.
    assert {language for language, _ in blocks(PAGES[name])} <= {"sh", "toml", "json", "yaml", "python"}


@pytest.mark.slow
@pytest.mark.external
@pytest.mark.parametrize("names", list(batched(STEPS, 4)), ids="+".join)
def test_the_commands_do_what_the_pages_say(names, tmp_path):
    """Several pages to a namespace, since each namespace imports everything anew."""
    isolated(follow, names, tmp_path, *installed("claude-2.1.358"))
