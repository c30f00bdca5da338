"""Each fault that `doctor` names, made for real around a running `serve`."""

import json
import os
import signal
import socket
import ssl
import time
from contextlib import suppress

import httpx
import pytest
from mitmproxy.test import tflow

from anchorwatch.audit.pipeline import Auditor
from anchorwatch.core.network.hosts import AuditedHosts
from anchorwatch.core.processes import sightings
from anchorwatch.core.processes.datadir import DataDir
from anchorwatch.core.processes.spool import Spool
from anchorwatch.core.records.exchange import Response
from anchorwatch.core.settings import Settings, load_settings
from anchorwatch.demo.model.server import ScriptedModel
from anchorwatch.proxy.lookout import Lookout
from anchorwatch.runtime import checkup
from anchorwatch.runtime.environment import harness_environment
from anchorwatch.store import tables
from anchorwatch.store.engine.database import Database
from support.cli import anchorwatch
from support.faults import explained
from support.serving import eventually, serving
from support.traffic import WREN, Chat

CALL = {"model": "m", "max_tokens": 9, "messages": [{"role": "user", "content": "Hello"}]}
PASSWORD = "hush:@/4711"


@pytest.fixture(scope="module")
def model():
    with ScriptedModel(tls=True) as scripted:
        yield scripted


def start(folder, model, **env):
    flags = "--audit-host", "127.0.0.1", "--upstream-ca", model.ca_file
    return serving(folder, *flags, env={"ANCHORWATCH_PROXY_PASSWORD": PASSWORD} | env)


@pytest.fixture(scope="module")
def healthy(tmp_path_factory, model):
    with start(tmp_path_factory.mktemp("data"), model) as running:
        yield running


@pytest.fixture
def serve(tmp_path, model):
    with start(tmp_path / "data", model) as running:
        yield running


def variables(serve):
    return harness_environment(serve.instance, DataDir(serve.data_dir), {})


def faults(serve, **changes):
    checks = checkup.examine(Settings(data_dir=serve.data_dir), variables(serve) | changes)
    return faults_among(checks)


def faults_among(checks):
    found = [check for check in checks if check.status == "fault"]
    return dict(zip(explained([check._asdict() for check in found]), found, strict=True))


def becomes(serve, *names):
    eventually(lambda: set(faults(serve)) == set(names), f"the faults {names}")
    return faults(serve)


def post(serve, url, body=CALL, **options):
    with serve.client(**options) as client:
        return client.post(url, json=body)


@pytest.mark.slow
def test_all_is_well(healthy, model):
    post(healthy, f"{model.url}/v1/messages").raise_for_status()
    healthy.wait_until_idle(1)
    result = anchorwatch("doctor", "--data-dir", healthy.data_dir, env=variables(healthy))
    assert result.returncode == 0 and "No faults" in result.stdout


@pytest.mark.slow
def test_a_large_post_to_an_unknown_path(serve, model):
    post(serve, f"{model.url}/v1/messages").raise_for_status()
    post(serve, f"{model.url}/v2/converse?key=hush", {"prompt": "x" * 9000})
    assert "on /v2/converse, which" in becomes(serve, "unknown_path")["unknown_path"].message


