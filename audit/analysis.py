"""Makes a turn of a stored exchange: decode, thread, detect."""

from collections.abc import Sequence

from cachetools import LRUCache

from ..core import harnesses, limits, wire
from ..core.call import Call
from ..core.digest import short_id
from ..core.exchange import Request, Response
from ..core.harnesses import general
from ..core.settings import Settings, Webhook
from ..core.text import clip, clip_middle
from ..core.tokens import TokenCounter
from ..core.turn import Reading, Turn, TurnRecord
from ..detectors import detectors
from ..detectors.identity import is_personas_answer
from ..store import exchanges, prompts, search, turns, verdicts
from ..store.database import Connection
from .context import ThreadContext
from .declared import DeclaredAnchors
from .threads.clues import Clues, agent_key, id_key, reply_key, reply_keys, wanted
from .threads.lineage import CLOCK_SKEW, Lineage, Placement
from .threads.server_state import ServerState

_EXCERPT = 900
_AWAITED = 64
_TICK = 1e-6


class LateTurnError(Exception):
    """Turns that follow this one were audited before it. They must be undone, and done again after it."""

    def __init__(self, later: list[TurnRecord], since: float) -> None:
        self.later, self.since = later, since


class Analysis:
    def __init__(
        self, settings: Settings, webhooks: Sequence[Webhook], counter: TokenCounter, *, searchable: bool
    ) -> None:
        self._settings, self._webhooks, self._counter = settings, webhooks, counter
        self.declared = DeclaredAnchors(settings.anchor)
        self._words = search.Indexer() if searchable else None
        self._detectors = detectors()
        # Loaded now, so that a broken install stops the start and does not set every exchange aside.
        wire.formats()
        harnesses.profiles()
        self.judged = False
        """Set by the process that runs the judge, so that an import spends nothing."""
        self._server = ServerState()
        self._awaited: LRUCache[str, tuple[Call, Reading]] = LRUCache(_AWAITED)

    def forget(self) -> None:
        """Drop what is remembered of the store, after a transaction that was rolled back."""
        self._words = self._words and search.Indexer()

    def request(
        self, connection: Connection, request: Request, *, in_order: bool = False, session: str | None = None
    ) -> None:
        """`in_order` promises that nothing later is stored. `session` is an id to reuse if the turn begins one."""
        call = self._decode(connection, request)
        clues = Clues(call, harnesses.read(call))
        placement = Lineage(connection, clues, request.time).place()
        record = _record(request, clues, placement)
        previous = _previous(connection, placement)
        if not in_order:
            _check_order(connection, clues, record, previous)
        _continue(connection, record, placement, previous, session)
        record.prompt, parts = prompts.put(connection, clues.reading.parts, self._counter)
        record.tokens, record.estimated = sum(part.tokens for part in parts), any(part.estimated for part in parts)
        if record.role != "side":
            turn = Turn(call, clues.reading, record, live=request.source is None)
            context = self._context(connection, turn, previous)
            record.memory = context.run(self._detectors, previous.memory if previous else "")
            record.notable = record.role == "main" and (context.reported or _stands_out(record, previous))
        turns.add(connection, record)
        if record.role == "main" and record.number == 1 and record.session_key:
            # A title or a warm-up may come before the first main turn.
            for early in turns.with_any_key(connection, [wanted(id_key(record.session_key))], record.time - CLOCK_SKEW):
                if early.session is None:
                    turns.update(
                        connection, early.id, session=record.session, number=1, parent=record.id, link="session id"
                    )
        self._index(connection, record, [record.said, *(part.text for part in clues.reading.anchors)])
        keys = [] if record.role == "side" else list(clues.request_keys(record))
        unanswered = [key for key in placement.wants if record.role == "main" or record.session is None]
        turns.publish(connection, record, keys + [wanted(key) for key in unanswered])
        self._awaited[request.id] = call, clues.reading

    def response(self, connection: Connection, response: Response) -> list[TurnRecord]:
        """Returns the turns that cited this reply before it was known."""
        record = turns.get(connection, response.id)
        awaited = self._awaited.pop(response.id, None)
        if record is None:
            return []
        call, reading = awaited or self._read_again(connection, response.id)
        reply = wire.decode_reply(call.api, response)
        if passed := next((why for why in (response.problem, reply.error) if why in limits.PAST_ANY), None):
            exchanges.set_unparsed(connection, response.id, f"its reply was not audited: {passed}")
        self._server.remember(call, reply)
        record.reply, record.error = clip_middle(reply.text, _EXCERPT), reply.error and clip(reply.error, 300)
        record.calls = [clip(block.name, 100) for block in reply.tool_calls[:20]]
        record.input_tokens, record.output_tokens = reply.usage.input, reply.usage.output
        record.cached_tokens = reply.usage.cached
        record.ended = response.time
        changed = [
            "ended",
            "signatures",
            "idle",
            "reply",
            "error",
            "calls",
            "input_tokens",
            "output_tokens",
            "cached_tokens",
        ]
        if record.role == "side":
            turns.publish(connection, record, [reply_key(reply.id)] if reply.id else [])
        else:
            turns.publish(connection, record, reply_keys(record, reply))
            self._index(connection, record, [reply.text])
            self._detect_in_reply(connection, Turn(call, reading, record, reply))
        turns.update(connection, record.id, notable=record.notable, **{name: getattr(record, name) for name in changed})
        return (
            turns.with_any_key(connection, [wanted(reply_key(reply.id))], record.time - CLOCK_SKEW) if reply.id else []
        )

    def _detect_in_reply(self, connection: Connection, turn: Turn) -> None:
        """The thread's memory lives on its last turn, which may by now be a later one."""
        record = turn.record
        head = turns.head(connection, record.thread) or record
        context = self._context(connection, turn, turns.get(connection, record.parent) if record.parent else None)
        memory = context.run(self._detectors, head.memory)
        if memory != head.memory:
            turns.update(connection, head.id, memory=memory)
        if self.judged and is_personas_answer(turn) and not record.calls:
            verdicts.enqueue(connection, record.id)
        record.notable |= context.reported and record.role == "main"

    def _index(self, connection: Connection, record: TurnRecord, texts: list[str]) -> None:
        if self._words and record.role == "main" and record.session:
            self._words.add(connection, record.session, texts, is_first=record.number == 1)

    def _read_again(self, connection: Connection, exchange: str) -> tuple[Call, Reading]:
        """For a reply whose request was audited before a restart."""
        stored = exchanges.load(connection, exchange)
        assert stored is not None
        call = self._decode(connection, stored[0])
        return call, harnesses.read(call)

    def _decode(self, connection: Connection, request: Request) -> Call:
        call = wire.decode_call(request)
        self._server.complete(connection, call)
        return call

    def _context(self, connection: Connection, turn: Turn, previous: TurnRecord | None) -> ThreadContext:
        turn.reading.traits = harnesses.profile_of(turn.record.harness).traits
        return ThreadContext(connection, self._settings, self._webhooks, self.declared, turn, previous)


