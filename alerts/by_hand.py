"""Sending from a command, through the same sender that `serve` uses."""

import time

from ..core.network.client import http_client
from ..core.records.finding import Finding, Report
from ..core.settings import Settings, Webhook
from ..store.engine.database import Database
from ..store.sending import deliveries, leases, receivers
from .answers import Answer
from .delivery import Sender
from .posting import event_about, post

_LONGEST_WAIT = 5


def send_due(database: Database, settings: Settings, webhook: Webhook) -> None:
    """Stops at a failure or a long pause: retrying is for `serve`, and a command must not hang on a receiver."""
    sender, began = Sender(database, settings, webhook), time.time()
    with http_client(settings.port) as client:
        while True:
            with database.read() as connection:
                wait = receivers.get(connection, webhook).ready_at(time.time()) - time.time()
                due = leases.any_due(connection, webhook, time.time())
                if not due or wait > _LONGEST_WAIT or deliveries.has_failed_since(connection, webhook, began):
                    return
            time.sleep(max(wait + 0.01, 0))
            if not sender.send_next(client, hurry=True):
                return


def send_sample(settings: Settings, webhook: Webhook) -> Answer:
    report = Report(
        kind="test",
        severity="warning",
        verdict="This is a test from 'anchorwatch alerts test'. No agent is affected.",
        mend="Nothing needs doing: alerts reach this place.",
    )
    sample = Finding.about_us(report, time.time())
    with http_client(settings.port) as client:
        return post(client, settings, webhook, f"msg_{sample.id}", [event_about(sample)])
