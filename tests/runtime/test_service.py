"""serve, run, env, status and stop, as processes."""

import json
import os
import re
import signal
import socket
import sqlite3
import stat
import subprocess
import sys
from collections.abc import Iterator
from contextlib import closing, suppress
from pathlib import Path

import httpx
import pytest

from anchorwatch.core.network.trust import certificates, system_roots
from anchorwatch.core.processes.datadir import DataDir
from anchorwatch.core.settings import Settings
from anchorwatch.demo.model.server import ScriptedModel
from anchorwatch.runtime.environment import harness_environment, without_proxy
from anchorwatch.runtime.instance import Instance, holder
from support.cli import anchorwatch
from support.serving import ANCHORWATCH, ANY_PORTS, Serving, clean_environment, eventually, has_ended, serving, spawn

KEY = "plain-looking-credential-4711"
CALL = {"model": "m", "max_tokens": 9, "system": "You are Wren.", "messages": [{"role": "user", "content": "Hi"}]}


@pytest.fixture(scope="module")
def model() -> Iterator[ScriptedModel]:
    with ScriptedModel() as running:
        yield running


def flags_for(model: ScriptedModel) -> list[object]:
    return ["--audit-host", model.host, "--upstream-ca", model.ca_file]


@pytest.fixture(scope="module")
def serve(tmp_path_factory: pytest.TempPathFactory, model: ScriptedModel) -> Iterator[Serving]:
    folder = tmp_path_factory.mktemp("data")
    folder.chmod(0o755)
    with serving(folder, *flags_for(model)) as running:
        yield running


def call(serve: Serving, model: ScriptedModel) -> httpx.Response:
    with serve.client() as client:
        reply = client.post(f"{model.url}/v1/messages", json=CALL | {"stream": True}, headers={"x-api-key": KEY})
    return reply.raise_for_status()


def assert_refused(result: subprocess.CompletedProcess[str], *words: str) -> None:
    assert (result.returncode, len(result.stderr.splitlines())) == (2, 1), result.stderr
    assert all(word in result.stderr for word in words), result.stderr


def test_a_call_is_recorded_in_a_private_folder_without_its_key(serve: Serving, model: ScriptedModel) -> None:
    before = serve.wait_until_idle()["recorded"]
    assert call(serve, model).content == model.requests[-1].sent
    assert model.requests[-1].headers["x-api-key"] == KEY
    assert serve.wait_until_idle(before + 1)["recorded"] == before + 1
    assert stat.S_IMODE(serve.data_dir.stat().st_mode) == 0o700
    for path in serve.data_dir.rglob("*"):
        assert path.stat().st_mode & 0o077 == 0, path
        assert path.is_dir() or KEY.encode() not in path.read_bytes(), path
    assert KEY not in serve.output()
    assert b"PRIVATE" not in serve.ca.read_bytes()


def test_status_and_the_welcome_say_where_to_look(serve: Serving) -> None:
    facts = json.loads(anchorwatch("status", "--json", "--data-dir", serve.data_dir).stdout)
    assert (facts["running"], facts["pid"], facts["proxy_url"]) == (True, serve.process.pid, serve.proxy_url)
    assert {"recorded", "pending", "dropped", "unparsed", "other"} <= facts["health"].keys()
    assert facts["data_bytes"] > serve.ca.stat().st_size
    for text in (anchorwatch("status", "--data-dir", serve.data_dir).stdout, serve.output()):
        assert all(place in text for place in (serve.proxy_url, serve.dashboard_url, str(serve.ca)))


