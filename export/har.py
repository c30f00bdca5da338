"""Writes exchanges as HAR."""

import base64
from importlib.metadata import version
from typing import Any

from ..core.records.exchange import Headers, Request, Response, header
from ..store.reading.views import iso

type Json = dict[str, Any]


def har_file(entries: list[Json]) -> Json:
    return {
        "log": {
            "version": "1.2",
            "creator": {"name": "anchorwatch", "version": version("anchorwatch")},
            "entries": entries,
        }
    }


def har_entry(request: Request, response: Response | None) -> Json:
    response = response or Response(id=request.id, time=request.time)
    elapsed = max(response.time - request.time, 0) * 1000
    # HAR's own fields round the time, and its readers refuse a URL that has no host.
    exact = {"id": request.id, "started": request.time, "ended": response.time}
    if request.agent:
        exact["agent"] = request.agent
    has_host = "://" in request.url
    return {
        "_anchorwatch": exact | ({} if has_host else {"url": request.url}),
        "startedDateTime": iso(request.time),
        "time": elapsed,
        "request": _message(request.headers, request.size)
        | {
            "method": request.method,
            "url": request.url if has_host else f"http://unknown.invalid/{request.url.lstrip('/')}",
            "queryString": [],
            "postData": har_content(request.body, request.headers),
        },
        "response": _message(response.headers, response.size)
        | {
            "status": response.status or 0,
            "statusText": "",
            "redirectURL": "",
            "content": har_content(response.body, response.headers),
        }
        | ({"_error": response.problem} if response.problem else {}),
        "cache": {},
        "timings": {"send": 0, "wait": elapsed, "receive": 0},
    }


def _message(headers: Headers, size: int) -> Json:
    listed = [{"name": name, "value": value} for name, value in headers]
    return {"httpVersion": "HTTP/1.1", "headers": listed, "cookies": [], "headersSize": -1, "bodySize": size}


def har_content(body: bytes, headers: Headers) -> Json:
    about = {"mimeType": header(headers, "content-type"), "size": len(body)}
    try:
        return about | {"text": body.decode()}
    except UnicodeDecodeError:
        return about | {"text": base64.b64encode(body).decode(), "encoding": "base64"}
