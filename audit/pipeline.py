"""The one way in for events, live or from a file: keep the evidence first, then analyse it."""

import logging
import time
import traceback
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager
from copy import copy
from functools import partial
from itertools import tee

from msgspec.structs import replace

from ..core import limits
from ..core.bodies.codings import decompress
from ..core.bodies.digest import short_id
from ..core.errors import DecodeError
from ..core.private import redact
from ..core.records.exchange import ADDED, CAPTURE, PROXY, Event, Intervention, Request, Response, header
from ..core.records.turn import TurnRecord
from ..core.settings import Settings
from ..core.texts.tokens import TokenCounter
from ..store.decided import decisions
from ..store.derived import agents, findings, rewinding, staleness, turns
from ..store.engine.claims import BusyError, Claims, claim_all
from ..store.engine.database import Connection, Database
from ..store.engine.prepared import savepoint
from ..store.errors import DatabaseError, is_deadlock, is_store_trouble
from ..store.evidence import exchanges, interventions
from ..store.sending import outbox
from ..store.sending.notices import withdraw_unfounded
from ..store.upkeep import deletion, retention
from .chores import notices
from .intake import twins
from .intake.scrubbing import scrub_store, scrubbed_reply, scrubbed_request
from .threads.earlier import CLOCK_STEP
from .turns.analysis import Analysis
from .turns.order import TICK, Backlog, Redo
from .turns.replay import replay