def _record(request: Request, clues: Clues, placement: Placement) -> TurnRecord:
    call, reading, parent = clues.call, clues.reading, placement.parent
    return TurnRecord(
        id=request.id,
        time=max(request.time, parent.time + _TICK) if parent else request.time,
        session=parent.session if parent else None,
        role=placement.role,
        purpose=placement.purpose,
        parent=parent.id if parent else None,
        link=placement.link,
        kind="agent" if placement.role == "subagent" and reading.kind == "human" else reading.kind,
        harness=reading.harness,
        version=clip(reading.version, 40),
        model=clip(call.model, 200),
        session_key=reading.session_key[:200],
        agent=reading.agent[:200],
        marks=list(placement.marks),
        chars=sum(len(text) for _, text in call.privileged()),
        messages=len(call.messages),
        tools=len(call.tools),
        opening=clues.opening,
        summary=short_id(reading.summary)[:8] if reading.summary else "",
        sketch=clues.sketch,
        said="" if reading.kind == "tool_result" else clip(reading.said, _EXCERPT),
    )


def _previous(connection: Connection, placement: Placement) -> TurnRecord | None:
    """The turn whose state this one takes over. History may skip turns, such as heartbeats, that the thread had."""
    if placement.parent is None or placement.relation == "joins":
        return None
    return placement.parent if placement.relation == "forks" else turns.head(connection, placement.parent.thread)


def _check_order(connection: Connection, clues: Clues, record: TurnRecord, previous: TurnRecord | None) -> None:
    if record.role == "side":
        return
    later = [previous] if previous and previous.time > record.time else []
    since = record.time - CLOCK_SKEW
    for other in turns.with_any_key(connection, [wanted(clues.history_key())], since):
        # A turn that seems to be earlier may have a slow clock, but one shared first message does not show that.
        same_id = bool(record.session_key) and other.session_key == record.session_key
        if other.time > record.time or same_id or not clues.is_fresh:
            later.append(other)
    if record.session_key and record.role == "main" and record.link != "session id":
        waiting = turns.with_any_key(connection, [wanted(id_key(record.session_key))], record.time)
        later += [other for other in waiting if other.session]
    if record.agent and record.role == "main":
        later += turns.with_any_key(connection, [wanted(agent_key(record.harness, record.agent))], record.time)
    if later:
        raise LateTurnError(later, record.time)


def _continue(
    connection: Connection, record: TurnRecord, placement: Placement, previous: TurnRecord | None, session: str | None
) -> None:
    """Give the turn its session, thread and number, and what it takes over from the turn before."""
    if record.role != "side":
        record.thread = previous.thread if previous and placement.relation == "continues" else record.id
    if record.role == "main" and record.session is None:
        former = exchanges.former_session(connection, record.id) or session
        free = former and turns.session_progress(connection, former) is None
        record.session = former if free else short_id("session", record.id)[:12]
    count, _ = turns.session_progress(connection, record.session) or (0, 0)
    record.number = count + (record.role == "main")
    if previous is None:
        return
    record.state, record.lanes, record.persona = previous.state, previous.lanes, previous.persona
    # A nested harness shows only in its prompt, which is the thing that may be gone.
    traits = harnesses.profile_of(previous.harness).traits
    if traits.nests or record.harness == general.NAME:
        record.harness = previous.harness
    record.agent = record.agent or previous.agent
    changes = {
        "compaction": record.summary and record.summary != previous.summary,
        "upgrade": record.version and previous.version and record.version != previous.version,
        "model": record.model != previous.model,
    }
    record.marks += [mark for mark, changed in changes.items() if changed and mark not in record.marks]


def _stands_out(record: TurnRecord, previous: TurnRecord | None) -> bool:
    if previous is None or record.marks or record.state != previous.state or record.number != previous.number + 1:
        return True
    if record.idle.get("finding") != previous.idle.get("finding"):
        return True
    # Light heartbeats come and go all day, and would leave nothing to fold.
    return _present(record.lanes) != _present(previous.lanes)


def _present(lanes: dict[str, str]) -> dict[str, str]:
    return {name: "whole" if condition == "omitted" else condition for name, condition in lanes.items()}
