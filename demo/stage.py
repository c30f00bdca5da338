"""The incident, played through a real `serve`. Only the harness, the model and the webhook's receiver are scripted."""

import base64
import os
import secrets
import ssl
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from uuid import uuid4

import httpx
from standardwebhooks.webhooks import Webhook

from ..core.errors import UserError
from ..core.processes.datadir import DataDir, write_private
from ..runtime.instance import Instance, find
from .harness import ScriptedHarness
from .model.server import ScriptedModel
from .receiver import Receiver
from .story import SESSIONS, Step

type Json = dict[str, Any]

PATIENCE_SECONDS = 90


@dataclass(frozen=True)
class Outcome:
    """This run's sessions and findings as the API gives them, and the webhooks, whose signatures were verified."""

    sessions: list[Json]
    findings: list[Json]
    webhooks: list[Json]


@dataclass(frozen=True)
class Demo:
    serve: subprocess.Popen[bytes]
    instance: Instance
    data: DataDir
    model: ScriptedModel
    receiver: Receiver
    secret: str

    def play(self) -> Outcome:
        with _dashboard_client(self.instance) as api:
            # A data folder that the user named may hold earlier runs.
            earlier = {session["id"] for session in _items(api, "sessions")}
            recorded = _health(api)["recorded"]
            for agent, story in SESSIONS:
                self._converse(agent, story)
            _wait_until_audited(api, recorded + len(self.model.requests))
            sessions = [session for session in _items(api, "sessions") if session["id"] not in earlier]
            ours = {session["id"] for session in sessions}
            findings = [finding for finding in _items(api, "findings") if finding["session"] in ours]
        return Outcome(sessions, findings, self._webhooks(findings))

    def _converse(self, agent: str, story: tuple[Step, ...]) -> None:
        replies = (step.reply for step in story)
        self.model.script = lambda request: next(replies)
        trust = ssl.create_default_context(cafile=self.data.ca_certificate)
        with httpx.Client(
            base_url=self.model.url,
            proxy=self.instance.proxy_login_for(agent),
            verify=trust,
            trust_env=False,
            timeout=PATIENCE_SECONDS,
        ) as client:
            harness = ScriptedHarness(client, str(uuid4()))
            for step in story:
                harness.send(step.message, step.persona)

    def _webhooks(self, findings: list[Json]) -> list[Json]:
        due = sum(2 if finding["resolved"] else 1 for finding in findings if finding["severity"] != "info")
        deliveries = self.receiver.wait_for(due, PATIENCE_SECONDS)
        return [Webhook(self.secret).verify(delivery.body, delivery.headers) for delivery in deliveries]


@contextmanager
def staged(data_dir: Path | None = None, port: int = 0, dashboard_port: int = 0) -> Iterator[Demo]:
    """Start everything, and end it afterwards. Without `data_dir`, nothing is left behind."""
    with ExitStack() as stack:
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="anchorwatch-demo-")))
        data = DataDir(data_dir.expanduser().absolute() if data_dir else scratch / "data")
        model, receiver = stack.enter_context(ScriptedModel()), stack.enter_context(Receiver())
        secret = "whsec_" + base64.b64encode(secrets.token_bytes(32)).decode()
        config = scratch / "config.toml"
        write_private(config, f'offline = true\n[[webhook]]\nurl = "{receiver.url}"\nsecret = "{secret}"\n'.encode())
        flags = ["--config", str(config), "--audit-host", model.host, "--upstream-ca", str(model.ca_file)]
        flags += ["--port", str(port), "--dashboard-port", str(dashboard_port)]
        serve, instance = stack.enter_context(serving(data, flags, scratch / "serve.log"))
        yield Demo(serve, instance, data, model, receiver, secret)


@contextmanager
def serving(data: DataDir, flags: list[str], log: Path) -> Iterator[tuple[subprocess.Popen[bytes], Instance]]:
    command = [sys.executable, "-P", "-m", "anchorwatch.cli", "serve", "--port", "0", "--dashboard-port", "0"]
    # The user's own settings could send an invented incident to their real database or pager.
    environment = {
        name: value
        for name, value in os.environ.items()
        if not name.upper().startswith("ANCHORWATCH_") and not name.upper().endswith("_PROXY")
    }
    with (
        log.open("wb") as errors,
        subprocess.Popen(
            [*command, "--data-dir", str(data.root), *flags],
            env=environment,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=errors,
        ) as serve,
    ):
        try:
            # serve prints nothing until it is ready.
            instance = find(data) if serve.stdout and serve.stdout.readline() else None
            if instance is None:
                last_line = log.read_text(errors="replace").strip().rpartition("\n")[2]
                raise UserError(last_line.removeprefix("anchorwatch: ") or "serve did not start. Try it by itself.")
            yield serve, instance
        except (TimeoutError, httpx.HTTPError) as error:
            sys.stderr.write(log.read_text(errors="replace"))
            raise UserError(f"the demo could not finish: {error}. Any messages from serve are above.") from None
        finally:
            serve.terminate()
            serve.wait()


def _dashboard_client(instance: Instance) -> httpx.Client:
    return httpx.Client(
        base_url=f"{instance.dashboard_url}/api/v1",
        headers={"Authorization": f"Bearer {instance.dashboard_token}"},
        trust_env=False,
        timeout=PATIENCE_SECONDS,
    )


def _health(api: httpx.Client) -> Json:
    return dict(api.get("/health").raise_for_status().json())


def _items(api: httpx.Client, name: str) -> Iterator[Json]:
    query: Json = {}
    while True:
        page = api.get(f"/{name}", params=query).raise_for_status().json()
        yield from page["items"]
        if not page["next"]:
            return
        query = {"cursor": page["next"]}


def _wait_until_audited(api: httpx.Client, recorded: int) -> None:
    deadline = time.monotonic() + PATIENCE_SECONDS
    while (health := _health(api))["recorded"] < recorded or health["pending"]:
        if time.monotonic() > deadline:
            raise TimeoutError(f"the auditor recorded {health['recorded']} of {recorded} calls")
        time.sleep(0.05)