def test_not_running(tmp_path):
    result = anchorwatch("doctor", "--json", "--data-dir", tmp_path / "none")
    assert (result.returncode, explained(json.loads(result.stdout)["faults"])) == (1, ["not_running"])
    assert not (tmp_path / "none").exists()


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({"HTTPS_PROXY": "", "https_proxy": ""}, ["proxy_unset"]),
        ({"HTTPS_PROXY": ""}, []),
        ({"https_proxy": "http://me:hush@proxy.example.org:3128"}, ["proxy_elsewhere"]),
        ({"https_proxy": "http://[hush"}, ["proxy_elsewhere"]),
        ({"HTTPS_PROXY": "http://a:hush@127.0.0.1:PORT"}, ["proxy_password"]),
        ({"NO_PROXY": "*"}, ["no_proxy"]),
        ({"no_proxy": "example.org, .anthropic.com"}, ["no_proxy"]),
        ({"no_proxy": "localhost"}, ["no_proxy"]),
        ({"no_proxy": "example.org"}, []),
        ({"NODE_EXTRA_CA_CERTS": "", "SSL_CERT_FILE": os.devnull}, ["ca_untrusted"]),
        ({"SSL_CERT_FILE": ""}, []),
        ({"OPENAI_BASE_URL": "https://me:hush@models.example.org/v1"}, ["base_url_unaudited"]),
        ({"OPENAI_BASE_URL": "https://openrouter.ai/api/v1"}, []),
    ],
)
def test_the_shell(healthy, changes, expected):
    found = faults(healthy, **{k: v.replace("PORT", str(healthy.instance.port)) for k, v in changes.items()})
    assert list(found) == expected
    assert "hush" not in str(found)


@pytest.mark.slow
def test_a_reverse_port_needs_no_proxy_variables_and_its_upstream_is_watched(tmp_path):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        with serving(tmp_path, "--reverse", f"0=http://127.0.0.1:{closed.getsockname()[1]}") as serve:
            (base,) = serve.instance.reverse
            assert faults(serve, HTTPS_PROXY="", https_proxy="", OPENAI_BASE_URL=base) == {}
            post(serve, f"{base}/v1/messages", proxy=None)
            becomes(serve, "upstream_failed")


@pytest.mark.slow
def test_ca_missing(serve):
    serve.ca.unlink()
    assert list(faults(serve)) == ["ca_missing"]


@pytest.mark.slow
def test_processes_that_hang(serve):
    pids = [serve.pid_of("proxy"), serve.pid_of("dashboard")]
    try:
        for pid in pids:
            os.kill(pid, signal.SIGSTOP)
        assert list(faults(serve)) == ["proxy_silent", "dashboard_silent"]
    finally:
        for pid in pids:
            os.kill(pid, signal.SIGCONT)


@pytest.mark.slow
def test_a_refused_ca_is_a_fault_until_a_call_succeeds(serve, model):
    with pytest.raises(httpx.ConnectError):
        post(serve, f"{model.url}/v1/messages", verify=ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT))
    becomes(serve, "ca_refused")
    assert (serve.data_dir / "sightings.json").stat().st_mode & 0o777 == 0o600
    post(serve, f"{model.url}/v1/messages").raise_for_status()
    becomes(serve)


@pytest.mark.slow
def test_upstreams_that_fail(serve):
    with socket.socket() as closed, ScriptedModel(tls=True) as stranger:
        closed.bind(("127.0.0.1", 0))
        for url in (f"https://127.0.0.1:{closed.getsockname()[1]}", stranger.url):
            with suppress(httpx.TransportError):
                post(serve, f"{url}/v1/messages")
        assert "--upstream-ca" in becomes(serve, "upstream_failed", "upstream_untrusted")["upstream_untrusted"].mend


@pytest.mark.slow
def test_only_a_host_that_looks_like_a_model_is_a_fault(serve, model):
    tunnel = model.url.replace("127.0.0.1", "localhost")
    post(serve, f"{tunnel}/v1/messages", verify=ssl.create_default_context(cafile=model.ca_file))
    eventually(lambda: sightings.read(DataDir(serve.data_dir)), "the tunnel to be noted")
    assert faults(serve) == {}
    with ScriptedModel(tls=False) as plain:
        post(serve, f"{plain.url.replace('127.0.0.1', 'localhost')}/v1/messages")
    assert "--audit-host localhost" in becomes(serve, "model_tunnelled")["model_tunnelled"].mend


def test_names_that_look_like_model_apis():
    models = ["llm.corp.example", "litellm-prod.example.org", "api.newcomer.ai", "inference.example.org"]
    others = [
        "api.github.com",
        "statsig.anthropic.com",
        "auth.openai.com",
        "downloads.claude.ai",
        "fulfillment.example",
    ]
    assert [host for host in models + others if sightings.looks_like_model_api(host, 443)] == models


