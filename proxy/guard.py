"""The one addon that can change traffic. It holds a request, asks the auditor, and on any delay lets it go as it is."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable

import msgspec
from mitmproxy import ctx, http
from mitmproxy.addons.clientplayback import ReplayHandler

from ..core import limits
from ..core.private.redact import scrub_headers, scrub_url
from ..core.records.exchange import Intervention, Request
from ..core.records.guard import LENGTH, SOCKET, Answer, Question, framed
from ..core.settings import Settings

_SIGNATURE_HEADERS = ("x-amz-content-sha256", "signature", "signature-input", "content-digest", "digest", "content-md5")

_PASSING = (408, 409, 429)
"""These speak of the moment and not of the request, and SDKs retry them."""

_ABOUT_THE_BODY = (400, 413, 422)

_SECOND_ASKING = 10
"""Seconds. The call has failed already, so it is worth a longer wait."""

log = logging.getLogger(__name__)


class Guard:
    """The proxy's working directory must be the data folder."""

    def __init__(self, settings: Settings, flushed: Callable[[], Awaitable[None]]) -> None:
        self._seconds = settings.guard_deadline_ms / 1000
        self._dry_run = settings.guard_dry_run
        self._flushed = flushed

    @staticmethod
    def can_hold(request: http.Request) -> bool:
        """A body of unknown or excessive length streams through, since holding it could take any amount of memory."""
        length = request.headers.get("content-length", "")
        return length.isdecimal() and 0 < int(length) <= limits.BODY

    async def decide(self, flow: http.HTTPFlow, request: Request) -> Intervention | None:
        """Apply the auditor's answer to the flow, and return the record of it."""
        try:
            async with asyncio.timeout(self._seconds):
                answer = await self._ask(flow, request, self._seconds)
            if answer.action == "pass":
                return None
            if not self._dry_run:
                _apply(answer, flow)
        except Exception as error:
            # Whatever went wrong, the agent's call comes first.
            log.debug("a request left unguarded: %s", type(error).__name__)
            return self.missed(request)
        action = f"would_{answer.action}" if self._dry_run else answer.action
        return Intervention(id=request.id, time=time.time(), action=action, body=answer.body)

    def may_be_to_blame(self, intervention: Intervention, status: int) -> bool:
        """Whether the provider may have refused a call for what the guard did, or this once failed to do."""
        if intervention.action == "restore":
            return 400 <= status < 500 and status not in _PASSING
        # Thinking that was made under a restored prompt is refused without it.
        return intervention.action == "missed" and status == 400 and not self._dry_run

    async def try_other_way(self, flow: http.HTTPFlow, request: Request, first: Intervention) -> Intervention | None:
        """Send a refused call again, and give the client that reply if it is better. Returns the record of it."""
        try:
            second = flow.copy()
            second.request.raw_content = request.body
            second.request.headers["content-length"] = str(len(request.body))
            restored = None
            if first.action == "missed":
                async with asyncio.timeout(_SECOND_ASKING):
                    answer = await self._ask(second, request, _SECOND_ASKING)
                if answer.action != "restore":
                    return None
                _apply(answer, second)
                restored = Intervention(id=request.id, time=time.time(), action="restore", body=answer.body)
            second.response, second.is_replay = None, "request"
            await ReplayHandler(second, ctx.options).replay()
        except Exception as error:
            log.warning("a refused call could not be sent again: %s", type(error).__name__)
            return None
        refusal, reply = flow.response, second.response
        if refusal is None or reply is None or reply.status_code == refusal.status_code:
            return None
        log.warning("the provider refused a guarded call with %d, so it was sent again", refusal.status_code)
        reply.http_version = refusal.http_version
        flow.response = reply
        return restored or _record_of_original(request, refusal.status_code, reply.status_code)

    @staticmethod
    def missed(request: Request) -> Intervention:
        return Intervention(id=request.id, time=time.time(), action="missed")

    async def _ask(self, flow: http.HTTPFlow, request: Request, seconds: float) -> Answer:
        request = msgspec.structs.replace(request, url=scrub_url(request.url), headers=scrub_headers(request.headers))
        question = Question(request, _is_signed(flow.request), time.time() + seconds)
        # The reply before this request may have ended a moment ago, and the auditor must see it first.
        await self._flushed()
        reader, writer = await asyncio.open_unix_connection(SOCKET, limit=limits.MB)
        try:
            writer.write(framed(question))
            (length,) = LENGTH.unpack(await reader.readexactly(LENGTH.size))
            return msgspec.msgpack.decode(await reader.readexactly(length), type=Answer)
        finally:
            writer.transport.abort()


def _record_of_original(request: Request, refusal: int, reply: int) -> Intervention | None:
    """`taken_back` ends the guard's work on a thread, so it takes proof: the body was refused, and the original not."""
    if not 200 <= reply < 300:
        return None
    action = "taken_back" if refusal in _ABOUT_THE_BODY else "resent"
    return Intervention(id=request.id, time=time.time(), action=action)


def _is_signed(request: http.Request) -> bool:
    scheme = request.headers.get("authorization", "").partition(" ")[0].lower()
    by_scheme = any(word in scheme for word in ("aws4", "hmac", "signature"))
    return (
        by_scheme or any(name in request.headers for name in _SIGNATURE_HEADERS) or "X-Amz-Signature" in request.query
    )


def _apply(answer: Answer, flow: http.HTTPFlow) -> None:
    if answer.action == "refuse":
        headers = {"content-type": "application/json", "x-should-retry": "false"}
        flow.response = http.Response.make(answer.status, answer.body, headers)
    elif answer.body != flow.request.content:
        flow.request.content = answer.body  # This compresses it as the client did, and sets the length.
