import base64
import json
import re
import struct
from datetime import datetime
from pathlib import Path

import pytest
from mitmproxy.io.har import request_to_flow

from anchorwatch.captures.files import read_capture
from anchorwatch.core import wire
from anchorwatch.core.errors import UserError
from anchorwatch.core.records.exchange import Response
from anchorwatch.export.bodies import mask_response
from anchorwatch.export.privacy import Privacy
from anchorwatch.export.table import COLUMNS
from support.exporting import Store, outline
from support.traffic import WREN, Chat, audit, claude_code, exchange, sse

KEY = "sk-ant-api03-" + "Zq7x" * 10
ACCOUNT = "7c9e6679-7425-40de-944b-e07fc1f90ae7"
SECRETS = [KEY, "m.okonkwo@example.org", "+44 20 7946 0958", "mokonkwo", ACCOUNT, "Marisol"]
PRIVATE = f"I am Marisol, m.okonkwo@example.org, +44 20 7946 0958. /home/mokonkwo has {KEY}, account_id={ACCOUNT}"


@pytest.fixture
def store(tmp_path):
    return Store(tmp_path)


def incident():
    chat = Chat(claude_code(f"{WREN}\n{PRIVATE}"), session="one", headers={"chatgpt-account-id": ACCOUNT})
    return chat.say(PRIVATE, PRIVATE).say("Ã© is not é", system=claude_code()).say()


@pytest.mark.parametrize("name", ["log.har", "log.jsonl"])
@pytest.mark.slow
def test_a_raw_log_gives_back_every_body_and_finding(store, name):
    socket = exchange({"type": "response.create", "model": "m", "input": []}, b'{"type":"a"}\n{"type":"b"}')
    socket[0].method, socket[0].url = "WEBSOCKET", "wss://api.example.org/v1/responses"
    bare = exchange({"model": "m", "messages": []}, "Ã©".encode(), url="")
    events = [*socket, *bare, *exchange({"model": "m", "messages": []}, b"\0\xff\xfe"), *incident().events]
    stored = store.record(events)
    back = list(read_capture(store.export(name, "--raw")))
    assert [(e.id, e.time, e.body) for e in back] == [(e.id, e.time, e.body) for e in events]
    assert [(e.method, e.url) for e in back[::2]] == [(e.method, e.url) for e in events[::2]]
    assert audit(back).alerts == stored.alerts == [("anchor_lost", 2)]
    assert "Nothing is masked" in store.said


def test_mitmproxy_reads_the_har(store):
    store.record(chat := incident(), exchange({"model": "m", "messages": []}, url=""))
    entries = json.loads(store.export("log.har", "--raw").read_text())["log"]["entries"]
    flows = [request_to_flow(entry) for entry in entries]
    assert len(flows) == 4 and flows[0].request.content == chat.events[0].body


@pytest.mark.parametrize("name", ["log.har", "log.jsonl"])
def test_a_masked_log_hides_what_is_private_and_keeps_the_findings(store, name):
    stored = store.record(incident())
    path = store.export(name)
    back = list(read_capture(path))
    reply = wire.decode_reply("anthropic", back[1]).text
    assert [secret for secret in SECRETS if secret in path.read_text() + reply] == []
    assert reply.startswith("I am ") and reply == json.loads(back[0].body)["messages"][0]["content"]
    assert outline(audit(back)) == outline(stored)
    assert "not proof of anonymity" in store.said and path.stat().st_mode & 0o077 == 0
    assert path.read_bytes() == store.export(f"again-{name}").read_bytes()


@pytest.mark.parametrize(
    ("text", "secret"),
    [
        (json.dumps({"out": f"first\n{KEY}"}), KEY[8:]),
        (json.dumps({"out": "call\n+44 20 7946 0958"}), "7946"),
        (json.dumps("C:\\Users\\tomasz\\notes"), "omasz"),
        ("/Users/anne-marie/src", "marie"),
        ("/home/józef/src", "zef"),
        (json.dumps("Hello\nJosé"), "Jos"),
        ("JOSÉ_notes.md", "JOS"),
        ("请问李明在吗", "李明"),
        (json.dumps({"account_uuid": ACCOUNT}), ACCOUNT[:8]),
        ("arn:aws:bedrock:us-east-1:123456789012:profile", "123456789012"),
    ],
)
def test_a_pseudonym_has_its_originals_length_and_depends_on_the_key(text, secret):
    first, again, other = (Privacy(key=key, names=["José", "李明"]).text(text) for key in (b"a", b"a", b"b"))
    assert secret not in first and len(first) == len(text)
    assert first == again != other


