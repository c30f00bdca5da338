"""The one `serve` of a data folder: its lock, and the file that tells other commands where it is."""

import fcntl
import hashlib
import json
import os
import signal
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO
from urllib.parse import quote

import msgspec

from ..core import limits
from ..core.errors import UserError
from ..core.network.naming import tag
from ..core.private import login
from ..core.processes.datadir import DataDir, write_private
from ..core.settings import Settings


class AlreadyRunning(UserError):
    pass


class Instance(msgspec.Struct, kw_only=True):
    """The content of serve.json, which is private because it holds the password and the token."""

    pid: int
    port: int
    dashboard_port: int
    proxy_url: str
    dashboard_url: str
    proxy_password: str | None
    dashboard_token: str | None
    audit_host: list[str]
    upstream_ca: str | None
    fingerprints: dict[str, str]
    only: str | None = None
    follow: list[str] = []
    children: dict[str, int] = {}
    reverse: dict[str, str] = {}
    """The upstream that each of our base URLs stands for."""
    guard: list[str] | None = None
    """None, like `webhooks`, when the running release is too old to say."""
    guard_dry_run: bool = False
    webhooks: list[str] | None = None
    """The format of each. Their addresses are secret."""

    @classmethod
    def of(cls, settings: Settings) -> "Instance":
        host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(settings.listen, settings.listen)
        origin = f"http://[{host}]" if ":" in host else f"http://{host}"
        return cls(
            pid=os.getpid(),
            port=settings.port,
            dashboard_port=settings.dashboard_port,
            proxy_url=f"{origin}:{settings.port}",
            dashboard_url=f"{origin}:{settings.dashboard_port}",
            proxy_password=settings.proxy_password,
            dashboard_token=settings.dashboard_token,
            audit_host=settings.audit_host,
            upstream_ca=str(settings.upstream_ca) if settings.upstream_ca else None,
            reverse={f"{origin}:{route.port}": route.url for route in settings.reverse},
            only=settings.only,
            follow=settings.follow,
            guard=list(settings.guard),
            guard_dry_run=settings.guard_dry_run,
            webhooks=[webhook.format for webhook in settings.webhook],
            fingerprints=_fingerprints(settings),
        )

    @property
    def is_watch(self) -> bool:
        return self.only == "records"

    def require_proxy(self, data: DataDir) -> None:
        if self.is_watch:
            raise UserError(
                f"'anchorwatch watch' serves {data.root}, and has no proxy. Start the agent as usual, use another "
                "--data-dir, or for both run 'anchorwatch stop' and then 'anchorwatch serve --follow auto'."
            )

    @property
    def proxy_login(self) -> str:
        user = f"anchorwatch:{quote(self.proxy_password, safe='')}@" if self.proxy_password else ""
        return self.proxy_url.replace("//", f"//{user}")

    def proxy_login_for(self, agent: str) -> str:
        """Some clients send no login unless it has a password, so there is always one."""
        if not agent:
            return self.proxy_login
        return self.proxy_url.replace("//", f"//{tag(agent)}:{quote(self.proxy_password or 'none', safe='')}@")

    @property
    def reverse_logins(self) -> dict[str, str]:
        path = f"/{quote(self.proxy_password, safe='')}" if self.proxy_password else ""
        return {base + path: upstream for base, upstream in self.reverse.items()}

    @property
    def dashboard_login(self) -> str:
        return self.dashboard_url + (f"/?token={quote(self.dashboard_token, safe='')}" if self.dashboard_token else "")

    def dashboard_link(self, stream: IO[str]) -> str:
        """A link that logs in, to print on this stream. Anything but a terminal may be a log, so there it expires."""
        if stream.isatty() or not self.dashboard_token:
            return self.dashboard_login
        return f"{self.dashboard_url}/?token={login.new_pass(self.dashboard_token)}"

    def differs_in(self, settings: Settings) -> list[str]:
        """The settings that were asked for and that this instance does not have."""
        asked = settings.asked - {"data_dir"}
        asked -= {name for name in ("port", "dashboard_port") if getattr(settings, name) == 0}
        if [(0, url) for url in self.reverse.values()] == [(route.port, route.url) for route in settings.reverse]:
            asked -= {"reverse"}
        wanted = _fingerprints(settings)
        return sorted(name for name in asked if wanted[name] != self.fingerprints.get(name))

    def has_setting(self, name: str) -> bool:
        return self.fingerprints.get(name) not in (None, _fingerprint(None), _fingerprint([]))

    def publish(self, data: DataDir) -> None:
        write_private(_file(data), msgspec.json.format(msgspec.json.encode(self)))


