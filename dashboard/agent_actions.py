"""The forms of an agent's page, each with its route in the API."""

from typing import Annotated

from fastapi import APIRouter, Form, Request, Response
from fastapi.responses import RedirectResponse
from pydantic import BaseModel, Field

from ..store.decided import assignments, decisions, pins
from ..store.reading import agent_views, lookup, views
from ..store.reading.agent_views import AgentView
from . import api
from .backend import Writer
from .rendering import render

router = APIRouter(prefix="/api/v1")
forms = APIRouter(include_in_schema=False)

_NO_NUL = r"^[^\x00]*$"
Typed = Annotated[str, Form(pattern=_NO_NUL)]


class Merging(BaseModel):
    into: str = Field(description="The other agent's id or name.", pattern=_NO_NUL)


class Moving(BaseModel):
    session: str = Field(description="A session's id, the start of it, or its name.", pattern=_NO_NUL)
    to: str = Field(description="An agent's id or name. A new name makes a new agent.")


@router.patch("/agents/{id}")
def name_agent(connection: Writer, id: str, body: api.Naming) -> AgentView:
    """Rename an agent. Null or an empty name brings back the one that it had."""
    agent = lookup.agent_id(connection, id)
    assignments.rename(connection, agent, body.name or "")
    return agent_views.get_agent(connection, agent)


@router.post("/agents/{id}/merge")
def merge_agent(connection: Writer, id: str, body: Merging) -> AgentView:
    """Give all of an agent's sessions, past and future, to another. Returns that one."""
    target = lookup.agent_id(connection, body.into)
    assignments.merge(connection, lookup.agent_id(connection, id), target)
    return agent_views.get_agent(connection, target)


@router.post("/agents/{id}/move")
def move_session(connection: Writer, id: str, body: Moving) -> AgentView:
    """Give one of an agent's sessions to another agent. Returns that one."""
    agent, session = lookup.agent_id(connection, id), lookup.session_id(connection, body.session.strip())
    return agent_views.get_agent(connection, assignments.move(connection, agent, session, body.to))


def _page(agent: str | None, place: str = "") -> RedirectResponse:
    return RedirectResponse(f"/agents/{agent}{place}" if agent else "/", 303)


@forms.post("/agents/{id}/name")
def name_form(
    connection: Writer, id: str, name: Annotated[str, Form(max_length=decisions.NAME_LENGTH)] = ""
) -> RedirectResponse:
    return _page(name_agent(connection, id, api.Naming(name=name))["id"])


@forms.post("/agents/{id}/merge")
def merge_form(connection: Writer, id: str, into: Typed) -> RedirectResponse:
    return _page(merge_agent(connection, id, Merging(into=into))["id"])


@forms.post("/agents/{id}/split")
def split_form(connection: Writer, id: str, agent: Typed) -> RedirectResponse:
    target = lookup.agent_id(connection, id)
    assignments.split(connection, target, agent)
    return _page(target)


@forms.post("/agents/{id}/move")
def move_form(connection: Writer, id: str, session: Typed, to: Typed) -> RedirectResponse:
    return _page(move_session(connection, id, Moving(session=session, to=to))["id"])


@forms.post("/agents/{id}/pin")
def pin_form(
    request: Request, connection: Writer, id: str, text: Typed, new: Annotated[bool, Form()] = False
) -> Response:
    agent = agent_views.get_agent(connection, id)
    pins.check_length(text)
    if not new and not pins.has_sent(connection, agent["id"], text):
        nearest = pins.nearest(connection, agent["id"], text)
        return render(request, "pin_typo.html", agent=agent, text=text, nearest=nearest)
    pins.pin(connection, agent["id"], text)
    return _page(agent["id"], "#pins")


@forms.post("/agents/{id}/pin-all")
def pin_all_form(connection: Writer, id: str) -> RedirectResponse:
    agent = lookup.agent_id(connection, id)
    pins.pin_all(connection, agent)
    return _page(agent, "#pins")


@forms.post("/agents/{id}/unpin-all")
def unpin_all_form(connection: Writer, id: str) -> RedirectResponse:
    agent = lookup.agent_id(connection, id)
    pins.unpin_all(connection, agent)
    return _page(agent, "#pins")


@forms.post("/agents/{id}/unpin")
def unpin_form(connection: Writer, id: str, text: Typed) -> RedirectResponse:
    agent = lookup.agent_id(connection, id)
    pins.unpin(connection, agent, text)
    return _page(agent, "#pins")


@forms.post("/findings/{id}/undo-accept")
def undo_accept_form(connection: Writer, id: str) -> RedirectResponse:
    finding = views.get_finding(connection, id)
    if finding["accepted"]:  # A second click finds it undone.
        decisions.undo_accept(connection, finding)
    return _page(finding["agent_id"])