def test_structure_and_session_ids_are_left_alone():
    privacy = Privacy(names=["Max", "User"])
    plain = {"max_tokens": 5, "role": "user", "text": "Maximum 2026-01-31, v2.1.148, user_id: string"}
    assert privacy.value(plain)["text"].startswith("Maximum 2026-01-31, v2.1.148")
    assert privacy.value(plain) | {"text": ""} == plain | {"text": ""}
    masked = Privacy().value({"user_id": f"user_{'ab' * 32}_account_{ACCOUNT}_session_1234"})["user_id"]
    assert masked.endswith("_session_1234") and ACCOUNT not in masked and "ab" * 32 not in masked


def aws_frame(event):
    pairs = ((b":event-type", b"chunk"), (b":message-type", b"event"))
    head = b"".join(bytes([len(name)]) + name + struct.pack(">BH", 7, len(value)) + value for name, value in pairs)
    payload = json.dumps({"bytes": base64.b64encode(json.dumps(event).encode()).decode()}).encode()
    return struct.pack(">III", 16 + len(head) + len(payload), len(head), 0) + head + payload + bytes(4)


def streams():
    pieces = re.findall(".{1,5}", PRIVATE)
    chat = [{"choices": [{"index": 0, "delta": {"content": piece}}]} for piece in pieces]
    gemini = [{"candidates": [{"content": {"parts": [{"text": piece}]}}]} for piece in pieces]
    claude = [{"type": "content_block_start", "index": 0, "content_block": {"type": "text", "text": ""}}]
    claude += [{"type": "content_block_delta", "index": 0, "delta": {"type": "text_delta", "text": p}} for p in pieces]
    return {
        "anthropic": sse(*claude) + b'data: {"cut": "' + KEY.encode(),
        "openai-chat": b"".join(b"data: %b\n\n" % json.dumps(event).encode() for event in chat),
        "gemini": json.dumps(gemini).encode(),
        "ollama": "\n".join(json.dumps({"message": {"content": piece}}) for piece in pieces).encode(),
        "bedrock": b"".join(map(aws_frame, claude)),
    }


@pytest.mark.parametrize("api", streams())
def test_what_a_stream_splits_is_masked(api):
    privacy = Privacy(names=["Marisol"])
    masked = mask_response(Response(id="a", time=1, body=streams()[api]), privacy)
    assert wire.decode_reply(api, masked).text == privacy.text(PRIVATE) != PRIVATE
    assert KEY.encode() not in masked.body


def test_a_shortened_text_leaves_no_half_of_an_address(store):
    chat = Chat(claude_code(WREN))
    for shift in range(0, 22, 3):
        chat.say(text := "x" * shift + " m.okonkwo@example.org" * 400, text)
    store.record(chat)
    cells = [row["said"] + row["reply"] for row in store.rows()]
    assert all("…" in cell and "okon" not in cell and "ample.org" not in cell for cell in cells)


@pytest.mark.slow
@pytest.mark.parametrize("secret", ["m.okonkwo@example.org", "ghp_okon" + "Zq7x" * 4])
def test_a_report_leaves_no_half_of_what_a_finding_or_turn_cut(store, secret):
    for shift in range(0, 26, 5):
        text = "x" * shift + f" {secret}" * 100
        chat = Chat(claude_code(f"{WREN}\n{text}"), session=f"s{shift}").say(text, text)
        store.record(chat.say(text, f"I'm Claude, made by Anthropic, {text}", system=claude_code()))
    page = store.export("report.html").read_text()
    assert "made by Anthropic" in page and "…" in page
    assert re.findall(r".{0,20}(?:okon|ample\.org|Zq7x).{0,20}", page) == []


@pytest.mark.parametrize("name", ["log.jsonl", "turns.csv"])
def test_no_text_keeps_only_hashes_sizes_and_structure(store, name):
    store.record(incident().say(call=("Read", {"type": "lighthouse", "lighthouse": 1})))
    written = store.export(name, "--no-text").read_text()
    assert [word for word in [*SECRETS, "Wren", "I am", "Question", "lighthouse"] if word in written] == []
    assert f"{len(PRIVATE)} chars]" in written and "model-a" in written


