"""Sending from a command, through the same sender that `serve` uses."""

import time

from ..core.client import http_client
from ..core.digest import short_id
from ..core.finding import Finding
from ..core.settings import Settings, Webhook
from ..store import deliveries, findings, leases, receivers, views
from ..store.database import Database
from .answers import Answer
from .delivery import Sender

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
    """Through a store in memory, so that the real one gains no made-up finding."""
    with Database.in_memory() as database, http_client(settings.port) as client:
        with database.write() as connection:
            findings.add(connection, sample := _sample())
            view = views.get_finding(connection, sample.id)
        event = {"type": "finding.opened", "timestamp": view["opened"], "data": view}
        return Sender(database, settings, webhook).post(client, f"msg_{view['id']}", [event])


def _sample() -> Finding:
    now = time.time()
    return Finding(
        id=short_id("test", repr(now)),
        kind="test",
        severity="warning",
        session=None,
        turn=None,
        number=0,
        subject="",
        verdict="This is a test from 'anchorwatch alerts test'. No agent is affected.",
        mend="Nothing needs doing: alerts reach this place.",
        detail="",
        evidence={},
        persona=None,
        harness="",
        opened=now,
        last_seen=now,
    )