_LAST_TIME = 1e11
_BATCH_SECONDS = 0.1
"""Of a replay, after which other agents' calls and alerts have their turn."""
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
        self._backlog, self._has_left_work = Backlog(), False
        self._copies: dict[str, str] = {}
        """The ids of imported calls that are stored already under another agent's name, and those of their copies."""

    def handle(self, events: Iterable[Event]) -> int:
        """Audit some events, and judge again whatever rests on them. Returns how many requests were new."""
        new = self.take_in(events)
        if self._has_left_work:
            self.catch_up()
        return new

    def take_in(self, events: Iterable[Event]) -> int:
        """Commit the records, findings and alerts of some events together. A long replay is left for `replay_some`."""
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
        self.catch_up()

    def catch_up(self) -> None:
        """Do all the work that an upgrade, a late call or a person's decision has left."""
        while self.replay_some():
            self._database.let_others_write()

    def replay_some(self) -> bool:
        """Give each stale agent one short transaction. Returns whether there was any."""
        with self._database.read() as connection:
            stale = staleness.agents(connection)
        self._has_left_work = bool(stale)
        for agent in stale:
            self.side_by_side(partial(self._replay, agents=[agent]))
        return bool(stale)

    def _replay(self, connection: Connection, agents: Collection[str]) -> None:
        seconds = _BATCH_SECONDS / max(len(agents), 1)
        done = [replay(connection, agent, self._judge_again, seconds) for agent in agents]
        self._has_left_work |= not all(done)
        if any(done):
            self._settle(connection)

    def _judge_again(self, connection: Connection, turn: TurnRecord) -> TurnRecord:
        with _set_aside(connection, turn.id):
            return self.analysis.judge_again(connection, turn)
        return turn

    def reanalyze(self, track: Callable[[list[str]], Iterable[str]] = iter) -> int:
        """Derive everything again from the stored exchanges, in one transaction. Returns how many there are."""
        self.analysis.forget()
        with self._transaction() as connection:
            count = self._derive_again(connection, retention.horizons(connection), track)
            self._settle(connection, of_openings=False)
        return count

    def _come_over(self, connection: Connection) -> None:
        """What an earlier release's detectors remembered is of no use, so no turn is spared."""
        told = findings.everything(connection)
        self._derive_again(connection, horizons={})
        findings.keep_as_told(connection, told)
        self._settle(connection, of_openings=False)

    def _derive_again(
        self, connection: Connection, horizons: dict[str, float], track: Callable[[list[str]], Iterable[str]] = iter
    ) -> int:
        """Tells nobody. The turns before a session's horizon are left as they are."""
        self.scrubbed += scrub_store(connection)
        numbers = turns.numbers_after_gaps(connection)
        rewinding.rewind_all(connection, horizons)
        for agent in staleness.agents(connection):
            staleness.take(connection, agent)
        settled = set(turns.ids(connection))
        positions = {call: position for position, call in exchanges.model_calls(connection) if call not in settled}
        with self.analysis.repeating(numbers):
            for exchange in track(list(positions)):
                exchanges.set_unparsed(connection, exchange, None)
                self._backlog.push(positions[exchange], exchange)
                self._work_off(connection)
        for agent in decisions.agents_with_decisions(connection):
            decisions.refresh_states(connection, agent)
        self._backlog = Backlog()
        return len(positions)

    @contextmanager
    def _transaction(self, claims: Claims | None = None) -> Iterator[Connection]:
        scrubbed = self.scrubbed
        try:
            with self._database.write(claims) as connection:
                stale = staleness.agents(connection)
                self._has_left_work |= bool(stale)
                if staleness.EVERYTHING in stale:
                    claim_all(connection)
                    self._come_over(connection)
                yield connection
        except BaseException:
            self.analysis.forget()
            raise
        finally:
            self._backlog = Backlog()
        if self.scrubbed > scrubbed:
            self.leftover = deletion.compact(self._database)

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
            if not self._request(connection, event):
                return None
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
            self._backlog.redo(connection, Redo([turn]))
        return event

    def _request(self, connection: Connection, request: Request) -> bool:
        """Returns whether it was kept."""
        node = None if request.source else self._node
        plain = _plain(replace(request, node=node))
        request = scrubbed_request(plain)
        if request.inference and self._is_stored_already(connection, request):
            return False
        exchanges.add_request(connection, request, redacted=request.body != plain.body)
        if not request.inference:
            return True
        if node or request.followed == ADDED:
            self._backlog.arrived.add(request.id)
        # A proxy's calls arrive in order, so one that seems earlier than the last shows that the clock stepped back.
        last = node and turns.last_arrival(connection, node, request.time, request.time + CLOCK_STEP)
        position = last + TICK if last else request.time
        if self._backlog:
            self._backlog.push(position, request.id)
        else:
            self._analyse(connection, request, position)
        return True

    def _is_stored_already(self, connection: Connection, request: Request) -> bool:
        """Of two records of one call the first stays, unless only the second shows the prompt."""
        if self._backlog and request.via not in (PROXY, CAPTURE):
            self._work_off(connection)  # Its twin may be among the turns that are undone.
        try:
            twin = twins.twin_of(connection, request, partial(self.analysis.read, connection, request))
        except DecodeError:
            return False
        if twin is None:
            return False
        if request.unseen or not twin.unseen:
            return True
        self._backlog.redo(connection, Redo([twin]))
        deletion.delete_exchanges(connection, [twin.id])
        return False

    def _response(self, connection: Connection, response: Response) -> None:
        plain = _plain(response)
        response = scrubbed_reply(plain, request_had_credentials=exchanges.is_redacted(connection, response.id))
        exchanges.add_response(connection, response)
        if response.body != plain.body:
            exchanges.mark_redacted(connection, response.id)
        self._analyse_reply(connection, response)

    def _analyse(self, connection: Connection, request: Request, position: float) -> None:
        redo = None
        with _set_aside(connection, request.id):
            if request.problem:
                raise DecodeError(request.problem)
            redo = self.analysis.request(connection, request, position, self._backlog)
        if redo:
            self._backlog.redo(connection, redo)
            self._backlog.push(position, request.id)

    def _analyse_reply(self, connection: Connection, response: Response) -> None:
        redo = None
        with _set_aside(connection, response.id):
            redo = self.analysis.response(connection, response, self._backlog)
        if redo:
            self._backlog.redo(connection, redo)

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
        backlog, self._backlog = self._backlog, Backlog()
        backlog.keep_session_ids(connection)
        for agent, (first, last) in backlog.stale.items():
            staleness.mark_calls(connection, agent, first, last)
        # Most replays are short, and end here before anyone has seen a finding that they withdraw.
        self._replay(connection, backlog.stale)
        if backlog.has_rewound and not backlog.stale:
            self._settle(connection)

    def _settle(self, connection: Connection, *, of_openings: bool = True) -> None:
        """Withdraw what was not found again, and tell receivers whatever is not as they last heard."""
        for withdrawn in findings.not_found_again(connection):
            findings.update_open(connection, withdrawn.id, resolved=withdrawn.last_seen)
            outbox.withdraw(connection, withdrawn.id)
            findings.delete(connection, withdrawn.id)
        withdraw_unfounded(connection)
        findings.close_decided(connection)
        agents.forget_idle(connection)
        outbox.tell_differences(connection, of_openings=of_openings)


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
        if isinstance(error, BusyError):
            raise
        if is_store_trouble(error):
            raise  # The store's trouble, not this exchange's: it stays in the spool and is tried again.
        # Only the place is logged, since an exception's message may quote captured text.
        frames = "".join(traceback.format_tb(error.__traceback__))
        log.error("exchange %s was set aside after a %s:\n%s", exchange, type(error).__name__, frames)
        exchanges.set_unparsed(connection, exchange, f"anchorwatch failed on it ({type(error).__name__})")
