"""Commands that start, use and stop the proxy."""

import json
import os
import shlex
import shutil
import signal
import sys
import time
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from ..core.errors import UserError
from ..core.network import naming
from ..core.processes import datadir, following, leases, runs
from ..core.texts.text import counted, printable
from .advice import runnable
from .options import AgentName, AsJson, Config, Database, DataDir

if TYPE_CHECKING:
    from ..core.settings import Settings
    from ..runtime.instance import Instance
    from ..runtime.reloading import Source

app = typer.Typer()

Port = Annotated[int | None, typer.Option("--port", metavar="P", help="The proxy's port: 8788, or 0 to pick one.")]
DashboardPort = Annotated[
    int | None, typer.Option("--dashboard-port", metavar="Q", help="The dashboard's port: 8789, or 0 to pick one.")
]
Listen = Annotated[
    str | None, typer.Option("--listen", metavar="ADDRESS", help="Default: 127.0.0.1. Others need a proxy password.")
]
MakeSecrets = Annotated[bool, typer.Option("--make-secrets", help="Make a proxy password once, and keep it.")]
AuditHost = Annotated[
    list[str] | None,
    typer.Option("--audit-host", metavar="HOST", help="Also audit this host, or *.example.org. Repeatable."),
]
UpstreamCa = Annotated[
    Path | None, typer.Option("--upstream-ca", metavar="FILE", help="Trust this CA as well as the system's roots.")
]
UpstreamProxy = Annotated[
    str | None, typer.Option("--upstream-proxy", metavar="URL", help="Reach the network through this proxy.")
]
Reverse = Annotated[
    list[str] | None,
    typer.Option("--reverse", metavar="PORT=URL", help="Stand for this API on this port, as a base URL. Repeatable."),
]
Webhook = Annotated[list[str] | None, typer.Option("--webhook", metavar="URL", help="Send alerts here. Repeatable.")]

Guard = Annotated[
    list[str] | None,
    typer.Option("--guard", metavar="restore|loops", help="Put lost anchors back, or stop loops. Repeatable."),
]
GuardDryRun = Annotated[bool | None, typer.Option("--guard-dry-run", help="Only record what the guard would do.")]

Node = Annotated[
    str | None, typer.Option("--node", metavar="NAME", help="Its name in a shared store. Default: the host's.")
]
Only = Annotated[str | None, typer.Option("--only", metavar="proxy|dashboard", help="Run one half of a fleet's node.")]
Follow = Annotated[
    list[str] | None,
    typer.Option("--follow", metavar="PATH|auto", help="Also audit these records, as `watch` does. Repeatable."),
]

_COUNTS = ("recorded", "pending", "dropped", "unparsed", "other")


def _settings(config: Path | None, make_secrets: bool = False, **flags: Any) -> "Settings":
    from ..core.settings import load_settings
    from ..runtime.access import with_secrets

    settings = load_settings(config, **flags)
    return with_secrets(settings) if make_secrets else settings


def _folder(config: Path | None, data_dir: Path | None) -> datadir.DataDir:
    return datadir.DataDir(_settings(config, data_dir=data_dir).data_dir)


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
    settings = _settings(**flags)
    if settings.guard or settings.reverse:
        _note("watch has no proxy, so the settings guard and reverse have no effect.")
    _serve(flags | {"only": "records", "follow": paths or settings.follow or [following.AUTO]})


def _serve(flags: dict[str, Any]) -> None:
    from ..core.network.apprise_client import check_urls
    from ..runtime import supervisor, switches

    settings = _settings(**flags)
    check_urls(settings.webhook)
    for source in settings.follow:
        following.check(source)
    left_out = switches.left_out(settings)

    def announce(instance: "Instance") -> None:
        if left_out:
            _note(left_out)
        print(_welcome(instance, settings.data_dir), flush=True)

    supervisor.serve(settings, _source(**flags), announce)


def _source(config: Path | None, make_secrets: bool, **flags: Any) -> "Source":
    from ..runtime.reloading import Source

    return Source.of(config, flags)


def _welcome(instance: "Instance", folder: Path) -> str:
    """Holds no lasting secret except at a terminal, since this output often ends up in a log."""
    from ..core.private.login import PASS_MINUTES
    from ..core.settings import Settings

    default = Settings.model_fields["data_dir"].get_default(call_default_factory=True)
    flag = "" if folder == default else f" --data-dir {shlex.quote(str(folder))}"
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
        return "\n".join([_following(datadir.DataDir(folder)), *lines, "", "Start your agents as usual."])
    if instance.follow:
        lines.insert(1, _following(datadir.DataDir(folder)))
    if instance.only == "dashboard":
        lines = [line for line in lines if line.startswith("Dashboard")]
    elif instance.only:
        lines = ["Dashboard  on another node" if line.startswith("Dashboard") else line for line in lines]
    return "\n".join(lines)


