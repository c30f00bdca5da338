"""The vendors' own Python SDKs through the live proxy, with no profile and no session id. The model is scripted."""

import sys

import pytest

from anchorwatch.demo.model.server import ScriptedModel
from support.serving import serving, spawn

IDENTITY = "You are Wren, who keeps the diary for a small boatyard.\n"
RULES = "# Tides\n" + "".join(f"Berth {berth} dries out at low water, so warn its owner.\n" for berth in range(800))
KEY = "sk-fake-0123456789abcdefghijklmnop"

# Takes the API, its address and a prompt for each turn. It finds the proxy only through the variables that `run` sets.
AGENT = """
import sys

api, url, key, *prompts = sys.argv[1:]

def ask_anthropic(prompt, history):
    import anthropic
    client = anthropic.Anthropic(base_url=url, api_key=key)
    with client.messages.stream(model="scripted", max_tokens=99, system=prompt, messages=history) as stream:
        return stream.get_final_text()

def ask_chat(prompt, history):
    import openai
    client, messages = openai.OpenAI(base_url=url + "/v1", api_key=key), [{"role": "system", "content": prompt}]
    with client.chat.completions.create(model="scripted", messages=messages + history, stream=True) as stream:
        return "".join(chunk.choices[0].delta.content or "" for chunk in stream)

def ask_responses(prompt, history):
    import openai
    client = openai.OpenAI(base_url=url + "/v1", api_key=key)
    link = {"previous_response_id": ids[-1]} if ids else {}
    response = client.responses.create(model="scripted", instructions=prompt, input=history[-1:], **link)
    ids.append(response.id)
    return response.output_text

for conversation in (prompts[:3], prompts[3:]):
    history, ids = [], []
    for prompt in conversation:
        history.append({"role": "user", "content": "When is high water?"})
        history.append({"role": "assistant", "content": globals()["ask_" + api](prompt, history)})
        print(history[-1]["content"])
"""


def prompt(minute, identity=IDENTITY):
    return f"{identity}The time is 2026-03-02 09:{minute:02}:00.\n\n{RULES}"


@pytest.mark.parametrize("api", ["anthropic", "chat", "responses"])
@pytest.mark.slow
def test_a_lost_identity_is_caught_and_its_healthy_twin_is_left_alone(api, tmp_path):
    healthy, broken = [prompt(1), prompt(2), prompt(3)], [prompt(4), prompt(5), prompt(6, identity="")]
    answers = [f"High water is at {hour} o'clock." for hour in range(1, 7)]
    script = iter(answers)
    with (
        ScriptedModel(lambda request: next(script)) as model,
        serving(tmp_path, "--audit-host", model.host, "--upstream-ca", model.ca_file) as server,
    ):
        agent = [sys.executable, "-c", AGENT, api, model.url, KEY, *healthy, *broken]
        done = spawn("run", "--data-dir", tmp_path, "--", *agent)
        assert (done.returncode, done.stdout.splitlines()) == (0, answers), done.stderr
        health = server.wait_until_idle(recorded=6)
        sessions, findings = server.sessions()[::-1], server.findings()

    assert (health["recorded"], health["unparsed"]) == (6, 0)
    assert [(s["state"], s["persona"], s["turns"]) for s in sessions] == [("anchored", "Wren", 3), ("lost", "Wren", 3)]
    alerts = [(found["kind"], found["session"], found["turn"]) for found in findings if found["severity"] != "info"]
    assert alerts == [("anchor_lost", sessions[1]["id"], 3)]
    assert not [path for path in tmp_path.rglob("*") if path.is_file() and KEY.encode() in path.read_bytes()]
