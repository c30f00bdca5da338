"""What each webhook's receiver has asked of us: to wait, or to stop. All processes on a store share it."""

from typing import NamedTuple

from sqlalchemy import Connection, select

from ...core.settings import Webhook
from ..engine.database import upsert
from ..tables import receivers
from .outbox import webhook_key

CLOCK_SLACK = 60
"""Seconds by which a stored time may lie ahead, through a wait for the store or another node's clock.

One that lies further ahead shows that the clock has stepped back since.
"""


class Receiver(NamedTuple):
    ready: float = 0
    """The time before which nothing is sent."""
    gone: str | None = None
    """The answer that said so."""
    ready_set: float | None = None
    """When `ready` was set."""

    def ready_at(self, now: float) -> float:
        """After a step back of the clock, a pause is forgotten. A receiver that still needs it will ask again."""
        return 0 if (self.ready_set or 0) > now + CLOCK_SLACK else self.ready


def get(connection: Connection, webhook: Webhook, *, lock: bool = False) -> Receiver:
    query = select(*(receivers.c[name] for name in Receiver._fields)).where(receivers.c.webhook == webhook_key(webhook))
    return Receiver(*connection.execute(query.with_for_update() if lock else query).first() or ())


def update(connection: Connection, webhook: Webhook, **values: float | str | None) -> None:
    insert = upsert(connection.dialect.name, receivers).values({"webhook": webhook_key(webhook), "ready": 0} | values)
    connection.execute(insert.on_conflict_do_update(index_elements=["webhook"], set_=values))