def test_the_dashboard_is_the_owners_with_no_flag_set(serve: Serving) -> None:
    with httpx.Client(base_url=serve.dashboard_url, trust_env=False, verify=False) as stranger:
        assert [stranger.get(path).status_code for path in ("/", "/api/v1/sessions", "/metrics")] == [401] * 3
        assert stranger.delete("/api/v1/sessions/any").status_code == 401
        assert [stranger.get(path).status_code for path in ("/healthz", "/readyz")] == [200] * 2
        file = serve.data_dir / "dashboard.token"
        bearer = {"Authorization": f"Bearer {file.read_text().strip()}"}
        assert stranger.get("/api/v1/sessions", headers=bearer).status_code == 200
    assert stat.S_IMODE(file.stat().st_mode) == 0o600
    assert file.read_text().strip() not in serve.output()
    for text in (serve.output(), anchorwatch("status", "--data-dir", serve.data_dir).stdout):
        link = re.search(r"^Dashboard +(\S+)", text, re.M)[1]
        page = httpx.get(link, follow_redirects=True, trust_env=False, verify=False)
        assert (page.status_code, "token" in str(page.url)) == (200, False)


@pytest.mark.slow
def test_env_sets_up_a_shell(serve: Serving, model: ScriptedModel) -> None:
    before = serve.wait_until_idle()["recorded"]
    exports = anchorwatch("env", "--data-dir", serve.data_dir).stdout
    agent = f"import httpx; httpx.post('{model.url}/v1/messages', json={CALL}).raise_for_status()"
    subprocess.run(["sh", "-c", exports + '"$0" -c "$1"', sys.executable, agent], env=clean_environment(), check=True)
    assert serve.wait_until_idle(before + 1)["recorded"] == before + 1


def test_a_second_serve_on_the_folder_is_refused(serve: Serving) -> None:
    assert_refused(spawn("serve", "--data-dir", serve.data_dir, *ANY_PORTS), "already", "anchorwatch stop")
    assert holder(DataDir(serve.data_dir)) == serve.process.pid


def test_run_passes_on_input_arguments_and_exit_status(serve: Serving) -> None:
    script = 'read line; echo "$line $1 $HTTPS_PROXY"; exit 7'
    result = spawn("run", "--data-dir", serve.data_dir, "--", "sh", "-c", script, "sh", "--port", input="hi\n")
    assert (result.returncode, result.stdout, result.stderr) == (7, f"hi --port {serve.proxy_url}\n", "")


@pytest.mark.slow
@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGPIPE])
def test_run_passes_on_signals(serve: Serving, number: int) -> None:
    command = [*ANCHORWATCH, "run", "--data-dir", str(serve.data_dir), "--", "sh", "-c", "echo up; exec sleep 60"]
    with subprocess.Popen(command, env=clean_environment(), stdout=subprocess.PIPE) as process:
        assert process.stdout and process.stdout.readline() == b"up\n"
        process.send_signal(number)
        assert process.wait(30) == -number


def test_run_says_when_the_running_proxy_has_other_settings(serve: Serving) -> None:
    result = spawn("run", "--data-dir", serve.data_dir, *ANY_PORTS, "--audit-host", "example.org", "--", "true")
    assert result.returncode == 0
    assert "keeps its own audit_host." in result.stderr


@pytest.mark.slow
def test_two_runs_at_once_share_one_background_serve_until_stop(tmp_path: Path) -> None:
    command = [*ANCHORWATCH, "run", "--data-dir", str(tmp_path), *ANY_PORTS, "--", "printenv", "HTTPS_PROXY"]
    try:
        runs = [subprocess.Popen(command, env=clean_environment(), stdout=subprocess.PIPE, text=True) for _ in range(2)]
        printed = [run.communicate(timeout=120)[0].strip() for run in runs]
        instance = json.loads((tmp_path / "serve.json").read_text())
        assert printed == [instance["proxy_url"]] * 2
        assert os.getsid(instance["pid"]) != os.getsid(0)
    finally:
        stopped = anchorwatch("stop", "--data-dir", tmp_path)
    assert stopped.stdout.startswith("Stopped")
    assert all(map(has_ended, instance["children"].values()))
    assert json.loads(anchorwatch("status", "--json", "--data-dir", tmp_path).stdout)["running"] is False
    assert anchorwatch("stop", "--data-dir", tmp_path).stdout.startswith("Nothing")
    assert_refused(anchorwatch("env", "--data-dir", tmp_path), "anchorwatch serve")


