"""What must hold of each parser on any bytes. The property tests and the fuzzer both run these."""

import gzip
import json
import tempfile
from contextlib import suppress
from pathlib import Path

from anchorwatch.captures.files import read_capture
from anchorwatch.core import limits, wire
from anchorwatch.core.bodies import codings, rawjson
from anchorwatch.core.errors import DecodeError, UserError
from anchorwatch.core.private import redact
from anchorwatch.core.records.exchange import Request, Response
from anchorwatch.core.wire.streams import events
from support.traffic import WREN, Chat, as_har

PATHS = ["/v1/messages", "/v1/chat/completions", "/v1/responses", ""]


def coding(data):
    for declared in ("", "br", "deflate"):
        with suppress(DecodeError):
            assert len(codings.decompress(data, declared)) <= limits.DECOMPRESSED


def raw_json(data):
    assert len(rawjson.mended(data)) == len(data)
    with suppress(DecodeError):
        for raw in rawjson.fields(data).values():
            assert bytes(raw) in data or bytes(raw) in rawjson.mended(data)


def stream(data):
    with suppress(DecodeError):
        assert all(isinstance(event, dict) for event in events(data))


def request(data):
    for path in PATHS:
        with suppress(DecodeError):
            call = wire.decode_call(Request(id="a", time=1, url=path, body=data))
            assert all(isinstance(text, str) for _, text in call.privileged())


def reply(data):
    for api in wire.formats():
        found = wire.decode_reply(api.name, Response(id="a", time=1, status=200, body=data))
        assert found.complete or found.error
        assert isinstance(found.text, str)


def scrub(data):
    scrubbed = redact.scrub_body(data)
    assert scrubbed == data or redact.REDACTED.encode() in scrubbed


def capture(data):
    """Returns the events, or none for a file that is refused."""
    with tempfile.NamedTemporaryFile() as file:
        file.write(data)
        file.flush()
        try:
            found = list(read_capture(Path(file.name)))
        except UserError:
            return []
    assert [event.id for event in found[::2]] == [event.id for event in found[1::2]]
    assert all(abs(event.time) < 2e11 for event in found)
    return found


TARGETS = {target.__name__: target for target in (coding, raw_json, stream, request, reply, scrub, capture)}


def _samples():
    chat = Chat(WREN).say(call=("Read", {"path": "a"})).result()
    asked, answered = chat.events[2:]
    chunk = {"id": "c", "choices": [{"index": 0, "delta": {"content": "Hi"}, "finish_reason": "stop"}]}
    item = {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": "Hi"}]}
    values = [
        as_har(chat.events),
        {"request": {"url": asked.url, "body": json.loads(asked.body), "timestamp": 5}, "response": {"body": chunk}},
        {"model": "m", "instructions": "Be brief.", "input": [item], "tools": [{"headers": {"a": "b"}}]},
        {"type": "response.completed", "response": {"id": "r", "output": [item], "usage": {"input_tokens": 1}}},
        chunk,
    ]
    http = b"POST /v1/messages HTTP/1.1\nHost: a.test\n\n%b\nHTTP/1.1 200 OK\n\n%b" % (asked.body, answered.body)
    packed = gzip.compress(asked.body, mtime=0), codings.zstd.compress(asked.body)
    return [asked.body, answered.body, http, *packed, *(json.dumps(value).encode() for value in values)]


SAMPLES = _samples()
"""Well-formed input to start from."""
