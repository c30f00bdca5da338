"""The guard under an API that ties threads and thinking to the system text. The scripted model enforces both."""

import json
import sys

import pytest

from anchorwatch.demo.model.anthropic import system_text
from anchorwatch.demo.model.server import Reply, ScriptedModel, ToolCall
from support.serving import serving, spawn
from support.traffic import WREN

PATIENT = {"ANCHORWATCH_GUARD_DEADLINE_MS": "10000"}

RUNNER = """
import sys
import anthropic

@anthropic.beta_tool
def tide(berth: str) -> str:
    '''Look up the tide.'''
    return "High at six."

client = anthropic.Anthropic(base_url=sys.argv[1], api_key="sk-fake-key", max_retries=0)
runner = client.beta.messages.tool_runner(
    model="scripted", max_tokens=2000, system=sys.argv[2], tools=[tide], thinking={"type": "adaptive"},
    messages=[{"role": "user", "content": "When can the two boats leave?"}],
)
print(runner.until_done().content[-1].text)
"""


def guarding(folder, model, *flags):
    return serving(folder, "--audit-host", model.host, "--upstream-ca", model.ca_file, *flags, env=PATIENT)


class Talk:
    def __init__(self, client, model):
        self.client, self.url, self.history = client, f"{model.url}/v1/messages", []

    def say(self, system, **more):
        self.history.append({"role": "user", "content": f"Question {len(self.history)}?"})
        body = {"model": "m", "max_tokens": 9, "system": system, "messages": self.history, "tools": [{"name": "t"}]}
        answer = self.client.post(self.url, json=body | more, headers={"x-session-id": "s"})
        self.history.append({"role": "assistant", "content": answer.json().get("content", "")})
        return answer


@pytest.mark.slow
def test_the_sdks_tool_runner_with_threads_and_thinking(tmp_path):
    def script(request):
        if len(model.requests) == 3:
            return Reply("At six.", thinking="Both agree.")
        return Reply(tool_calls=[ToolCall("tide", {"berth": str(len(model.requests))})], thinking="Look it up.")

    with ScriptedModel(script) as model, guarding(tmp_path, model, "--guard", "restore") as serve:
        done = spawn("run", "--data-dir", tmp_path, "--", sys.executable, "-c", RUNNER, model.url, WREN)
        health = serve.wait_until_idle(3)
        assert (done.stdout, serve.findings()) == ("At six.\n", []), done.stderr
        assert [(session["state"], session["turns"]) for session in serve.sessions()] == [("anchored", 3)]
    assert [(r.json["thread"]["type"], "system" in r.json, r.status) for r in model.requests] == [
        ("create", True, 200),
        *[("continue", False, 200)] * 2,
    ]
    assert not any(health["guard"].values())


@pytest.mark.slow
def test_a_restored_thread_goes_on_and_thinking_made_with_the_anchor_keeps_it(tmp_path):
    with (
        ScriptedModel(lambda request: Reply("Yes.", thinking="Hm.")) as model,
        guarding(tmp_path, model, "--guard", "restore") as serve,
        serve.client() as client,
    ):
        talk = Talk(client, model)
        talk.say(WREN)
        talk.say("")
        created = talk.say("", thread={"type": "create"}).json()["id"]
        talk.history = []
        talk.say("", thread={"type": "continue", "previous_message_id": created})
        serve.wait_until_idle(4)
        assert serve.sessions()[0]["state"] == "guarded"
    assert [(system_text(request), request.status) for request in model.requests] == [*[(WREN, 200)] * 3, ("", 200)]


@pytest.mark.slow
def test_thinking_that_was_made_without_the_anchor_is_left_alone(tmp_path):
    with ScriptedModel(lambda request: Reply("Yes.", thinking="" if system_text(request) else "Hm.")) as model:
        with guarding(tmp_path, model) as serve, serve.client() as client:
            talk = Talk(client, model)
            talk.say(WREN)
            talk.say("")
            serve.wait_until_idle(2)
        with guarding(tmp_path, model, "--guard", "restore") as serve, serve.client() as talk.client:
            talk.say("")
            serve.wait_until_idle(3)
            assert "made without the anchor" in serve.findings()[0]["summary"]
    assert [request.status for request in model.requests] == [200] * 3


@pytest.mark.slow
@pytest.mark.parametrize("http2", [False, True])
def test_a_changed_request_that_is_refused_is_sent_as_it_came_and_the_thread_is_left_alone(tmp_path, http2):
    def script(request):
        is_changed = len(request.json["messages"]) > 1 and system_text(request)
        return Reply("The body does not match its hash.", status=400) if is_changed else "Yes."

    with (
        ScriptedModel(script) as model,
        guarding(tmp_path, model, "--guard", "restore") as serve,
        serve.client(http2=http2) as client,
    ):
        talk = Talk(client, model)
        answers = [talk.say(WREN), talk.say(""), talk.say("")]
        health, [finding] = serve.wait_until_idle(3), serve.findings()
        assert serve.sessions()[0]["state"] == "lost"
    assert [answer.json()["content"][0]["text"] for answer in answers] == ["Yes."] * 3
    assert [request.status for request in model.requests] == [200, 400, 200, 200]
    assert model.requests[2].body == answers[1].request.content
    assert (health["guard"]["taken_back"], "the original was sent" in finding["summary"]) == (1, True)


def test_a_call_that_is_refused_either_way_is_not_held_against_the_guard(tmp_path):
    def script(request):
        return Reply("Too long.", status=400) if len(model.requests) in (2, 3) else "Yes."

    with (
        ScriptedModel(script) as model,
        guarding(tmp_path, model, "--guard", "restore") as serve,
        serve.client() as client,
    ):
        talk = Talk(client, model)
        assert [talk.say(system).status_code for system in (WREN, "", "")] == [200, 400, 200]
    assert json.dumps(WREN)[1:-1].encode() in model.requests[-1].body


@pytest.mark.slow
@pytest.mark.parametrize(
    ("errors", "agent_gets", "restored", "resent"),
    [
        ([408], 408, [True], 0),
        ([409], 409, [True], 0),
        ([400, 529], 529, [True, False], 0),
        ([403], 200, [True, False], 1),
    ],
)
def test_an_error_that_does_not_blame_the_body_leaves_the_guard_on(tmp_path, errors, agent_gets, restored, resent):
    statuses = iter([200, *errors])
    with (
        ScriptedModel(lambda request: Reply("Yes.", status=next(statuses, 200))) as model,
        guarding(tmp_path, model, "--guard", "restore") as serve,
        serve.client() as client,
    ):
        talk = Talk(client, model)
        answers = [talk.say(system).status_code for system in (WREN, "", "")]
        assert [system_text(request) == WREN for request in model.requests] == [True, *restored, True]
        assert answers == [200, agent_gets, 200]
        counts = serve.wait_until_idle(3)["guard"]
        assert (counts["taken_back"], counts["resent"], serve.sessions()[0]["state"]) == (0, resent, "guarded")
