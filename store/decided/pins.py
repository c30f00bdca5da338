"""Sentences that the operator requires of an agent."""

import time
from difflib import get_close_matches

from sqlalchemy import ColumnElement, Connection, select, true

from ...core.bodies.digest import short_id
from ...core.errors import UserError
from ...core.harnesses.sections import said
from ...core.network import naming
from ...core.private.redact import mask_keys
from ...core.records.agent import PINNED, agent_id_of, pin_slot
from ...core.texts.fingerprints import fingerprint
from ...core.texts.text import clip, sentences, squeeze
from ...core.texts.volatile import timeless
from .. import tables
from ..derived import agents, findings, prompts
from ..engine.database import insert_new
from ..errors import NotFoundError
from ..reading import agent_views, lookup, pin_views, revisions, views
from ..reading.filters import FindingFilter
from ..sending import outbox
from . import decisions

PIN_LENGTH = 2000

_ALIKE = 0.75
"""How like a known sentence or name another must be to pass for a typo."""


def agent_with_pins(connection: Connection, given: str) -> str:
    """An agent's id, also if it has pins and has made no call yet."""
    awaited = agent_id_of("name", given)
    try:
        return lookup.agent_id(connection, given)
    except NotFoundError:
        if agents.pins_of(connection, awaited):
            return awaited
        raise


def agent_to_pin(connection: Connection, given: str, *, is_new: bool = False) -> str:
    """A name that has made no call yet gives the id that `--agent` will give it."""
    try:
        return agent_with_pins(connection, given)
    except NotFoundError:
        known = agent_views.names(connection)
        if any(agent.startswith(given) or name == given for agent, name in known.items()):
            raise  # More than one has that id or name.
        alike = get_close_matches(given, list(known.values()), n=1, cutoff=_ALIKE)
        if alike and not is_new:
            raise NotFoundError(
                f"there is no agent {given!r}. Did you mean {alike[0]!r}? If it is yet to make a call, add --new."
            ) from None
        return agent_id_of("name", naming.checked(given))


def has_sent(connection: Connection, agent: str, text: str) -> bool:
    """Whether the agent's prompt holds some text, or its history does."""
    return any(squeeze(text) in squeeze(known) for known in _known_texts(connection, agent))


def nearest(connection: Connection, agent: str, text: str) -> str | None:
    """The sentence of the agent's that some text may be a mistyping of."""
    known = {sentence.casefold(): sentence for sent in _known_texts(connection, agent) for sentence in sentences(sent)}
    for typed in sentences(text[:PIN_LENGTH]):
        if any(typed in sentence for sentence in known.values()):
            continue
        if alike := get_close_matches(typed.casefold(), known, n=1, cutoff=_ALIKE):
            return mask_keys(known[alike[0]])
    return None


def _known_texts(connection: Connection, agent: str) -> list[str]:
    last = pin_views.last_full_turn(connection, agent)
    texts = [text for _, text in prompts.load(connection, last.prompt)] if last else []
    history = revisions.list_revisions(connection, agent).items
    return texts + ["\n".join(one["removed"]) for one in history if one["kind"] == "anchors"]


def pin(connection: Connection, agent: str, text: str) -> None:
    check_length(text)
    _insert(connection, agent, [text])


def check_length(text: str) -> None:
    if not text.strip() or len(text) > PIN_LENGTH:
        raise UserError(f"a pin must be 1 to {PIN_LENGTH:,} characters. For a longer text, declare an [[anchor]].")


def pin_all(connection: Connection, agent: str) -> int:
    """Pin each sentence of the operator's on the agent's last turn, less what is filled in. Returns their number."""
    last = pin_views.last_full_turn(connection, agent)
    parts = prompts.load(connection, last.prompt) if last else []
    steady = revisions.steady_marks(connection, agent)
    own = dict.fromkeys(sentence for part, text in parts if part.owner == "operator" for sentence in said(text))
    lasting = [sentence for sentence in own if fingerprint(sentence) in steady and timeless(sentence) == sentence]
    if not lasting:
        raise UserError("this agent's last turn had no text of yours to pin. Run it with its prompt first.")
    _insert(connection, agent, lasting)
    return len(lasting)


def _insert(connection: Connection, agent: str, texts: list[str]) -> None:
    last = agents.last_turn(connection, agent)
    after = last.time if last else 0
    rows = [{"agent": agent, "key": short_id(squeeze(t)), "text": " ".join(t.split()), "after": after} for t in texts]
    insert_new(connection, tables.pins, rows)


def unpin(connection: Connection, agent: str, text: str) -> None:
    pins = [pin.text for pin in agents.pins_of(connection, agent)]
    # Pins are shown masked, and people copy them from there. A finding's advice names one by its slot.
    pinned = next(
        (pin for pin in pins if squeeze(text) in (squeeze(pin), squeeze(mask_keys(pin)), pin_slot(pin))), None
    )
    if pinned is None:
        raise NotFoundError(f"{clip(text, 60)!r} is not pinned. 'anchorwatch history {agent}' lists the pins.")
    _remove(connection, agent, tables.pins.c.text == pinned)
    _end_findings(connection, agent)


def unpin_all(connection: Connection, agent: str) -> int:
    removed = _remove(connection, agent, true())
    _end_findings(connection, agent)
    return removed


def _remove(connection: Connection, agent: str, chosen: ColumnElement[bool]) -> int:
    """A pin still held for the turns of its time, whenever those are judged again."""
    own = tables.pins.c.agent == agent, chosen
    if last := agents.last_turn(connection, agent):
        removed = connection.execute(select(tables.pins).where(*own, tables.pins.c.after < last.time)).mappings()
        insert_new(connection, tables.former_pins, [{**pin, "until": last.time} for pin in removed])
    return connection.execute(tables.pins.delete().where(*own)).rowcount


def _end_findings(connection: Connection, agent: str) -> None:
    """An open finding that is only about pins ends with the last of them."""
    if agents.get(connection, agent) is None:
        return  # It has made no call yet.
    pinned = {pin_slot(pin.text) for pin in agents.pins_of(connection, agent)}
    for finding in views.list_findings(connection, FindingFilter(agent=agent, open=True)).items:
        slots = pin_views.slots(finding)
        if slots and all(slot.startswith(PINNED) and slot not in pinned for slot in slots):
            findings.update_open(connection, finding["id"], resolved=time.time())
            outbox.announce_resolved(connection, finding["id"])
    decisions.refresh_states(connection, agent)
