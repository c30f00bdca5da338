"""Decides which agent a new main thread belongs to. An agent's id follows from what it is known by."""

from typing import NamedTuple

from ..core.agent import AgentRecord, KnownBy, agent_id_of
from ..core.digest import short_id
from ..core.harnesses.sections import said
from ..core.text import clip
from ..core.volatile import timeless
from ..store import agents, assignments
from ..store.database import Connection
from .threads.clues import Clues
from .threads.earlier import Earlier
from .threads.placement import Placement

_ESTABLISHED = 3
"""So many sessions an agent must have had before a call with next to no prompt is guessed to be its own."""
_BARE = 300
"""The most characters that a framework's default prompt is taken to have."""
_SAMPLED_SENTENCES = 4
_TELLING = 40
"""In characters. Different programs share shorter sentences by chance."""


class Recognised(NamedTuple):
    agent: AgentRecord
    publishes: list[str]
    """Keys by which the agent's later threads find this one."""


def recognise(clues: Clues, earlier: Earlier, placement: Placement, name: str) -> Recognised:
    """`name` is the operator's, if there is one."""
    reading = clues.reading
    if name:
        return _named(clues, earlier, placement, name)
    if reading.general:
        return _by_likeness(clues, earlier)
    if reading.home:
        return Recognised(_agent(clues, "harness", reading.agent, clues.evident_agent), [])
    title = reading.traits.title or reading.harness
    if not clues.folder:
        return Recognised(_agent(clues, "guess", title, clues.evident_agent), [])
    last_part = clues.folder.replace("\\", "/").rstrip("/").rpartition("/")[2]
    return Recognised(_agent(clues, "folder", f"{title} in {last_part or clues.folder}", clues.evident_agent), [])


def as_assigned(connection: Connection, recognised: Recognised, session: str) -> Recognised:
    """What people have merged or moved goes before what the wire shows."""
    own = recognised.agent.id
    merged = assignments.merged_into(connection, own) or own
    moved = assignments.moved_to(connection, own, session) or assignments.moved_to(connection, merged, session)
    if not moved and merged == own:
        return recognised
    agent = agents.get(connection, moved or merged) or recognised.agent
    # Sessions that are like a moved one must not follow it.
    return Recognised(agent, [] if moved else recognised.publishes)


def _agent(clues: Clues, known_by: KnownBy, name: str, agent_id: str) -> AgentRecord:
    return AgentRecord(
        id=agent_id,
        name=clip(name, 200),
        known_by=known_by,
        harness=clues.reading.harness,
        harness_name=clip(clues.reading.agent, 200),
    )


def _named(clues: Clues, earlier: Earlier, placement: Placement, name: str) -> Recognised:
    """One command may run several agents. The first has the name, and the others are named after it."""
    own, publishes = "", []
    if "handoff" in placement.marks:
        own = clues.persona or clues.voice
    elif harness_name := clues.reading.agent:
        claim = f"claims:{name}"
        first = earlier.last(claim)
        if first and first.agent != harness_name:
            own = harness_name
        else:
            publishes.append(claim)
    whole_name = f"{name}/{own}" if own else name
    return Recognised(_agent(clues, "name", whole_name, agent_id_of("name", whole_name)), publishes)


def _by_likeness(clues: Clues, earlier: Earlier) -> Recognised:
    """With no profile: the same program and persona; or much of the same text; or the same origin and tools."""
    tools = short_id(*sorted(clues.call.tools))
    is_bare = not clues.persona and clues.prompt_size <= _BARE
    if clues.persona:
        identity = short_id(clues.program, clues.voice)
    else:
        identity = short_id(clues.origin if is_bare else clues.program, clues.voice, tools)
    voice_key, client_key = f"voice:{identity}", f"client:{clues.origin}:{tools}"
    text_keys = _text_keys(clues)
    known = earlier.last(voice_key)
    agent_id = known.agent_id if known else None
    if known:
        earlier.sought.remove(voice_key)
    elif not clues.persona:
        agent_id = (
            _with_same_text(earlier, text_keys) or (is_bare and _of_same_client(clues, earlier, client_key)) or None
        )
    agent = agents.get(earlier.connection, agent_id) if agent_id else None
    agent = agent or _agent(clues, "guess", clues.persona or _unnamed(clues), agent_id_of("guess", identity))
    return Recognised(agent, [voice_key, client_key, *text_keys])


def _unnamed(clues: Clues) -> str:
    anchors = clues.reading.anchors
    return clip(anchors[0].text, 48) if anchors else f"{clues.call.model or 'a program'} with no prompt"


def _text_keys(clues: Clues) -> list[str]:
    """Of the longest sentences, of which an edit seldom touches all."""
    long = {unit for part in clues.reading.anchors for unit in said(part.text) if len(unit) >= _TELLING}
    sampled = sorted(long, key=lambda unit: (-len(unit), unit))[:_SAMPLED_SENTENCES]
    return [f"text:{clues.program}:{short_id(timeless(unit))}" for unit in sampled]


def _with_same_text(earlier: Earlier, text_keys: list[str]) -> str | None:
    """The agent that last had more than half of these sentences."""
    holders = [turn.agent_id for key in text_keys if (turn := earlier.last(key))]
    return next((agent for agent in holders if 2 * holders.count(agent) > len(text_keys)), None)


def _of_same_client(clues: Clues, earlier: Earlier, client_key: str) -> str | None:
    """An established agent whose prompt a deploy may have dropped. The anchor detector waits for more evidence."""
    last = earlier.last(client_key)
    if last is None or last.agent_id is None or 2 * clues.prompt_size > last.chars:
        return None
    sessions = agents.count_sessions(earlier.connection, last.agent_id, earlier.time, _ESTABLISHED)
    return last.agent_id if sessions == _ESTABLISHED else None
