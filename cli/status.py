"""Commands that ask a running `serve` how it does, and stop it."""

import json
from typing import TYPE_CHECKING, Any

import typer

from ..core.errors import UserError
from ..core.processes import datadir, following, leases, runs
from ..core.texts.text import counted, printable
from .advice import runnable
from .options import AsJson, Config, Database, DataDir
from .serving import (
    following_line,
    settings_of,
)

if TYPE_CHECKING:
    from ..runtime.instance import Instance

app = typer.Typer()


_COUNTS = ("recorded", "pending", "dropped", "unparsed", "other")


@app.command()
def status(data_dir: DataDir = None, database: Database = None, config: Config = None, as_json: AsJson = False) -> None:
    """Show whether the proxy is running, where, what it has recorded, and which agents have open incidents."""
    from rich.filesize import decimal

    from ..runtime.instance import find
    from ..runtime.status import report
    from . import incidents

    settings = settings_of(config, data_dir=data_dir, database=database)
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
            print(following_line(data))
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

    data = datadir.DataDir(settings_of(config, data_dir=data_dir).data_dir)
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
