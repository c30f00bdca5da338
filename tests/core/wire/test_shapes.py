"""Shapes, hosts and limits of today's APIs that are easy to misread."""

import base64
import json

import httpx
import pytest

from anchorwatch.alerts.formats import discord
from anchorwatch.alerts.message import Message
from anchorwatch.captures import websocket
from anchorwatch.captures.entry import Entry
from anchorwatch.core import wire
from anchorwatch.core.network import model
from anchorwatch.core.network.hosts import AuditedHosts
from anchorwatch.core.processes.sightings import looks_like_model_api, looks_like_model_call
from anchorwatch.core.records.exchange import ANSWERED_LATER, Request, Response
from anchorwatch.core.settings import Endpoint, Settings


def call(path, **body):
    return wire.decode_call(Request(id="", time=0, url=f"https://x{path}", body=json.dumps(body).encode()))


def reply(api, *events):
    return wire.decode_reply(api, Response(id="", time=0, status=200, body="\n".join(map(json.dumps, events)).encode()))


STEPS = {
    "computer actions": lambda x: {"type": "computer_call", "call_id": "c", "actions": [{"type": "click", "x": x}]},
    "screenshot": lambda x: {"type": "computer_call_output", "output": {"type": "computer_screenshot", "image_url": x}},
    "patch": lambda x: {"type": "apply_patch_call", "operation": {"type": "update_file", "diff": x}},
    "shell output": lambda x: {"type": "shell_call_output", "output": [{"stdout": x, "stderr": ""}]},
}


@pytest.mark.parametrize("step", STEPS.values(), ids=STEPS)
def test_two_steps_that_differ_read_differently(step):
    one, same, other = call("/v1/responses", input=[step("a"), step("a") | {"call_id": "d"}, step("b")]).messages
    assert one == same != other


def test_a_custom_tool_of_chat_completions():
    made = {"role": "assistant", "tool_calls": [{"type": "custom", "custom": {"name": "sql", "input": "SELECT 1"}}]}
    asked = call("/v1/chat/completions", messages=[made], tools=[{"type": "custom", "custom": {"name": "sql"}}])
    answer = reply("openai-chat", {"choices": [{"message": made}]})
    assert (asked.tools, asked.messages[0].blocks[0].text, answer.blocks) == (
        ("sql",),
        "SELECT 1",
        [*asked.messages[0].blocks],
    )


def test_images_in_a_tool_result():
    def shown(data):
        return {"role": "user", "content": [{"type": "tool_result", "content": [{"type": "image", "source": data}]}]}

    one, other = call("/v1/messages", messages=[shown("a"), shown("b")]).messages
    assert one != other


def test_gemini_with_single_objects_and_thinking():
    asked = call("/v1beta/models/m:generateContent", contents={"parts": {"text": "Hi"}})
    usage = {"promptTokenCount": 5, "candidatesTokenCount": 2, "thoughtsTokenCount": 40}
    answer = reply("gemini", {"candidates": [{"finishReason": "MAX_TOKENS"}], "usageMetadata": usage})
    assert (asked.messages[0].texts, answer.usage.output, answer.hit_limit) == (["Hi"], 42, True)


def test_converse_with_a_streamed_result_and_citations():
    streamed = reply(
        "bedrock-converse",
        {"contentBlockStart": {"contentBlockIndex": 0, "start": {"toolResult": {}}}},
        {"contentBlockDelta": {"contentBlockIndex": 0, "delta": {"toolResult": [{"text": "found"}]}}},
        {"messageStop": {}},
    )
    cited = {"role": "assistant", "content": [{"citationsContent": {"content": [{"text": "On Friday."}]}}]}
    whole = reply("bedrock-converse", {"output": {"message": cited}, "stopReason": "end_turn"})
    assert ([(b.kind, b.text) for b in streamed.blocks], whole.text) == ([("tool_result", "found")], "On Friday.")


