"""Calls `ping_url` for as long as all is well, so that an outside service notices when the calls stop."""

import logging
import threading
from datetime import datetime

import httpx

from ...core.errors import UserError
from ...core.network.client import http_client, proxy_answers
from ...core.processes.datadir import DataDir
from ...core.processes.spool import Spool
from ...core.processes.workers import LONGEST_ALERT_WAIT
from ...core.settings import Settings
from ...store.engine.database import Database
from ...store.reading.health import faults, health

_LOOK_AGAIN = 2
_HELD_BEFORE_SAYING = 5
"""The first looks of each start find processes that are not up yet, which is no news."""

log = logging.getLogger(__name__)


class Ping:
    def __init__(self, database: Database, settings: Settings, url: str) -> None:
        self._database, self._settings, self._url = database, settings, url
        self._spool = Spool(DataDir(settings.data_dir))

    def run(self, stopping: threading.Event) -> None:
        every, times_held = self._settings.ping_seconds, 0
        with http_client(self._settings.port) as client:
            while not stopping.is_set():
                reason = self.reason_to_hold()
                if reason is None:
                    self._send(client)
                    times_held = 0
                    stopping.wait(every)
                    continue
                times_held += 1
                if times_held == _HELD_BEFORE_SAYING:
                    log.info("ping_url is not called while this lasts: %s", reason)
                stopping.wait(min(every, _LOOK_AGAIN))

    def reason_to_hold(self) -> str | None:
        found = health(self._database, self._settings)
        if problems := faults(found):
            return problems[0]
        if (found["oldest_alert_seconds"] or 0) > LONGEST_ALERT_WAIT:
            return "an alert has waited for over an hour."
        recorded_at = datetime.fromisoformat(found["last_call"]).timestamp() if found["last_call"] else 0
        if found["dropped"] and self._spool.dropped_at() > recorded_at:
            return "calls are relayed but not recorded."
        if self._settings.has_proxy and not proxy_answers(self._settings.listen or None, self._settings.port):
            return "the proxy does not answer."
        return None

    def _send(self, client: httpx.Client) -> None:
        """The URL is a secret, and httpx's messages quote it."""
        try:
            with client.stream("GET", self._url) as response:
                status = response.status_code
        except (httpx.HTTPError, httpx.InvalidURL) as error:
            raise UserError(f"ping_url could not be reached ({type(error).__name__}).") from None
        if not httpx.codes.is_success(status):
            raise UserError(f"ping_url answered with HTTP {status}.")
