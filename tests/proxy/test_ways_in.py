"""WebSockets, base URLs and a corporate proxy, through a real `serve`."""

import base64
import json
import os
import select
import signal
import socket
import ssl
import sys
import threading
from contextlib import closing, contextmanager

import httpx
import pytest
from wsproto import ConnectionType, WSConnection, events

from anchorwatch.core.errors import UserError
from anchorwatch.core.processes.datadir import DataDir
from anchorwatch.core.processes.spool import Spool
from anchorwatch.core.settings import Settings
from anchorwatch.demo.loopback import LoopbackServer, throwaway_tls
from anchorwatch.demo.model.server import Reply, ScriptedModel
from anchorwatch.proxy.chain import covers
from anchorwatch.runtime.access import with_shell_proxy
from support.cli import anchorwatch
from support.serving import ANY_PORTS, eventually, serving, spawn

CALL = {"model": "m", "instructions": "You are Wren.", "input": "Hello"}
CREATE = json.dumps({"type": "response.create", **CALL})
PASSWORD = "corporate-s3cret"
LOGIN = base64.b64encode(f"pat:{PASSWORD}@".encode()).decode()


def direct(method, url, **options):
    return httpx.request(method, url, trust_env=False, verify=False, timeout=60, **options)


@contextmanager
def unaudited(folder, *flags, env=None):
    """The auditor is paused, so that the spool shows what the proxy made."""
    with serving(folder, *flags, env=env) as serve:
        auditor = serve.pid_of("auditor")
        os.kill(auditor, signal.SIGSTOP)
        try:
            yield serve
        finally:
            os.kill(auditor, signal.SIGCONT)


def spooled(serve, count):
    spool = Spool(DataDir(serve.data_dir))
    eventually(lambda: len(spool.waiting()) >= count, f"{count} events")
    return [spool.read(path) for path in spool.waiting()]


class Socket:
    def __init__(self, serve):
        [base] = serve.instance.reverse
        self.raw = socket.create_connection(("127.0.0.1", httpx.URL(base).port), timeout=60)
        self.protocol = WSConnection(ConnectionType.CLIENT)
        headers = [(b"authorization", b"Bearer " + PASSWORD.encode()), (b"originator", b"bakery")]
        self.raw.sendall(self.protocol.send(events.Request("localhost", "/v1/responses", extra_headers=headers)))
        self.events = self._events()
        assert isinstance(next(self.events), events.AcceptConnection)

    def _events(self):
        while data := self.raw.recv(65536):
            self.protocol.receive_data(data)
            yield from self.protocol.events()

    def send(self, text):
        self.raw.sendall(self.protocol.send(events.TextMessage(text)))

    def read_to(self, kind):
        text = ""
        while f'"{kind}"' not in text or not text.endswith("\n"):
            event = next(self.events)
            text += event.data + "\n" * event.message_finished
        return text.encode()

    def close(self):
        self.raw.close()


def held_until(release):
    return Reply("Six sacks.", gate=lambda index, count: index == count - 1 and release.wait(60))


def test_a_socket_is_recorded_call_by_call_and_a_cut_reply_is_partial(tmp_path):
    release = threading.Event()
    replies = iter(["One.", Reply("No.", status=429), held_until(release)])
    with (
        ScriptedModel(lambda request: next(replies)) as model,
        unaudited(tmp_path, "--reverse", f"0={model.url}", "--upstream-ca", model.ca_file) as serve,
    ):
        with closing(Socket(serve)) as client:
            client.send(CREATE)
            heard = client.read_to("response.completed")
            upgrade, _, request, reply = spooled(serve, 4)
            assert not upgrade.inference
            assert (request.method, request.url) == ("WEBSOCKET", f"{model.url}/v1/responses")
            assert (request.body.decode(), dict(request.headers)["originator"]) == (CREATE, "bakery")
            assert PASSWORD not in str(request)
            assert (reply.id, reply.problem) == (request.id, None)
            assert reply.body == heard == model.requests[0].sent

            client.send(CREATE)
            heard = client.read_to("error")
            assert spooled(serve, 6)[5].body == heard
            client.send(CREATE)
            heard = client.read_to("response.output_item.done")
        cut = spooled(serve, 8)[7]
        release.set()
        assert cut.body == heard and "closed before the reply ended" in cut.problem


def test_stopping_waits_for_a_reply_on_a_socket(tmp_path):
    release = threading.Event()
    with (
        ScriptedModel(lambda request: held_until(release), tls=False) as model,
        serving(tmp_path, "--reverse", f"0={model.url}") as serve,
        closing(Socket(serve)) as client,
    ):
        client.send(CREATE)
        client.read_to("response.output_item.done")
        serve.process.terminate()

        def closed():
            with socket.socket() as probe:
                return probe.connect_ex(("127.0.0.1", serve.instance.port))

        eventually(closed, "the port to close")
        release.set()
        assert client.read_to("response.completed")
        assert serve.process.wait(60) == 0


