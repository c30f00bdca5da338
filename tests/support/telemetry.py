"""Builders of OTLP batches and LiteLLM's records, for one conversation that may lose its persona."""

import base64
import json
import re

from google.protobuf.json_format import ParseDict
from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceRequest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

PERSONA = "You are Odile, the clerk of the town pool. Never guess a price. Never give out a member's phone number."
LOSS = [PERSONA, PERSONA, None]
START = 1_700_000_000


def history(turn):
    said = [("user", "Is the big pool open on Sunday?")]
    for earlier in range(turn):
        said += [("assistant", answer(earlier)), ("user", f"And what about lane {earlier + 2}, please?")]
    return [{"role": role, "content": text} for role, text in said]


def answer(turn):
    return f"Yes, lane {turn + 1} is free from eight."


def chat(turn, prompt):
    return ([{"role": "system", "content": prompt}] if prompt else []) + history(turn)


def reply_id(turn):
    return f"reply-{turn:016}"


def completion(turn):
    return {"id": reply_id(turn), "choices": [{"message": {"role": "assistant", "content": answer(turn)}}]}


def parts(messages):
    return [{"role": one["role"], "parts": [{"type": "text", "content": one["content"]}]} for one in messages]


def bare(turn):
    """A model call's attributes when content is not captured."""
    return {"gen_ai.operation.name": "chat", "gen_ai.request.model": "m", "gen_ai.response.id": reply_id(turn)}


def genai(turn, prompt):
    attributes = bare(turn) | {
        "gen_ai.input.messages": json.dumps(parts(history(turn))),
        "gen_ai.output.messages": json.dumps(parts([{"role": "assistant", "content": answer(turn)}])),
    }
    if prompt:
        attributes["gen_ai.system_instructions"] = json.dumps([{"type": "text", "content": prompt}])
    return attributes


def value(plain):
    match plain:
        case bool():
            return {"boolValue": plain}
        case dict():
            return {"kvlistValue": {"values": pairs(plain)}}
        case list():
            return {"arrayValue": {"values": [value(one) for one in plain]}}
    return {"stringValue": plain}


def pairs(attributes):
    return [{"key": key, "value": value(plain)} for key, plain in attributes.items()]


def span(turn, attributes, **more):
    times = {"startTimeUnixNano": str((START + 60 * turn) * 10**9), "endTimeUnixNano": (START + 60 * turn + 1) * 10**9}
    return {"traceId": "ab" * 16, "spanId": f"{turn + 1:016x}", "attributes": pairs(attributes), **times, **more}


def event(turn, name, attributes=None, body=None):
    record = {"traceId": "ab" * 16, "spanId": f"{turn + 1:016x}", "timeUnixNano": str((START + 60 * turn) * 10**9)}
    return record | {"eventName": name, "attributes": pairs(attributes or {}), "body": value(body or "")}


def traces(spans, service="pool", scope="library"):
    resource = {"attributes": pairs({"service.name": service})}
    return {"resourceSpans": [{"resource": resource, "scopeSpans": [{"scope": {"name": scope}, "spans": spans}]}]}


def logs(records, service="pool", scope="library"):
    resource = {"attributes": pairs({"service.name": service})}
    return {"resourceLogs": [{"resource": resource, "scopeLogs": [{"scope": {"name": scope}, "logRecords": records}]}]}


def lost():
    return traces([span(turn, genai(turn, prompt)) for turn, prompt in enumerate(LOSS)])


def protobuf(batch):
    def in_base64(found):
        return f'Id": "{base64.b64encode(bytes.fromhex(found[1])).decode()}"'

    kind = ExportTraceServiceRequest if "resourceSpans" in batch else ExportLogsServiceRequest
    return ParseDict(json.loads(re.sub(r'Id": "(\w+)"', in_base64, json.dumps(batch))), kind()).SerializeToString()


def litellm(turn, prompt, **more):
    record = {"call_type": "acompletion", "id": reply_id(turn), "trace_id": f"new-{turn}", "model": "m"}
    return (
        record | {"startTime": START + 60 * turn, "messages": chat(turn, prompt), "response": completion(turn)} | more
    )


def claude_code(turn, prompt, *, cut=None):
    """The events of a request's body and of its reply's."""
    stock = "You are Claude Code, Anthropic's official CLI for Claude."
    system = [{"type": "text", "text": text} for text in (stock, prompt) if text]
    body = json.dumps({"model": "m", "messages": history(turn), "system": system, "tools": [{"name": "Read"}]})
    reply = {"id": reply_id(turn), "type": "message", "content": [{"type": "text", "text": answer(turn)}]}
    shared = {"session.id": "one", "request_body_id": f"body-{turn}"}
    return [
        event(turn, "api_request_body", shared | {"body": body[:cut], "body_truncated": bool(cut)}),
        event(turn, "api_response_body", shared | {"body": json.dumps(reply)}),
    ]
