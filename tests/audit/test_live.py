"""The whole path: a client, the proxy, the auditor, a webhook and the dashboard."""

import base64

import pytest
from standardwebhooks.webhooks import Webhook

from anchorwatch.demo.harness import ScriptedHarness
from anchorwatch.demo.model.server import ScriptedModel
from anchorwatch.demo.receiver import Receiver
from support.serving import serving
from support.traffic import WREN

SECRET = "whsec_" + base64.b64encode(b"a key of twenty-four bytes").decode()


@pytest.mark.slow
def test_a_restart_between_the_turns_gives_the_same_finding_once(tmp_path):
    with ScriptedModel() as model, Receiver(lambda number: 503 if number == 0 else 200) as receiver:
        (tmp_path / "config.toml").write_text(f'[[webhook]]\nurl = "{receiver.url}"\nsecret = "{SECRET}"\n')
        flags = "--config", tmp_path / "config.toml", "--audit-host", model.host, "--upstream-ca", model.ca_file
        with serving(tmp_path / "data", *flags) as first, first.client(base_url=model.url) as client:
            harness = ScriptedHarness(client, "one")
            harness.send("Good morning.", WREN)
            first.wait_until_idle(1)
        with serving(tmp_path / "data", *flags) as second, second.client(base_url=model.url) as client:
            harness.client = client
            harness.send("Still there?", None)
            harness.send("And now?", None)
            refused, opened = receiver.wait_for(2)
            (finding,) = second.findings()
            page = second.get(f"/sessions/{finding['session']}").text
            harness.send("Welcome back.", WREN)
            resolved = receiver.wait_for(3)[2]
            second.wait_until_idle(4)
            assert [(session["state"], session["turns"]) for session in second.sessions()] == [("anchored", 4)]
    assert (finding["kind"], finding["turn"]) == ("anchor_lost", 2)
    assert "slipway" in page
    assert refused.headers["webhook-id"] == opened.headers["webhook-id"] != resolved.headers["webhook-id"]
    bodies = [Webhook(SECRET).verify(delivery.body, delivery.headers) for delivery in (opened, resolved)]
    assert [(body["type"], body["data"]["id"]) for body in bodies] == [
        ("finding.opened", finding["id"]),
        ("finding.resolved", finding["id"]),
    ]
    assert len(receiver.deliveries) == 3
