"""Sends alerts from the outbox, a thread per receiver so that a slow one holds up no other."""

import logging
import random
import threading
import time
from collections.abc import Callable

import httpx

from ..core.network.client import http_client
from ..core.settings import Settings, Webhook
from ..store.engine.database import Connection, Database
from ..store.errors import DatabaseError
from ..store.reading import agent_views
from ..store.sending import deliveries, leases, outbox, receivers
from . import grouping, masking
from .answers import Answer
from .message import Event
from .posting import DELAYS, post

_GIVE_UP_AFTER = 3 * 24 * 3600
_CHAT_PACE = 1

log = logging.getLogger(__name__)


class Sender:
    LOOK_EVERY = 0.5

    def __init__(
        self, database: Database, settings: Settings, webhook: Webhook, clock: Callable[[], float] = time.time
    ) -> None:
        self._database, self._settings, self._webhook, self._clock = database, settings, webhook, clock
        self._is_chat = webhook.format != "json"
        self._pace = _CHAT_PACE if self._is_chat else 0
        self._unsaved: tuple[list[leases.Alert], Answer] | None = None
        self._has_resumed = False
        self.wake = threading.Event()
        self.look_every: float = self.LOOK_EVERY

    def run(self, stopping: threading.Event) -> None:
        with http_client(self._settings.port) as client:
            while not stopping.is_set():
                self.wake.clear()
                try:
                    if not self._has_resumed:
                        self.resume()
                        self._has_resumed = True
                    if self.send_next(client):
                        continue
                except DatabaseError as error:
                    log.warning("alerts wait for the store: %s", error.orig)
                self.wake.wait(self.look_every)

    def resume(self) -> None:
        """A start gives a webhook that was gone another chance."""
        with self._database.write() as connection:
            receivers.update(connection, self._webhook, gone=None)
            leases.end_abandoned(connection, self._webhook, self._clock())

    def send_next(self, client: httpx.Client, *, hurry: bool = False) -> bool:
        """Make one attempt, if any alert is due. In a hurry, a chat message does not wait for more of its cause."""
        # While the store cannot take the last outcome, that alert would fall due and be sent again and again.
        self._save_attempt()
        now = self._clock()
        with self._database.read() as connection:  # Most looks find nothing, and need no write lock.
            if not self._has_work(connection, now, hurry):
                return False
        with self._database.write() as connection:
            receiver = receivers.get(connection, self._webhook, lock=True)
            alerts = self._claim(connection, now, hurry) if now >= receiver.ready_at(now) else []
            if not alerts:
                return False
            if receiver.gone:
                for alert in alerts:
                    answer = f"not sent: the webhook is gone ({receiver.gone})"
                    outbox.record_attempt(connection, alert.id, "failed", answer, now)
                return True
            receivers.update(connection, self._webhook, ready=now + self._pace, ready_set=now)
            still_open = leases.still_open(connection, self._webhook, alerts[0].cause) if self._is_chat else 0
            events = [_with_agent(connection, alert.payload) for alert in alerts]
        if self._webhook.captured_text:
            with self._database.read() as connection:  # It reads whole requests, which is too slow for the write lock.
                events = masking.masked(connection, self._settings, events)
        outcome = post(client, self._settings, self._webhook, alerts[0].id, events, still_open, alerts[0].cause)
        self._unsaved = alerts, outcome
        self._save_attempt()
        return True

    def _has_work(self, connection: Connection, now: float, hurry: bool) -> bool:
        if now < receivers.get(connection, self._webhook).ready_at(now):
            return False
        if self._is_chat:
            return grouping.next_group(connection, self._webhook, now, hurry=hurry) is not None
        return leases.any_due(connection, self._webhook, now)

    def _claim(self, connection: Connection, now: float, hurry: bool) -> list[leases.Alert]:
        if not self._is_chat:
            return leases.claim_oldest(connection, self._webhook, now)
        group = grouping.next_group(connection, self._webhook, now, hurry=hurry)
        return leases.claim_group(connection, self._webhook, group, now) if group else []

    def _save_attempt(self) -> None:
        if not self._unsaved:
            return
        (alerts, answer), now = self._unsaved, self._clock()
        oldest, status, due = alerts[0], answer.status, now
        if status == "pending":
            due += max(answer.pause, DELAYS[min(oldest.attempts, len(DELAYS) - 1)] * random.uniform(0.8, 1.2))
        with self._database.write() as connection:
            paused_until = receivers.get(connection, self._webhook, lock=True).ready_at(now)
            ready, gone = max(paused_until, now + max(answer.pause, self._pace)), answer.text if answer.gone else None
            receivers.update(connection, self._webhook, ready=ready, ready_set=now, gone=gone)
            for alert in alerts:
                # A long mute makes an alert old before its first attempt.
                spent = status == "pending" and now - alert.created > _GIVE_UP_AFTER and alert.attempts >= len(DELAYS)
                outbox.record_attempt(connection, alert.id, "failed" if spent else status, answer.text, due)
        self._unsaved = None


def _with_agent(connection: Connection, event: Event) -> Event:
    """Read at sending, so that a rename counts. An alert that an earlier release queued has no agent's id."""
    return event | {"data": event["data"] | agent_views.whereabouts(connection, event["data"].get("agent_id"))}


def senders_for(database: Database, settings: Settings) -> dict[str, Sender]:
    """By a name that holds no secret."""
    return {f"webhook {deliveries.masked_name(hook)}": Sender(database, settings, hook) for hook in settings.webhook}
