"""Commands that record until they are stopped."""

import shlex
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from ..core.errors import UserError
from ..core.processes import datadir, following
from .options import Config, Database, DataDir
from .serving import (
    AuditHost,
    DashboardPort,
    Follow,
    Guard,
    GuardDryRun,
    Listen,
    MakeSecrets,
    Node,
    Only,
    Port,
    Reverse,
    UpstreamCa,
    UpstreamProxy,
    Webhook,
    following_line,
    note,
    settings_of,
    source_of,
)

if TYPE_CHECKING:
    from ..runtime.instance import Instance

app = typer.Typer()


@app.command()
def serve(
    port: Port = None,
    dashboard_port: DashboardPort = None,
    listen: Listen = None,
    make_secrets: MakeSecrets = False,
    audit_host: AuditHost = None,
    upstream_ca: UpstreamCa = None,
    upstream_proxy: UpstreamProxy = None,
    reverse: Reverse = None,
    node: Node = None,
    only: Only = None,
    follow: Follow = None,
    guard: Guard = None,
    guard_dry_run: GuardDryRun = None,
    webhook: Webhook = None,
    data_dir: DataDir = None,
    database: Database = None,
    config: Config = None,
) -> None:
    """Run the proxy, the auditor and the dashboard until stopped."""
    # Every parameter but two is the setting of the same name.
    _serve(dict(locals()))


@app.command()
def watch(
    paths: Annotated[
        list[str] | None,
        typer.Argument(metavar="PATH", help="Files or folders of records. Default: those of every known harness."),
    ] = None,
    dashboard_port: DashboardPort = None,
    listen: Annotated[str | None, typer.Option("--listen", metavar="ADDRESS", help="Default: 127.0.0.1.")] = None,
    node: Node = None,
    webhook: Webhook = None,
    data_dir: DataDir = None,
    database: Database = None,
    config: Config = None,
    # A line that was written for `serve` works here too.
    make_secrets: Annotated[bool, typer.Option("--make-secrets", hidden=True)] = False,
    port: Annotated[int | None, typer.Option("--port", hidden=True)] = None,
    audit_host: Annotated[list[str] | None, typer.Option("--audit-host", hidden=True)] = None,
    upstream_ca: Annotated[Path | None, typer.Option("--upstream-ca", hidden=True)] = None,
    upstream_proxy: Annotated[str | None, typer.Option("--upstream-proxy", hidden=True)] = None,
    reverse: Annotated[list[str] | None, typer.Option("--reverse", hidden=True)] = None,
    guard: Annotated[list[str] | None, typer.Option("--guard", hidden=True)] = None,
    guard_dry_run: Annotated[bool | None, typer.Option("--guard-dry-run", hidden=True)] = None,
) -> None:
    """Follow what harnesses record by themselves, with the dashboard and webhooks but no proxy, until stopped."""
    flags = dict(locals())
    del flags["paths"]
    if guard or reverse:
        raise UserError("--guard and --reverse need the proxy. Use 'anchorwatch serve --follow auto' to have both.")
    settings = settings_of(**flags)
    if settings.guard or settings.reverse:
        note("watch has no proxy, so the settings guard and reverse have no effect.")
    _serve(flags | {"only": "records", "follow": paths or settings.follow or [following.AUTO]})


def _serve(flags: dict[str, Any]) -> None:
    from ..core.network.apprise_client import check_urls
    from ..runtime import supervisor, switches
    from ..runtime.apart import apart

    settings, source = apart(lambda: (settings_of(**flags), source_of(**flags)))
    check_urls(settings.webhook)
    for followed in settings.follow:
        following.check(followed)
    left_out = switches.left_out(settings)

    def announce(instance: "Instance") -> None:
        if left_out:
            note(left_out)
        print(_welcome(instance, settings.data_dir), flush=True)

    if settings.only == "records":
        from ..dashboard.server import running

        supervisor.serve(settings, source, announce, dashboard=running)
    else:
        supervisor.serve(settings, source, announce)


def _welcome(instance: "Instance", folder: Path) -> str:
    """Holds no lasting secret except at a terminal, since this output often ends up in a log."""
    from ..core.private.login import PASS_MINUTES
    from ..core.settings import default_data_dir

    flag = "" if folder == default_data_dir() else f" --data-dir {shlex.quote(str(folder))}"
    ca = datadir.DataDir(folder).ca_certificate
    expiry = "" if sys.stdout.isatty() else f"  (for {PASS_MINUTES} minutes; then ask 'anchorwatch status{flag}')"
    login = "/PASSWORD" if instance.proxy_password else ""
    lines = [
        f"Proxy      {instance.proxy_url}" + ("  (needs its password)" if instance.proxy_password else ""),
        *(f"Base URL   {base}{login} for {upstream}" for base, upstream in instance.reverse.items()),
        f"Dashboard  {instance.dashboard_link(sys.stdout)}{expiry}",
        f"CA         {ca}",
        "",
        "Start your agent through the proxy:",
        f"  anchorwatch run{flag} -- COMMAND",
        "or set up its shell:",
        f'  eval "$(anchorwatch env{flag})"',
    ]
    if not instance.proxy_password:
        lines += [
            "For a harness that runs on Node, this is enough:",
            f"  export HTTPS_PROXY={shlex.quote(instance.proxy_url)} NODE_EXTRA_CA_CERTS={shlex.quote(str(ca))}",
        ]
    if instance.is_watch:
        lines = [line for line in lines if line.startswith("Dashboard")]
        return "\n".join([following_line(datadir.DataDir(folder)), *lines, "", "Start your agents as usual."])
    if instance.follow:
        lines.insert(1, following_line(datadir.DataDir(folder)))
    if instance.only == "dashboard":
        lines = [line for line in lines if line.startswith("Dashboard")]
    elif instance.only:
        lines = ["Dashboard  on another node" if line.startswith("Dashboard") else line for line in lines]
    return "\n".join(lines)
