"""The routes to which records are posted."""

import gzip
import json
import sqlite3
import time
from contextlib import closing

import httpx
import pytest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceResponse

from anchorwatch.core import limits
from anchorwatch.core.processes.datadir import DataDir
from anchorwatch.core.processes.spool import Spool
from anchorwatch.core.records.exchange import Request
from support import telemetry as made
from support.browser import dashboard
from support.chat import StandIn
from support.serving import eventually, serving
from support.traffic import audit

JSON, PROTOBUF = {"content-type": "application/json"}, {"content-type": "application/x-protobuf"}
SENDER, GZIP = {"authorization": "Bearer sender"}, {"content-encoding": "gzip"}


@pytest.fixture(scope="module")
def running(tmp_path_factory):
    folder = tmp_path_factory.mktemp("data")
    with dashboard(folder, dashboard_token="owner", ingest_token="sender", spool_limit_mb=1) as site:
        site.client.headers.update(SENDER)
        yield site.client, Spool(DataDir(folder).create())


@pytest.fixture
def client(running):
    return running[0]


@pytest.fixture
def spool(running):
    for path in running[1].waiting():
        path.unlink()
    return running[1]


def spooled(spool):
    return [spool.read(path) for path in spool.waiting()]


RECORDS = [made.litellm(turn, prompt) for turn, prompt in enumerate(made.LOSS)]


@pytest.mark.parametrize(
    ("path", "body", "headers", "answer"),
    [
        ("traces", json.dumps(made.lost()), JSON, b"{}"),
        ("traces", gzip.compress(made.protobuf(made.lost())), PROTOBUF | GZIP, b""),
        ("litellm", json.dumps(RECORDS), JSON, b"{}"),
        ("litellm", "\n".join(map(json.dumps, RECORDS)), {}, b"{}"),
    ],
    ids=["json", "protobuf", "array", "lines"],
)
@pytest.mark.slow
def test_a_batch_that_is_sent_twice_gives_one_loss(client, spool, path, body, headers, answer):
    for _ in range(2):
        reply = client.post(f"/v1/{path}", content=body, headers=headers)
        assert (reply.status_code, reply.content) == (200, answer)
        assert reply.headers["content-type"] == (headers or JSON)["content-type"]
    found = audit(spooled(spool))
    assert (len(found.turns), found.alerts) == (3, [("anchor_lost", 3)])


def test_a_request_is_spooled_before_its_reply_comes(client, spool):
    for count, record in enumerate(made.claude_code(0, made.PERSONA), 1):
        client.post("/v1/logs", json=made.logs([record], "claude-code")).raise_for_status()
        assert len(spool.waiting()) == count
    assert [turn.reply for turn in audit(spooled(spool)).turns] == [made.answer(0)]


def test_the_token_opens_nothing_else_and_nothing_else_opens_the_routes(client, spool):
    for path in ("/", "/api/v1/sessions", "/metrics", "/v1/traces", "/?token=sender"):
        assert client.get(path).status_code == 401
    for token in ("", "Bearer wrong", "Bearer owner"):
        assert client.post("/v1/traces", json=made.lost(), headers={"authorization": token}).status_code == 401
    assert client.post("/v1/logs", json={}, headers={"authorization": "Bearer%20sender"}).status_code == 200
    assert client.post("/v1/metrics", json={}).status_code == 404
    assert spool.waiting() == []


@pytest.mark.parametrize(
    ("body", "headers", "status", "said"),
    [
        (b"", PROTOBUF, 200, b""),
        (b'{"new": 1}', JSON, 200, b"{}"),
        (b'{"resourceSpans": [', JSON, 400, b"cut or broken"),
        (b'{"resourceSpans": 7}', JSON, 400, b"form of OTLP"),
        (b"\n\x7fshort", PROTOBUF, 400, b"cut or broken"),
        (b"{}", {"content-type": "text/plain"}, 415, b"application/json"),
        (b" " * 5001, JSON, 413, b"limit"),
        ([b" " * 3000] * 2, JSON, 413, b"limit"),
        (gzip.compress(b" " * 5001), JSON | GZIP, 413, b"limit"),
        (gzip.compress(b"{}")[:-4], JSON | GZIP, 400, b"not valid gzip"),
    ],
    ids=range(10),
)
def test_answers(client, monkeypatch, body, headers, status, said):
    monkeypatch.setattr(limits, "POSTED", 5000)
    reply = client.post("/v1/traces", content=body, headers=headers)
    assert (reply.status_code, said in reply.content) == (status, True)


def test_one_bad_span_does_not_cost_the_others(client, spool):
    bad = made.genai(1, None) | {"gen_ai.input.messages": '[{"parts": [7]}]'}
    batch = made.traces([made.span(0, made.genai(0, made.PERSONA)), made.span(1, bad)])
    assert client.post("/v1/traces", json=batch).json()["partialSuccess"]["rejectedSpans"] == "1"
    reply = client.post("/v1/traces", content=made.protobuf(batch), headers=PROTOBUF)
    assert ExportTraceServiceResponse.FromString(reply.content).partial_success.rejected_spans == 1
    assert spool.pending() == 1


def test_a_full_spool_asks_the_sender_to_try_again(client, spool):
    spool.put(Request(id="large", time=1, body=b" " * limits.MB))

    def status():
        reply = client.post("/v1/traces", json=made.traces([]))
        return reply.status_code, reply.headers.get("retry-after")

    eventually(lambda: status() == (503, "5"), "the refusal")
    spool.waiting()[0].unlink()
    eventually(lambda: status() == (200, None), "room")


def test_credentials_stay_out_of_the_spool(client, spool):
    headers = {"x-api-key": "hunter2", "x-anchorwatch-unseen": "so it says"}
    more = {"metadata": {"requester_custom_headers": headers}, "model_parameters": {"extra_headers": headers}}
    client.post("/v1/litellm", json=made.litellm(0, made.PERSONA, **more)).raise_for_status()
    assert not any(b"hunter2" in path.read_bytes() for path in spool.waiting())
    assert spooled(spool)[0].unseen == ""


def test_a_long_backlog_is_counted_over_both_writers(tmp_path, monkeypatch):
    monkeypatch.setattr("anchorwatch.core.processes.spool._GLANCE", 1)
    data = DataDir(tmp_path).create()
    writers = Spool(data), Spool(data, of_posts=True)
    for number in range(6):
        writers[number % 2].put(Request(id=str(number), time=1))
        assert Spool(data).pending() == number + 1


@pytest.mark.slow
def test_old_calls_alert_once_with_no_proxy_and_a_locked_store(tmp_path):
    data = tmp_path / "data"
    with (
        StandIn("json", time.time) as receiver,
        serving(data, tmp_path / "records", "--webhook", receiver.url, name="watch") as watch,
    ):
        eventually(lambda: watch.get("/readyz").status_code == 200)
        sender = {"authorization": f"Bearer {(data / 'ingest.token').read_text().strip()}"}
        with closing(sqlite3.connect(DataDir(data).database, timeout=30)) as other:
            other.execute("BEGIN IMMEDIATE")
            for _ in range(2):
                url = f"{watch.dashboard_url}/v1/traces"
                httpx.post(url, json=made.lost(), headers=sender, trust_env=False).raise_for_status()
            assert Spool(DataDir(data)).pending() == 3
        assert watch.wait_until_idle(3)["recorded"] == 3
        eventually(lambda: len(receiver.messages) >= 2, "the alert, and the notice of a new agent")
        assert sorted(message["type"] for message in receiver.messages) == ["finding.opened", "revision.created"]
