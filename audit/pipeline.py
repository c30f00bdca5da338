"""The one way in for events, live or from a file: keep the evidence first, then analyse it."""

import logging
import math
import time
import traceback
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager

from msgspec.structs import replace

from ..core import limits, redact
from ..core.codings import decompress
from ..core.errors import DecodeError
from ..core.exchange import Event, Intervention, Request, Response, header
from ..core.settings import Settings
from ..core.tokens import TokenCounter
from ..core.turn import TurnRecord
from ..store import decisions, exchanges, findings, interventions, outbox, retention, turns
from ..store.database import Connection, Database
from ..store.errors import is_store_trouble
from .analysis import Analysis, LateTurnError

_LAST_TIME = 1e11

log = logging.getLogger(__name__)


class Auditor:
    def __init__(
        self, database: Database, settings: Settings, *, alert: bool = False, counter: TokenCounter | None = None
    ) -> None:
        self._database, self._node = database, settings.node
        self._webhooks = settings.webhook if alert else []
        self.analysis = Analysis(
            settings, self._webhooks, counter or TokenCounter(), searchable=not database.is_temporary
        )

    def handle(self, events: Iterable[Event]) -> int:
        """Commit the records, findings and alerts of some events together. Returns how many requests were new."""
        with self.transaction() as connection:
            return self.handle_in(connection, events)

    def handle_in(self, connection: Connection, events: Iterable[Event]) -> int:
        new = 0
        for event in events:
            progress = exchanges.progress(connection, event.id)
            if isinstance(event, Request) and progress == "new":
                self._request(connection, event)
                new += 1
            elif isinstance(event, Response) and progress == "asked":
                self._response(connection, event)
            elif isinstance(event, Intervention):
                interventions.record(connection, replace(event, body=redact.scrub_body(event.body)))
        return new

    def reanalyze(self, track: Callable[[list[str]], Iterable[str]] = iter) -> int:
        """Derive everything again from the stored exchanges, in one transaction. Returns how many there are."""
        self.analysis.forget()
        with self.transaction() as connection:
            horizons = retention.horizons(connection)
            findings.rewind(connection, spared=horizons)
            turns.forget_all(connection, spared=horizons)
            for session, horizon in horizons.items():
                findings.rewind(connection, session, after := math.nextafter(horizon, math.inf))
                turns.rewind(connection, session, after)
            settled = set(turns.ids(connection))
            ids = [exchange for exchange in exchanges.inference_ids(connection) if exchange not in settled]
            for exchange in track(ids):
                exchanges.set_unparsed(connection, exchange, None)
                self._replay(connection, exchange, in_order=False)
            findings.finish_recomputing(connection)
            decisions.refresh_accepted(connection)
        return len(ids)

    @contextmanager
    def transaction(self) -> Iterator[Connection]:
        try:
            with self._database.write() as connection:
                yield connection
        except BaseException:
            self.analysis.forget()
            raise

    def _request(self, connection: Connection, request: Request) -> None:
        request = _plain(
            replace(request, url=redact.scrub_url(request.url), node=None if request.source else self._node)
        )
        body = redact.scrub_body(request.body) if request.body else b""
        redacted, request = body != request.body, replace(request, body=body)
        exchanges.add_request(connection, request, redacted=redacted)
        if request.inference:
            self._analyse(connection, request)

    def _response(self, connection: Connection, response: Response) -> None:
        response = _plain(response)
        exchanges.add_response(connection, response)
        with _set_aside(connection, response.id):
            if later := self.analysis.response(connection, response):
                self._redo(connection, _undo(connection, later, float("inf"))[0])

    def _analyse(
        self, connection: Connection, request: Request, *, in_order: bool = False, finish: bool = True
    ) -> None:
        with _set_aside(connection, request.id):
            if request.problem:
                raise DecodeError(request.problem)
            try:
                self.analysis.request(connection, request, in_order=in_order)
            except LateTurnError as late:
                undone, emptied = _undo(connection, late.later, late.since)
                self.analysis.request(connection, request, in_order=True, session=emptied)
                self._redo(connection, undone, finish=finish)

    def _redo(self, connection: Connection, undone: list[str], *, finish: bool = True) -> None:
        for exchange in undone:
            self._replay(connection, exchange, in_order=True)
        if finish:
            for withdrawn in findings.stale(connection):
                findings.update_open(connection, withdrawn.id, resolved=withdrawn.last_seen)
                outbox.announce_resolved(connection, withdrawn.id)
            findings.finish_recomputing(connection)

    def _replay(self, connection: Connection, exchange: str, *, in_order: bool) -> None:
        request, response = exchanges.load(connection, exchange) or (None, None)
        if request:
            self._analyse(connection, request, in_order=in_order, finish=False)
            interventions.show(connection, exchange)
        if response:
            with _set_aside(connection, exchange):
                self.analysis.response(connection, response)


def _plain[E: (Request, Response)](event: E) -> E:
    """Without credentials in its headers, and without its content coding."""
    if not 0 <= event.time < _LAST_TIME:  # NaN too, which no store can order and no page can show.
        event = replace(event, time=time.time())
    event = replace(event, headers=redact.scrub_headers(event.headers), size=event.size or len(event.body))
    if len(event.body) > limits.BODY:
        return replace(event, body=b"", problem=limits.PAST_BODY)
    try:
        return replace(event, body=decompress(event.body, header(event.headers, "content-encoding")))
    except DecodeError as error:
        return replace(event, body=b"", problem=str(error))


def _undo(connection: Connection, later: list[TurnRecord], since: float) -> tuple[list[str], str | None]:
    """Returns the exchanges to analyse again, in order, and the id of a session that was left with no turn."""
    undone, emptied = [], None
    for session in dict.fromkeys(turn.session for turn in later if turn.session):
        start = min(since, *(turn.time for turn in later if turn.session == session))
        findings.rewind(connection, session, start)
        undone += turns.rewind(connection, session, start)
        if turns.session_progress(connection, session) is None:
            emptied = emptied or session
    for turn in {turn.id: turn for turn in later if turn.session is None}.values():
        turns.forget(connection, turn.id)
        undone.append((turn.time, turn.id))
    return [exchange for _, exchange in sorted(undone)], emptied


@contextmanager
def _set_aside(connection: Connection, exchange: str) -> Iterator[None]:
    """An exchange that cannot be analysed is kept and counted, and must not stop the next one."""
    try:
        with connection.begin_nested():
            yield
    except DecodeError as error:
        exchanges.set_unparsed(connection, exchange, str(error))
    except Exception as error:
        if is_store_trouble(error):
            raise  # The store's trouble, not this exchange's: it stays in the spool and is tried again.
        # Only the place is logged, since an exception's message may quote captured text.
        frames = "".join(traceback.format_tb(error.__traceback__))
        log.error("exchange %s was set aside after a %s:\n%s", exchange, type(error).__name__, frames)
        exchanges.set_unparsed(connection, exchange, f"anchorwatch failed on it ({type(error).__name__})")
