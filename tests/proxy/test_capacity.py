"""A `serve` with a low limit on open files, and more connections than fit under it."""

import socket
import subprocess
from contextlib import ExitStack, contextmanager

import pytest

from anchorwatch.core.processes.datadir import DataDir
from anchorwatch.runtime.instance import find
from support.cli import anchorwatch
from support.relaying import CHUNKED, chunk, open_tunnel, read_until
from support.serving import ANCHORWATCH, ANY_PORTS, Serving, clean_environment, eventually

pytestmark = pytest.mark.slow

LIMIT = 128


@contextmanager
def limited(folder, ulimit):
    """Gives the `serve`, and functions that open a tunnel and begin a model call. Each of those gives both ends."""
    with socket.create_server(("127.0.0.1", 0)) as listener, ExitStack() as ends:
        flags = ["--data-dir", folder, *ANY_PORTS, "--reverse", f"0=http://127.0.0.1:{listener.getsockname()[1]}"]
        command = ["sh", "-c", f'ulimit {ulimit} {LIMIT}; exec "$@"', "sh", *ANCHORWATCH, "serve", *flags]
        process = ends.enter_context(subprocess.Popen(command, env=clean_environment()))
        ends.callback(process.terminate)
        instance = eventually(lambda: find(DataDir(folder)), "serve to start")
        (base_url,) = instance.reverse
        listener.settimeout(10)

        def tunnel():
            return ends.enter_context(open_tunnel(instance.port, listener))

        def call():
            client = ends.enter_context(socket.create_connection(("127.0.0.1", int(base_url.split(":")[2])), 10))
            client.sendall(b"POST /v1/messages HTTP/1.1\r\nHost: localhost\r\nContent-Length: 2\r\n\r\n{}")
            model = ends.enter_context(listener.accept()[0])
            read_until(model, b"{}")
            model.sendall(CHUNKED + chunk(b"data: 1\n\n"))
            read_until(client, chunk(b"data: 1\n\n"))
            return client, model

        yield Serving(folder, instance, process, None), tunnel, call


def passes(client, server):
    server.sendall(chunk(b"more"))
    return read_until(client, chunk(b"more")) == chunk(b"more")


def test_a_low_soft_limit_costs_no_tunnel_and_no_call(tmp_path):
    with limited(tmp_path, "-Sn") as (_, tunnel, call):
        tunnels = [tunnel() for _ in range(LIMIT * 2 // 3)]
        assert all(passes(*ends) for ends in (call(), *tunnels))


def test_at_the_hard_limit_the_longest_idle_tunnels_make_room(tmp_path):
    with limited(tmp_path, "-n") as (serve, tunnel, call):
        silent_model, in_use, oldest = call(), tunnel(), tunnel()
        in_use[0].sendall(b"\x00 no HTTP")
        for _ in range(LIMIT * 2 // 3):
            newest = tunnel()
            assert passes(*in_use)
        assert all(passes(*ends) for ends in (call(), silent_model, newest))
        assert oldest[0].recv(1) == b""
        assert serve.get("/readyz").status_code == 200


def test_a_proxy_that_model_calls_fill_is_not_ready(tmp_path):
    with limited(tmp_path, "-n") as (serve, _, call):
        calls = [call() for _ in range(LIMIT // 3)]
        eventually(lambda: serve.get("/readyz").status_code == 503, "the proxy to say so", timeout=10)
        assert "128 open files" in anchorwatch("status", "--data-dir", tmp_path).stdout
        assert all(passes(*ends) for ends in calls)
        for client, _ in calls:
            client.close()
        eventually(lambda: serve.get("/readyz").status_code == 200, "the proxy to be ready again")