def _following(data: datadir.DataDir) -> str:
    from ..runtime.status import following_state

    return "Following  " + "\n           ".join(following_state(following.read_progress(data)))


@app.command(context_settings={"allow_interspersed_args": False})
def run(
    command: Annotated[list[str], typer.Argument(metavar="-- COMMAND...", help="The harness and its arguments.")],
    agent: AgentName = None,
    port: Port = None,
    dashboard_port: DashboardPort = None,
    listen: Listen = None,
    make_secrets: MakeSecrets = False,
    audit_host: AuditHost = None,
    upstream_ca: UpstreamCa = None,
    upstream_proxy: UpstreamProxy = None,
    reverse: Reverse = None,
    guard: Guard = None,
    guard_dry_run: GuardDryRun = None,
    webhook: Webhook = None,
    data_dir: DataDir = None,
    database: Database = None,
    config: Config = None,
) -> None:
    """Run a command through the proxy, which is started in the background if need be and then stays up."""
    flags = dict(locals())
    del flags["command"], flags["agent"]
    name = naming.checked(agent)
    if shutil.which(command[0]) is None:
        raise UserError(f"cannot run {command[0]}: no such program, or it is not executable. Check its name and PATH.")
    settings = _settings(**flags)
    from ..core.processes import launches
    from ..runtime.environment import harness_environment, with_name

    for complaint in launches.complaints(command):
        _note(complaint)
    _enlist(settings)
    instance = _started(settings, _source(**flags))
    variables = harness_environment(instance, datadir.DataDir(settings.data_dir), os.environ, name)
    command = [with_name(argument, instance, name) for argument in command]
    if instance.webhooks == [] and instance.only is None:
        _tell_at_the_end(datadir.DataDir(settings.data_dir))
    with suppress(OSError):  # Without the note, only the launch line goes unchecked.
        launches.note(datadir.DataDir(settings.data_dir), command, name)
    # It may hold a password, and what an agent finds in its environment can end up in a prompt.
    os.environ.pop("ANCHORWATCH_UPSTREAM_PROXY", None)
    # Python ignores these two, and the command would inherit that.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    try:
        # Becoming the command hands it the terminal, the signals and the exit status with nothing in between.
        os.execvpe(command[0], command, os.environ | variables)
    except OSError as error:
        raise UserError(f"cannot run {command[0]}: {error.strerror}. Check that it runs by itself.") from None


def _tell_at_the_end(data: datadir.DataDir) -> None:
    from ..runtime.parent import stay_behind
    from .after_run import tell_of_incidents

    began = time.time()
    stay_behind(lambda: tell_of_incidents(data, began))


def _enlist(settings: "Settings") -> None:
    try:
        runs.enlist(datadir.DataDir(settings.data_dir).create())
    except OSError as error:
        _note(f"if the proxy is killed it will not come back, since the data folder has a fault: {error.strerror}.")


def _started(settings: "Settings", source: "Source") -> "Instance":
    from ..core.network.apprise_client import check_urls
    from ..runtime import background, switches
    from ..runtime.access import with_shell_proxy
    from ..runtime.reloading import find_reloaded

    instance = find_reloaded(settings, source)
    if instance is None:
        check_urls(settings.webhook)
        left_out = switches.left_out(settings)
        instance = background.start(with_shell_proxy(settings, os.environ), source)
        if left_out:
            _note(left_out)
        _note(
            f"now serving in the background, until 'anchorwatch stop'. Dashboard: {instance.dashboard_link(sys.stderr)}"
        )
    elif instance.is_watch:
        instance.require_proxy(datadir.DataDir(settings.data_dir))
    elif different := instance.differs_in(settings):
        # Other agents may be using it, so it is not restarted; nor is this one kept from starting.
        _note(f"the running proxy keeps its own {', '.join(different)}. To apply yours, 'anchorwatch stop' first.")
    return instance