def test_a_base_url_is_recorded_as_its_upstream_and_is_no_open_proxy(tmp_path):
    with socket.socket() as down, ScriptedModel(tls=False) as model:
        down.bind(("127.0.0.1", 0))
        routes = ["--reverse", f"0={model.url}/v1/", "--reverse", f"0=http://127.0.0.1:{down.getsockname()[1]}"]
        with unaudited(tmp_path, *routes) as serve:
            base, broken = serve.instance.reverse
            assert f"{base} for {model.url}" in serve.output()
            assert direct("POST", f"{base}/responses?a=1", json=CALL).json()["status"] == "completed"
            assert spooled(serve, 2)[0].url == f"{model.url}/v1/responses?a=1"
            assert direct("POST", f"{base}/responses", headers={"host": "page.test"}).status_code == 403
            with pytest.raises(httpx.ProxyError, match="403"):
                direct("GET", f"https://127.0.0.1:{model.port}", proxy=base)
            assert direct("POST", f"{broken}/v1/responses", json=CALL).status_code == 502
    assert [request.headers["host"] for request in model.requests] == [f"127.0.0.1:{model.port}"]


@pytest.mark.slow
@pytest.mark.parametrize(
    "env", [{}, {"ANCHORWATCH_PROXY_PASSWORD": "a long and made-up password"}], ids=["open", "password"]
)
def test_an_agents_name_reaches_the_proxy_and_not_the_model(tmp_path, env):
    name = "Wren the 2nd/é"
    with (
        ScriptedModel() as model,
        unaudited(
            tmp_path, "--reverse", f"0={model.url}", "--audit-host", model.host, "--upstream-ca", model.ca_file, env=env
        ) as serve,
    ):
        [base] = serve.instance.reverse_logins
        printed = anchorwatch(
            "env", "--agent", name, "--json", "--data-dir", tmp_path, env={"OPENAI_BASE_URL": f"{base}/v1"}
        )
        variables = json.loads(printed.stdout)
        with serve.client(proxy=variables["HTTPS_PROXY"]) as client:
            client.post(f"{model.url}/v1/responses", json=CALL).raise_for_status()
        direct("POST", f"{variables['OPENAI_BASE_URL']}/responses", json=CALL).raise_for_status()
        direct("POST", f"{base}/v1/responses", json=CALL).raise_for_status()
        assert [event.agent for event in spooled(serve, 6) if hasattr(event, "agent")] == [name, name, ""]
    assert [request.path for request in model.requests] == ["/v1/responses"] * 3
    assert "Wren" not in str([request.headers for request in model.requests])


def test_a_base_url_takes_the_password_in_its_path(tmp_path):
    env = {"ANCHORWATCH_PROXY_PASSWORD": f"{PASSWORD}/:"}
    with ScriptedModel(tls=False) as model, unaudited(tmp_path, "--reverse", f"0={model.url}", env=env) as serve:
        [bare], [base] = serve.instance.reverse, serve.instance.reverse_logins
        statuses = [direct("POST", f"{url}/v1/responses", json=CALL).status_code for url in (bare, f"{bare}/x", base)]
        assert statuses == [403, 403, 200]
        assert [request.path for request in model.requests] == ["/v1/responses"]
        assert PASSWORD not in f"{spooled(serve, 2)}{serve.output()}"


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--reverse", "http://localhost:1"], "PORT=URL"),
        (["--reverse", f"0=http://pat:{PASSWORD}@localhost"], "no login"),
        (["--reverse", "9=http://a.test", "--reverse", "9=http://b.test"], "given twice"),
        (["--reverse", "9=http://localhost:9"], "anchorwatch's own"),
        (["--upstream-proxy", f"http://pat:{PASSWORD}/@proxy.test"], "percent-encoded"),
    ],
)
def test_a_bad_route_is_refused(tmp_path, flags, message):
    done = spawn("serve", "--data-dir", tmp_path, *ANY_PORTS, *flags)
    assert done.returncode == 2 and message in done.stderr and PASSWORD not in done.stderr


@contextmanager
def corporate_proxy(model, tls=None):
    """Wants its password, and takes every tunnel to the model. Gives its URL and the requests that it saw."""
    seen = []

    def respond(handler):
        seen.append(f"{handler.command} {handler.path}")
        handler.close_connection = True
        allowed = handler.headers["proxy-authorization"] == f"Basic {LOGIN}" and "denied" not in handler.path
        handler.start_reply(200 if allowed else 407, {"connection": "close"})
        if allowed and handler.command == "CONNECT":
            with socket.create_connection(("127.0.0.1", model.port)) as upstream:
                other = {upstream: handler.connection, handler.connection: upstream}
                while data := (end := select.select(list(other), [], [])[0][0]).recv(65536):
                    other[end].sendall(data)

    with closing(LoopbackServer(respond, tls=tls)) as server:
        yield f"http{'s' if tls else ''}://pat:{PASSWORD}%40@127.0.0.1:{server.port}", seen