@pytest.mark.slow
def test_children_come_back_and_end_with_serve(tmp_path: Path, model: ScriptedModel) -> None:
    with serving(tmp_path, *flags_for(model)) as serve:
        ca, first = serve.ca.read_bytes(), serve.instance.children
        assert [os.getpgid(pid) for pid in first.values()] == [serve.process.pid] * 3
        os.kill(first["auditor"], signal.SIGKILL)
        os.kill(first["dashboard"], signal.SIGKILL)
        call(serve, model)

        def recorded(count: int) -> bool:
            with suppress(httpx.TransportError):
                return bool(serve.wait_until_idle(count))
            return False

        eventually(lambda: recorded(1), "the auditor and the dashboard")
        assert serve.pid_of("proxy") == first["proxy"]
        os.kill(first["proxy"], signal.SIGKILL)

        def relayed() -> bool:
            with suppress(httpx.TransportError):
                return call(serve, model).is_success
            return False

        eventually(relayed, "the proxy")
        assert (serve.ca.read_bytes(), serve.wait_until_idle(2)["recorded"]) == (ca, 2)
        last = [serve.pid_of(name) for name in first]
        os.killpg(serve.process.pid, signal.SIGINT)
        assert serve.process.wait(60) == 0
        assert all(pid and has_ended(pid) for pid in last)
        assert "Traceback" not in serve.output()


@pytest.mark.slow
def test_a_killed_supervisor_leaves_nothing_in_the_way(tmp_path: Path, model: ScriptedModel) -> None:
    with serving(tmp_path) as killed:
        killed.process.kill()
        killed.process.wait()
        ports = ["--port", killed.instance.port, "--dashboard-port", killed.instance.dashboard_port]
        with serving(tmp_path, *ports, *flags_for(model)) as serve:
            call(serve, model)
            assert serve.wait_until_idle(1)["recorded"] == 1
        eventually(lambda: all(map(has_ended, killed.instance.children.values())), "the orphans to end")


@pytest.mark.slow
def test_made_secrets_guard_both_ports_and_are_kept(tmp_path: Path, model: ScriptedModel) -> None:
    with serving(tmp_path, "--make-secrets", *flags_for(model)) as serve:
        password, token = serve.instance.proxy_password, serve.instance.dashboard_token
        assert password and token and password != token
        call(serve, model)
        with serve.client(proxy=serve.instance.proxy_url) as client, pytest.raises(httpx.ProxyError, match="407"):
            client.get(model.url)
        assert httpx.get(f"{serve.dashboard_url}/api/v1/health", trust_env=False).status_code == 401
        status = anchorwatch("status", "--data-dir", tmp_path).stdout
        assert token in status and "recorded" in status
        assert password not in serve.output() and token not in serve.output()
    assert stat.S_IMODE((tmp_path / "proxy-password").stat().st_mode) == 0o600
    assert (tmp_path / "dashboard-token").read_text() == (tmp_path / "dashboard.token").read_text() == f"{token}\n"
    (tmp_path / "dashboard.token").replace(tmp_path / "dashboard-token")  # Where a release's container kept it.
    with serving(tmp_path, "--make-secrets") as serve:
        assert (serve.instance.proxy_password, serve.instance.dashboard_token) == (password, token)


@pytest.mark.parametrize("flag", ["--port", "--dashboard-port"])
@pytest.mark.parametrize("command", [["serve"], ["run", "--", "true"]], ids=["serve", "run"])
def test_a_busy_port_is_named(tmp_path: Path, flag: str, command: list[str]) -> None:
    with socket.create_server(("127.0.0.1", 0)) as busy:
        port = str(busy.getsockname()[1])
        result = anchorwatch(command[0], "--data-dir", tmp_path, *ANY_PORTS, flag, port, *command[1:])
    assert_refused(result, port, "in use", flag)


