"""Sends Standard Webhooks from the outbox, a thread per receiver so that a slow one holds up no other."""

import json
import logging
import random
import threading
import time
from datetime import UTC, datetime
from typing import Any

import httpx
from sqlalchemy import Row
from sqlalchemy.exc import DBAPIError
from standardwebhooks.webhooks import Webhook as Signer

from ..core.client import http_client
from ..core.settings import Settings, Webhook
from ..store import outbox
from ..store.database import Database

# Quick at first, since the alert is urgent; then every five minutes for three days.
_DELAYS = (1, 2, 5, 10, 30, 60, 120, 300)
_GIVE_UP_AFTER = 3 * 24 * 3600
_LOOK_EVERY = 0.5

log = logging.getLogger(__name__)


class Sender:
    def __init__(self, database: Database, settings: Settings, webhook: Webhook) -> None:
        self._database, self._settings, self._webhook = database, settings, webhook
        self._unsaved: tuple[str, str, str, float] | None = None
        self.wake = threading.Event()

    def run(self, stopping: threading.Event) -> None:
        with http_client(self._settings.port) as client:
            while not stopping.is_set():
                self.wake.clear()
                try:
                    if self.send_next(client):
                        continue
                except DBAPIError as error:
                    log.warning("alerts wait for the store: %s", error.orig)
                self.wake.wait(_LOOK_EVERY)

    def send_next(self, client: httpx.Client) -> bool:
        """Make one attempt, if any alert is due."""
        # While the store cannot take the last outcome, that alert still looks due and would be sent again and again.
        self._save_attempt()
        with self._database.read() as connection:
            alert = outbox.next_due(connection, self._webhook, time.time())
        if alert is None:
            return False
        status, answer = self._post(client, alert)
        if status != "delivered":
            log.warning("the webhook at %s failed: %s", httpx.URL(self._webhook.url).host, answer)
        if status == "pending" and time.time() - alert.created > _GIVE_UP_AFTER:
            status = "failed"
        delay = _DELAYS[min(alert.attempts, len(_DELAYS) - 1)] * random.uniform(0.8, 1.2)
        self._unsaved = alert.id, status, answer, time.time() + delay
        self._save_attempt()
        return True

    def _save_attempt(self) -> None:
        if self._unsaved:
            with self._database.write() as connection:
                outbox.record_attempt(connection, *self._unsaved)
            self._unsaved = None

    def _post(self, client: httpx.Client, alert: Row[Any]) -> tuple[str, str]:
        body, now = json.dumps(alert.payload), datetime.now(UTC)
        headers = {
            "content-type": "application/json",
            "webhook-id": alert.id,
            "webhook-timestamp": str(int(now.timestamp())),
        }
        if self._webhook.secret:
            headers["webhook-signature"] = Signer(self._webhook.secret).sign(alert.id, now, body)
        try:
            # Streamed, so that an endless answer is never read.
            with client.stream("POST", self._webhook.url, content=body, headers=headers) as response:
                code = response.status_code
        except (httpx.HTTPError, httpx.InvalidURL) as error:
            return "pending", type(error).__name__  # The message may quote the URL, which is a secret.
        return "delivered" if 200 <= code < 300 else "failed" if code == 410 else "pending", f"HTTP {code}"


def start_senders(database: Database, settings: Settings, stopping: threading.Event) -> list[Sender]:
    webhooks = {outbox.webhook_key(webhook): webhook for webhook in settings.webhook}
    senders = [Sender(database, settings, webhook) for webhook in webhooks.values()]
    for sender in senders:
        threading.Thread(target=sender.run, args=(stopping,), name="webhook", daemon=True).start()
    return senders
