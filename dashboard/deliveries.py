"""The delivery log, as a page and in the API."""

from typing import Annotated

from fastapi import APIRouter, Form, Query, Request, Response
from fastapi.responses import RedirectResponse

from ..store.reading.filters import AlertFilter
from ..store.reading.views import Page
from ..store.sending import deliveries
from ..store.sending.deliveries import AlertView
from .actions import Back
from .api import Cursor, Limit
from .backend import Reader, TheBackend, Writer
from .rendering import local_path, render

router = APIRouter()

_ALERTS = 30
_SEEN = "The alert's `attempt_count` as you last saw it. If it was redelivered since, it is not sent again."


@router.get("/api/v1/alerts")
def list_alerts(
    backend: TheBackend,
    connection: Reader,
    failing: bool = False,
    arrived: bool | None = None,
    limit: Limit = 100,
    cursor: Cursor = None,
) -> Page[AlertView]:
    """Alerts with the answers to their last attempts, the newest first."""
    chosen = AlertFilter(failing=failing, arrived=arrived)
    return deliveries.list_alerts(connection, backend.settings.webhook, chosen, limit=limit, cursor=cursor)


@router.get("/api/v1/alerts/{id}")
def get_alert(backend: TheBackend, connection: Reader, id: str) -> AlertView:
    """One alert."""
    return deliveries.get_alert(connection, backend.settings.webhook, id)


@router.post("/api/v1/alerts/{id}/redeliver")
def redeliver(
    backend: TheBackend,
    connection: Writer,
    id: str,
    attempts_seen: Annotated[int | None, Query(ge=0, lt=2**31, description=_SEEN)] = None,
) -> AlertView:
    """Queue an alert to be sent again, under the same id."""
    alert = get_alert(backend, connection, id)
    deliveries.redeliver(connection, backend.settings.webhook, AlertFilter(id=alert["id"]), attempts_seen=attempts_seen)
    return get_alert(backend, connection, id)


@router.get("/alerts", include_in_schema=False)
def alerts_page(
    request: Request,
    backend: TheBackend,
    connection: Reader,
    failing: bool = False,
    arrived: bool | None = None,
    cursor: Cursor = None,
) -> Response:
    return render(
        request,
        "alerts.html",
        page=list_alerts(backend, connection, failing, arrived, _ALERTS, cursor),
        failing=failing,
        arrived=arrived,
        counts=deliveries.count_by_state(connection),
        webhooks=[(deliveries.masked_name(webhook), webhook.format) for webhook in backend.settings.webhook],
    )


@router.post("/alerts/{id}/redeliver", include_in_schema=False)
def redeliver_form(
    backend: TheBackend,
    connection: Writer,
    id: str,
    back: Back = "/alerts",
    attempts_seen: Annotated[int | None, Form(ge=0, lt=2**31)] = None,
) -> RedirectResponse:
    redeliver(backend, connection, id, attempts_seen)
    return RedirectResponse(local_path(back), 303)