@pytest.mark.parametrize(
    ("flags", "env", "words"),
    [
        (["--data-dir", "file/data"], {}, ["cannot write", "--data-dir"]),
        (["--port", "70000"], {}, ["port", "65535"]),
        ([], {"ANCHORWATCH_SPOOL_LIMIT_MB": "lots"}, ["ANCHORWATCH_SPOOL_LIMIT_MB"]),
        (["--upstream-ca", "file"], {}, ["--upstream-ca", "PEM"]),
        (["--upstream-ca", "absent"], {}, ["--upstream-ca", "No such file"]),
        (["--listen", "0.0.0.0"], {}, ["ANCHORWATCH_PROXY_PASSWORD", "--make-secrets"]),
        (["--listen", "0.0.0.0"], {"ANCHORWATCH_DASHBOARD_TOKEN": "t"}, ["ANCHORWATCH_PROXY_PASSWORD"]),
    ],
)
def test_bad_input_gets_one_line(tmp_path: Path, flags: list[str], env: dict[str, str], words: list[str]) -> None:
    (tmp_path / "file").write_text("text")
    assert_refused(spawn("serve", "--data-dir", "data", *ANY_PORTS, *flags, env=env, cwd=tmp_path), *words)


def test_a_damaged_ca_is_named_and_not_replaced(tmp_path: Path) -> None:
    key = tmp_path / "authority" / "mitmproxy-ca.pem"
    key.parent.mkdir()
    key.write_text("cut short")
    assert_refused(spawn("serve", "--data-dir", tmp_path, *ANY_PORTS), str(key), "damaged")
    assert key.read_text() == "cut short"


def test_a_store_from_a_newer_release_is_refused(tmp_path: Path) -> None:
    with closing(sqlite3.connect(DataDir(tmp_path).database)) as store:
        store.executescript("CREATE TABLE alembic_version (version_num TEXT); INSERT INTO alembic_version VALUES ('z')")
    assert_refused(spawn("serve", "--data-dir", tmp_path, *ANY_PORTS), "newer")


def test_run_starts_nothing_for_a_command_that_is_not_there(tmp_path: Path) -> None:
    assert_refused(spawn("run", "--data-dir", tmp_path, *ANY_PORTS, "--", "no-such-harness"), "no-such-harness")
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize(
    ("audit_host", "theirs", "expected"),
    [
        ([], "", "localhost,127.0.0.1,::1"),
        ([], "wiki.corp, .anthropic.com,api.openai.com:443,*", "wiki.corp,localhost,127.0.0.1,::1"),
        (["localhost"], "127.0.0.0/8,wiki.corp", "wiki.corp"),
        (["llm.corp"], ".corp", "localhost,127.0.0.1,::1"),
    ],
)
def test_no_proxy_never_hides_a_model(tmp_path: Path, audit_host: list[str], theirs: str, expected: str) -> None:
    instance = Instance.of(Settings.checked(audit_host=audit_host))
    assert harness_environment(instance, DataDir(tmp_path), {"no_proxy": theirs})["NO_PROXY"] == expected


def test_a_harness_keeps_trusting_what_it_did(serve: Serving, model: ScriptedModel) -> None:
    data, instance = DataDir(serve.data_dir), Instance.of(Settings())
    variables = harness_environment(instance, data, {"NODE_EXTRA_CA_CERTS": str(model.ca_file)})
    assert set(certificates(Path(variables["SSL_CERT_FILE"]))) == set(certificates(system_roots(), serve.ca))
    assert set(certificates(Path(variables["NODE_EXTRA_CA_CERTS"]))) == set(certificates(model.ca_file, serve.ca))
    assert harness_environment(instance, data, variables) == variables


def test_our_own_processes_are_not_sent_through_us() -> None:
    current = {"https_proxy": "http://localhost:8788", "HTTP_PROXY": "http://proxy.corp:8788"}
    assert without_proxy(current, 8788) == {"HTTP_PROXY": "http://proxy.corp:8788"}
