"""The one way in for events, live or from a file: keep the evidence first, then analyse it."""

import logging
import time
import traceback
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from copy import copy
from itertools import tee

from msgspec.structs import replace

from ..core import limits, redact
from ..core.codings import decompress
from ..core.digest import short_id
from ..core.errors import DecodeError
from ..core.exchange import Event, Intervention, Request, Response, header
from ..core.settings import Settings
from ..core.tokens import TokenCounter
from ..store import agents, decisions, deletion, exchanges, findings, interventions, outbox, retention, rewinding, turns
from ..store.claims import BusyError, Claims, claim_all
from ..store.database import Connection, Database
from ..store.errors import DatabaseError, is_deadlock, is_store_trouble
from ..store.prepared import savepoint
from . import notices
from .analysis import Analysis
from .order import TICK, Backlog, RedoError
from .scrubbing import scrub_store, scrubbed_reply, scrubbed_request
from .threads.earlier import CLOCK_STEP

_LAST_TIME = 1e11
_MOST_TRIES = 8
"""Work that has met another node's so often waits until it has the store to itself."""

log = logging.getLogger(__name__)


class Auditor:
    def __init__(
        self, database: Database, settings: Settings, *, alert: bool = False, counter: TokenCounter | None = None
    ) -> None:
        self._database, self._node = database, settings.node
        self._settings = settings
        self._webhooks = settings.webhook if alert else []
        self.analysis = Analysis(
            settings, self._webhooks, counter or TokenCounter(), searchable=not database.is_temporary
        )
        self.scrubbed = 0
        """How many exchanges a reanalysis has taken credentials out of."""
        self.leftover: str | None = None
        """Why those may still be in the store's files."""
        self._backlog = Backlog()
        self._copies: dict[str, str] = {}
        """The ids of imported calls that are stored already under another agent's name, and those of their copies."""

    def handle(self, events: Iterable[Event]) -> int:
        """Commit the records, findings and alerts of some events together. Returns how many requests were new."""
        # An unread copy keeps the events that a try has taken, for the next one.
        unread = tee(events, 1)[0]
        return self.side_by_side(lambda connection: self.handle_in(connection, copy(unread)))

    def side_by_side[T](self, work: Callable[[Connection], T]) -> T:
        """Do some work in a transaction. In PostgreSQL it is done again if it meets another node's."""
        claims = Claims(self._node)
        for _ in range(_MOST_TRIES):
            try:
                with self._transaction(claims) as connection:
                    return work(connection)
            except BusyError:
                continue
            except DatabaseError as error:
                if not is_deadlock(error):
                    raise
                break
        with self._transaction() as connection:
            return work(connection)

    def handle_in(self, connection: Connection, events: Iterable[Event]) -> int:
        new = sum(isinstance(stored, Request) for event in events if (stored := self._take(connection, event)))
        self._finish(connection)
        return new

    def handle_batches(self, batches: Iterable[list[Event]]) -> Iterator[Request]:
        """Yields each new request. A batch is a transaction, unless it has undone later turns.

        Those wait for the last batch, since the next one could undo them again.
        """
        batches = iter(batches)
        for batch in batches:
            with self._transaction() as connection:
                taken = [self._take(connection, event) for event in batch]
                while self._backlog and (following := next(batches, None)):
                    taken += [self._take(connection, event) for event in following]
                self._finish(connection)
            yield from (stored for stored in taken if isinstance(stored, Request))

    def catch_up(self) -> None:
        """Do the work that an upgrade or a person's decision has left."""
        with self._database.read() as connection:
            is_due = bool(rewinding.asked_for(connection))
        if is_due:
            self.handle([])

    def reanalyze(self, track: Callable[[list[str]], Iterable[str]] = iter) -> int:
        """Derive everything again from the stored exchanges, in one transaction. Returns how many there are."""
        self.analysis.forget()
        with self._transaction() as connection:
            count = self._derive_again(connection, retention.horizons(connection), track)
            self._withdraw_stale(connection, tell=False)
        return count

    def _come_over(self, connection: Connection) -> None:
        """What an earlier release's detectors remembered is of no use, so no turn is spared."""
        told = findings.everything(connection)
        self._derive_again(connection, horizons={})
        findings.keep_as_told(connection, told)
        self._withdraw_stale(connection, tell=False)

    def _derive_again(
        self, connection: Connection, horizons: dict[str, float], track: Callable[[list[str]], Iterable[str]] = iter
    ) -> int:
        """Tells nobody. The turns before a session's horizon are left as they are."""
        self.scrubbed += scrub_store(connection)
        numbers = turns.numbers_after_gaps(connection)
        rewinding.rewind_all(connection, horizons)
        settled = set(turns.ids(connection))
        positions = {call: position for position, call in exchanges.model_calls(connection) if call not in settled}
        with self.analysis.repeating(numbers):
            for exchange in track(list(positions)):
                exchanges.set_unparsed(connection, exchange, None)
                self._backlog.push(positions[exchange], exchange)
                self._work_off(connection)
        self._backlog = Backlog()
        return len(positions)

    @contextmanager
    def _transaction(self, claims: Claims | None = None) -> Iterator[Connection]:
        scrubbed = self.scrubbed
        try:
            with self._database.write(claims) as connection:
                self._recompute_as_asked(connection)
                yield connection
        except BaseException:
            self.analysis.forget()
            raise
        finally:
            self._backlog = Backlog()
        if self.scrubbed > scrubbed:
            self.leftover = deletion.compact(self._database)

    def _recompute_as_asked(self, connection: Connection) -> None:
        asked = rewinding.asked_for(connection)
        if not asked:
            return
        claim_all(connection)
        for agent, since in asked:
            if agent == rewinding.EVERYTHING:
                self._come_over(connection)
            else:
                self._backlog.redo(connection, agent, RedoError(agent=agent, since=since))
        rewinding.forget_requests(connection)
        self._finish(connection)

    def _take(self, connection: Connection, event: Event) -> Event | None:
        """Returns the event without its content, or None if it was there already."""
        if isinstance(event, Intervention):
            is_new = interventions.record(connection, replace(event, body=redact.scrub_body(event.body)))
            if is_new and event.action == "missed":
                notices.note_miss(connection, self._settings, self._webhooks)
            return None
        given, event = event, self._under_its_name(connection, event)
        progress = exchanges.progress(connection, event.id)
        was_waiting = bool(self._backlog)
        if isinstance(event, Request) and progress == "new":
            self._request(connection, event)
        elif isinstance(event, Response) and progress == "asked":
            self._response(connection, event)
        else:
            return None
        # Turns that were undone only to look back can be done again at once. Later ones wait for the last event.
        if not was_waiting and self._backlog.latest <= event.time + 1:
            self._work_off(connection)
        return replace(given, body=b"", headers=[])

    def _under_its_name(self, connection: Connection, event: Request | Response) -> Request | Response:
        """A call that is imported again under a name takes that name. Under a second name it is another agent's."""
        if isinstance(event, Response):
            return replace(event, id=self._copies.pop(event.id, event.id))
        stored_name = exchanges.agent_name(connection, event.id) if event.agent and event.source else None
        if stored_name in (None, event.agent):
            return event
        if stored_name:
            self._copies[event.id] = short_id(event.id, event.agent)
            return replace(event, id=self._copies[event.id])
        exchanges.name_agent(connection, event.id, event.agent)
        if turn := turns.get(connection, event.id):
            self._backlog.redo(connection, turn.id, RedoError([turn]))
        return event

    def _request(self, connection: Connection, request: Request) -> None:
        node = None if request.source else self._node
        plain = _plain(replace(request, node=node))
        request = scrubbed_request(plain)
        exchanges.add_request(connection, request, redacted=request.body != plain.body)
        if not request.inference:
            return
        # A proxy's calls arrive in order, so one that seems earlier than the last shows that the clock stepped back.
        last = node and turns.last_arrival(connection, node, request.time, request.time + CLOCK_STEP)
        position = last + TICK if last else request.time
        if self._backlog:
            self._backlog.push(position, request.id)
        else:
            self._analyse(connection, request, position)

    def _response(self, connection: Connection, response: Response) -> None:
        plain = _plain(response)
        response = scrubbed_reply(plain, request_had_credentials=exchanges.is_redacted(connection, response.id))
        exchanges.add_response(connection, response)
        if response.body != plain.body:
            exchanges.mark_redacted(connection, response.id)
        self._analyse_reply(connection, response)

    def _analyse(self, connection: Connection, request: Request, position: float) -> None:
        backlog = self._backlog
        try:
            with _set_aside(connection, request.id):
                if request.problem:
                    raise DecodeError(request.problem)
                may_redo = backlog.may_redo(request.id)
                self.analysis.request(connection, request, position, backlog.roles, may_redo=may_redo)
        except RedoError as redo:
            backlog.redo(connection, request.id, redo)
            backlog.push(position, request.id)

    def _analyse_reply(self, connection: Connection, response: Response) -> None:
        redo = None
        with _set_aside(connection, response.id):
            redo = self.analysis.response(connection, response)
        if redo and self._backlog.may_redo(response.id):
            self._backlog.redo(connection, response.id, redo)

    def _work_off(self, connection: Connection) -> None:
        while self._backlog:
            position, exchange = self._backlog.pop()
            request, response = exchanges.load(connection, exchange) or (None, None)
            if request:
                self._analyse(connection, request, position)
                interventions.show(connection, exchange)
            if response:
                self._analyse_reply(connection, response)

    def _finish(self, connection: Connection) -> None:
        self._work_off(connection)
        if self._backlog.has_rewound:
            self._withdraw_stale(connection, tell=True)
        self._backlog = Backlog()

    def _withdraw_stale(self, connection: Connection, *, tell: bool) -> None:
        """Remove what was not found again, and apply people's decisions to what was."""
        for withdrawn in findings.stale(connection) if tell else ():
            findings.update_open(connection, withdrawn.id, resolved=withdrawn.last_seen)
            outbox.withdraw(connection, withdrawn.id)
        findings.finish_recomputing(connection)
        agents.forget_idle(connection)
        for agent in decisions.agents_with_decisions(connection):
            decisions.refresh_states(connection, agent)