def test_browsing_neither_grows_the_file_nor_hides_a_model(tmp_path):
    lookout = Lookout(data := DataDir(tmp_path), AuditedHosts())
    for host in ["llm.example.org", *(f"site{n}.example.org" for n in range(500))]:
        flow = tflow.tflow()
        flow.request.host = host
        lookout.http_connect(flow)
    eventually(lambda: any(seen.host == "site499.example.org" for seen in sightings.read(data)))
    assert len(sightings.read(data)) == sightings.MOST
    assert [seen.host for seen in sightings.read(data) if seen.model_api] == ["llm.example.org"]


@pytest.mark.slow
def test_calls_that_are_not_understood(serve, model):
    post(serve, f"{model.url}/v9/converse-ish")
    becomes(serve, "unknown_api")
    post(serve, f"{model.url}/v1/messages", {"model": "m"})
    assert "no list of messages" in becomes(serve, "unparsed")["unparsed"].message


@pytest.mark.slow
def test_a_full_spool_is_a_fault_until_a_call_is_recorded(tmp_path, model):
    with start(tmp_path, model, ANCHORWATCH_SPOOL_LIMIT_MB="0.05") as serve:
        post(serve, f"{model.url}/v1/messages", CALL | {"system": "word " * 50_000})
        becomes(serve, "dropped")
        time.sleep(0.3)
        post(serve, f"{model.url}/v1/messages")
        becomes(serve)


@pytest.mark.slow
def test_an_auditor_that_is_behind(serve):
    spool = Spool(DataDir(serve.data_dir))
    os.kill(auditor := serve.pid_of("auditor"), signal.SIGSTOP)
    try:
        spool.put(Response(id="a", time=1, status=200, body=b""))
        assert faults(serve) == {}
        os.utime(spool.waiting()[0], (1, 1))
        assert list(faults(serve)) == ["auditor_behind"]
    finally:
        os.kill(auditor, signal.SIGCONT)


def test_connections_are_watched_while_the_store_is_away(tmp_path, model):
    DataDir(tmp_path).database.write_text("not a database " * 100)
    with start(tmp_path, model) as serve:
        with pytest.raises(httpx.ConnectError):
            post(serve, f"{model.url}/v1/messages", verify=ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT))
        becomes(serve, "store_away", "ca_refused")


@pytest.mark.slow
def test_a_sender_that_cannot_start_its_alert_and_a_mistake_in_the_settings(tmp_path, model):
    (config := tmp_path / "config.toml").write_text('webhook = "http://127.0.0.1/never-sent"\n')
    with start(tmp_path / "data", model, ANCHORWATCH_CONFIG=str(config), ALL_PROXY="socks4://127.0.0.1:1") as serve:
        assert "ALL_PROXY" in becomes(serve, "worker_down")["worker_down"].message
        with Database.open(settings := load_settings(config, data_dir=serve.data_dir)) as database:
            Auditor(database, settings, alert=True).handle(Chat(WREN).say().say(system=None).events)
            with database.write() as connection:
                connection.execute(tables.outbox.update().values(created=time.time() - 4000))
        config.write_text("webhook = [")
        becomes(serve, "worker_down", "alert_stuck", "settings_not_in_effect")


def test_disk_full(tmp_path):
    found = [faults_among([checkup.disk(DataDir(tmp_path), checkup.LEAST_FREE + more)]) for more in (-1, 0)]
    assert list(map(list, found)) == [["disk_full"], []]


def test_disk_unwritable(tmp_path, monkeypatch):
    data = DataDir(tmp_path).create()
    data.spool.chmod(0o500)
    if os.geteuid() == 0:
        # Modes do not bind root.
        monkeypatch.setattr(os, "access", lambda path, _: bool(path.stat().st_mode & 0o200))
    assert list(faults_among([checkup.disk(data, checkup.LEAST_FREE)])) == ["disk_unwritable"]
