"""A real `serve` that cannot audit, and a real receiver that is told so."""

import pytest

from anchorwatch.core.processes.datadir import DataDir
from anchorwatch.demo.model.server import ScriptedModel
from anchorwatch.demo.receiver import Receiver
from support.serving import serving

pytestmark = pytest.mark.slow


@pytest.fixture
def model():
    with ScriptedModel(lambda request: "Hello.") as running:
        yield running


def start(folder, model, receiver, **env):
    flags = ["--audit-host", model.host, "--upstream-ca", model.ca_file, "--webhook", receiver.url]
    return serving(folder, *flags, env=env)


def call(serve, model, system):
    body = {"model": "m", "max_tokens": 9, "system": system, "messages": [{"role": "user", "content": "Hi"}]}
    with serve.client() as client:
        client.post(f"{model.url}/v1/messages", json=body).raise_for_status()


def test_a_damaged_store_alerts_until_it_is_heard_and_resolves_when_repaired(tmp_path, model):
    store = DataDir(tmp_path).database
    store.write_bytes(b"rubbish " * 1000)
    with Receiver(lambda attempt: 200 if attempt else 500) as receiver, start(tmp_path, model, receiver) as serve:
        call(serve, model, "Be brief.")
        refused, taken = receiver.wait_for(2)
        assert refused.headers["webhook-id"] == taken.headers["webhook-id"]
        assert (taken.json["type"], taken.json["data"]["kind"]) == ("finding.opened", "audit_stopped")
        assert "not a database" in taken.json["data"]["summary"]
        store.write_bytes(b"")
        end = receiver.wait_for(3)[-1].json
        assert (end["type"], end["data"]["id"]) == ("finding.resolved", taken.json["data"]["id"])


def test_a_full_spool_alerts(tmp_path, model):
    with Receiver() as receiver, start(tmp_path, model, receiver, ANCHORWATCH_SPOOL_LIMIT_MB="0.05") as serve:
        call(serve, model, "word " * 50_000)
        found = receiver.wait_for(1)[0].json["data"]
        assert (found["kind"], "spool is full" in found["summary"]) == ("audit_stopped", True)