def _plain[E: (Request, Response)](event: E) -> E:
    """Without its content coding."""
    if not 0 <= event.time < _LAST_TIME:  # NaN too, which no store can order and no page can show.
        event = replace(event, time=time.time())
    event = replace(event, size=event.size or len(event.body))
    if len(event.body) > limits.BODY:
        return replace(event, body=b"", problem=limits.PAST_BODY)
    try:
        return replace(event, body=decompress(event.body, header(event.headers, "content-encoding")))
    except DecodeError as error:
        return replace(event, body=b"", problem=str(error))


@contextmanager
def _set_aside(connection: Connection, exchange: str) -> Iterator[None]:
    """An exchange that cannot be analysed is kept and counted, and must not stop the next one."""
    try:
        with savepoint(connection):
            yield
    except DecodeError as error:
        exchanges.set_unparsed(connection, exchange, str(error))
    except Exception as error:
        if isinstance(error, RedoError | BusyError):
            raise
        if is_store_trouble(error):
            raise  # The store's trouble, not this exchange's: it stays in the spool and is tried again.
        # Only the place is logged, since an exception's message may quote captured text.
        frames = "".join(traceback.format_tb(error.__traceback__))
        log.error("exchange %s was set aside after a %s:\n%s", exchange, type(error).__name__, frames)
        exchanges.set_unparsed(connection, exchange, f"anchorwatch failed on it ({type(error).__name__})")