def test_bedrocks_invoke_with_nova_and_with_embeddings():
    asked = call(
        "/model/amazon.nova-pro/invoke",
        system=[{"text": "S"}],
        messages=[{"role": "user", "content": [{"text": "Hi"}]}],
    )
    events = {"messageStart": {}}, {"contentBlockDelta": {"delta": {"text": "Yes"}}}, {"messageStop": {}}
    chunks = [{"chunk": {"bytes": base64.b64encode(json.dumps(event).encode()).decode()}} for event in events]
    assert (asked.system, asked.messages[0].texts, reply(asked.api, *chunks).text) == (["S"], ["Hi"], "Yes")
    assert not wire.is_inference("POST", "/model/amazon.titan-embed-text-v2%3A0/invoke")


def test_a_queued_reply_is_not_the_answer():
    assert reply("openai-responses", {"id": "r", "status": "queued", "output": []}).error == ANSWERED_LATER


def test_the_tokens_of_a_compaction_count():
    usage = {"input_tokens": 0, "output_tokens": 0, "iterations": [{"type": "compaction", "input_tokens": 900}]}
    assert reply("anthropic", {"type": "message", "content": [], "usage": usage}).usage.input == 900


FRAMES = [
    (True, {"type": "response.create", "stream_id": "a"}),
    (True, {"type": "response.create", "stream_id": "b"}),
    (False, {"type": "response.output_text.delta", "stream_id": "a", "delta": "first"}),
    (False, {"type": "response.completed", "stream_id": "b", "note": "second"}),
    (False, {"type": "response.completed", "stream_id": "a"}),
]


def test_two_calls_at_once_on_one_socket():
    from mitmproxy.test.tflow import tflow

    from anchorwatch.proxy.sockets import SocketCalls

    frames, events = [websocket.Frame(sent, json.dumps(data).encode()) for sent, data in FRAMES], []
    live = SocketCalls(tflow(), {"agent": "", "client": "", "credential": ""}, events.append)
    for frame in frames:
        (live.sent if frame.from_client else live.received)(frame.data)
    relayed = [event.body for event in sorted(events[2:], key=lambda event: event.id)]
    for one, other in (relayed, [entry.reply for entry in websocket.calls(Entry(), frames)]):
        assert [b"first" in one, b"second" in one, b"first" in other, b"second" in other] == [True, False, False, True]


@pytest.mark.parametrize(
    "host",
    [
        *("opencode.ai", "api.minimaxi.com", "coding.dashscope.aliyuncs.com", "coding-intl.dashscope.aliyuncs.com"),
        *("cli-chat-proxy.grok.com", "api.xiaomimimo.com", "api.meta.ai", "api.venice.ai"),
        *("bedrock-runtime.us-east-1.api.aws", "vpce-0a1-b2.bedrock-runtime.eu-west-1.vpce.amazonaws.com"),
    ],
)
def test_hosts_that_harnesses_use(host):
    assert host in AuditedHosts()


def test_what_looks_like_a_model():
    hosts = "gateway.example.ai", "qwen.example.org", "github.com", "docs.mistral.ai"
    assert [looks_like_model_api(host, 443) for host in hosts] == [True, True, False, False]
    posts = ("/v2/converse", 9000), ("/v2/converse", 90), ("/api/event_logging/batch", 9000)
    assert [looks_like_model_call(*post) for post in posts] == [True, False, False]


def asking(url, name, answer):
    bodies = []

    def respond(request):
        bodies.append(json.loads(request.content))
        return httpx.Response(200, json=answer)

    with httpx.Client(transport=httpx.MockTransport(respond)) as client:
        model.ask(client, Endpoint(api="openai", url=url, model=name), "", "Well?")
    return bodies[0]


@pytest.mark.parametrize(
    ("url", "name", "limit"),
    [
        ("https://eu.api.openai.com/v1", "m", "max_completion_tokens"),
        ("https://yard.openai.azure.com/openai/v1", "deployment", "max_completion_tokens"),
        ("https://yard.services.ai.azure.com/v1", "gpt-5-mini", "max_completion_tokens"),
        ("https://example.org/v1", "llama", "max_tokens"),
    ],
)
def test_the_name_of_the_output_limit(url, name, limit):
    assert asking(url, name, {"choices": [{"message": {"content": "Yes"}}]})[limit] >= 4000


