"""The pages."""

from fastapi import APIRouter
from fastapi.responses import HTMLResponse
from jinja2 import Environment, PackageLoader
from sqlalchemy import select

from ..store import comparison, tables, turns, views
from .backend import Reader

router = APIRouter(include_in_schema=False, default_response_class=HTMLResponse)
templates = Environment(loader=PackageLoader("anchorwatch.dashboard"), autoescape=True)


@router.get("/")
def overview(connection: Reader, cursor: str | None = None) -> str:
    return templates.get_template("overview.html").render(
        page=views.list_sessions(connection, limit=100, cursor=cursor)
    )


@router.get("/sessions/{session_id}")
def session(connection: Reader, session_id: str) -> str:
    found, column = views.get_session(connection, session_id), tables.turns.c
    notable = select(tables.turns).where(column.session == found["id"], column.notable).order_by(column.number)
    return templates.get_template("session.html").render(
        session=found,
        findings=views.list_findings(connection, tables.findings.c.session == found["id"], limit=100).items[::-1],
        turns=turns.records(connection, notable.limit(500)),
        diff=comparison.compare_turns(connection, found, None, None),
    )
