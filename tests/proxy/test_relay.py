"""`stop` while a command that `run` started is still at work."""

import http.client
import json
import os
import signal
import socket
import sqlite3
import time
from contextlib import closing, suppress
from types import SimpleNamespace

import pytest

from anchorwatch.core.processes.datadir import DataDir
from anchorwatch.core.processes.spool import Spool
from anchorwatch.demo.model.server import ScriptedModel
from anchorwatch.runtime.instance import find
from support.cli import anchorwatch
from support.forking import Forked
from support.relaying import Proxy, Upstream, begin_stream, chunk, open_tunnel, read_until
from support.serving import clean_environment, eventually, has_ended, serving, spawn

pytestmark = pytest.mark.slow

CALL = {"model": "m", "max_tokens": 9, "system": "You are Wren.", "messages": [{"role": "user", "content": "Hi"}]}


@pytest.fixture
def rig(tmp_path):
    data, output, upstream = DataDir(tmp_path / "data"), tmp_path / "output", Upstream(tmp_path / "upstream.pem")
    output.touch()
    with ScriptedModel() as model, socket.create_server(("127.0.0.1", 0)) as listener:
        roots = tmp_path / "roots.pem"
        roots.write_bytes(model.ca_file.read_bytes() + upstream.ca_file.read_bytes())
        flags = "--audit-host", "127.0.0.1", "--audit-host", model.host, "--upstream-ca", roots
        with serving(data.root, *flags, "--reverse", f"0={model.url}", "--guard", "restore") as serve:
            (base_url,), relay, port = serve.instance.reverse, serve.pid_of("proxy"), serve.instance.port
            proxy = Proxy(SimpleNamespace(port=port, data_dir=data.root), None)
            arguments = ["run", "--data-dir", data.root, "--", "sh", "-c", "echo up; exec sleep 600"]
            command = Forked(arguments, clean_environment(), output, output)
            try:
                eventually(lambda: output.read_text().endswith("up\n"), "the command")
                yield SimpleNamespace(**locals())
            finally:
                command.kill()
                command.wait()


def stop(rig):
    return anchorwatch("stop", "--data-dir", rig.data.root)


def call(rig):
    with rig.serve.client() as client:
        return client.post(f"{rig.model.url}/v1/messages", json=CALL).status_code


def call_on(connection):
    connection.request("POST", "/v1/messages", json.dumps(CALL))
    with connection.getresponse() as reply:
        reply.read()
        return reply.status


def files(rig):
    return {path: path.read_bytes() for path in rig.data.root.rglob("*") if path.is_file()}


def test_stop_returns_at_once_and_breaks_no_stream_or_tunnel(rig):
    with rig.upstream.call(rig.proxy) as (client, model), open_tunnel(rig.port, rig.listener, "localhost") as tunnel:
        begin_stream(client, model)
        began = time.monotonic()
        stopped = stop(rig)
        assert time.monotonic() - began < 15
        assert (stopped.returncode, f"'kill {rig.relay}'" in stopped.stdout) == (0, True)
        assert rig.serve.process.wait(10) == 0
        assert all(has_ended(rig.serve.instance.children[name]) for name in ("auditor", "dashboard"))
        model.sendall(chunk(b"data: 2") + chunk(b""))
        assert read_until(client, chunk(b"")) == chunk(b"data: 2") + chunk(b"")
        tunnel[0].sendall(b"still there")
        assert read_until(tunnel[1], b"there") == b"still there"
    spool = Spool(rig.data)
    last = eventually(lambda: [event for event in map(spool.read, spool.waiting()) if hasattr(event, "status")])
    assert [(reply.body, reply.problem) for reply in last] == [(b"data: 1\n\ndata: 2", None)]


def test_the_relay_records_nothing_and_ends_with_the_command(rig):
    stop(rig)
    with suppress(ProcessLookupError):
        os.killpg(rig.serve.process.pid, signal.SIGKILL)  # As a closing terminal or launchd would.
    before = files(rig)
    with open_tunnel(rig.port, rig.listener, "localhost"):
        assert call(rig) == 200
    assert f"port {min(rig.port, int(rig.base_url.split(':')[2]))}" in stop(rig).stdout
    assert "Relay      " in anchorwatch("status", "--data-dir", rig.data.root).stdout
    assert call(rig) == 200
    rig.command.kill()
    rig.command.wait()
    eventually(lambda: has_ended(rig.relay), "the relay to end", timeout=10)
    kept = {path: content for path, content in before.items() if path.parent.name != "relays"}
    assert files(rig).items() <= kept.items()


def test_the_next_serve_takes_the_ports_and_records_the_command_again(rig):
    host, port = rig.base_url.removeprefix("http://").split(":")
    with closing(http.client.HTTPConnection(host, port, timeout=30)) as kept_alive:
        with open_tunnel(rig.port, rig.listener, "localhost") as tunnel:
            stop(rig)
            assert call_on(kept_alive) == 200
            with serving(rig.data.root, *rig.flags, "--port", rig.port, "--reverse", f"{port}={rig.model.url}") as new:
                assert kept_alive.sock.recv(1) == b""
                kept_alive.close()
                assert (call_on(kept_alive), call(rig)) == (200, 200)
                assert new.wait_until_idle(2)["recorded"] == 2
                tunnel[0].sendall(b"still there")
                assert read_until(tunnel[1], b"there") == b"still there"
        eventually(lambda: has_ended(rig.relay), "the first relay to end", timeout=10)
        assert call(rig) == 200


def test_a_serve_that_cannot_start_leaves_the_command_its_relay(rig):
    stop(rig)
    flags = "--data-dir", rig.data.root, *rig.flags, "--port", rig.port, "--dashboard-port", 0
    with closing(sqlite3.connect(rig.data.database)) as store, store:
        store.execute("UPDATE alembic_version SET version_num = 'of a later release'")
    assert spawn("serve", *flags).returncode == 2
    assert (find(rig.data), call(rig)) == (None, 200)


def test_a_relay_can_be_ended_by_hand(rig):
    stop(rig)
    assert call(rig) == 200
    os.kill(rig.relay, signal.SIGTERM)
    eventually(lambda: has_ended(rig.relay), "the relay to end", timeout=10)
    assert "relay" not in stop(rig).stdout.replace(str(rig.data.root), "")
