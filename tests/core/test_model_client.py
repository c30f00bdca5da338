"""Our own calls to a model: structured output, and replies that were cut."""

import json

import httpx
import pytest

from anchorwatch.core.network import model
from anchorwatch.core.settings import Endpoint
from anchorwatch.demo.model.server import Reply, ScriptedModel

SCHEMA = model.object_schema(city={"type": "string"})
PARIS = '{"city": "Paris"}'


def ask(script, api="openai"):
    with ScriptedModel(script, tls=False) as server, httpx.Client(trust_env=False, verify=False) as client:
        endpoint = Endpoint(url=f"{server.url}/v1", model="small", api=api)
        answer = model.ask(client, endpoint, "Answer in JSON.", "Where?", schema=SCHEMA)
    return answer, [request.json for request in server.requests]


def test_each_api_is_given_the_schema_in_its_own_field():
    _, [chat] = ask(lambda request: PARIS)
    _, [messages] = ask(lambda request: PARIS, "anthropic")
    assert chat["response_format"]["json_schema"] == {"name": "answer", "strict": True, "schema": SCHEMA}
    assert messages["output_config"] == {"format": {"type": "json_schema", "schema": SCHEMA}}


@pytest.mark.parametrize("status", [400, 422])
def test_a_server_that_refuses_the_schema_is_asked_without_it(status):
    answer, bodies = ask(lambda request: Reply("no", status=status) if "response_format" in request.json else PARIS)
    assert (answer, ["response_format" in body for body in bodies]) == (PARIS, [True, False])


@pytest.mark.parametrize(("status", "calls"), [(400, 2), (401, 1), (429, 1)])
def test_any_other_refusal_is_reported(status, calls):
    seen = []
    with pytest.raises(model.ModelError, match=f"HTTP {status}"):
        ask(lambda request: seen.append(request) or Reply("no", status=status))
    assert len(seen) == calls


def test_a_cut_reply_is_no_answer_however_whole_it_looks():
    cut = {"choices": [{"message": {"role": "assistant", "content": PARIS}, "finish_reason": "length"}]}
    with pytest.raises(model.CutShort):
        ask(lambda request: Reply(raw=[json.dumps(cut).encode()]))
