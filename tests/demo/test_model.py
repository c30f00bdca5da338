import json
import ssl
import threading

import httpx
import pytest

from anchorwatch.demo.model.server import Reply, ScriptedModel, ToolCall
from anchorwatch.demo.receiver import Receiver


def client(model):
    trust = ssl.create_default_context(cafile=model.ca_file)
    trust.verify_flags |= ssl.VERIFY_X509_STRICT
    return httpx.Client(base_url=model.url, verify=trust, trust_env=False)


@pytest.mark.parametrize("options", [{}, {"tls": False}, {"host": "localhost"}])
def test_keeps_the_bytes_of_both_directions(options):
    reply = Reply("Looking.", [ToolCall("Read", {"file_path": "a"})])
    with ScriptedModel(lambda request: reply, **options) as model, client(model) as http:
        response = http.post("/v1/messages?beta=true", content=iter([b'{ "model"', b': "m" }']), headers={"X-A": "b"})
    [request] = model.requests
    assert (request.body, request.headers["x-a"], request.sent) == (b'{ "model": "m" }', "b", response.content)
    assert [block["type"] for block in response.json()["content"]] == ["text", "tool_use"]


def test_a_gate_holds_the_stream():
    release = threading.Event()
    reply = Reply("Ünïcode in several deltas", gate=lambda index, count: index == count - 1 and release.wait(30))
    with (
        ScriptedModel(lambda request: reply) as model,
        client(model) as http,
        http.stream("POST", "/v1/messages", json={"stream": True}) as response,
    ):
        lines = response.iter_lines()
        assert next(lines) == "event: message_start"
        assert b"message_stop" not in model.requests[0].sent
        release.set()
        events = [json.loads(line[6:]) for line in lines if line.startswith("data: ")]
    assert "".join(event.get("delta", {}).get("text", "") for event in events) == reply.text
    assert events[-1] == {"type": "message_stop"}


def test_errors_token_counts_and_unknown_paths():
    with ScriptedModel() as model, client(model) as http:
        assert http.post("/v1/messages/count_tokens", json={"messages": []}).json()["input_tokens"] > 0
        assert http.get("/elsewhere").status_code == 404
        model.script = lambda request: Reply("Busy", status=529)
        response = http.post("/v1/messages", json={"stream": True})
    assert (response.status_code, response.json()["error"]["type"]) == (529, "overloaded_error")


def test_the_receiver_answers_as_scripted():
    with Receiver(lambda attempt: 500 if attempt == 0 else 200) as receiver:
        statuses = [httpx.post(receiver.url, json={"n": n}, trust_env=False).status_code for n in range(2)]
        assert statuses == [500, 200]
        assert [delivery.json for delivery in receiver.wait_for(2)] == [{"n": 0}, {"n": 1}]
        with pytest.raises(TimeoutError, match="2 of 3"):
            receiver.wait_for(3, timeout=0.01)
