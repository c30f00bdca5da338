"""The JSON API."""

from typing import Annotated

from fastapi import APIRouter, Query

from ..store import views
from ..store.health import Health
from ..store.views import FindingView, Page, SessionView
from .backend import Reader, TheBackend

router = APIRouter(prefix="/api/v1")

Limit = Annotated[int, Query(ge=1, le=500)]


@router.get("/health")
def health(backend: TheBackend) -> Health:
    return backend.health()


@router.get("/sessions")
def sessions(connection: Reader, limit: Limit = 100, cursor: str | None = None) -> Page[SessionView]:
    return views.list_sessions(connection, limit=limit, cursor=cursor)


@router.get("/findings")
def findings(connection: Reader, limit: Limit = 100, cursor: str | None = None) -> Page[FindingView]:
    return views.list_findings(connection, limit=limit, cursor=cursor)
