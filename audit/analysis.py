"""Makes a turn of a stored exchange: decode, thread, detect."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager

from cachetools import LRUCache

from ..core import harnesses, limits, wire
from ..core.call import Reply
from ..core.exchange import Request, Response
from ..core.harnesses.folder import folder_of
from ..core.settings import Settings, Webhook
from ..core.text import clip, clip_middle
from ..core.tokens import TokenCounter
from ..core.turn import Role, Turn, TurnRecord
from ..detectors import detectors
from ..detectors.identity import is_personas_answer
from ..store import agents, claims, exchanges, links, prompts, search, turns, verdicts
from ..store.database import Connection
from . import notices, order, records
from .agents import as_assigned, recognise
from .context import Memories, ThreadContext
from .declared import DeclaredAnchors
from .reporting import Reporter
from .threads import keys, lineage, side_calls
from .threads.clues import Clues
from .threads.earlier import QUOTED_WITHIN, Earlier
from .threads.placement import UNSURE_PURPOSES, Placement
from .threads.server_state import ServerState

_AWAITED = 64
_OF_THE_REPLY = ("ended", "signatures", "idle", "reply", "error", "calls", "notable")
_USAGE = ("input_tokens", "output_tokens", "cached_tokens")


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
        self._numbers: dict[str, int] = {}
        self._server = ServerState()
        self._awaited: LRUCache[str, Clues] = LRUCache(_AWAITED)

    def forget(self) -> None:
        """Drop what is remembered of the store, after a transaction that was rolled back."""
        self._words = self._words and search.Indexer()

    @contextmanager
    def repeating(self, numbers: dict[str, int]) -> Iterator[None]:
        """Work out stored turns again: nobody is alerted, and turns after a pruned stretch keep these numbers."""
        webhooks, self._webhooks, self._numbers = self._webhooks, [], numbers
        try:
            yield
        finally:
            self._webhooks, self._numbers = webhooks, {}

    def request(
        self, connection: Connection, request: Request, position: float, roles: Mapping[str, Role], *, may_redo: bool
    ) -> None:
        """Raises `RedoError` if other turns must be undone first. `roles` holds what later evidence has shown."""
        clues = self.read(connection, request)
        claims.claim(connection, *lineage.joints(clues))
        earlier = Earlier(connection, clues, position)
        placement = lineage.place(clues, earlier, roles.get(request.id))
        if parent := placement.parent:
            claims.claim(connection, parent.agent_id, parent.session, parent.thread)
        if may_redo:
            _revise_roles(
                earlier, {turn: r for turn, r in placement.revised_roles.items() if turn not in roles or r == "main"}
            )
        record, previous = records.make(connection, clues, placement, position)
        record.number = max(record.number, self._numbers.get(record.id, 0))
        published = [*placement.publishes, *_find_agent(clues, earlier, placement, record, previous)]
        published += lineage.request_keys(clues, record)
        like = previous.prompt if previous else ""
        record.prompt, parts = prompts.put(connection, clues.reading.parts, self._counter, like=like)
        record.tokens, record.estimated = sum(part.tokens for part in parts), any(part.estimated for part in parts)
        agent_changed = record.role != "side" and self._detect_in_request(connection, clues, record, previous)
        if may_redo and (
            redo := order.after_request(connection, clues, record, published, agent_changed=agent_changed)
        ):
            raise redo
        if record.time != request.time:
            exchanges.set_position(connection, record.id, record.time)
        turns.add(connection, record)
        _take_in_early_side_calls(connection, record)
        links.publish(connection, record, published + _unanswered(earlier, placement, record))
        # The record holds only the start of the message, and none of a tool's result.
        message = clues.reading.said if record.said else ""
        self._index(connection, record, [message, *(part.text for part in clues.reading.anchors)])
        self._awaited[request.id] = clues

    def response(self, connection: Connection, response: Response) -> order.RedoError | None:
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
        agent_changed = record.role != "side" and self._detect_in_reply(connection, clues, record, reply)
        turns.update(connection, record.id, **{name: getattr(record, name) for name in _OF_THE_REPLY + _USAGE})
        earlier = Earlier(connection, clues, record.time)
        if record.purpose in UNSURE_PURPOSES and side_calls.reply_reveals(clues, earlier, record, reply):
            return order.RedoError([record], roles={record.id: "side"})
        return order.after_reply(connection, record, reply.id, published, agent_changed=agent_changed)

    def read(self, connection: Connection, request: Request) -> Clues:
        call = wire.decode_call(request)
        self._server.complete(connection, call, request)
        return Clues(request, call, harnesses.read(call))

    def _read_again(self, connection: Connection, exchange: str) -> Clues:
        """For a reply whose request was audited before a restart."""
        stored = exchanges.load(connection, exchange)
        assert stored is not None
        return self.read(connection, stored[0])

    def _detect_in_request(
        self, connection: Connection, clues: Clues, record: TurnRecord, previous: TurnRecord | None
    ) -> bool:
        """Returns whether the agent's memory has changed."""
        turn = Turn(clues.call, clues.reading, record, live=clues.request.source is None)
        reporter = Reporter(connection, self._webhooks, turn)
        before = Memories(previous.memory if previous else "", _agent_memory(connection, record, previous))
        after = self._context(connection, reporter, turn, previous).run(self._detectors, before)
        record.memory, record.agent_memory = after.thread, after.agent
        record.notable = record.role == "main" and (reporter.reported or records.stands_out(record, previous))
        return after.agent != before.agent

    def _detect_in_reply(self, connection: Connection, clues: Clues, record: TurnRecord, reply: Reply) -> bool:
        """The thread's memory lives on its last turn, which may by now be a later one."""
        turn = Turn(clues.call, clues.reading, record, reply)
        head = turns.head(connection, record.thread) or record
        reporter = Reporter(connection, self._webhooks, turn)
        before = Memories(head.memory, record.agent_memory)
        parent = turns.get(connection, record.parent) if record.parent else None
        if lapse := notices.lapse(connection, record, parent):
            reporter.open(lapse)
        after = self._context(connection, reporter, turn, parent).run(self._detectors, before)
        if after.thread != before.thread:
            turns.update(connection, head.id, memory=after.thread)
        agent_changed = bool(before.agent) and after.agent != before.agent
        if agent_changed:
            turns.update(connection, record.id, agent_memory=after.agent)
        if self.judged and is_personas_answer(turn) and not record.calls:
            verdicts.enqueue(connection, record.id)
        record.notable |= reporter.reported and record.role == "main"
        self._index(connection, record, [reply.text])
        return agent_changed

    def _context(
        self, connection: Connection, reporter: Reporter, turn: Turn, previous: TurnRecord | None
    ) -> ThreadContext:
        turn.reading.traits = harnesses.profile_of(turn.record.harness).traits
        if turn.reply is None and turn.record.thread == turn.record.id:
            turn.folder = folder_of(turn.call)
        return ThreadContext(connection, self._settings, self.declared, reporter, turn, previous)

    def _index(self, connection: Connection, record: TurnRecord, texts: list[str]) -> None:
        if self._words and record.role == "main" and record.session:
            self._words.add(connection, record.session, texts, is_first=record.number == 1)


