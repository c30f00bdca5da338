import base64
import gzip
import json
from itertools import batched

import pytest

from anchorwatch.captures.files import Reading, read_capture
from anchorwatch.core import limits
from anchorwatch.core.bodies.codings import zstd
from anchorwatch.core.errors import UserError
from anchorwatch.core.settings import load_settings
from support.cli import anchorwatch
from support.traffic import WREN, Chat, as_har, audit, claude_code, exchange

EVENTS = Chat(claude_code(WREN), session="s").say("Grüße, 世界", "Olé").say().say(system=claude_code()).events
CALLS = list(batched(EVENTS, 2))
HAR = json.dumps(as_har(EVENTS), indent=1, ensure_ascii=False)


def trace(asked, answered):
    request = {"timestamp": asked.time, "method": "POST", "url": asked.url, "headers": dict(asked.headers)}
    return {
        "request": request | {"body": json.loads(asked.body)},
        "response": {"status_code": 200, "body_raw": answered.body.decode()},
    }


def tap(asked, answered):
    events = [json.loads(line[5:]) for line in answered.body.splitlines() if line.startswith(b"data:")]
    return {
        "timestamp": asked.time + 2,
        "duration_ms": 2000,
        "upstream_base_url": "https://api.example.org",
        "request": {"path": "/v1/messages", "headers": dict(asked.headers), "body": json.loads(asked.body)},
        "response": {"status": 200, "sse_events": [{"event": event["type"], "data": event} for event in events]},
    }


def jsonl(make):
    return "".join(json.dumps(make(*call)) + "\n" for call in CALLS)


def compact():
    records, blobs = [tap(*call) for call in CALLS], {}
    for name, record in enumerate(records):
        blobs[name] = {"payload": record["request"]["body"]["messages"]}
        record["request"]["body"]["messages"] = {"__claude_tap_blob_ref__": {"hash": str(name)}}
    return json.dumps({"records": [{"record": record} for record in records], "blobs": blobs})


def in_base64():
    har = as_har(EVENTS)
    for entry in har["log"]["entries"]:
        for content in entry["request"]["postData"], entry["response"]["content"]:
            content |= {
                "encoding": "base64",
                "text": base64.b64encode(gzip.compress(content["text"].encode())).decode(),
            }
    return json.dumps(har)


def saved(tmp_path, data, name="capture"):
    (tmp_path / name).write_bytes(data if isinstance(data, bytes) else data.encode())
    return tmp_path / name


def read(path, reading=None):
    return list(read_capture(path, reading))


def assert_loss(events, entry=2):
    found = audit(events)
    assert [(finding["kind"], finding["entry"]) for finding in found.findings] == [("anchor_lost", entry)]
    return found


