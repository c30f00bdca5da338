"""Turns the entries of a capture into events, in the order in which the calls began and under lasting ids."""

import heapq
import re
import time
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any
from urllib.parse import urlsplit

import msgspec

from ..core import limits, wire
from ..core.bodies import rawjson
from ..core.bodies.codings import decompress
from ..core.bodies.digest import digest, short_id
from ..core.errors import DecodeError
from ..core.records.exchange import NO_REPLY_CAPTURED, UNSEEN_PROMPT, VIA, Event, Request, Response, header
from .entry import Entry, is_call

WINDOW = 512
WINDOW_BYTES = 32 * limits.MB
"""How much is held back for sorting. The auditor copes with a call that comes later still, at more cost."""

_UNTIMED_STEP = 1e-3
_TIE_STEP = 1e-5

_NEEDS_NO_PROMPT = re.compile(r"embed|moderation|rerank|tokenize|/audio/|/images/|/videos", re.IGNORECASE)
_NAMES_A_MODEL = re.compile(r"[?&](?:model|deployment)=|GenerateContent")
_REPLY_ID = re.compile(rb'"(?:id|responseId)": ?"([\w.:-]+)"')
_WHO_ANSWERS = ("model", "agent", "agent_id")
_WHAT_IS_ASKED = ("input", "inputs", "prompt", "message", "messages", "contents", "instructions", "system_instruction")

type Exchange = tuple[Request, Response]


class Timeline:
    """One for all the captures of a run, so that calls with no time keep their order from file to file."""

    def __init__(self) -> None:
        self._last: float | None = None

    def events(self, entries: Iterable[Entry], *, modified: float, folder: str = "") -> Iterator[Event]:
        given, used = None, 0.0
        for request, response in _by_start(self._exchanges(entries, modified, folder)):
            given, used = request.time, used + _TIE_STEP if request.time == given else request.time
            request.time, response.time = used, max(response.time, used + _TIE_STEP / 2)
            yield request
            yield response

    def _exchanges(self, entries: Iterable[Entry], modified: float, folder: str) -> Iterator[Exchange]:
        seen: Counter[str] = Counter()
        for position, entry in enumerate(entries):
            self._last = entry.started or (self._last + _UNTIMED_STEP if self._last else modified)
            if entry.via:
                yield rebuilt(entry)
                continue
            body = _parsed(entry)
            inference = _is_inference(entry, body)
            is_unknown = not inference and _is_unknown_api(entry, body)
            when = round(entry.started * 1000) if entry.started else f"{folder}/{position}"
            name = short_id(when, _content(entry, body) if inference else entry.url)
            # A coarse clock gives a call and its retry the same time.
            if len(seen) > 16 * WINDOW:
                seen = Counter(dict(list(seen.items())[-WINDOW:]))
            seen[name] += 1
            request, response = _exchange(entry, entry.id or short_id(name, seen[name]), self._last, inference)
            if is_unknown:
                request.inference, request.problem = True, "it calls a model through an API that is not read"
            yield request, response


def rebuilt(entry: Entry) -> Exchange:
    """Of an entry that a reader of records gave. What is known about it goes in headers, so that exports keep it."""
    assert entry.id
    notes = {VIA: entry.via, UNSEEN_PROMPT: entry.unseen, "x-session-id": entry.session}
    headers = [*entry.headers, *((name, text) for name, text in notes.items() if text)]
    return _exchange(replace(entry, headers=headers), entry.id, entry.started or time.time(), inference=True)


def _parsed(entry: Entry) -> Any:
    try:
        return rawjson.loads(decompress(entry.body, header(entry.headers, "content-encoding")))
    except DecodeError:
        return None


def _content(entry: Entry, body: Any) -> str:
    """The same however a tool spaced, escaped or compressed the body."""
    try:
        return digest(entry.body if body is None else msgspec.json.encode(body, order="sorted")).hex()
    except RecursionError:
        return digest(entry.body).hex()


def _is_inference(entry: Entry, body: Any) -> bool:
    if not entry.url:
        return bool(entry.body)
    try:
        path = urlsplit(entry.url).path
    except ValueError:
        entry.url = ""
        return is_call(body)
    if entry.method.upper() == "WEBSOCKET" and not entry.body:
        return False
    # A gateway may serve a model under a path of its own.
    return wire.is_inference(entry.method, path) or (is_call(body) and "model" in body and "messages" in body)


def _is_unknown_api(entry: Entry, body: Any) -> bool:
    """Whether a request that no wire format knows gives a model something to answer."""
    if _NEEDS_NO_PROMPT.search(entry.url.partition("?")[0]):
        return False
    if entry.status == 101 or "grpc" in header(entry.headers, "content-type"):
        # These say which model in their address, and what is asked in frames that are not opened.
        return _NAMES_A_MODEL.search(entry.url) is not None
    if not isinstance(body, dict):
        return False
    return not body.keys().isdisjoint(_WHO_ANSWERS) and not body.keys().isdisjoint(_WHAT_IS_ASKED)


def _exchange(entry: Entry, name: str, started: float, inference: bool) -> Exchange:
    request = Request(
        id=name,
        time=started,
        method=entry.method.upper(),
        url=entry.url,
        size=len(entry.body),
        inference=inference,
        source=entry.source,
        entry=entry.index,
        agent=entry.agent,
    )
    response = Response(id=name, time=entry.ended or started, status=entry.status, size=len(entry.reply))
    if inference:
        request.headers, request.body = entry.headers, entry.body
        request.problem = None if entry.body else "the capture does not hold the request's body"
        if found := _REPLY_ID.search(entry.reply, 0, 4096):
            request.reply_id = found[1].decode()
        response.headers, response.body = entry.reply_headers, entry.reply
        response.problem = entry.problem or (None if entry.reply else NO_REPLY_CAPTURED)
    return request, response


def _by_start(exchanges: Iterable[Exchange]) -> Iterator[Exchange]:
    held: list[tuple[float, int, int, Exchange]] = []
    total = 0
    for position, (request, response) in enumerate(exchanges):
        size = len(request.body) + len(response.body)
        heapq.heappush(held, (request.time, position, size, (request, response)))
        total += size
        while len(held) > WINDOW or total > WINDOW_BYTES:
            _, _, size, earliest = heapq.heappop(held)
            total -= size
            yield earliest
    yield from (exchange for *_, exchange in sorted(held))
