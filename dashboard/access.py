"""Who may ask: the Host check, the token and its login page, and the refusal of cross-site writes."""

import hmac
import re
from collections.abc import Awaitable, Callable
from typing import Annotated
from urllib.parse import urlencode, urlsplit

from fastapi import APIRouter, Form, Request, Response
from fastapi.responses import JSONResponse, PlainTextResponse, RedirectResponse

from ..core.digest import short_id
from ..core.hosts import is_loopback
from ..core.settings import Settings
from .backend import TheBackend
from .rendering import local_path, render

router = APIRouter(include_in_schema=False)

_LOGIN_SECONDS = 30 * 86400
_BEARER = re.compile(r"^bearer +", re.IGNORECASE)
_OPEN_PATHS = ("/healthz", "/readyz", "/login", "/logout")
_HEADERS = {
    "content-security-policy": "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
    "connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'",
    "x-content-type-options": "nosniff",
    "referrer-policy": "same-origin",
}


class Gate:
    def __init__(self, settings: Settings) -> None:
        self._token = settings.dashboard_token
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
        if not self._token or path in _OPEN_PATHS or path.startswith("/static/"):
            return None
        bearer = _BEARER.sub("", request.headers.get("authorization", ""))
        cookie = request.cookies.get(_cookie_name(request), "")
        if _same(bearer, self._token) or _same(cookie, _ticket(self._token)):
            return None
        linked, for_program = request.query_params.get("token", ""), path.startswith(("/api/", "/metrics"))
        rest = urlencode([pair for pair in request.query_params.multi_items() if pair[0] != "token"])
        address = f"{path}?{rest}".rstrip("?")
        if _same(linked, self._token):
            # A link with the token logs in, and then leaves the token out of the address bar.
            return None if for_program else _logged_in(request, self._token, address)
        if for_program:
            return JSONResponse(
                {"detail": "Send the dashboard's token as a bearer token."}, 401, {"www-authenticate": "Bearer"}
            )
        return render(request, "login.html", status_code=401, back=address if request.method == "GET" else "/")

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
    wanted = backend.settings.dashboard_token or ""
    if wanted and not _same(token.strip(), wanted):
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
        _ticket(token),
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


def _ticket(token: str) -> str:
    return hmac.new(token.encode(), b"dashboard login", "sha256").hexdigest()


def _same(given: str, wanted: str) -> bool:
    return hmac.compare_digest(given.encode(errors="replace"), wanted.encode())