@pytest.mark.slow
@pytest.mark.parametrize("tls", [False, True])
def test_all_traffic_goes_through_the_corporate_proxy_and_its_password_no_further(tmp_path, tls):
    data, roots = tmp_path / "data", tmp_path / "corporate.pem"
    context = throwaway_tls(roots, "localhost")
    with ScriptedModel(host="model.test") as model, corporate_proxy(model, context if tls else None) as (url, seen):
        roots.write_bytes(roots.read_bytes() + model.ca_file.read_bytes())
        flags = ["--audit-host", "model.test", "--upstream-ca", roots, "--reverse", "0=https://model.test"]
        with serving(data, *flags, env={"ANCHORWATCH_UPSTREAM_PROXY": url, "NO_PROXY": "127.1"}) as serve:
            [base], key = serve.instance.reverse, {"authorization": "Bearer mine"}
            trust = ssl.create_default_context(cafile=model.ca_file)
            trust.check_hostname = False  # The model plays the other host too. Its CA shows that nothing decrypted.
            with serve.client(headers=key) as decrypted, serve.client(verify=trust, headers=key) as tunnelled:
                decrypted.post("https://model.test/v1/responses", json=CALL).raise_for_status()
                direct("POST", f"{base}/v1/responses", json=CALL, headers=key).raise_for_status()
                tunnelled.post("https://other.test/v1/responses", json=CALL).raise_for_status()
                tunnelled.get("http://plain.test/a?b").raise_for_status()
                # Loopback, and an entry of NO_PROXY that is loopback only to the resolver.
                for host in ("localhost", "127.1"):
                    with socket.create_connection(("127.0.0.1", serve.instance.port), timeout=60) as raw:
                        raw.sendall(f"CONNECT {host}:{model.port} HTTP/1.1\r\n\r\n".encode())
                        assert b" 200 " in raw.recv(1024)
                with pytest.raises(httpx.ProxyError, match="502"):
                    tunnelled.get("https://denied.test")
            assert serve.wait_until_idle(2)["recorded"] == 2
            kept = serve.output().encode() + b"".join(path.read_bytes() for path in data.rglob("*") if path.is_file())
    tunnels = [f"CONNECT {name}.test:443" for name in ("model", "model", "other")]
    assert seen == [*tunnels, "GET http://plain.test/a?b", "CONNECT denied.test:443"]
    assert [request.headers["authorization"] for request in model.requests] == ["Bearer mine"] * 3
    assert not [secret for secret in (PASSWORD, LOGIN) if secret in str(model.requests) or secret.encode() in kept]


def test_run_adopts_the_shells_proxy(tmp_path):
    fetch = "import urllib.request as r; print(r.urlopen('https://model.test/v1/responses', b'{}').status)"
    with ScriptedModel(host="model.test") as model, corporate_proxy(model) as (url, seen):
        flags = ["--data-dir", tmp_path, *ANY_PORTS, "--audit-host", model.host, "--upstream-ca", model.ca_file]
        try:
            done = spawn("run", *flags, "--", sys.executable, "-c", fetch, env={"HTTPS_PROXY": url})
        finally:
            anchorwatch("stop", "--data-dir", tmp_path)
    assert (done.stdout, seen) == ("200\n", ["CONNECT model.test:443"])
    assert PASSWORD not in done.stderr + (tmp_path / "serve.log").read_text()


def test_run_never_adopts_anchorwatch_itself(tmp_path):
    def adopted(url, **shell):
        return with_shell_proxy(
            Settings.checked(data_dir=tmp_path, port=8788), {"HTTPS_PROXY": url, **shell}
        ).upstream_proxy

    assert adopted("localhost:3128") == "http://localhost:3128"
    assert adopted("http://127.0.0.1:8788") is None
    assert adopted("http://127.0.0.1:40000", NODE_EXTRA_CA_CERTS=str(tmp_path / "ca.pem")) is None
    with pytest.raises(UserError, match="HTTPS_PROXY"):
        adopted("socks5://proxy.test:1080")


def test_no_proxy_entries():
    assert all(covers(entry, "a.corp.test", 443) for entry in ("*", "corp.test", ".corp.test", "*.corp.test:443"))
    assert not any(covers(entry, "a.corp.test", 443) for entry in ("orp.test", "corp.test:80", "10.0.0.0/8", "."))
    assert covers("10.0.0.0/8", "10.1.2.3", 443) and not covers("10.0.0.0/8", "11.1.2.3", 443)
