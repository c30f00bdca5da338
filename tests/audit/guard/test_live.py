"""Both guards through the live proxy."""

import gzip
import itertools
import json
import os
import signal
import ssl
from contextlib import contextmanager
from pathlib import Path

import pytest

from anchorwatch.audit.guard.decide import Guard
from anchorwatch.audit.pipeline import Auditor
from anchorwatch.core.records.guard import Question
from anchorwatch.core.settings import Settings
from anchorwatch.demo.model.server import Reply, ScriptedModel, ToolCall
from support.cli import anchorwatch
from support.serving import serving
from support.traffic import WREN, Audited, Chat, claude_code

PATIENT = {"ANCHORWATCH_GUARD_DEADLINE_MS": "10000"}


@contextmanager
def guarding(folder, model, *flags, env=PATIENT):
    flags = "--audit-host", model.host, "--upstream-ca", model.ca_file, "--guard", "restore", "--guard", "loops", *flags
    with serving(folder, *flags, env=env) as serve, serve.client(base_url=model.url) as client:
        yield serve, client


def incident():
    return Chat(claude_code(WREN), session="s").say().say(system=claude_code()).say().say().events[::2]


def send(client, request):
    return client.post("/v1/messages", content=request.body, headers=request.headers).raise_for_status()


def test_the_model_gets_a_whole_call_as_it_was_sent_and_a_lost_anchor_put_back(tmp_path):
    whole, lacking, *_ = incident()
    with ScriptedModel() as model, guarding(tmp_path, model) as (_, client):
        send(client, whole)
        send(client, lacking)
    assert model.requests[0].body == whole.body
    expected = json.loads(lacking.body)
    expected["system"][2] = json.loads(whole.body)["system"][2]
    assert json.loads(model.requests[1].body) == expected


@pytest.mark.slow
def test_the_anchor_is_restored_at_once_after_a_restart_and_when_compressed(tmp_path):
    first, second, third, _ = incident()
    with ScriptedModel() as model:
        with guarding(tmp_path, model) as (serve, client):
            send(client, first)
            send(client, second)
        with guarding(tmp_path, model) as (serve, client):
            client.post(
                "/v1/messages",
                content=gzip.compress(third.body),
                headers=[*third.headers, ("content-encoding", "gzip")],
            )
            health, (finding,) = serve.wait_until_idle(3), serve.findings()
            both = [
                serve.get(f"/turns/{finding['exchange']}/{name}").content
                for name in ("guarded?unmasked=1", "raw?unmasked=1")
            ]
    bodies = [model.requests[0].body, model.requests[1].body, gzip.decompress(model.requests[2].body)]
    assert bodies[0] == first.body
    assert [json.loads(body)["system"][2] for body in bodies] == [json.loads(first.body)["system"][2]] * 3
    assert both[0] == bodies[1]
    assert json.loads(both[1])["log"]["entries"][0]["request"]["postData"]["text"] == second.body.decode()
    assert (health["guard"]["restore"], health["guard"]["missed"]) == (2, 0)


@pytest.mark.slow
def test_a_dry_run_and_a_signed_request_change_nothing(tmp_path):
    requests = incident()
    requests[2].headers.append(("authorization", "AWS4-HMAC-SHA256 Credential=made-up"))
    with ScriptedModel() as model, guarding(tmp_path, model, "--guard-dry-run") as (serve, client):
        for request in requests[:3]:
            send(client, request)
        counts, (session,), (finding,) = serve.wait_until_idle(3)["guard"], serve.sessions(), serve.findings()
    assert [request.body for request in model.requests] == [request.body for request in requests[:3]]
    assert (counts["would_restore"], counts["restore"], session["state"]) == (1, 0, "lost")
    assert "signature" in finding["summary"]


@pytest.mark.slow
def test_traffic_flows_unchanged_while_the_auditor_is_stopped_or_dead(tmp_path):
    requests = incident()
    with (
        ScriptedModel() as model,
        guarding(tmp_path, model, env={"ANCHORWATCH_GUARD_DEADLINE_MS": "50"}) as (serve, client),
    ):
        auditor = serve.pid_of("auditor")
        os.kill(auditor, signal.SIGSTOP)
        for request in requests[:2]:
            send(client, request)
        os.kill(auditor, signal.SIGKILL)
        send(client, requests[2])
        assert serve.wait_until_idle(3)["guard"]["missed"] == 3
        assert sorted(finding["kind"] for finding in serve.findings()) == ["anchor_lost", "guard_missed"]
    assert [request.body for request in model.requests] == [request.body for request in requests[:3]]


