"""Turns templates into pages. Every value is escaped and has its keys masked, whatever template prints it."""

from functools import lru_cache
from pathlib import Path
from typing import Any
from urllib.parse import urlencode

from fastapi import Request, Response
from fastapi.responses import HTMLResponse
from jinja2 import Environment

from ..core.bodies.digest import address
from ..core.texts.commands import folder_flags
from ..export.html import environment
from ..store.reading.views import FindingView, iso


def _stories(findings: list[FindingView]) -> list[tuple[FindingView, list[FindingView]]]:
    """Each incident with what the agent did after it, the gravest first. `findings` come newest first."""
    stories: list[tuple[FindingView, list[FindingView]]] = []
    after_change: dict[str | None, list[FindingView]] = {}
    for finding in reversed(findings):
        if finding["kind"].startswith("anchor_"):
            stories.append((finding, []))
            after_change[finding["session"]] = stories[-1][1]
        elif finding["session"] in after_change:
            after_change[finding["session"]].append(finding)
        else:
            stories.append((finding, []))
    return sorted(stories, key=lambda story: (story[0]["severity"] == "critical", story[0]["opened"]), reverse=True)


@lru_cache(maxsize=4)
def _templates(data_dir: Path) -> Environment:
    templates = environment("anchorwatch.dashboard", flags=folder_flags(data_dir))
    templates.globals["stories"] = _stories
    templates.filters["utc_day"] = lambda time: iso(time)[:10]
    return templates


def render(request: Request, template: str, *, status_code: int = 200, **values: Any) -> Response:
    """A page that polls for news says which version it has, and gets no body while that is still right."""

    def address_with(**changes: object) -> str:
        query = {name: value for name, value in (dict(request.query_params) | changes).items() if value}
        return f"{request.url.path}?{urlencode(query)}".rstrip("?")

    settings = request.app.state.backend.settings
    html = (
        _templates(settings.data_dir)
        .get_template(template)
        .render(
            values,
            address_with=address_with,
            site_url=(settings.public_url or str(request.base_url)).rstrip("/"),
        )
    )
    version = address(html)
    if request.headers.get("x-page-version") == version:
        return Response(status_code=204)
    ending = f'\n<div id="version" data-version="{version}" hidden></div>\n</body>\n</html>\n'
    return HTMLResponse(html + ending, status_code, {"x-page-version": version})


def local_path(path: str) -> str:
    """A place to go back to, if it is on this site."""
    return path if path.startswith("/") and path[1:2] not in ("/", "\\") and path.isprintable() else "/"
