"""The FastAPI application."""

import secrets
from collections.abc import Awaitable, Callable

from fastapi import FastAPI, Request, Response
from fastapi.responses import JSONResponse

from ..core.errors import UserError
from ..core.settings import Settings
from ..store.views import NotFoundError
from . import api, pages
from .backend import Backend


def create_app(settings: Settings) -> FastAPI:
    app = FastAPI(title="anchorwatch", docs_url=None, redoc_url=None)
    app.state.backend = Backend(settings)
    app.include_router(api.router)
    app.include_router(pages.router)

    @app.get("/healthz", include_in_schema=False)
    def alive() -> dict[str, bool]:
        return {"alive": True}

    @app.middleware("http")
    async def require_token(request: Request, call_next: Callable[[Request], Awaitable[Response]]) -> Response:
        token = settings.dashboard_token
        if not token or request.url.path == "/healthz":
            return await call_next(request)
        bearer = request.headers.get("authorization", "").removeprefix("Bearer ")
        given = bearer or request.query_params.get("token") or request.cookies.get("anchorwatch") or ""
        if not secrets.compare_digest(given.encode(), token.encode()):
            return JSONResponse({"detail": "Pass the dashboard's token as ?token= or as a bearer token."}, 401)
        response = await call_next(request)
        response.set_cookie("anchorwatch", token, httponly=True, samesite="strict")
        return response

    @app.exception_handler(UserError)
    def explain(request: Request, error: UserError) -> Response:
        return JSONResponse({"detail": str(error)}, 404 if isinstance(error, NotFoundError) else 400)

    return app
