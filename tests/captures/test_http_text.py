"""HTTP saved as text, and Chrome's HAR, in the forms that tools really write."""

import json

import pytest

from support.cli import anchorwatch
from support.traffic import WREN, Chat, as_har

BODY = json.dumps({"model": "m", "max_tokens": 9, "system": WREN, "messages": [{"role": "user", "content": "Hi"}]})
STREAM = 'data: {"choices": [{"delta": {"content": "HEARTBEAT_OK"}, "finish_reason": "stop"}]}'


def check(path, content):
    path.write_bytes(content.encode())
    return anchorwatch("check", "--json", path)


@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("gap", ["", "\n"])
def test_line_ends_and_a_blank_line_among_the_headers(tmp_path, line_end, gap):
    text = f"POST https://x/v1/messages HTTP/1.1\na: b\n{gap}c: d\n\n{BODY}\n\nHTTP/1.1 200 OK\ne: f\n\n{STREAM}\n\n"
    found = json.loads(check(tmp_path / "call.txt", text.replace("\n", line_end)).stdout)
    assert [finding["kind"] for finding in found["findings"]] == ["token_leak"]


@pytest.mark.parametrize(("path", "status"), [("/v1/messages", 2), ("/login", 0)])
def test_model_calls_of_which_none_can_be_read_are_an_error(tmp_path, path, status):
    done = check(tmp_path / "call.txt", f"POST https://x{path} HTTP/1.1\n\nnot json")
    assert (done.returncode, "none of the 1 model call could be read" in done.stderr) == (status, status == 2)


def test_a_stream_that_chrome_keeps_apart(tmp_path):
    har = as_har(Chat(WREN).say().events)
    [entry] = har["log"]["entries"]
    entry["response"]["content"], entry["_eventSourceMessages"] = {}, [{"data": STREAM.removeprefix("data: ")}]
    assert json.loads(check(tmp_path / "a.har", json.dumps(har)).stdout)["findings"][0]["kind"] == "token_leak"
