"""What a monitor asks: Prometheus metrics, liveness and readiness. No label holds captured text."""

from collections.abc import Iterator
from contextlib import suppress

from fastapi import APIRouter, Response
from fastapi.responses import JSONResponse
from prometheus_client import CONTENT_TYPE_LATEST, CollectorRegistry, generate_latest
from prometheus_client.core import GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from ..core.errors import UserError
from ..core.processes.datadir import DataDir
from ..core.processes.spool import Spool
from ..core.records.finding import SEVERITIES
from ..store.engine import nodes
from ..store.engine.database import Connection
from ..store.errors import DatabaseError
from ..store.reading import totals
from ..store.reading.filters import STATES
from ..store.reading.health import faults
from .backend import Backend, TheBackend

router = APIRouter(include_in_schema=False)

type Values = dict[tuple[str, ...], float]


@router.get("/healthz")
def alive() -> dict[str, bool]:
    return {"alive": True}


@router.get("/readyz")
def ready(backend: TheBackend) -> Response:
    usable = not faults(backend.health())
    return JSONResponse({"ready": usable}, 200 if usable else 503)


@router.get("/metrics")
def metrics(backend: TheBackend) -> Response:
    registry = CollectorRegistry()
    registry.register(_Figures(backend))
    return Response(generate_latest(registry), media_type=CONTENT_TYPE_LATEST)


def _gauge(name: str, about: str, labels: list[str], values: Values) -> Metric:
    """All are gauges, since deleting a session lowers even the counts of calls."""
    family = GaugeMetricFamily(f"anchorwatch_{name}", about, labels=labels)
    for label_values, value in values.items():
        family.add_metric(label_values, value)
    return family


class _Figures(Collector):
    def __init__(self, backend: Backend) -> None:
        self._backend = backend

    def collect(self) -> Iterator[Metric]:
        health, spool = self._backend.health(), Spool(DataDir(self._backend.settings.data_dir))
        yield _gauge("store_up", "Whether the store can be used.", [], {(): health["store_error"] is None})
        yield _gauge("pending_calls", "Calls in this node's spool.", [], {(): health["pending"]})
        yield _gauge("dropped_calls", "Calls that this node relayed but could not record.", [], {(): health["dropped"]})
        yield _gauge("audit_lag_seconds", "The age of the oldest call in this node's spool.", [], {(): spool.lag()})
        running: Values = {(worker["name"],): worker["running"] for worker in health["workers"]}
        yield _gauge("worker_up", "Whether a process or a thread of this node is running.", ["worker"], running)
        # With the store away its figures are left out, rather than given as zero.
        with suppress(UserError, DatabaseError), self._backend.database.read() as connection:
            stored = list(_stored(connection))
            calls: Values = {(kind,): health[kind] for kind in ("recorded", "unparsed", "other")}
            yield _gauge("calls", "Stored exchanges.", ["kind"], calls)
            yield _gauge("failed_deliveries", "Alerts whose last attempt failed.", [], {(): health["failed_alerts"]})
            waited = health["oldest_alert_seconds"] or 0
            yield _gauge("oldest_alert_seconds", "The age of the oldest alert that waits to be sent.", [], {(): waited})
            yield from stored


def _stored(connection: Connection) -> Iterator[Metric]:
    states: Values = {(name,): 0 for name in STATES}
    states |= {(name,): count for name, count in totals.sessions_by_state(connection).items()}
    yield _gauge("sessions", "Sessions by state.", ["state"], states)
    kinds: Values = {pair: 0 for pair in SEVERITIES.items() if pair[1] != "info"}
    kinds |= {(kind, severity): count for (kind, severity), count in totals.open_findings(connection).items()}
    yield _gauge("open_findings", "Findings that are not resolved.", ["kind", "severity"], kinds)
    silent: Values = {(node["name"],): node["silent"] for node in nodes.listed(connection)}
    yield _gauge("node_silent", "Whether a node has stopped reporting.", ["node"], silent)
