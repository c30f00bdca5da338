"""Commands that try the webhooks, show what they answered, and send an alert again."""

from typing import TYPE_CHECKING, Annotated

import typer

from ..core.errors import UserError
from ..core.texts.text import counted, printable
from . import options
from .advice import runnable

if TYPE_CHECKING:
    from ..core.settings import Settings
    from ..store.engine.database import Database
    from ..store.sending.deliveries import AlertView

app = typer.Typer(name="alerts", help="Try the webhooks, and see what was delivered.", no_args_is_help=True)

Webhooks = Annotated[
    list[str] | None, typer.Option("--webhook", metavar="URL", help="In place of the settings' webhooks. Repeatable.")
]

_HELD = {
    "queued": "queued: it waits for its turn",
    "paused": "paused: the receiver asked for a pause",
    "muted": "muted: it is sent when the mute ends, if the finding is still open",
    "dropped": "dropped: the finding ended during a mute, so it is never sent",
}


@app.command()
def test(webhook: Webhooks = None, as_json: options.AsJson = False, config: options.Config = None) -> None:
    """Send a sample alert to each webhook, whatever its filters. Exits 1 if one does not take it."""
    from ..alerts.by_hand import send_sample
    from ..core.settings import load_settings
    from ..store.sending.deliveries import masked_name
    from . import output

    settings = load_settings(config, webhook=webhook)
    require_webhook(settings)
    answers = [(masked_name(each), send_sample(settings, each)) for each in settings.webhook]
    results = [
        {"webhook": name, "delivered": answer.status == "delivered", "answer": answer.text} for name, answer in answers
    ]
    if as_json:
        output.print_json(results)
    else:
        for result in results:
            outcome = "delivered" if result["delivered"] else "not delivered"
            print(printable(f"{result['webhook']}: {outcome} ({result['answer']})"))
    raise typer.Exit(int(not all(result["delivered"] for result in results)))


@app.command()
def log(
    failing: Annotated[bool, typer.Option("--failing", help="Only those that were tried and did not arrive.")] = False,
    limit: Annotated[int, typer.Option("--limit", min=1, max=10_000, help="Show this many, the newest.")] = 50,
    as_json: options.AsJson = False,
    webhook: Webhooks = None,
    data_dir: options.DataDir = None,
    database: options.Database = None,
    config: options.Config = None,
) -> None:
    """List alerts with the answer to each attempt, the newest last."""
    from ..core.settings import load_settings
    from ..store.engine.database import Database
    from ..store.reading.filters import AlertFilter
    from ..store.sending import deliveries
    from . import output

    settings = load_settings(config, data_dir=data_dir, database=database, webhook=webhook)
    with Database.existing(settings) as store, store.read() as connection:
        found = deliveries.list_alerts(connection, settings.webhook, AlertFilter(failing=failing), limit=limit).items[
            ::-1
        ]
    if as_json:
        output.print_json(found)
    elif found:
        print("\n".join(printable(line) for alert in found for line in _lines(alert)))
    else:
        print(
            runnable("No alert is failing." if failing else "No alerts yet. 'anchorwatch alerts test' sends a sample.")
        )


def _lines(alert: "AlertView") -> list[str]:
    from .output import local_time

    event = alert["type"].removeprefix("finding.").replace("revision.created", "notice")
    lines = [f"{alert['status']} {alert['id']}: {alert['kind']} {alert['finding']} {event}, to {alert['webhook']}"]
    first = alert["attempt_count"] - len(alert["attempts"]) + 1
    for number, attempt in enumerate(alert["attempts"], first):
        lines.append(f"  {number}. {local_time(attempt['time'])}  {attempt['answer']}")
    if alert["answer"] and not alert["attempts"]:
        lines.append(f"  {alert['answer']}")
    if alert["state"] in _HELD:
        lines.append(f"  {_HELD[alert['state']]}")
    if alert["next_attempt"] and alert["state"] in ("retrying", "paused"):
        lines.append(f"  next attempt from {local_time(alert['next_attempt'])}")
    if alert["next_attempt"] and alert["state"] == "queued" and event == "notice":
        lines.append(f"  it leaves from {local_time(alert['next_attempt'])}")
    return lines


@app.command()
def redeliver(
    alert: Annotated[str | None, typer.Argument(metavar="[ALERT]", help="An alert's id, or the start of it.")] = None,
    failing: Annotated[bool, typer.Option("--failing", help="Every alert that did not arrive.")] = False,
    webhook: Webhooks = None,
    data_dir: options.DataDir = None,
    database: options.Database = None,
    config: options.Config = None,
) -> None:
    """Send an alert again, under the same id."""
    from ..core.settings import load_settings
    from ..store.engine.database import Database
    from ..store.reading.filters import AlertFilter
    from ..store.sending import deliveries

    if bool(alert) == failing:
        raise UserError("give either an alert's id or --failing. 'anchorwatch alerts log' lists the alerts.")
    settings = load_settings(config, data_dir=data_dir, database=database, webhook=webhook)
    with Database.existing(settings) as store:
        with store.write() as connection:
            chosen = AlertFilter(id=deliveries.get_alert(connection, [], alert)["id"]) if alert else deliveries.FAILING
            queued = deliveries.redeliver(connection, settings.webhook, chosen)
        print(
            f"Queued {counted(queued, 'alert')}. {runnable(deliver(store, settings))}"
            if queued
            else "No alert is failing."
        )


def require_webhook(settings: "Settings") -> None:
    from ..core.network.apprise_client import check_urls

    check_urls(settings.webhook)
    if not settings.webhook:
        raise UserError(
            "no webhook is set for this command. Give --webhook URL, even if 'run' or 'serve' already has it, "
            "or add a [[webhook]] table to the settings."
        )


def deliver(store: "Database", settings: "Settings") -> str:
    """Send what is queued, unless a `serve` would send it too. Returns a sentence on where things stand."""
    from ..alerts.by_hand import send_due
    from ..core.processes.datadir import DataDir
    from ..runtime.instance import holder
    from ..store.reading.filters import AlertFilter
    from ..store.sending import deliveries

    if holder(DataDir(settings.data_dir)):
        return "The running 'serve' delivers to the webhooks that it has. 'anchorwatch alerts log' shows the answers."
    for webhook in settings.webhook:
        send_due(store, settings, webhook)
    with store.read() as connection:
        left = deliveries.count(connection, AlertFilter(undelivered=True))
    if left:
        return (
            f"Not delivered: {left:,}. 'anchorwatch alerts log' says why, and 'serve' retries those that are pending."
        )
    return "Nothing is left to deliver."
