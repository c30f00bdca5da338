"""One request to a webhook, in its format. Nothing here reads or writes the user's store."""

import json
import logging
from datetime import UTC, datetime
from typing import Any

import httpx
from standardwebhooks.webhooks import Webhook as Signer

from ..core.records.agent import NOTICE
from ..core.records.finding import Finding
from ..core.settings import Settings, Webhook
from ..core.texts import commands
from ..store.derived import findings
from ..store.engine.database import Database
from ..store.reading import views
from ..store.sending import deliveries
from . import formats, masking, notice, services
from .answers import Answer, read_answer
from .message import Event, Message, compose

DELAYS = (1, 2, 5, 10, 30, 60, 120, 300)
"""Seconds between attempts: few at first, since the alert is urgent, and then five minutes."""

_NO_AGENT = {"agent_name": None, "host": None, "folder": None}

log = logging.getLogger(__name__)


def post(
    client: httpx.Client,
    settings: Settings,
    webhook: Webhook,
    alert: str,
    events: list[Event],
    still_open: int = 0,
    cause: str | None = None,
) -> Answer:
    events = _completed(settings, webhook, events)
    if webhook.format == "apprise":
        incident = cause or events[0]["data"]["id"]
        answer = services.send(webhook.url, _message(settings, events, still_open), incident, still_open, settings.port)
    elif webhook.format == "json":
        answer = _request(client, webhook, alert, events[0])
    else:
        answer = _request(client, webhook, alert, formats.CHAT[webhook.format](_message(settings, events, still_open)))
    if answer.status != "delivered":
        outcome = "is gone, and gets nothing more" if answer.gone else "failed"
        log.warning("the webhook at %s %s: %s", deliveries.masked_name(webhook), outcome, answer.text)
    return answer


def _request(client: httpx.Client, webhook: Webhook, alert: str, content: dict[str, Any]) -> Answer:
    body, now = json.dumps(content), datetime.now(UTC)
    headers = {"content-type": "application/json", "webhook-id": alert, "webhook-timestamp": str(int(now.timestamp()))}
    if webhook.secret:
        headers["webhook-signature"] = Signer(webhook.secret).sign(alert, now, body)
    try:
        url = httpx.URL(webhook.url)
        if webhook.format == "discord":
            url = url.copy_set_param("wait", "true")  # Otherwise it answers 204 for a message that it lost.
        # Streamed, so that an endless answer is never read.
        with client.stream("POST", url, content=body, headers=headers) as response:
            return read_answer(response, webhook.format)
    except Exception as error:  # Not all are httpx's own: a SOCKS proxy or a host's name can raise others.
        return Answer("pending", type(error).__name__)  # The message may quote the URL, which is a secret.


def _completed(settings: Settings, webhook: Webhook, events: list[Event]) -> list[Event]:
    if not webhook.captured_text:
        events = [masking.without_captured_text(event) for event in events]
    flags = commands.folder_flags(settings.data_dir)
    return [event | {"data": _NO_AGENT | _with_commands(event, flags)} for event in events]


def _message(settings: Settings, events: list[Event], still_open: int) -> Message:
    if events[0]["type"] == NOTICE:
        return notice.compose(events, settings.public_url)
    return compose(events, still_open, settings.public_url)


def _with_commands(event: Event, flags: commands.Flags) -> dict[str, Any]:
    data: dict[str, Any] = event["data"]
    if event["type"] == NOTICE:
        return data | {"command": commands.with_flags(f"anchorwatch history {data['agent_id']}", flags)}
    return commands.completed(data, flags) | {"command": commands.with_flags(commands.to_show(data), flags)}


def event_about(finding: Finding) -> Event:
    """For a finding that is in no store. It passes through one in memory, to get the fields of any other."""
    with Database.in_memory() as database, database.write() as connection:
        findings.add(connection, finding)
        view = views.get_finding(connection, finding.id)
    if view["resolved"]:
        return {"type": "finding.resolved", "timestamp": view["resolved"], "data": view}
    return {"type": "finding.opened", "timestamp": view["opened"], "data": view}
