"""The FastAPI application."""

from functools import cache
from importlib.metadata import version
from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from fastapi.staticfiles import StaticFiles
from starlette.exceptions import HTTPException

from ..core.errors import UserError
from ..core.settings import Settings
from ..store.errors import DatabaseError, NotFoundError
from . import (
    access,
    actions,
    agent_actions,
    agents,
    api,
    deliveries,
    downloads,
    exports,
    ingest,
    metrics,
    overview,
    pages,
    rules,
    schema,
    uncut,
)
from .backend import Backend
from .rendering import render


def create_app(settings: Settings) -> FastAPI:
    app = FastAPI(title="anchorwatch", version=version("anchorwatch"), docs_url=None, redoc_url=None)
    app.state.backend = Backend(settings)
    app.state.ingest = ingest.Ingest(settings)
    for module in (
        metrics,
        api,
        agent_actions,
        overview,
        uncut,
        pages,
        downloads,
        agents,
        deliveries,
        rules,
        exports,
        actions,
        access,
        ingest,
    ):
        app.include_router(module.router)
    app.include_router(agent_actions.forms)
    app.mount("/static", StaticFiles(packages=[("anchorwatch.dashboard", "static"), ("anchorwatch.export", "static")]))
    app.middleware("http")(access.Gate(settings))
    for error in (UserError, RequestValidationError, HTTPException, DatabaseError):
        app.add_exception_handler(error, _explain)

    @cache
    def openapi() -> dict[str, Any]:
        document = FastAPI.openapi(app)
        schema.correct(document)
        return document

    app.openapi = openapi  # type: ignore[method-assign]
    return app


def _explain(request: Request, error: Exception) -> Response:
    match error:
        case RequestValidationError():
            problem = error.errors()[0]
            status, message = 400, f"the value of {problem['loc'][-1]} is not valid: {problem['msg']}."
        case HTTPException():
            status, message = (
                error.status_code,
                "nothing is at this address." if error.status_code == 404 else error.detail,
            )
        case DatabaseError():
            status, message = (
                503,
                f"the store cannot be used: {error.orig}. Traffic still flows, and waits in the spool.",
            )
        case _:
            status, message = 404 if isinstance(error, NotFoundError) else 400, str(error)
    if request.url.path == "/" and (health := request.app.state.backend.health())["store_error"]:
        counts = f"{health['pending']:,} pending in the spool, {health['dropped']:,} dropped"
        status, message = 503, f"traffic still flows ({counts}), but {health['store_error']}"
    message = message[0].upper() + message[1:]
    if request.url.path.startswith("/api/"):
        return JSONResponse({"detail": message}, status)
    return render(request, "error.html", status_code=status, status=status, message=message)
