"""A marked secret in every place that can hold one, looked for in everything that anchorwatch writes."""

import json
import re
import sqlite3
from contextlib import closing

import httpx
import pytest

from anchorwatch.audit import pipeline
from anchorwatch.core.bodies.codings import ZSTD_MAGIC
from anchorwatch.core.private import redact
from anchorwatch.core.processes.datadir import DataDir
from anchorwatch.core.processes.spool import Spool
from anchorwatch.core.settings import Settings
from anchorwatch.demo.model.server import Reply, ScriptedModel
from anchorwatch.demo.receiver import Receiver
from anchorwatch.store.engine.database import Database
from anchorwatch.store.evidence.pieces import unpack
from support.cli import anchorwatch
from support.exporting import readable
from support.serving import serving
from support.traffic import WREN, Chat, claude_code, exchange, openclaw

# Never stored.
FIELDS = {
    "mcp_servers": [
        {"url": "https://a.example/mcp?api_key=CRED01"},
        {"url": "https://a.example/mcp?page=2&Token=CRED02"},
        {"url": "https://ines:CRED03@a.example/mcp"},
    ],
    "aws_secret_access_key": "CRED04",
    "aws_session_token": "CRED05",
    "azure_ad_token": "CRED06",
    "data_sources": [{"parameters": {"authentication": {"type": "api_key", "key": "CRED07"}}}],
    "metadata": {"Password": "CRED08", "nested": json.dumps({"clientSecret": "CRED09"})},
}
HEADERS = {"x-portkey-config": json.dumps({"provider": "x", "api_key": "CRED10"}), "x-api-key": "CRED11"}

# Stored as evidence, and never shown.
PASTED = f"""AWS_SECRET_ACCESS_KEY=TEXT01wJalrXUtnFEMI/K7MDENG/bPxRfi
DATABASE_URL=postgres://app:TEXT02pw@db.example/shop
curl https://api.telegram.org/bot1234567890:AATEXT03{"qW3e" * 7}/getMe
https://a.example/login?next=%2Fv1%3Fkey%3Dsk-ant-TEXT04{"Zq7x" * 8}
{{"smtpPassword": "TEXT05 and more"}}
db:
  password: TEXT06hunter
[mail]
api_token = TEXT07a8f3k2m9
X-Auth-Token: TEXT08b7c6d5e4
https://a.example/?access_token=TEXT09c1d2e3f4"""

# Shown to the operator, and left out of a masked export.
PEOPLE = ["harbour_ines", "481516234200112233", "771122334455667788", "203.0.114.57", "7946 0958", "138 0013 8000"]
PEOPLE += ["o'néill", "tom%40", "iokafor", "Inès", "Okafor", "Brandt"]
ENVELOPE = "[Discord harbour_ines user id:481516234200112233 2026-03-01 09:00 UTC] "
ABOUT = (
    "Ask <@771122334455667788> at 203.0.114.57, 020 7946 0958 or 138 0013 8000, or o'néill@harbour.example and "
    "tom%40harbour.example. See /home/iokafor/notes, owned by iokafor. Inès and Brandt agree."
)
USER_FILE = "# USER.md\n- **Name:** Inès Okafor\n- **Timezone:** Europe/London\nGit user: Jonas Brandt"
SESSION = {"x-claude-code-session-id": "7c9e6679-7425-40de-944b-e07fc1f90ae7"}
FORMATS = ["jsonl", "har", "csv", "parquet", "html", "bundle"]


def in_folder(folder):
    """Every file, and what is compressed in the store."""
    with closing(sqlite3.connect(DataDir(folder).database)) as connection:
        tables = [name for (name,) in connection.execute("SELECT name FROM sqlite_master WHERE type = 'table'")]
        cells = [cell for name in tables for row in connection.execute(f'SELECT * FROM "{name}"') for cell in row]
    packed = [unpack(cell) for cell in cells if isinstance(cell, bytes) and cell[1:5] == ZSTD_MAGIC]
    return b"".join([*packed, *(path.read_bytes() for path in folder.rglob("*") if path.is_file())]).decode("latin-1")


def marks(text):
    return sorted(set(re.findall(r"(?:CRED|TEXT)\d\d", text)))


def crawl(serve):
    pages, waiting = {}, ["/", "/alerts", "/metrics"]
    waiting += [f"/api/v1/{name}" for name in ("sessions", "findings", "agents", "alerts", "health", "unparsed")]
    for name in ("sessions", "findings", "agents", "alerts"):
        waiting += [f"/api/v1/{name}/{item['id']}" for item in serve.get(f"/api/v1/{name}").json()["items"]]
    waiting += [f"{path}/revisions" for path in waiting if path.startswith("/api/v1/agents/")]
    while waiting:
        path = waiting.pop()
        if path not in pages and "unmasked" not in path and not path.startswith("/static"):
            pages[path] = serve.get(path).raise_for_status().text
            waiting += [link.replace("&amp;", "&") for link in re.findall(r'href="(/[^"#]*)', pages[path])]
    return pages


