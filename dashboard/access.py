"""Who may ask: the Host check, the token and its login page, and the refusal of cross-site writes."""

import re
from collections.abc import Awaitable, Callable
from typing import Annotated
from urllib.parse import urlencode, urlsplit

from fastapi import APIRouter, Form, Request, Response
from fastapi.responses import JSONResponse, PlainTextResponse, RedirectResponse

from ..core.bodies.digest import short_id
from ..core.network.hosts import is_loopback
from ..core.private.login import cookie_for, is_same, is_valid_pass
from ..core.settings import Settings
from . import ingest
from .backend import TheBackend
from .rendering import local_path, render

router = APIRouter(include_in_schema=False)

_LOGIN_SECONDS = 30 * 86400
_BEARER = re.compile(r"^bearer +", re.IGNORECASE)
_OPEN_PATHS = ("/healthz", "/readyz", "/login", "/logout")
_HOW_TO_ASK = (
    "Send the dashboard's token as a bearer token. It is in dashboard.token in the data folder, unless you set one."
)
_HOW_TO_POST = "Send the ingest token as a bearer token. It is in ingest.token in the data folder, unless you set one."
_HEADERS = {
    "content-security-policy": "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
    "connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'",
    "x-content-type-options": "nosniff",
    "referrer-policy": "same-origin",
}


class Gate:
    def __init__(self, settings: Settings) -> None:
        if not settings.dashboard_token:
            raise ValueError("the dashboard cannot run without a token")
        self._token = settings.dashboard_token
        self._ingest_token = settings.ingest_token
        self._public_host = urlsplit(settings.public_url or "").netloc
        self._on_loopback = is_loopback(settings.listen)

    async def __call__(self, request: Request, call_next: Callable[[Request], Awaitable[Response]]) -> Response:
        response = self._refusal(request) or await call_next(request)
        response.headers.update(_HEADERS)
        response.headers.setdefault(
            "cache-control", "no-cache" if request.url.path.startswith("/static/") else "no-store"
        )
        return response

    def _refusal(self, request: Request) -> Response | None:
        if self._is_foreign(request.headers.get("host", "")):
            return PlainTextResponse("This Host is not the dashboard's. If it should be, set public_url.", 403)
        if request.method not in ("GET", "HEAD") and self._is_cross_site(request):
            return PlainTextResponse("Another site may not change anything here.", 403)
        path = request.url.path
        if path in _OPEN_PATHS or path.startswith("/static/"):
            return None
        if request.method == "POST" and path.startswith("/v1/"):
            return self._sender_refusal(request)
        if path.startswith(("/api/", "/metrics")):
            return self._program_refusal(request)
        return self._page_refusal(request)

    def _sender_refusal(self, request: Request) -> Response | None:
        # OpenTelemetry has the space written as %20 in its variable, and Claude Code sends that as it is.
        bearer = _BEARER.sub("", request.headers.get("authorization", "").replace("Bearer%20", "Bearer ", 1))
        if not self._ingest_token or not is_same(bearer, self._ingest_token):
            return ingest.refusal(request, 401, _HOW_TO_POST, {"www-authenticate": "Bearer"})
        if request.url.path not in ingest.PATHS:
            return ingest.refusal(request, 404, f"Records are taken only at {', '.join(ingest.PATHS)}.")
        return None

    def _program_refusal(self, request: Request) -> Response | None:
        if self._is_owner(request) or is_same(request.query_params.get("token", ""), self._token):
            return None
        return JSONResponse({"detail": _HOW_TO_ASK}, 401, {"www-authenticate": "Bearer"})

    def _page_refusal(self, request: Request) -> Response | None:
        linked = request.query_params.get("token", "")
        rest = urlencode([pair for pair in request.query_params.multi_items() if pair[0] != "token"])
        address = f"{request.url.path}?{rest}".rstrip("?")
        if is_same(linked, self._token) or is_valid_pass(linked, self._token):
            # Also for someone who is logged in: a token in the browser's history would undo Log out.
            return _logged_in(request, self._token, address)
        if self._is_owner(request):
            return None
        return render(request, "login.html", status_code=401, back=address if request.method == "GET" else "/")

    def _is_owner(self, request: Request) -> bool:
        bearer = _BEARER.sub("", request.headers.get("authorization", ""))
        cookie = request.cookies.get(_cookie_name(request), "")
        return is_same(bearer, self._token) or is_same(cookie, cookie_for(self._token))

    def _is_foreign(self, host: str) -> bool:
        """A name that someone else points at this address would let their page read ours."""
        try:
            name = urlsplit(f"//{host}").hostname or ""
        except ValueError:
            return True
        if is_loopback(name) or (host and host == self._public_host):
            return False
        # Off loopback and with no public address we cannot know our names, and the token stands guard.
        return self._on_loopback or bool(self._public_host)

    def _is_cross_site(self, request: Request) -> bool:
        """Browsers send at least one of these headers with a write. Programs send neither."""
        if site := request.headers.get("sec-fetch-site"):
            return site not in ("same-origin", "none")
        origin = request.headers.get("origin")
        return origin is not None and origin.partition("://")[2] not in (
            request.headers.get("host"),
            self._public_host or None,
        )


@router.get("/login")
def login_page(request: Request) -> Response:
    return render(request, "login.html", back="/")


@router.post("/login")
def login(
    request: Request, backend: TheBackend, token: Annotated[str, Form()] = "", back: Annotated[str, Form()] = "/"
) -> Response:
    wanted = backend.settings.dashboard_token
    if not wanted or not is_same(token.strip(), wanted):
        return render(request, "login.html", status_code=401, back=back, wrong=True)
    return _logged_in(request, wanted, back)


@router.post("/logout")
def logout(request: Request) -> Response:
    response = RedirectResponse("/login", 303)
    response.delete_cookie(_cookie_name(request), httponly=True, secure=_came_over_tls(request))
    return response


def _logged_in(request: Request, token: str, back: str) -> Response:
    response = RedirectResponse(local_path(back), 303)
    # Lax, so that the link in an alert opens without a second login.
    response.set_cookie(
        _cookie_name(request),
        cookie_for(token),
        max_age=_LOGIN_SECONDS,
        httponly=True,
        samesite="lax",
        secure=_came_over_tls(request),
    )
    return response


def _cookie_name(request: Request) -> str:
    """Browsers keep cookies by host alone, so the name must tell the ports apart."""
    return f"anchorwatch_{short_id(request.headers.get('host', ''))}"


def _came_over_tls(request: Request) -> bool:
    """A reverse proxy ends the TLS, and may not say so. Any sign will do, since a false one only narrows the cookie."""
    headers = request.headers
    if request.url.scheme == "https" or headers.get("x-forwarded-proto", "").startswith("https"):
        return True
    if headers.get("origin", "").startswith("https://"):
        return True
    public = urlsplit(request.app.state.backend.settings.public_url or "")
    return public.scheme == "https" and public.netloc == headers.get("host")
