"""Awkward traffic through a real `serve`: the client sees what the model sent, and the store has it too."""

import gzip
import json
import threading
import time

import brotli
import pytest

from anchorwatch.core.bodies.codings import zstd
from anchorwatch.core.settings import Settings
from anchorwatch.demo.model.server import Reply, ScriptedModel
from anchorwatch.store.engine.database import Database
from anchorwatch.store.evidence import exchanges
from support.serving import eventually, serving
from support.traffic import WREN, streamed

ANSWER = streamed([{"type": "text", "text": "The slipway is free on Monday."}])
CODINGS = {"gzip": gzip.compress, "br": brotli.compress, "zstd": zstd.compress}

# mitmproxy's default idle limit is ten minutes. Here it is one second, so that a test can outwait it.
IMPATIENT = """
import sys
if "anchorwatch.proxy" in sys.orig_argv:
    from mitmproxy.options import Options

    def impatient(self, make=Options.__init__, **values):
        make(self, **{"tcp_timeout": 1} | values)

    Options.__init__ = impatient
"""


@pytest.fixture(scope="module")
def model():
    with ScriptedModel() as running:
        yield running


@pytest.fixture(scope="module")
def serve(tmp_path_factory, model):
    hooks = tmp_path_factory.mktemp("hooks")
    (hooks / "sitecustomize.py").write_text(IMPATIENT)
    flags = ["--audit-host", model.host, "--upstream-ca", model.ca_file]
    with serving(tmp_path_factory.mktemp("data"), *flags, env={"PYTHONPATH": str(hooks)}) as running:
        yield running


def question(text):
    messages = [{"role": "user", "content": text}]
    return json.dumps({"model": "m", "max_tokens": 999, "stream": True, "system": WREN, "messages": messages}).encode()


def stored(serve, body, count=1):
    """The replies to the requests that were stored with this body."""

    def replies():
        with database.read() as connection:
            pairs = [exchanges.load(connection, name) for _, name in exchanges.model_calls(connection)]
        found = [response for request, response in pairs if request.body == body and response]
        return found if len(found) >= count else None

    with Database.open(Settings(data_dir=serve.data_dir)) as database:
        found = eventually(replies, "the replies to be stored")
    assert (serve.health()["unparsed"], serve.findings()) == (0, [])
    return found


@pytest.mark.parametrize("declared", [True, False], ids=["declared", "undeclared"])
@pytest.mark.parametrize("coding", CODINGS)
def test_compressed_bodies_pass_as_they_are_and_are_audited(serve, model, coding, declared):
    body = question(f"{coding} {declared}")
    sent, answer = CODINGS[coding](body), CODINGS[coding](ANSWER)
    headers = {"content-encoding": coding} if declared else {}
    model.script = lambda request: Reply(raw=[answer[:20], answer[20:]], headers=headers)
    with (
        serve.client(headers=headers) as client,
        client.stream("POST", f"{model.url}/v1/messages", content=sent) as got,
    ):
        assert (b"".join(got.iter_raw()), got.headers.get("content-encoding")) == (answer, coding if declared else None)
    assert model.requests[-1].body == sent
    assert stored(serve, body)[0].body == ANSWER


def test_refusals_and_their_retries_pass_and_raise_no_alarm(serve, model):
    body, statuses = question("busy"), [429, 529, 200]
    with serve.client() as client:
        for status in statuses:
            model.script = lambda request, status=status: Reply("Later.", status=status, headers={"retry-after": "7"})
            got = client.post(f"{model.url}/v1/messages", content=body)
            assert (got.status_code, got.headers["retry-after"], got.content) == (status, "7", model.requests[-1].sent)
    assert [reply.status for reply in stored(serve, body, 3)] == statuses


def test_a_model_may_be_silent_for_longer_than_mitmproxys_idle_limit(serve, model):
    body = question("think hard")
    model.script = lambda request: Reply(raw=[ANSWER[:50], ANSWER[50:]], gate=lambda index, _: time.sleep(2 * index))
    with serve.client() as client:
        assert client.post(f"{model.url}/v1/messages", content=body).content == ANSWER
    assert stored(serve, body)[0].problem is None


def test_the_compressed_part_of_an_abandoned_reply_is_kept_and_marked(serve, model):
    body, left, packer = question("never mind"), threading.Event(), zstd.ZstdCompressor()
    chunks = [packer.compress(ANSWER[:300], packer.FLUSH_BLOCK), packer.compress(ANSWER[300:], packer.FLUSH_FRAME)]
    model.script = lambda request: Reply(raw=chunks, gate=lambda index, _: index and left.wait(60))
    with serve.client() as client, client.stream("POST", f"{model.url}/v1/messages", content=body) as got:
        assert next(got.iter_raw()) == chunks[0]
    [reply] = stored(serve, body)
    left.set()
    assert reply.body == ANSWER[:300]
    assert "broke" in reply.problem