def test_an_answer_that_thinking_crowded_out_says_so():
    with pytest.raises(model.ModelError, match="limit on output tokens"):
        asking("https://example.org/v1", "m", {"choices": [{"message": {"content": ""}, "finish_reason": "length"}]})


@pytest.mark.parametrize(
    ("url", "format"),
    [
        ("https://hooks.slack-gov.com/services/a/b", "slack"),
        ("https://discord.com/api/webhooks/1/t/slack", "slack"),
        ("https://discord.com/api/webhooks/1/t", "discord"),
    ],
)
def test_a_chat_service_is_known_by_its_address(url, format):
    assert Settings.checked(webhook=[url]).webhook[0].format == format


@pytest.mark.parametrize(("link", "is_url"), [("http://localhost:8789/s", False), ("http://127.0.0.1:8789/s", True)])
def test_discord_gets_no_url_whose_host_has_no_dot(link, is_url):
    [embed] = discord(Message(title="Lost", tone="critical", paragraphs=["Wren went."], link=link))["embeds"]
    assert ("url" in embed, link in str(embed)) == (is_url, True)


def test_a_program_and_its_output_are_tool_steps():
    program = {"type": "program", "code": "tides()", "fingerprint": "a"}
    items = [program, program | {"fingerprint": "b"}, program | {"code": "winds()"}]
    one, same, other, output = call("/v1/responses", input=[*items, {"type": "program_output", "result": "6"}]).messages
    assert one == same != other
    assert (one.role, output.role, output.blocks[0].kind, output.blocks[0].text) == (
        "assistant",
        "user",
        "tool_result",
        "6",
    )
    assert reply("openai-responses", {"output": [program]}).tool_calls == list(one.blocks)


@pytest.mark.parametrize(
    ("path", "body", "purpose"),
    [
        ("/v1/messages", {"max_tokens": 0}, "warm-up"),
        ("/v1/messages", {"max_tokens": 16}, None),
        ("/v1/chat/completions", {"max_tokens": 0}, None),
        ("/v1/responses", {"prompt_cache_options": {"prewarm": True}}, "warm-up"),
        ("/v1/responses", {"prompt_cache_options": {"prewarm": False}}, None),
    ],
)
def test_warming_a_cache_is_a_side_call(path, body, purpose):
    assert call(path, messages=[], **body).purpose == purpose


ENDINGS = {
    "anthropic": lambda why: ("anthropic", {"type": "message", "content": [], "stop_reason": why}),
    "anthropic stream": lambda why: ("anthropic", {"type": "message_delta", "delta": {"stop_reason": why}}),
    "converse": lambda why: ("bedrock-converse", {"messageStop": {"stopReason": why}}),
}


@pytest.mark.parametrize("ending", ENDINGS.values(), ids=ENDINGS)
def test_a_full_context_window_cuts_a_reply(ending):
    assert reply(*ending("model_context_window_exceeded")).hit_limit
    assert not reply(*ending("end_turn")).hit_limit


def test_ollama_says_when_it_cuts_a_reply():
    assert reply("ollama", {"done": True, "done_reason": "length"}).hit_limit
    assert not reply("ollama", {"done": True, "done_reason": "stop"}).hit_limit


@pytest.mark.parametrize("path", ["/v1beta/models/m:generateContent", "/v1beta/interactions"])
def test_the_guard_adds_no_instructions_beside_a_gemini_cache(path):
    def added(**more):
        body = json.dumps({"contents": []} | more).encode()
        api = wire.format_of(Request(id="", time=0, url=f"https://x{path}", body=body))
        return api.with_block(body, "Be brief.", "system", 0, apart=True)

    assert b"Be brief." in added()
    assert added(cached_content="cachedContents/one") is None
