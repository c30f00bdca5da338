"""The pages' forms. Each does what its route in the API does, and goes back."""

from typing import Annotated

from fastapi import APIRouter, Form
from fastapi.responses import RedirectResponse

from ..store import decisions
from . import api
from .backend import TheBackend, Writer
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
    api.delete_session(backend, id)
    return RedirectResponse("/", 303)


@router.post("/findings/{id}/release")
def release(connection: Writer, id: str) -> RedirectResponse:
    api.release(connection, id)
    return RedirectResponse("/", 303)