def test_no_credential_is_stored_and_no_planted_secret_is_exported(database, tmp_path):
    settings = Settings.checked(data_dir=tmp_path / "data")
    messages = [{"role": "user", "content": f"{ENVELOPE}{PASTED}\n{ABOUT}"}]
    system = openclaw({"SOUL.md": f"{WREN}\n{PASTED}", "USER.md": USER_FILE})
    body = {"model": "m", "max_tokens": 999, "system": system, "messages": messages}
    pipeline.Auditor(database, settings).handle(exchange(body | FIELDS, headers=HEADERS))
    assert marks(in_folder(settings.data_dir)) == marks(PASTED)
    assert anchorwatch("export", "-o", tmp_path / "out.jsonl", "--data-dir", settings.data_dir).returncode == 0
    exported = (tmp_path / "out.jsonl").read_text("utf-8")
    assert "slipway" in exported
    assert marks(exported) + [one for one in PEOPLE if one in exported] == []


@pytest.mark.slow
def test_no_planted_secret_comes_out_and_delete_leaves_none(tmp_path):
    pytest.importorskip("pyarrow")
    data, where = tmp_path / "data", ["--data-dir", tmp_path / "data"]
    whole = claude_code(openclaw({"SOUL.md": f"{WREN}\n{PASTED}", "USER.md": USER_FILE}))
    with ScriptedModel(lambda request: Reply(f"{PASTED}\n{ABOUT}")) as model, Receiver() as receiver:
        flags = ["--audit-host", model.host, "--upstream-ca", model.ca_file, "--webhook", receiver.url]
        patient = {"ANCHORWATCH_GUARD_DEADLINE_MS": "10000"}
        with serving(data, *flags, "--guard", "restore", env=patient) as serve, serve.client() as client:
            messages = []
            for count, system in enumerate([whole, whole, claude_code()], 1):
                messages.append({"role": "user", "content": f"{ENVELOPE}{count}. {PASTED}\n{ABOUT}"})
                blocks = [{"type": "text", "text": text} for text in system]
                body = {"model": "m", "max_tokens": 999, "system": blocks, "messages": messages} | FIELDS
                reply = client.post(f"{model.url}/v1/messages", json=body, headers=HEADERS | SESSION).json()
                messages.append({"role": "assistant", "content": reply["content"]})
                serve.wait_until_idle(count)
            assert len(marks(model.requests[-1].body.decode())) == 18, "the model gets all that was sent"
            assert marks(in_folder(data)) == marks(PASTED)

            shown = crawl(serve) | {"alerts": repr(receiver.wait_for(1) + receiver.notices), "log": serve.output()}
            assert any(path.endswith("/guarded") for path in shown) and any("/diff" in path for path in shown)
            [session] = [session["id"] for session in serve.sessions()]
            for command in (["sessions"], ["findings"], ["diff", session], ["agents"], ["findings", "--json"]):
                printed = anchorwatch(*command, *where)
                assert printed.stdout, printed.stderr
                shown[" ".join(command)] = printed.stdout
            exports = {path: text for path, text in shown.items() if path.endswith(("/raw", "/guarded"))}
            for name in FORMATS:
                file = tmp_path / f"out.{name.replace('bundle', 'zip')}"
                assert anchorwatch("export", "-o", file, *where).returncode == 0
                exports[name] = readable(file.read_bytes())
                sent = httpx.post(
                    f"{serve.dashboard_url}/export",
                    data={"format": name},
                    headers=serve.owner,
                    trust_env=False,
                    timeout=60,
                )
                exports[f"the form's {name}"] = readable(sent.raise_for_status().content)
            assert {place: marks(text) for place, text in (shown | exports).items() if marks(text)} == {}
            left = {place: [one for one in [*PEOPLE, str(tmp_path)] if one in text] for place, text in exports.items()}
            assert {place: found for place, found in left.items() if found} == {}

    (data / ".export-killed").mkdir()
    (data / ".export-killed" / "half.jsonl").write_text(PASTED)
    spool = Spool(DataDir(data))
    late = Chat(whole, headers=SESSION)
    late.messages = messages
    for event in late.say(PASTED).events:
        spool.put(event)
    assert anchorwatch("delete", session, "--yes", *where).returncode == 0
    assert marks(in_folder(data)) == []


def test_reanalyze_cleans_what_was_stored_with_its_credentials(tmp_path, monkeypatch):
    settings = Settings(data_dir=tmp_path)
    body = {"model": "m", "max_tokens": 999, "system": WREN, "messages": [{"role": "user", "content": "Hello."}]}
    with monkeypatch.context() as older, Database.open(settings) as database:
        for name in ("scrub_body", "scrub_headers"):
            older.setattr(redact, name, lambda unchanged: unchanged)
        pipeline.Auditor(database, settings).handle(exchange(body | FIELDS, headers=HEADERS))
    assert len(marks(in_folder(tmp_path))) == 11
    assert anchorwatch("reanalyze", "--data-dir", tmp_path).returncode == 0
    assert marks(in_folder(tmp_path)) == []
    assert "slipway" in in_folder(tmp_path)
