"""Every known carrier of a credential, through a real `serve`, and a search of all that it writes."""

import gzip
import json
import os
import signal
import sqlite3
from contextlib import closing

import pytest

from anchorwatch.core.bodies.codings import ZSTD_MAGIC
from anchorwatch.core.private.redact import scrub_body
from anchorwatch.core.processes.datadir import DataDir
from anchorwatch.core.processes.spool import Spool
from anchorwatch.demo.model.server import Reply, ScriptedModel
from anchorwatch.demo.receiver import Receiver
from anchorwatch.store.evidence.pieces import unpack
from support.forking import PRELUDE
from support.serving import eventually, serving
from support.traffic import WREN

# Neither looks like a key, so only the carrier can give them away.
OUTER, INNER = "plainouter4711", "plaininner4711"
HEADERS = [
    ("authorization", f"Bearer {OUTER}"),
    ("authorization", f"Token {OUTER}"),
    ("authorization", f"AWS4-HMAC-SHA256 Credential={OUTER}/20260101/bedrock, Signature={OUTER}"),
    ("cookie", f"session={OUTER}"),
    ("sec-websocket-protocol", f"realtime, openai-insecure-api-key.{OUTER}"),
    *((name, OUTER) for name in ("x-api-key", "api-key", "x-goog-api-key", "proxy-authorization")),
    *((name, OUTER) for name in ("x-amz-security-token", "x-amz-s3session-token")),
    *((name, OUTER) for name in ("x-openai-agent-assertion", "x-openai-connectors-authorization")),
]
PARAMETERS = ["key", "access_token", "AWSAccessKeyId", "SecurityToken"]
PARAMETERS += [f"X-Amz-{name}" for name in ("Credential", "Signature", "Security-Token", "S3session-Token")]
GRANT = dict.fromkeys(("assertion", "subject_token", "refresh_token"), INNER)
GRANTED = json.dumps(GRANT).encode()
SERVERS = {"mcp_servers": [{"type": "url", "name": "yard", "authorization_token": INNER}]}
TOOLS = {"tools": [{"type": "mcp", "server_label": "yard", "authorization": INNER, "headers": {"X-Yard": INNER}}]}

CRASH = """
from anchorwatch.core.private import redact

def scrub_or_crash(body, scrub=redact.scrub_body):
    if b"CRASH" in body:
        raise RuntimeError(body)
    return scrub(body)

redact.scrub_body = scrub_or_crash
"""


def calls():
    def messages(*texts, **more):
        said = [{"role": ("user", "assistant")[at % 2], "content": text} for at, text in enumerate(texts)]
        return json.dumps({"model": "m", "max_tokens": 999, "messages": said} | SERVERS | GRANT | more).encode()

    yield "/v1/messages", messages("When is the launch?", system=WREN)
    yield "/v1/messages", gzip.compress(messages("When is the launch?", "Hello.", "Are you sure?"))
    yield "/v1/responses", json.dumps({"model": "m", "input": "Hi " * 200} | TOOLS).encode()
    yield "/v1/messages", messages("Cut short")[:-3]
    yield "/v1/messages", messages("CRASH")
    yield "/oauth/token", json.dumps(GRANT).encode()
    yield "/oauth/token", f"refresh_token={INNER}".encode()


def answer(request):
    return Reply("Hello.", headers={"set-cookie": f"s={OUTER}"}, raw=None if "/v1/" in request.path else [GRANTED])


def files_in(folder):
    return b"".join(path.read_bytes() for path in folder.rglob("*") if path.is_file())


def unpacked_cells(store):
    with closing(sqlite3.connect(store)) as connection:
        tables = [name for (name,) in connection.execute("SELECT name FROM sqlite_master WHERE type = 'table'")]
        cells = [cell for name in tables for row in connection.execute(f'SELECT * FROM "{name}"') for cell in row]
    return b"".join(unpack(cell) for cell in cells if isinstance(cell, bytes) and cell[1:5] == ZSTD_MAGIC)


def test_no_carrier_leaves_a_credential_behind(tmp_path):
    data = DataDir(tmp_path / "data")
    with ScriptedModel(answer) as model, Receiver() as receiver:
        flags = ["--audit-host", model.host, "--upstream-ca", model.ca_file, "--webhook", receiver.url]
        with serving(data.root, *flags, env={PRELUDE: CRASH}) as serve, serve.client() as client:
            auditor, query = serve.pid_of("auditor"), dict.fromkeys(PARAMETERS, OUTER)
            os.kill(auditor, signal.SIGSTOP)
            for path, body in calls():
                reply = client.post(model.url + path, params=query, headers=HEADERS, content=body)
                arrived = model.requests[-1]
                assert (arrived.body, arrived.headers["x-api-key"]) == (body, OUTER)
                assert arrived.path.count(OUTER) == len(PARAMETERS)
                assert reply.status_code == 404 or OUTER in reply.headers["set-cookie"]
            upgrade = [*HEADERS, ("connection", "upgrade"), ("upgrade", "websocket"), ("sec-websocket-version", "13")]
            client.get(f"{model.url}/v1/responses", params=query, headers=upgrade)
            spool = Spool(data)
            eventually(lambda: len(spool.waiting()) == 2 * len(model.requests), "the calls to be spooled")
            assert OUTER.encode() not in files_in(data.root)
            # The proxy parses no body, so an inference request waits as it came. Nothing else may.
            holders = [spool.read(path) for path in spool.waiting() if INNER.encode() in path.read_bytes()]
            assert all("/v1/" in event.url for event in holders)

            os.kill(auditor, signal.SIGCONT)
            health = serve.wait_until_idle(3)
            assert (health["recorded"], health["unparsed"], health["other"]) == (3, 2, 3)
            # A crash between the sending and its record repeats an alert, under the same id.
            [alert] = {alert.headers["webhook-id"]: alert for alert in receiver.wait_for(1)}.values()
            unpacked, log = unpacked_cells(data.database), serve.output()
            assert b"server_label" in unpacked and b"x-goog-api-key" in unpacked and "scrub_or_crash" in log
            written = files_in(data.root) + unpacked + log.encode() + repr(alert).encode()
    assert (OUTER.encode() in written, INNER.encode() in written) == (False, False)


@pytest.mark.parametrize("cut", [0, 1, 5])
def test_braces_or_a_cut_do_not_hide_a_credential(cut):
    body = json.dumps({"tools": [{"type": "mcp", "headers": {"X-Yard": f"{{{INNER}}}"}}]}).encode()
    assert INNER.encode() not in scrub_body(body[: len(body) - cut])