def _problems(data: datadir.DataDir, health: dict[str, Any], *, follows: bool) -> list[str]:
    """Read from the data folder, since the dashboard may be the one that is down."""
    from ..core.processes import workers

    report = workers.read_report(data)
    problems = [workers.describe(worker) for worker in workers.failing(report.workers)]
    problems += map(printable, following.read_progress(data).problems if follows else ())
    if report.settings_problem:
        problems.append(report.settings_problem)
    if minutes := (health.get("oldest_alert_seconds") or 0) // 60:
        problems.append(f"The oldest alert has waited for {minutes:,.0f} min. 'anchorwatch alerts log' says why.")
    return problems


def _note(message: str) -> None:
    print(f"anchorwatch: {runnable(message)}", file=sys.stderr, flush=True)


@app.command()
def status(data_dir: DataDir = None, database: Database = None, config: Config = None, as_json: AsJson = False) -> None:
    """Show whether the proxy is running, where, what it has recorded, and which agents have open incidents."""
    from rich.filesize import decimal

    from ..runtime.instance import find
    from ..runtime.status import report
    from . import incidents

    settings = _settings(config, data_dir=data_dir, database=database)
    data = datadir.DataDir(settings.data_dir)
    instance = find(data)
    facts = report(data, instance)
    facts["incidents"] = incidents.find_open(settings, instance, dashboard_answers=facts["dashboard_answers"])
    if as_json:
        print(json.dumps(facts, indent=2))
        return
    if instance:
        print(f"Running    process {instance.pid}")
        print(f"Proxy      {'none' if instance.is_watch else instance.proxy_url}")
        if instance.follow:
            print(_following(data))
        for base, upstream in instance.reverse_logins.items():
            print(f"Base URL   {base} for {upstream}")
        print(f"Dashboard  {instance.dashboard_login}" + ("" if facts["dashboard_answers"] else "  (not answering)"))
        if not instance.is_watch:
            print(f"CA         {data.ca_certificate}")
    else:
        print(runnable("Not running. Start it with 'anchorwatch serve' or 'anchorwatch run -- COMMAND'."))
    if relay := _relay_state(data):
        print(f"Relay      {relay}")
    for problem in _problems(data, facts["health"], follows=bool(instance.follow)) if instance else ():
        print(f"Problem    {runnable(problem)}")
    print("Calls      " + ", ".join(f"{facts['health'][name]:,} {name}" for name in _COUNTS if name in facts["health"]))
    if problem := facts["health"]["store_error"]:
        print(f"Problem    {runnable(problem)}")
    if instance:
        _print_switches(instance, facts["health"])
    print(f"Data       {data.root} ({decimal(facts['data_bytes'])})")
    print("Incidents  " + "\n           ".join(incidents.summary(facts["incidents"])))


def _print_switches(instance: "Instance", health: dict[str, Any]) -> None:
    from ..runtime.status import guard_state, webhook_state

    guard, webhooks = guard_state(instance), webhook_state(instance)
    if instance.only == "dashboard":
        guard = webhooks = "set on the proxies' nodes"
    if done := [f"{count:,} {name.replace('_', ' ')}" for name, count in health.get("guard", {}).items() if count]:
        guard += f"; so far {', '.join(done)}"
    if failed := health.get("failed_alerts"):
        webhooks += f"; {counted(failed, 'alert')} did not arrive"
    if not instance.is_watch:
        print(f"Guard      {guard}")
    print(f"Webhooks   {webhooks}")


@app.command()
def stop(data_dir: DataDir = None, config: Config = None) -> None:
    """Stop recording, and an installed service. Commands that `run` started keep a plain relay until they end."""
    from ..runtime import instance, user_service

    data = _folder(config, data_dir)
    was_serving = instance.holder(data) is not None
    running = instance.find(data, patience=0.1)
    refusal = user_service.stop(data.root)
    was_serving |= instance.stop(data)
    relay = _relay_state(data)
    if running and running.is_watch:
        print("Stopped. What your agents record meanwhile is read at the next start.")
    elif was_serving:
        print(f"Stopped. {relay or 'Agents that still point at the proxy cannot connect until it is back.'}")
    elif relay:
        print(f"Nothing is serving from {data.root}. {relay}")
    else:
        runs.forget_runs(data)  # A `serve` that was killed may be on its way back.
        print(f"Nothing is serving from {data.root}.")
    if refusal:
        raise UserError(refusal)


def _relay_state(data: datadir.DataDir) -> str | None:
    leased = leases.leased_ports(data)
    if not leased:
        return None
    ports = ", ".join(map(str, sorted(leased)))
    relays = " ".join(map(str, sorted(set(leased.values()))))
    return (
        f"A relay that records and guards nothing stays on port {ports} until the commands that 'run' started have "
        f"ended. 'kill {relays}' cuts them off."
    )
