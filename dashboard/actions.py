"""The pages' forms. Each does what its route in the API does, and goes back."""

from typing import Annotated

from fastapi import APIRouter, Form
from fastapi.responses import RedirectResponse

from ..store.decided import decisions
from ..store.errors import NotFoundError
from ..store.reading import views
from . import api
from .backend import Backend, TheBackend, Writer
from .rendering import local_path

router = APIRouter(include_in_schema=False)

Back = Annotated[str, Form()]


@router.post("/findings/{id}/acknowledge")
def acknowledge(connection: Writer, id: str, back: Back = "/") -> RedirectResponse:
    api.acknowledge(connection, id)
    return RedirectResponse(local_path(back), 303)


@router.post("/findings/{id}/accept")
def accept(connection: Writer, id: str) -> RedirectResponse:
    return RedirectResponse(f"/sessions/{api.accept(connection, id)['session']}", 303)


@router.post("/sessions/{id}/name")
def name(
    connection: Writer, id: str, name: Annotated[str, Form(max_length=decisions.NAME_LENGTH)] = ""
) -> RedirectResponse:
    return RedirectResponse(f"/sessions/{api.name_session(connection, id, api.Naming(name=name))['id']}", 303)


@router.post("/sessions/{id}/delete")
def delete(backend: TheBackend, id: str) -> RedirectResponse:
    """A session that is already gone is no error, since a form may be sent twice."""
    try:
        api.delete_session(backend, id)
    except NotFoundError:
        if _names_a_session(backend, id):
            raise
    return RedirectResponse("/sessions", 303)


def _names_a_session(backend: Backend, given: str) -> bool:
    with backend.database.read() as connection:
        try:
            views.get_session(connection, given)
        except NotFoundError:
            return False
    return True


@router.post("/findings/{id}/release")
def release(connection: Writer, id: str) -> RedirectResponse:
    api.release(connection, id)
    return RedirectResponse("/", 303)
