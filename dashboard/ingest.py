"""The routes to which exporters and gateways post their records, answered as OTLP over HTTP specifies."""

import asyncio
import json
from typing import Any

from fastapi import APIRouter, Request, Response
from starlette.concurrency import run_in_threadpool
from starlette.requests import ClientDisconnect

from ..captures.entry import LimitError, Skip
from ..captures.posted import CODINGS, NoRoomError, Posted
from ..captures.records.otlp import binary
from ..core import limits
from ..core.errors import DecodeError
from ..core.processes.datadir import DataDir
from ..core.processes.spool import Spool
from ..core.settings import Settings

router = APIRouter(include_in_schema=False)

PATHS = ("/v1/traces", "/v1/logs", "/v1/litellm")
_PROTOBUF, _JSON = "application/x-protobuf", "application/json"
_REJECTED = {"traces": "rejectedSpans", "logs": "rejectedLogRecords", "litellm": "rejectedRecords"}
_AT_ONCE = 4
"""So many bodies may be in memory. Further senders wait their turn."""


class Ingest:
    def __init__(self, settings: Settings) -> None:
        spool = Spool(DataDir(settings.data_dir), of_posts=True)
        self._posted = Posted(spool, int(settings.spool_limit_mb * limits.MB))
        self._turns = asyncio.Semaphore(_AT_ONCE)

    async def answer(self, request: Request, kind: str) -> Response:
        coding = request.headers.get("content-encoding", "").lower() or "identity"
        if coding not in CODINGS:
            return refusal(request, 415, "Send the body as it is, or with gzip, deflate or zstd.")
        if kind != "litellm" and _media_type(request) not in (_PROTOBUF, _JSON):
            return refusal(request, 415, f"Send {_PROTOBUF} or {_JSON}.")
        try:
            async with self._turns:
                body = await _body(request)
                skipped = await run_in_threadpool(self._posted.take, kind, body, coding, _is_protobuf(request))
        except LimitError as error:
            return refusal(request, 413, f"The batch is too large: {error}. Send smaller batches.")
        except DecodeError as error:
            return refusal(request, 400, f"The batch cannot be read: {error}.")
        except NoRoomError as error:
            return refusal(request, 503, f"The batch was not kept: {error}.", {"retry-after": "5"})
        except (TimeoutError, ClientDisconnect):
            return refusal(request, 408, f"The body did not arrive within {limits.POSTED_SECONDS} seconds.")
        return _encoded(request, 200, _success(kind, skipped))


async def receive(request: Request) -> Response:
    ingest: Ingest = request.app.state.ingest
    return await ingest.answer(request, request.url.path.rpartition("/")[2])


for path in PATHS:
    router.add_api_route(path, receive, methods=["POST"])


def refusal(request: Request, status: int, message: str, headers: dict[str, str] | None = None) -> Response:
    return _encoded(request, status, {"message": message}, headers)


async def _body(request: Request) -> bytes:
    if int(request.headers.get("content-length") or 0) > limits.POSTED:
        raise LimitError(limits.PAST_POSTED)
    body = bytearray()
    async with asyncio.timeout(limits.POSTED_SECONDS):
        async for chunk in request.stream():
            body += chunk
            if len(body) > limits.POSTED:
                raise LimitError(limits.PAST_POSTED)
    return bytes(body)


def _success(kind: str, skipped: list[Skip]) -> dict[str, Any]:
    if not skipped:
        return {}
    return {"partialSuccess": {_REJECTED[kind]: str(len(skipped)), "errorMessage": skipped[0].reason}}


def _media_type(request: Request) -> str:
    return request.headers.get("content-type", "").partition(";")[0].strip().lower()


def _is_protobuf(request: Request) -> bool:
    return _media_type(request) == _PROTOBUF and request.url.path != "/v1/litellm"


def _encoded(request: Request, status: int, answer: dict[str, Any], headers: dict[str, str] | None = None) -> Response:
    if _is_protobuf(request):
        return Response(binary.encode_answer(answer), status, headers, _PROTOBUF)
    return Response(json.dumps(answer), status, headers, _JSON)