def _revise_roles(earlier: Earlier, roles: dict[str, Role]) -> None:
    if revised := [turn for turn in map(earlier.get, roles) if turn]:
        raise order.RedoError(revised, roles=roles)


def _find_agent(
    clues: Clues, earlier: Earlier, placement: Placement, record: TurnRecord, previous: TurnRecord | None
) -> list[str]:
    """Give the turn its agent. Returns the keys to publish for that."""
    source = previous or placement.parent
    record.agent_id = source.agent_id if source else None
    record.named = clues.request.agent or (source.named if source else "")
    if record.role != "main" or (previous and previous.agent_id and previous.named == record.named):
        return []
    recognised = recognise(clues, earlier, placement, record.named)
    agent, publishes = as_assigned(earlier.connection, recognised, record.session or "")
    claims.claim(earlier.connection, agent.id)
    record.agent_id = agent.id
    agents.enrol(earlier.connection, agent, record)
    return publishes


def _agent_memory(connection: Connection, record: TurnRecord, previous: TurnRecord | None) -> str:
    if record.agent_id:
        return agents.memory(connection, record.agent_id, record.time)
    return previous.agent_memory if previous else ""


def _take_in_early_side_calls(connection: Connection, record: TurnRecord) -> None:
    """A title or a warm-up may come before a session's first main turn."""
    if record.role != "main" or record.number != 1 or not record.session_key:
        return
    just_before = links.Scope(record.time - QUOTED_WITHIN, record.time, record.named)
    for early in links.newest(connection, keys.wanted(keys.session_id(record.session_key)), just_before):
        if early.session is None:
            place = {"session": record.session, "agent_id": record.agent_id, "parent": record.id}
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
