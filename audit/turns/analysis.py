"""Makes a turn of a stored exchange: decode, thread, detect."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from cachetools import LRUCache

from ...core import harnesses, limits, wire
from ...core.records.call import Reply
from ...core.records.exchange import OLD, Request, Response
from ...core.records.turn import Turn, TurnRecord
from ...core.settings import Settings, Webhook
from ...core.texts.text import clip, clip_middle
from ...core.texts.tokens import TokenCounter
from ...detectors.identity import is_personas_answer
from ...store.decided import assignments
from ...store.derived import agents, links, prompts, search, turns, verdicts
from ...store.engine import claims
from ...store.engine.database import Connection
from ...store.evidence import exchanges, interventions
from ..threads import keys, lineage, side_calls
from ..threads.clues import Clues
from ..threads.earlier import QUOTED_WITHIN, Earlier
from ..threads.placement import UNSURE_PURPOSES, Placement
from ..threads.server_state import ServerState
from . import order, records
from .agents import Recognised, recognise
from .detection import Audience, Detection

_AWAITED = 64
_OF_THE_REPLY = ("ended", "signatures", "idle", "reply", "error", "calls", "notable")
_JUDGED = ("state", "lanes", "persona", "incidents", "revision", "memory", "agent_memory", *_OF_THE_REPLY)
_USAGE = ("input_tokens", "output_tokens", "cached_tokens")


class Analysis:
    def __init__(
        self, settings: Settings, webhooks: Sequence[Webhook], counter: TokenCounter, *, searchable: bool
    ) -> None:
        self._settings, self._webhooks, self._counter = settings, webhooks, counter
        self.detection = Detection(settings)
        self.declared = self.detection.declared
        self._words = search.Indexer() if searchable else None
        # Loaded now, so that a broken install stops the start and does not set every exchange aside.
        wire.formats()
        harnesses.profiles()
        self.judged = False
        """Set by the process that runs the judge, so that an import spends nothing."""
        self._is_silent = False
        self._numbers: dict[str, int] = {}
        self._server = ServerState()
        self._awaited: LRUCache[str, Clues] = LRUCache(_AWAITED)

    def forget(self) -> None:
        """Drop what is remembered of the store, after a transaction that was rolled back."""
        self._words = self._words and search.Indexer()

    @contextmanager
    def repeating(self, numbers: dict[str, int]) -> Iterator[None]:
        """Work out stored turns again: nobody is alerted, and turns after a pruned stretch keep these numbers."""
        self._is_silent, self._numbers = True, numbers
        try:
            yield
        finally:
            self._is_silent, self._numbers = False, {}

    def request(
        self, connection: Connection, request: Request, position: float, backlog: order.Backlog
    ) -> order.Redo | None:
        """Where other turns must be undone first, it stores nothing and returns them."""
        clues = self.read(connection, request)
        claims.claim(connection, *lineage.joints(clues))
        earlier = Earlier(connection, clues, position)
        placement = lineage.place(clues, earlier, backlog.roles.get(request.id))
        if parent := placement.parent:
            claims.claim(connection, parent.agent_id, parent.session, parent.thread)
        if roles := backlog.news_among(placement.revised_roles):
            return order.Redo(list(filter(None, map(earlier.get, roles))), roles=roles)
        record, previous = records.make(connection, clues, placement, position)
        record.number = max(record.number, self._numbers.get(record.id, 0))
        recognised = _find_agent(clues, earlier, placement, record, previous)
        published = [*placement.publishes, *(recognised.publishes if recognised else ())]
        published += lineage.request_keys(clues, record)
        if redo := backlog.unasked(record, order.after_request(connection, clues, record, published)):
            return redo
        if recognised:
            agents.enrol(connection, recognised.agent, record)
        like = previous.prompt if previous else ""
        record.prompt, parts = prompts.put(connection, clues.reading.parts, self._counter, like=like)
        record.tokens, record.estimated = sum(part.tokens for part in parts), any(part.estimated for part in parts)
        if record.role != "side":
            self.detection.of_request(connection, self._audience(clues, backlog), clues, record, previous)
            backlog.note_if_late(connection, record)
        if record.time != request.time:
            exchanges.set_position(connection, record.id, record.time)
        turns.add(connection, record)
        _take_in_early_side_calls(connection, record)
        links.publish(connection, record, published + _unanswered(earlier, placement, record))
        # The record holds only the start of the message, and none of a tool's result.
        message = clues.reading.said if record.said else ""
        self._index(connection, record, [message, *(part.text for part in clues.reading.anchors)])
        self._awaited[request.id] = clues
        return None

    def response(self, connection: Connection, response: Response, backlog: order.Backlog) -> order.Redo | None:
        """Returns what must be done again in the light of this reply."""
        record = turns.get(connection, response.id)
        clues = self._awaited.pop(response.id, None)
        if record is None:
            return None
        clues = clues or self._read_again(connection, response.id)
        reply = wire.decode_reply(clues.call.api, response)
        claims.claim(connection, record.agent_id, record.session, record.thread, reply.id and keys.reply(reply.id))
        if passed := next((why for why in (response.problem, reply.error) if why in limits.PAST_ANY), None):
            exchanges.set_unparsed(connection, response.id, f"its reply was not audited: {passed}")
        self._server.remember(record.id, clues.call, reply)
        _note_reply(record, reply, response.time)
        published = list(lineage.reply_keys(clues, record, reply))
        links.publish(connection, record, published)
        if record.role != "side":
            self._detect_in_reply(connection, clues, record, reply, backlog)
        turns.update(connection, record.id, **{name: getattr(record, name) for name in _OF_THE_REPLY + _USAGE})
        earlier = Earlier(connection, clues, record.time)
        if record.purpose in UNSURE_PURPOSES and side_calls.reply_reveals(clues, earlier, record, reply):
            return order.Redo([record], roles={record.id: "side"})
        return backlog.unasked(record, order.after_reply(connection, record, reply.id, published))

    def judge_again(self, connection: Connection, stored: TurnRecord) -> TurnRecord:
        """The turn keeps its place in its thread. Only what the detectors made of it is worked out anew."""
        request, response = exchanges.load(connection, stored.id) or (None, None)
        assert request is not None
        clues = self.read(connection, request)
        record, previous = records.unjudged(connection, stored)
        audience = self._audience(clues, None)
        self.detection.of_request(connection, audience, clues, record, previous)
        if response and stored.ended is not None:
            reply = wire.decode_reply(clues.call.api, response)
            _note_reply(record, reply, response.time)
            self.detection.of_reply(connection, audience, Turn(clues.call, clues.reading, record), reply, record)
        turns.update(connection, record.id, **{name: getattr(record, name) for name in _JUDGED})
        if record.role == "main" and turns.session_progress(connection, record.session) == (record.number, record.time):
            turns.update_session(connection, record)
        interventions.show(connection, record.id)
        return record

    def _audience(self, clues: Clues, backlog: order.Backlog | None) -> Audience:
        """What a call through the proxy turns out to have lost is told, even if an import has brought that out."""
        is_live = backlog is not None and not backlog.has_rewound
        if self._is_silent:
            return Audience([], is_live=False)
        has_arrived = backlog is not None and clues.request.id in backlog.arrived
        if clues.request.followed == OLD:
            return Audience([], is_live)
        if not is_live and (clues.request.source is None or clues.request.followed):
            return Audience(self._settings.webhook, is_live, has_arrived=has_arrived)
        return Audience(self._webhooks, is_live, has_arrived=has_arrived)

    def read(self, connection: Connection, request: Request) -> Clues:
        call = wire.decode_call(request)
        self._server.complete(connection, call, request)
        return Clues(request, call, harnesses.read(call))

    def _read_again(self, connection: Connection, exchange: str) -> Clues:
        """For a reply whose request was audited before a restart."""
        stored = exchanges.load(connection, exchange)
        assert stored is not None
        return self.read(connection, stored[0])

    def _detect_in_reply(
        self, connection: Connection, clues: Clues, record: TurnRecord, reply: Reply, backlog: order.Backlog
    ) -> None:
        turn, head = Turn(clues.call, clues.reading, record), turns.head(connection, record.thread) or record
        thread_before, agent_before = head.memory, record.agent_memory
        self.detection.of_reply(connection, self._audience(clues, backlog), turn, reply, head)
        if head.memory != thread_before:
            turns.update(connection, head.id, memory=head.memory)
        if record.agent_memory != agent_before:
            turns.update(connection, record.id, agent_memory=record.agent_memory)
            backlog.note_if_late(connection, record)
        if self.judged and clues.request.followed != OLD and is_personas_answer(turn) and not record.calls:
            verdicts.enqueue(connection, record.id)
        self._index(connection, record, [reply.text])

    def _index(self, connection: Connection, record: TurnRecord, texts: list[str]) -> None:
        if self._words and record.role == "main" and record.session:
            self._words.add(connection, record.session, texts, is_first=record.number == 1)


def _find_agent(
    clues: Clues, earlier: Earlier, placement: Placement, record: TurnRecord, previous: TurnRecord | None
) -> Recognised | None:
    """Give the turn its agent. Returns it, unless it is that of the turn before."""
    source = previous or placement.parent
    if source:
        record.agent_id, record.own_agent, record.named = source.agent_id, source.own_agent, source.named
    record.named = clues.request.agent or record.named
    if record.role != "main" or (previous and previous.agent_id and previous.named == record.named):
        return None
    own, publishes = recognise(clues, earlier, placement, record.named)
    agent = assignments.as_assigned(earlier.connection, own, record.session or "")
    claims.claim(earlier.connection, agent.id)
    record.agent_id, record.own_agent = agent.id, own.id
    return Recognised(agent, publishes)


def _take_in_early_side_calls(connection: Connection, record: TurnRecord) -> None:
    """A title or a warm-up may come before a session's first main turn."""
    if record.role != "main" or record.number != 1 or not record.session_key:
        return
    just_before = links.Scope(record.time - QUOTED_WITHIN, record.time, record.named)
    for early in links.newest(connection, keys.wanted(keys.session_id(record.session_key)), just_before):
        if early.session is None:
            place = {"session": record.session, "parent": record.id}
            place |= {"agent_id": record.agent_id, "own_agent": record.own_agent}
            turns.update(connection, early.id, number=1, link="session id", **place)


def _unanswered(earlier: Earlier, placement: Placement, record: TurnRecord) -> list[str]:
    """The keys by which a turn that comes late can tell that this one must be placed again."""
    if record.role != "main" and record.session:
        return []
    wanted = [keys.wanted(key) for key in earlier.sought if key != placement.settled_by]
    return wanted + [keys.orphan(key) for key in earlier.orphaned if record.role != "side"]


def _note_reply(record: TurnRecord, reply: Reply, ended: float) -> None:
    record.reply, record.error = clip_middle(reply.text, records.EXCERPT), reply.error and clip(reply.error, 300)
    record.calls = [clip(block.name, 100) for block in reply.tool_calls[:20]]
    record.input_tokens, record.output_tokens = reply.usage.input, reply.usage.output
    record.cached_tokens = reply.usage.cached
    record.ended = ended
