"""A PostgreSQL server of the tests' own, on loopback."""

import glob
import itertools
import os
import shutil
import socket
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

import psycopg

from support.harness import unavailable
from support.serving import eventually

POOL = """[databases]
* = host=127.0.0.1 port={server} user=anchorwatch
[pgbouncer]
listen_addr = 127.0.0.1
listen_port = {port}
unix_socket_dir =
auth_type = any
pool_mode = transaction
server_round_robin = 1
"""


class Postgres:
    def __init__(self, folder):
        found = [*sorted(glob.glob("/usr/lib/postgresql/*/bin/initdb"), reverse=True), shutil.which("initdb")]
        if not found[0]:
            unavailable("needs PostgreSQL's initdb")
        self._programs, self._folder, self._numbers = Path(found[0]).parent, folder, itertools.count()
        # PostgreSQL refuses to run as root.
        self.user = "postgres" if os.geteuid() == 0 else None
        if self.user:
            shutil.chown(folder, self.user)
        with socket.create_server(("127.0.0.1", 0)) as free:
            self.port = free.getsockname()[1]
        self._run("initdb", "--no-sync", "--auth=trust", "--username=anchorwatch", "--encoding=UTF8", "--locale=C")

    def _run(self, program, *arguments):
        command = [self._programs / program, "-D", self._folder / "data", *arguments]
        subprocess.run(command, user=self.user, cwd=self._folder, check=True, stdout=subprocess.DEVNULL, timeout=120)

    def start(self):
        options = f"-p {self.port} -c listen_addresses=127.0.0.1 -c unix_socket_directories=''"
        self._run("pg_ctl", "--wait", "--log", self._folder / "log", "--options", options, "start")

    def stop(self, mode="immediate"):
        self._run("pg_ctl", "--wait", "--mode", mode, "stop")

    def new_database(self):
        name, server = f"store{next(self._numbers)}", f"postgresql://anchorwatch@127.0.0.1:{self.port}"
        with psycopg.connect(f"{server}/postgres", autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name}")
        return f"{server}/{name}"


@contextmanager
def running_postgres():
    with tempfile.TemporaryDirectory(prefix="postgres-") as folder:
        server = Postgres(Path(folder))
        server.start()
        try:
            yield server
        finally:
            server.stop()


@contextmanager
def pooled(server, url):
    """The same database behind PgBouncer, which gives each transaction whichever of its connections is next."""
    program = shutil.which("pgbouncer", path=f"{os.environ['PATH']}:/usr/sbin") or unavailable("needs pgbouncer")
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    with tempfile.TemporaryDirectory() as folder:
        os.chmod(folder, 0o755)
        Path(folder, "pool.ini").write_text(POOL.format(server=server.port, port=port))
        os.chmod(f"{folder}/pool.ini", 0o644)  # It runs as another user, whatever our umask.
        with subprocess.Popen([program, f"{folder}/pool.ini"], user=server.user) as pool:
            try:
                eventually(lambda: _accepts(port), "PgBouncer to listen")
                yield url.replace(f":{server.port}/", f":{port}/")
            finally:
                pool.kill()


def _accepts(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0