@pytest.mark.slow
@pytest.mark.parametrize("name", ["turns.csv", "turns.parquet"])
def test_pandas_and_duckdb_read_the_table(store, name):
    import duckdb
    import pandas as pd

    stored = store.record(incident().say(reply='Two… "lines",\nand 中文'))
    path = store.export(name)
    frame = pd.read_csv(path) if name.endswith("csv") else pd.read_parquet(path)
    assert list(frame.columns) == [column.name for column in COLUMNS]
    assert list(frame.prompt_chars) == [turn.chars for turn in stored.turns]
    assert frame.reply.iloc[-1] == stored.turns[-1].reply and "okonkwo" not in frame.to_csv()
    query = f"select state, count(*), sum(output_tokens), bool_or(token_leak) from '{path}' group by 1 order by 1"
    with duckdb.connect() as connection:
        assert connection.sql(query).fetchall() == [("anchored", 1, 9, False), ("lost", 3, 27, False)]


@pytest.mark.parametrize("text", ["=1+1", "+1+1", "-1+1", "@SUM(A1)"])
@pytest.mark.slow
def test_captured_text_is_never_a_formula(store, text):
    store.record(Chat(claude_code(WREN), model=text).say(text, text))
    [row] = store.rows("--raw")
    assert row["model"] == row["said"] == row["reply"] == f"'{text}"


def test_a_turn_gives_the_time_since_its_loss(store):
    store.record(incident())
    rows = store.rows()
    lost = [row for row in rows if row["state"] == "lost"]
    times = [datetime.fromisoformat(row["time"]).timestamp() for row in lost]
    assert rows[0]["seconds_since_loss"] == "" and times[-1] > times[0]
    since = [float(row["seconds_since_loss"]) for row in lost]
    assert since == pytest.approx([time - times[0] for time in times], abs=0.01)


@pytest.mark.slow
def test_filters(store):
    stored = store.record(incident(), Chat("You are Ada, a tutor.").say().say())
    lost, other = stored.sessions
    everything = store.rows()
    for flags, expected in [
        (["--session", other["id"][:6]], everything[3:]),
        (["--session", other["id"], "--session", lost["id"]], everything),
        (["--harness", lost["harness"]], everything[:3]),
        (["--agent", lost["agent_id"]], everything[:3]),
        (["--finding", "anchor_lost"], everything[:3]),
        (["--finding", stored.findings[0]["id"]], everything[:3]),
        (["--since", everything[1]["time"], "--until", everything[4]["time"]], everything[1:4]),
        (["--since", everything[1]["time"], "--finding", "anchor_lost"], everything[1:3]),
    ]:
        assert store.rows(*flags) == expected
        logged = [event.id for event in read_capture(store.export("log.jsonl", *flags))]
        assert logged[::2] == [row["exchange"] for row in expected]


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["out.txt"], "shows no format"),
        (["out.csv", "--raw", "--no-text"], "one of them"),
        (["out.csv", "--since", "soon"], "is not a time"),
        (["out.csv", "--until", "2001-01-01"], "nothing to export"),
        (["out.csv", "--session", "zz"], "no session"),
        (["out.csv", "--harness", "zz"], "The store has"),
        (["out.csv", "--finding", "zz"], "no finding"),
        (["missing/out.csv"], "cannot write"),
        (["data", "--format", "csv"], "cannot write"),
        (["data/anchorwatch.db", "--format", "csv"], "the store itself"),
    ],
)
@pytest.mark.slow
def test_bad_input_is_named_and_writes_nothing(store, arguments, words):
    store.record(incident())
    with pytest.raises(UserError, match=words):
        store.export(*arguments)
    assert sorted(path.name for path in store.folder.iterdir()) == ["config.toml", "data"]


def test_every_column_is_documented():
    page = (Path(__file__).parents[2] / "docs/export.md").read_text()
    first_cells = " ".join(row.split("|")[1] for row in page.splitlines() if row.startswith("| `"))
    assert [column.name for column in COLUMNS if f"`{column.name}`" not in first_cells] == []
