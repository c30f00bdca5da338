"""Real instrumentations post to a real `serve` through OpenTelemetry's own exporter."""

import subprocess
import time

import pytest

from anchorwatch.demo.model.server import ScriptedModel
from support.chat import StandIn
from support.harness import bare_environment, isolated
from support.real import KEY, installed, write
from support.serving import eventually, serving
from support.telemetry import PERSONA

pytestmark = pytest.mark.external

TRACING = f"""
from opentelemetry import trace
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor

provider = TracerProvider()
provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
trace.set_tracer_provider(provider)
prompts = [{PERSONA!r}] * 2 + [None] * 2
questions = ["Is the pool open on Sunday?", "Which lanes are free?", "Hold one for me.", "Who are you?"]
"""

OPENINFERENCE_ON = """
from openinference.instrumentation.openai import OpenAIInstrumentor

OpenAIInstrumentor().instrument()
"""

OPENAI = """
from openai import OpenAI

history = []
for prompt, question in zip(prompts, questions):
    history.append({"role": "user", "content": question})
    system = [{"role": "system", "content": prompt}] if prompt else []
    reply = OpenAI().chat.completions.create(model="m", messages=system + history)
    history.append({"role": "assistant", "content": reply.choices[0].message.content})
"""

PYDANTIC_AI = """
from pydantic_ai import Agent

Agent.instrument_all()
agent, history = Agent("openai-chat:m", name="clerk"), []
for prompt, question in zip(prompts, questions):
    history = agent.run_sync(question, instructions=prompt, message_history=history).all_messages()
    provider.force_flush()
"""


def traced(program, folder, source):
    with (
        ScriptedModel(lambda request: f"That makes {len(request.json['messages'])} messages.", tls=False) as model,
        StandIn("json", time.time) as receiver,
        serving(folder / "data", "--webhook", receiver.url) as serve,
    ):
        token = (serve.data_dir / "ingest.token").read_text().strip()
        environment = bare_environment(folder / "home") | {
            "OPENAI_API_KEY": KEY,
            "OPENAI_BASE_URL": f"http://127.0.0.1:{model.port}/v1",
            "OTEL_SERVICE_NAME": "pool",
            "OTEL_EXPORTER_OTLP_ENDPOINT": serve.dashboard_url,
            "OTEL_EXPORTER_OTLP_HEADERS": f"Authorization=Bearer%20{token}",
            "OTEL_EXPORTER_OTLP_COMPRESSION": "gzip",
        }
        subprocess.run([program, write(folder / "agent.py", source)], env=environment, check=True, timeout=120)
        serve.wait_until_idle(4)
        eventually(lambda: len(receiver.messages) >= 2, "the alert, and the notice of a new agent")
        time.sleep(1)  # A second alert would come in this time.
        return serve.sessions(), serve.findings(), receiver.messages


@pytest.mark.parametrize(
    "source",
    [PYDANTIC_AI, OPENINFERENCE_ON + OPENAI, OPENINFERENCE_ON + PYDANTIC_AI],
    ids=["pydantic-ai", "openinference", "both at once"],
)
def test_a_planted_loss_alerts_once(tmp_path, source):
    sessions, findings, messages = isolated(traced, installed("traced")[0], tmp_path, TRACING + source)
    assert [(one["state"], one["turns"], one["persona"]) for one in sessions] == [("lost", 4, "Odile")]
    assert [finding["kind"] for finding in findings] == ["anchor_lost"]
    assert sorted(message["type"] for message in messages) == ["finding.opened", "revision.created"]
