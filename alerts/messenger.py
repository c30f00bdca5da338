"""Tells the webhooks of an outage and of its end, without the store. `serve` starts this process when there is one."""

import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from itertools import chain, repeat

from ..core.bodies.digest import short_id
from ..core.network.client import http_client
from ..core.processes import outage
from ..core.processes.child import start_child
from ..core.processes.datadir import DataDir
from ..core.processes.outage import Outage
from ..core.records.finding import Finding, Report
from ..core.settings import Settings, Webhook
from ..store.sending import outbox
from .message import Event
from .posting import DELAYS, event_about, post

_ADVICE = "Agents still reach their model, but a lost persona would not alert. 'anchorwatch doctor' says what to do."


def _event(settings: Settings, found: Outage) -> Event:
    verdict = f"anchorwatch on {settings.node} is not auditing calls: {found.cause}"
    report = Report(kind="audit_stopped", subject=settings.node, verdict=verdict, mend=_ADVICE)
    return event_about(Finding.about_us(report, found.began, resolved=found.ended))


def _deliver(settings: Settings, webhook: Webhook, event: Event, stopping: threading.Event) -> None:
    if not outbox.wants(webhook, event["data"]):
        return
    alert = f"msg_{short_id(event['data']['id'], event['type'], outbox.webhook_key(webhook))}"
    with http_client(settings.port) as client:
        for delay in chain(DELAYS, repeat(DELAYS[-1])):
            answer = post(client, settings, webhook, alert, [event])
            if answer.status != "pending" or stopping.wait(max(answer.pause, delay)):
                return


def _tell(settings: Settings, webhook: Webhook, found: Outage, stopping: threading.Event) -> None:
    _deliver(settings, webhook, _event(settings, Outage(found.began, found.cause)), stopping)
    while not stopping.wait(0.2):
        latest = outage.read(DataDir(settings.data_dir))
        if latest and latest.ended:
            _deliver(settings, webhook, _event(settings, latest), stopping)
            return


def main() -> None:
    """Exits with 0 once every receiver has heard of the end."""
    child = start_child()
    found = outage.read(DataDir(child.settings.data_dir))
    if found is None:
        sys.exit(1)
    with ThreadPoolExecutor(len(child.settings.webhook)) as pool:
        telling = [pool.submit(_tell, child.settings, hook, found, child.stopping) for hook in child.settings.webhook]
    for one in telling:
        one.result()
    sys.exit(child.stopping.is_set())


if __name__ == "__main__":
    main()