FORMS = {
    "har": HAR,
    "bom and crlf": HAR.replace("\n", "\r\n").encode("utf-8-sig"),
    "utf-16": HAR.encode("utf-16"),
    "zstd": zstd.compress(HAR.encode()),
    "base64": in_base64(),
    "trace": jsonl(trace),
    "gzipped utf-16 lines": gzip.compress(jsonl(trace).encode("utf-16-be")),
    "raw pairs": json.dumps({"rawPairs": [trace(*call) for call in CALLS]}),
    "indented pairs": "\n".join(json.dumps(trace(*call), indent=2) for call in CALLS),
    "tap": jsonl(tap),
    "compact tap": compact(),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_finding_replies_and_ids(tmp_path, form):
    reading = Reading()
    events = read(saved(tmp_path, FORMS[form]), reading)
    assert assert_loss(events).turns[0].reply == "Olé"
    assert [event.id for event in events] == [event.id for event in read(saved(tmp_path, HAR, "other"))]
    assert reading.skipped == []


def test_flow_file_with_a_cut_end(tmp_path):
    from mitmproxy import connection, http, io

    with (tmp_path / "flows").open("wb") as file:
        for asked, answered in CALLS:
            client = connection.Client(peername=("127.0.0.1", 1), sockname=("127.0.0.1", 2))
            flow = http.HTTPFlow(client, connection.Server(address=None))
            flow.request = http.Request.make("POST", asked.url, asked.body, dict(asked.headers))
            flow.response = http.Response.make(200, answered.body, {"content-encoding": "gzip"})
            io.FlowWriter(file).add(flow)
        file.write(b"900:4:ty")
    reading = Reading()
    assert assert_loss(read(tmp_path / "flows", reading)).turns[0].reply == "Olé"
    assert [skip.entry for skip in reading.skipped] == [3]


@pytest.mark.parametrize("layout", ["bare", "pair", "two files", "http"])
def test_folders_are_read_in_natural_order(tmp_path, layout):
    for number, (asked, answered) in enumerate(CALLS, 8):
        pair = {"request": {"content": asked.body.decode()}, "response": {"content": answered.body.decode()}}
        http = b"POST /v1/messages HTTP/1.1\r\nHost: a.test\r\n\r\n%b\r\nHTTP/1.1 200 OK\r\n\r\n%b"
        data = {"pair": json.dumps(pair), "http": http % (asked.body, answered.body)}.get(layout, asked.body)
        saved(tmp_path, data, f"{number}_request.txt")
        if layout == "two files":
            saved(tmp_path, answered.body, f"{number}_response.txt")
    found = assert_loss(read(tmp_path), 4 if layout == "two files" else 2)
    assert layout == "bare" or found.turns[0].reply == "Olé"


def test_lines_out_of_order_blank_or_cut(tmp_path):
    one, two, three = jsonl(trace).splitlines()
    reading = Reading()
    events = read(saved(tmp_path, "\n".join([two, "", one[:50], three, one, one[:90]])), reading)
    assert [event.entry for event in events[::2]] == [4, 0, 3]
    assert [skip.entry for skip in reading.skipped] == [2, 5]


def test_half_a_surrogate_pair_spoils_nothing(tmp_path):
    assert_loss(read(saved(tmp_path, jsonl(trace).replace("Question", r"\udc00 \ud83d Question"))))


def test_a_websocket_is_an_exchange_for_each_call(tmp_path):
    sides = [("send", "response.create"), ("receive", "response.completed"), ("send", "ping")] * 2
    frames = [{"type": side, "data": json.dumps({"type": kind})} for side, kind in sides]
    entry = {"startedDateTime": "2026-01-01", "request": {"method": "GET", "url": "wss://a.test/v1/responses"}}
    events = read(saved(tmp_path, json.dumps({"log": {"entries": [entry | {"_webSocketMessages": frames}]}})))
    assert [json.loads(event.body)["type"] for event in events] == ["response.create", "response.completed"] * 2
    assert len({(event.id, event.time) for event in events[::2] if event.inference}) == 2


@pytest.mark.parametrize(
    ("entry", "limit"), [("[" * 5000, "limit of 200"), (f'"{"a" * 2**21}"', "limit of 1 MB")], ids="ab"
)
def test_limits_are_named(tmp_path, monkeypatch, entry, limit):
    monkeypatch.setattr(limits, "CAPTURE_ENTRY", limits.MB)
    with pytest.raises(UserError, match=limit):
        read(saved(tmp_path, '{"log": {"entries": [' + entry + "]}}"))


@pytest.mark.parametrize("form", ['{"log": {"entries": [%s]}}', '{\n"messages": %s}'], ids=["har", "body"])
def test_an_entry_of_too_many_values_is_refused(tmp_path, monkeypatch, form):
    monkeypatch.setattr(limits, "CAPTURE_VALUES", 1000)
    with pytest.raises(UserError, match="limit of 1,000"):
        read(saved(tmp_path, form % json.dumps([[]] * 1000)))


def test_importing_again_adds_nothing_and_names_what_was_left_out(tmp_path):
    unreadable = json.dumps({"request": {"url": "https://a.test/v1/messages", "body": "{oops"}})
    paths = saved(tmp_path, HAR), saved(tmp_path, f"{jsonl(tap)}{unreadable}\n{{", "again")
    done = anchorwatch("import", *paths, "--json", "--data-dir", tmp_path / "data")
    report = json.loads(done.stdout)
    assert [file["new"] for file in report["files"]] == [3, 1]
    assert [item["entry"] for item in report["unparsed"] + report["skipped"]] == [3, 4]
    assert "skipped entry 4" in done.stderr


def test_a_capture_with_no_model_call_does_not_look_healthy(tmp_path):
    done = anchorwatch(
        "check", saved(tmp_path, HAR.replace("/v1/messages", "/hello").replace("POST", "GET").replace("model", "m"))
    )
    assert "nothing was audited" in done.stdout
    assert "no model call" in done.stderr


def test_settings_pasted_from_a_page_or_with_a_windows_path(tmp_path):
    assert load_settings(saved(tmp_path, "```toml\nport\xa0= 9\n```\n")).port == 9
    with pytest.raises(UserError, match="backslash"):
        load_settings(saved(tmp_path, r'data_dir = "C:\temp"'))


def healthy(turns):
    chat = Chat(claude_code(WREN), session="healthy")
    for _ in range(turns):
        chat.say()
    return as_har(chat.events)


@pytest.mark.parametrize(("unreadable", "status"), [(1, 0), (2, 0), (3, 2), (5, 2)])
@pytest.mark.slow
def test_a_file_that_is_mostly_unread_does_not_pass(tmp_path, unreadable, status):
    capture = healthy(5)
    for entry in capture["log"]["entries"][-unreadable:]:
        entry["request"]["postData"]["text"] = "{oops"
    done = anchorwatch("check", saved(tmp_path, json.dumps(healthy(9)), "whole"), saved(tmp_path, json.dumps(capture)))
    assert (done.returncode, "Nothing alerts" in done.stdout) == (status, status == 0)


def test_a_file_that_breaks_early_does_not_pass_and_one_that_is_cut_late_does(tmp_path):
    text = json.dumps(healthy(8))
    broken = text.replace('{"startedDateTime"', '{"first"', 2).replace('{"startedDateTime"', "{oops", 1)
    assert anchorwatch("check", saved(tmp_path, broken)).returncode == 2
    assert anchorwatch("check", saved(tmp_path, text[:-200])).returncode == 0


def test_a_loss_alerts_though_most_is_unread(tmp_path):
    assert anchorwatch("check", saved(tmp_path, jsonl(tap) + "{\n" * 9)).returncode == 1


@pytest.mark.parametrize(
    ("path", "body", "answer", "status"),
    [
        ("/v3/conversations", {"model": "m", "message": "Is the slipway free?"}, 200, 2),
        ("/v1/agents/sessions", {"agent_id": "a", "input": [{"text": "Is the slipway free?"}]}, 200, 2),
        ("/v1/realtime?model=m", b"", 101, 2),
        ("/v1/embeddings", {"model": "m", "input": "slipway"}, 200, 0),
        ("/api/show", {"model": "m"}, 200, 0),
    ],
)
def test_a_model_api_that_is_not_read_does_not_pass(tmp_path, path, body, answer, status):
    capture = as_har(exchange(body, url=f"https://models.test{path}", status=answer))
    done = anchorwatch("check", saved(tmp_path, json.dumps(capture)))
    assert (done.returncode, "an API that is not read" in done.stderr) == (status, status == 2)
