"""Decides which agent a new main thread belongs to. An agent's id follows from what it is known by."""

from typing import NamedTuple

from ...core.bodies.digest import short_id
from ...core.harnesses.sections import said
from ...core.records.agent import AgentRecord, KnownBy, agent_id_of
from ...core.texts.persona import persona_name
from ...core.texts.text import clip
from ...core.texts.volatile import timeless
from ...store.decided import assignments
from ..threads.clues import Clues
from ..threads.earlier import Earlier
from ..threads.placement import Placement

_ESTABLISHED = 3
"""So many sessions an agent must have had before a call with next to no prompt is guessed to be its own."""
_SHORT = 300
"""In characters. Unrelated programs may send the same prompt of this size, such as a framework's default."""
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
    if known := _known_by_its_place(clues, earlier, placement, name):
        return Recognised(known, [])
    if name:
        return _named(clues, earlier, placement, name)
    if reading.general:
        return _by_likeness(clues, earlier)
    if reading.home:
        own = _agent(clues, "harness", reading.agent, clues.evident_agent)
        return Recognised(
            own, [_installed_key(clues), _workspace_key(clues), *([_nested_key(clues)] if reading.inside else [])]
        )
    title = reading.traits.title or reading.harness
    if not clues.folder:
        return Recognised(_agent(clues, "guess", title, clues.evident_agent), [])
    last_part = clues.folder.replace("\\", "/").rstrip("/").rpartition("/")[2]
    return Recognised(_agent(clues, "folder", f"{title} in {last_part or clues.folder}", clues.evident_agent), [])


def _known_by_its_place(clues: Clues, earlier: Earlier, placement: Placement, name: str) -> AgentRecord | None:
    """An agent that has lost all that it is otherwise known by."""
    reading, last = clues.reading, None
    if placement.agent:
        return assignments.own_record(earlier.connection, placement.agent)
    if name:
        return None
    if reading.expected:
        last = earlier.last(_nested_key(clues))
    elif reading.home and (_has_only_templates(clues) or _is_in_anothers_workspace(clues, earlier)):
        last = earlier.last(_installed_key(clues))
    return assignments.own_record(earlier.connection, last.own_agent or "") if last else None


def _has_only_templates(clues: Clues) -> bool:
    personas = [part for part in clues.reading.anchors if part.about not in ("notes", "skills")]
    return bool(personas) and all(part.is_template and not persona_name(part.text) for part in personas)


def _is_in_anothers_workspace(clues: Clues, earlier: Earlier) -> bool:
    first = earlier.last(_workspace_key(clues))
    if first is None or first.agent == clues.reading.agent:
        return False
    # Agents that have always shared a workspace are each at home there.
    last = earlier.last(_installed_key(clues))
    return last is not None and last.own_agent != clues.evident_agent


def _workspace_key(clues: Clues) -> str:
    return f"workspace:{clues.request.client}:{clues.reading.host}:{clues.folder}"


def _installed_key(clues: Clues) -> str:
    """Of a harness's agent on one host, whatever its workspace."""
    return f"installed:{clues.request.client}:{clues.reading.home.removesuffix(clues.folder)}"


def _nested_key(clues: Clues) -> str:
    """Of a harness that runs inside another, which is all that shows once its prompt is gone."""
    return f"nested:{clues.request.node}:{clues.request.client}:{clues.folder}"


def _agent(clues: Clues, known_by: KnownBy, name: str, agent_id: str) -> AgentRecord:
    return AgentRecord(
        id=agent_id,
        name=clip(name, 200),
        known_by=known_by,
        harness=clues.reading.harness,
        harness_name=clip(clues.reading.agent, 200),
        host=clip(_host(clues), 200),
        folder=clip(clues.folder, 400),
    )


def _host(clues: Clues) -> str:
    if clues.reading.host:
        return clues.reading.host
    if clues.request.client not in ("", "loopback"):
        return clues.request.client
    return clues.request.node or ""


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
    if clues.persona:
        identity = short_id(clues.program, clues.voice)
    else:
        identity = short_id(clues.origin if len(clues.prompt) <= _SHORT else clues.program, clues.voice, tools)
    voice_key, client_key = f"voice:{identity}", f"client:{clues.origin}:{tools}"
    text_keys = _text_keys(clues)
    agent_id = None
    if known := earlier.last(voice_key):
        agent_id = known.own_agent
        earlier.sought.remove(voice_key)
    elif not clues.persona:
        agent_id = _with_same_text(earlier, text_keys) or _of_same_client(clues, earlier, client_key)
    agent = assignments.own_record(earlier.connection, agent_id) if agent_id else None
    agent = agent or _agent(clues, "guess", clues.persona or _unnamed(clues), agent_id_of("guess", identity))
    return Recognised(agent, [voice_key, client_key, *text_keys])


def _unnamed(clues: Clues) -> str:
    anchors = clues.reading.anchors
    return clip(anchors[0].text, 48) if anchors else f"{clues.call.model or 'a program'} with no prompt"


def _text_keys(clues: Clues) -> list[str]:
    """Of the longest sentences, of which an edit seldom touches all."""
    long = {unit for unit in said(clues.prompt) if len(unit) >= _TELLING}
    sampled = sorted(long, key=lambda unit: (-len(unit), unit))[:_SAMPLED_SENTENCES]
    return [f"text:{clues.program}:{short_id(timeless(unit))}" for unit in sampled]


def _with_same_text(earlier: Earlier, text_keys: list[str]) -> str | None:
    """The agent that last had more than half of these sentences."""
    holders = [turn.own_agent for key in text_keys if (turn := earlier.last(key))]
    return next((agent for agent in holders if 2 * holders.count(agent) > len(text_keys)), None)


def _of_same_client(clues: Clues, earlier: Earlier, client_key: str) -> str | None:
    """The one agent that this client has sent, if a deploy may have dropped its prompt."""
    sessions = earlier.find(client_key)
    if len(sessions) < _ESTABLISHED or len({turn.own_agent for turn in sessions}) > 1:
        return None
    last = sessions[0]
    # Its own tools are evidence too, so with them any short prompt may be a fallback.
    is_fallback = bool(clues.call.tools) and len(clues.prompt) <= min(_SHORT, last.chars / 2)
    if clues.is_bare or is_fallback or clues.is_piece_of(earlier.prompt_of(last)):
        return last.own_agent
    return None
