"""Where `serve` listens, and the secrets that keep others out."""

import errno
import logging
import secrets
import socket
import sys
import time
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from urllib.parse import urlsplit

from ..core.errors import UserError
from ..core.network.hosts import is_loopback
from ..core.processes.datadir import DataDir, write_private
from ..core.processes.leases import leased_ports
from ..core.settings import Settings
from ..core.settings.checks import proxy_url
from .environment import without_proxy

log = logging.getLogger(__name__)


def with_token(settings: Settings) -> Settings:
    """The dashboard needs one even on loopback, which every account on the machine can reach."""
    if settings.only == "proxy":
        return settings
    data = DataDir(settings.data_dir)
    dashboard = settings.dashboard_token or _token(data.dashboard_token)
    ingest = settings.ingest_token or _token(data.ingest_token)
    if ingest == dashboard:
        raise UserError("ingest_token is the dashboard's token, so senders could read every call. Choose another.")
    return replace(settings, dashboard_token=dashboard, ingest_token=ingest)


def _token(path: Path) -> str:
    try:
        return _kept_secret(path)
    except UserError as error:
        # A full disk must not keep the proxy from starting.
        log.warning("%s This start has a token of its own.", error)
        return secrets.token_urlsafe(32)


def with_secrets(settings: Settings) -> Settings:
    """What `--make-secrets` does: a password for the proxy, beside the token under the name that containers read."""
    data = DataDir(settings.data_dir).create()
    if not settings.dashboard_token:
        in_containers = data.root / "dashboard-token"
        with suppress(OSError):
            if not in_containers.is_symlink() and in_containers.exists():
                in_containers.replace(data.dashboard_token)
            in_containers.symlink_to(data.dashboard_token.name)
    if settings.proxy_password:
        return settings
    return replace(settings, proxy_password=_kept_secret(data.root / "proxy-password"))


def _kept_secret(path: Path) -> str:
    """Made on first use."""
    try:
        if not path.exists() or not path.read_text().strip():
            write_private(path, secrets.token_urlsafe(32).encode(), b"\n")
        return path.read_text().strip()
    except OSError as error:
        raise UserError(f"cannot keep a secret in {path}: {error.strerror}. Choose another --data-dir.") from None


def with_shell_proxy(settings: Settings, shell: Mapping[str, str]) -> Settings:
    """`run` replaces the command's HTTPS_PROXY with ours, so the one that it had becomes our way out."""
    theirs = without_proxy(shell, settings.port)
    url = theirs.get("https_proxy") or theirs.get("HTTPS_PROXY")
    if settings.upstream_proxy or not url:
        return settings
    try:
        url = proxy_url(url)
    except ValueError:
        raise UserError(
            "cannot chain through this shell's HTTPS_PROXY, which is not an http:// or https:// URL. "
            "Unset it, or give --upstream-proxy."
        ) from None
    # What `anchorwatch env` left behind may name a port that was picked for an earlier `serve`.
    ours = Path(shell.get("NODE_EXTRA_CA_CERTS", "")).parent == settings.data_dir
    if ours and is_loopback(urlsplit(url).hostname or ""):
        return settings
    return replace(settings, upstream_proxy=url)


def check_exposure(settings: Settings) -> None:
    if settings.proxy_password or not settings.has_proxy or is_loopback(settings.listen):
        return
    raise UserError(
        f"listening on {settings.listen or 'every address'} would let other machines in. "
        "Set ANCHORWATCH_PROXY_PASSWORD, or pass --make-secrets."
    )


@contextmanager
def reserved_ports(settings: Settings, patience: float) -> Iterator[Settings]:
    """Gives the settings with real ports. `patience` is for the children of a killed `serve`, which are leaving."""
    if settings.has_proxy and settings.port and settings.port == settings.dashboard_port:
        raise UserError(f"the proxy and the dashboard cannot share port {settings.port}. Change --dashboard-port.")
    _check_routes(settings)
    leased = leased_ports(DataDir(settings.data_dir))
    with ExitStack() as held:

        def reserve(port: int, flag: str) -> int:
            bound = held.enter_context(_reserve(settings.listen, port, flag, patience))
            return int(bound.getsockname()[1])

        def reserve_for_proxy(port: int, flag: str) -> int:
            """A relay of ours goes on answering until the new proxy is ready to take its port."""
            return port if port in leased else reserve(port, flag)

        if settings.has_proxy:
            settings = replace(settings, port=reserve_for_proxy(settings.port, "--port"))
        if settings.only != "proxy":
            settings = replace(settings, dashboard_port=reserve(settings.dashboard_port, "--dashboard-port"))
        routes = [replace(route, port=reserve_for_proxy(route.port, "--reverse")) for route in settings.reverse]
        # Linux lets a child listen on a port that we keep bound, so nothing is handed that port during a restart.
        if sys.platform != "linux":
            held.close()
        yield replace(settings, reverse=routes)


def _check_routes(settings: Settings) -> None:
    ports = [port for port in (settings.port, settings.dashboard_port, *(r.port for r in settings.reverse)) if port]
    for route in settings.reverse:
        if ports.count(route.port) > 1:
            raise UserError(f"port {route.port} is given twice. Give each --reverse a port of its own.")
    for url in map(urlsplit, filter(None, [settings.upstream_proxy, *(route.url for route in settings.reverse)])):
        if url.port in ports and (is_loopback(url.hostname or "") or url.hostname == settings.listen):
            raise UserError(f"port {url.port} is anchorwatch's own. Point --reverse and --upstream-proxy elsewhere.")


def _reserve(host: str, port: int, flag: str, patience: float) -> socket.socket:
    deadline = time.monotonic() + patience
    while True:
        try:
            return _bind(host, port)
        except (OSError, UnicodeError) as error:
            code = getattr(error, "errno", None)
            if code == errno.EADDRINUSE and time.monotonic() < deadline:
                time.sleep(0.05)
            elif code in (errno.EADDRINUSE, errno.EACCES):
                reason = "is in use" if code == errno.EADDRINUSE else "needs privileges"
                raise UserError(f"port {port} on {host} {reason}. Choose another with {flag} (0 picks one).") from None
            else:
                raise UserError(f"cannot listen on {host!r}. Give --listen an address of this machine.") from None


def _bind(host: str, port: int) -> socket.socket:
    family, kind, _, _, address = min(socket.getaddrinfo(host, port, type=socket.SOCK_STREAM))
    bound = socket.socket(family, kind)
    try:
        bound.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        bound.bind(address)
    except OSError:
        bound.close()
        raise
    return bound