def _fingerprints(settings: Settings) -> dict[str, str]:
    return {name: _fingerprint(value) for name, value in settings.as_values().items()}


def _fingerprint(value: object) -> str:
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()[:16]


def _file(data: DataDir) -> Path:
    return data.root / "serve.json"


def _try_lock(file: IO[bytes], kind: int) -> bool:
    try:
        fcntl.flock(file, kind | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


@contextmanager
def hold(data: DataDir) -> Iterator[bool]:
    """Be the folder's only `serve`. Gives True if the last one was killed. The kernel frees the lock of a dead one."""
    try:
        descriptor = os.open(data.serve_lock, os.O_RDWR | os.O_CREAT, 0o600)
    except OSError as error:
        raise UserError(
            f"cannot write to the data folder {data.root}: {error.strerror}. Choose another with --data-dir."
        ) from None
    with open(descriptor, "r+b", buffering=0) as lock:
        # A command that asks whether we run holds the lock for an instant.
        deadline = time.monotonic() + 0.5
        while not _try_lock(lock, fcntl.LOCK_EX):
            if time.monotonic() > deadline:
                raise AlreadyRunning(
                    f"already serving from {data.root}. End that with 'anchorwatch stop', or use another --data-dir."
                )
            time.sleep(0.02)
        killed = _file(data).exists()
        _file(data).unlink(missing_ok=True)
        with suppress(OSError):
            lock.write(b"%10d" % os.getpid())
        try:
            yield killed
        finally:
            _file(data).unlink(missing_ok=True)


def holder(data: DataDir) -> int | None:
    """The process id of the folder's `serve`, also while it is starting or stopping."""
    with suppress(OSError, ValueError), data.serve_lock.open("rb") as lock:
        if not _try_lock(lock, fcntl.LOCK_SH):
            return int(lock.read())
    return None


def find(data: DataDir, patience: float = 60) -> Instance | None:
    """The running instance. One that is starting or stopping is waited for."""
    deadline = time.monotonic() + patience
    while (pid := holder(data)) is not None and time.monotonic() < deadline:
        with suppress(OSError, ValueError):
            instance = msgspec.json.decode(_file(data).read_bytes(), type=Instance)
            if instance.pid == pid:
                return instance
        time.sleep(0.05)
    return None


def withdraw(data: DataDir) -> None:
    """Keep `run` from handing out a proxy that no longer takes connections."""
    _file(data).unlink(missing_ok=True)


def stop(data: DataDir) -> bool:
    """Ask the folder's `serve` to end, and wait until it has. False if none was running."""
    pid = holder(data)
    if pid is None:
        return False
    try:
        os.kill(pid, signal.SIGTERM)
    except OSError as error:
        if holder(data) == pid:
            raise UserError(f"cannot stop process {pid}: {error.strerror}. Stop it where it was started.") from None
    deadline = time.monotonic() + limits.DRAIN_SECONDS + 30
    while holder(data) == pid:
        if time.monotonic() > deadline:
            raise UserError(f"process {pid} has not stopped. End it with 'kill -9 {pid}'; the spool is kept.")
        time.sleep(0.05)
    return True
