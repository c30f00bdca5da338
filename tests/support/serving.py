"""A real `anchorwatch serve` on ports of its own."""

import os
import signal
import ssl
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import httpx

from anchorwatch.core.processes.datadir import DataDir
from anchorwatch.runtime.instance import Instance, find
from support.forking import Forked

ANCHORWATCH = [sys.executable, "-P", "-m", "anchorwatch.cli"]
ANY_PORTS = ["--port", "0", "--dashboard-port", "0"]


def clean_environment(extra: Mapping[str, str] | None = None) -> dict[str, str]:
    """The tests' environment without the developer's own proxy or settings."""
    kept = {
        name: value
        for name, value in os.environ.items()
        if not name.startswith("ANCHORWATCH_") and not name.upper().endswith("_PROXY")
    }
    return kept | {"ANCHORWATCH_OFFLINE": "1", "ANCHORWATCH_CONFIG": os.devnull} | dict(extra or {})


def spawn(*args, env=None, input="", cwd="."):
    """Run a command in a process of its own, for one that starts or becomes other programs."""
    with tempfile.TemporaryDirectory() as folder:
        stdin, stdout, stderr = (Path(folder, name) for name in ("in", "out", "error"))
        stdin.write_text(input)
        stdout.touch()
        stderr.touch()
        status = Forked(args, clean_environment(env), stdout, stderr, cwd, stdin).wait(300)
        return subprocess.CompletedProcess(list(map(str, args)), status, stdout.read_text(), stderr.read_text())


def eventually[T](probe: Callable[[], T | None], what: str = "the condition", timeout: float = 60) -> T:
    deadline = time.monotonic() + timeout
    while not (result := probe()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.03)
    return result


def has_ended(pid: int) -> bool:
    """An orphan may stay a zombie in a container that has no init."""
    state = subprocess.run(["ps", "-o", "stat=", "-p", str(pid)], capture_output=True, text=True).stdout.strip()
    return state[:1] in ("", "Z")


@dataclass
class Serving:
    data_dir: Path
    instance: Instance
    process: Forked
    log: Path

    @property
    def proxy_url(self) -> str:
        """With the password, if there is one."""
        return self.instance.proxy_login

    @property
    def dashboard_url(self) -> str:
        return self.instance.dashboard_url

    @property
    def ca(self) -> Path:
        return DataDir(self.data_dir).ca_certificate

    def output(self) -> str:
        return self.log.read_text()

    def pid_of(self, child: str) -> int | None:
        """The process that is now the proxy, the auditor or the dashboard."""
        instance = find(DataDir(self.data_dir))
        return instance.children.get(child) if instance else None

    def client(self, **options: Any) -> httpx.Client:
        """A client that goes through the proxy and trusts only its CA."""
        trust = ssl.create_default_context(cafile=self.ca)
        return httpx.Client(**{"proxy": self.proxy_url, "verify": trust, "trust_env": False, "timeout": 60} | options)

    @property
    def owner(self) -> dict[str, str]:
        """The header that opens the dashboard."""
        token = self.instance.dashboard_token
        return {"Authorization": f"Bearer {token}"} if token else {}

    def get(self, path: str) -> httpx.Response:
        """Ask the dashboard."""
        # The dashboard is plain HTTP, and loading the roots for each request is slow.
        return httpx.get(self.dashboard_url + path, headers=self.owner, trust_env=False, verify=False, timeout=60)

    def health(self) -> dict[str, Any]:
        return dict(self.get("/api/v1/health").raise_for_status().json())

    def findings(self) -> list[dict[str, Any]]:
        return list(self.get("/api/v1/findings").raise_for_status().json()["items"])

    def sessions(self) -> list[dict[str, Any]]:
        return list(self.get("/api/v1/sessions").raise_for_status().json()["items"])

    def wait_until_idle(self, recorded: int = 0, timeout: float = 60) -> dict[str, Any]:
        """Wait until nothing is pending and at least `recorded` calls are. Returns the counts."""

        def idle() -> dict[str, Any] | None:
            before = self.health()
            if before["pending"] or before["recorded"] < recorded:
                return None
            # A client has its reply a moment before the spool does.
            time.sleep(0.2)
            return before if all(self.health()[name] == before[name] for name in ("pending", "recorded")) else None

        return eventually(idle, "the auditor to be idle", timeout)


@contextmanager
def serving(
    data_dir: Path, *flags: object, env: Mapping[str, str] | None = None, name: str = "serve"
) -> Iterator[Serving]:
    """`flags` are those of `serve`. Ports are picked unless they say otherwise."""
    command = [name, "--data-dir", data_dir, *ANY_PORTS, *flags]
    with tempfile.NamedTemporaryFile("ab", suffix=".log") as output:
        log = Path(output.name)
        process = Forked(command, clean_environment(env), log, log)

        def started() -> Instance | None:
            assert process.poll() is None, f"serve ended with status {process.returncode}"
            return find(DataDir(data_dir)) if "Dashboard  " in log.read_text() else None

        try:
            yield Serving(data_dir, eventually(started, "serve to start"), process, log)
        finally:
            process.terminate()
            with suppress(subprocess.TimeoutExpired):
                process.wait(60)
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()
            # pytest shows this beside a failure.
            print(log.read_text(), file=sys.stderr)