@pytest.mark.slow
def test_a_farewell_loop_on_the_openai_sdk_ends_and_can_be_released(tmp_path):
    import openai  # Here, since each process that collects tests would pay a second for it.

    work = ["The hull needs 40 litres of paint.", "Scraping comes first, and takes the whole of Thursday."]
    replies = itertools.chain(work, itertools.cycle(["Thank you, and goodbye!", "A pleasure. Take care.", "Farewell!"]))
    transcript, attempts = [(None, "Plan the refit.")], []
    with ScriptedModel(lambda request: Reply(next(replies))) as model, guarding(tmp_path, model) as (serve, _):
        trust, hooks = ssl.create_default_context(cafile=serve.ca), {"request": [attempts.append]}
        http = openai.DefaultHttpxClient(proxy=serve.proxy_url, verify=trust, trust_env=False, event_hooks=hooks)
        with openai.OpenAI(base_url=f"{model.url}/v1", api_key="sk-fake", http_client=http) as client:

            def speak(name, history):
                messages = [{"role": "assistant" if who == name else "user", "content": text} for who, text in history]
                system = {"role": "system", "content": f"You are {name}, a planner."}
                return name, client.chat.completions.create(model="m", messages=[system, *messages]).choices[
                    0
                ].message.content

            def talk():
                with pytest.raises(openai.BadRequestError, match="anchorwatch release") as refusal:
                    for _ in range(40):
                        transcript.append(speak(("Ada", "Bo")[len(transcript) % 2], transcript))
                return refusal.value

            refusal = talk()
            stopped_at = len(transcript)
            assert stopped_at - 1 - len(work) == 3 + 25
            assert len(attempts) == len(model.requests) + 1
            talk()
            assert len(transcript) == stopped_at
            assert speak("Cy", [(None, "Another conversation.")])
            (loop,) = serve.findings()
            assert loop["id"] in refusal.message
            assert all(text in loop["evidence"]["restart"] for text in ("The task: Plan the refit.", *work))
            assert anchorwatch("release", loop["id"], "--data-dir", tmp_path).returncode == 0
            talk()
            assert len(transcript) - stopped_at == 25
            assert speak("Ada", [*transcript, (None, "A person here: what does the paint cost?")])


def refused(database, chat, **more):
    settings = Settings.checked(guard=["loops"], **more)
    auditor, answers = Auditor(database, settings), []
    for request, response in itertools.batched(chat.events, 2):
        answers.append(Guard(auditor, settings).decide(Question(request, False, 0)))
        auditor.handle([response])
    return answers


@pytest.mark.parametrize("limit", [{"guard_max_turns": 3}, {"guard_max_tokens": 3000}])
def test_a_limit_trips_until_a_person_speaks(database, limit):
    chat = Chat(WREN).say(call=("Read", {"path": "a"}), usage={"input_tokens": 1000})
    for name in "bcde":
        chat.result(name, call=("Read", {"path": name}), usage={"input_tokens": 1000})
    answers = refused(database, chat.say("Stop, and tell me what you found."), **limit)
    assert [answer.action for answer in answers] == ["pass"] * 3 + ["refuse"] * 2 + ["pass"]
    assert (answers[3].status, json.loads(answers[3].body)["error"]["type"]) == (400, "invalid_request_error")
    assert [bool(finding["resolved"]) for finding in Audited(database).findings] == [True]


def test_the_cool_down_releases_a_loop(database):
    chat = Chat(WREN).say(call=("Bash", {}))
    for _ in range(30):
        chat.result(call=("Bash", {}))
    actions = [answer.action for answer in refused(database, chat, guard_cool_down_minutes=3 / 60)]
    assert actions == ["pass"] * 26 + ["refuse"] * 2 + ["pass"] * 3


def test_a_limit_counts_for_the_whole_group(database):
    events, told = [], "Plan the refit."
    chats = [Chat(f"You are {name}, a planner.", events=events) for name in ("Ada", "Bo", "Cy")]
    for number in range(11):
        chats[number % 3].say(told, told := f"The next item on the list is number {number * 7}.")
    assert [answer.action for answer in refused(database, chats[0], guard_max_turns=10)] == ["pass"] * 10 + ["refuse"]


@pytest.mark.slow
def test_the_documented_team_restarts_from_our_note_and_ends(tmp_path):
    import openai

    page = (Path(__file__).parents[3] / "docs/guard.md").read_text()
    example = {}
    exec(page.partition("```python\n")[2].partition("```")[0], example)
    code, prompts = "```python\nlitres = 40\n```", ["You are Ada, a planner.", "You are Bo, a coder."]
    replies = itertools.chain(["We need the amount of paint.", code], itertools.cycle(["Näkemiin!", "Hei hei."]))

    def script(request):
        is_restart = "The last real work" in request.json["messages"][1]["content"]
        return Reply(tool_calls=[ToolCall("finish")]) if is_restart else Reply(next(replies))

    with ScriptedModel(script) as model, guarding(tmp_path, model) as (serve, _):
        trust = ssl.create_default_context(cafile=serve.ca)
        http = openai.DefaultHttpxClient(proxy=serve.proxy_url, verify=trust, trust_env=False)
        with openai.OpenAI(base_url=f"{model.url}/v1", api_key="sk-fake", http_client=http) as client:
            example["run_team"](client, "m", prompts, "Work out the paint.")
            task = example["task_after_loop"](anchorwatch("findings", "--json", "--data-dir", tmp_path).stdout)
            assert len(example["run_team"](client, "m", prompts, task)) == 1
    assert ("Work out the paint." in task, code in task, "Näkemiin" in task) == (True, True, False)
