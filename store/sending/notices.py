"""Notices of revisions. They wait in the outbox beside the alerts, under the id of their turn."""

import time
from collections.abc import Sequence
from typing import Any

from sqlalchemy import Connection, false, select

from ...core.bodies.digest import short_id
from ...core.records.agent import NOTICE, Notice
from ...core.records.turn import TurnRecord
from ...core.settings import Webhook
from .. import tables
from ..derived import agents
from ..engine.database import insert_new
from ..reading import revisions, views
from ..tables import outbox, turns
from .outbox import matches, webhook_key

_revision = tables.revisions.c
_DAY = 86400
_MOST_GUESSED = 5


def announce(
    connection: Connection, turn: TurnRecord, revision: str, notice: Notice, webhooks: Sequence[Webhook], wait: float
) -> None:
    webhooks = [webhook for webhook in webhooks if _wants(webhook, turn)]
    if not webhooks or _is_overtaken(connection, turn):
        return
    view = revisions.get_revision(connection, turn.agent_id or "", revision)
    if view is None:
        return
    data: dict[str, Any] = {**view, "notice": notice, "agent_id": turn.agent_id, "harness": turn.harness}
    data["persona"] = views.masked(turn.persona)
    if notice == "new_agent":
        if _is_one_of_a_crowd(connection, turn):
            return
        # These sentences would be the whole prompt.
        data |= {"added": [], "sources": [source | {"added": []} for source in data["sources"]]}
    elif not data["removed"]:
        return  # The text has only moved to another source.
    now = time.time()
    payload = {"type": NOTICE, "timestamp": views.iso(now), "data": data}
    row = {"finding": turn.id, "event": NOTICE, "payload": payload, "created": now, "due": now + wait, "attempts": 0}
    for webhook in webhooks:
        key = webhook_key(webhook)
        # In chat, those of one cause share a message.
        cause = "daily" if webhook.notices == "daily" else notice
        own = {"id": f"msg_{short_id(turn.id, notice, key)}", "webhook": key, "status": "pending", "cause": cause}
        insert_new(connection, outbox, [row | own])


def _wants(webhook: Webhook, turn: TurnRecord) -> bool:
    if webhook.notices == "off":
        return False
    return matches(webhook.harness, turn.harness) and matches(webhook.persona, turn.persona or "")


def _is_one_of_a_crowd(connection: Connection, turn: TurnRecord) -> bool:
    """A program that gives each of its users a persona would make a notice of every one."""
    agent = agents.get(connection, turn.agent_id or "")
    if agent is None or agent.known_by != "guess":
        return False
    told = select(outbox.c.finding).distinct().where(outbox.c.event == NOTICE, outbox.c.created > time.time() - _DAY)
    of_origin = told.join(turns, turns.c.id == outbox.c.finding).where(turns.c.origin == turn.origin)
    return len(connection.scalars(of_origin.limit(_MOST_GUESSED)).all()) >= _MOST_GUESSED


def _is_overtaken(connection: Connection, turn: TurnRecord) -> bool:
    """A call that comes late shows a change that a later call has shown already."""
    later = select(_revision.id).where(_revision.agent == turn.agent_id, _revision.first_seen > turn.time)
    return connection.scalar(later.limit(1)) is not None


def withdraw_unfounded(connection: Connection) -> None:
    """Drop those that still wait although their turn, judged again, shows no revision."""
    revised = select(turns.c.id).where(turns.c.id == outbox.c.finding, turns.c.revision.is_not(None))
    waits = outbox.c.status == "pending", outbox.c.event == NOTICE, outbox.c.taken == false()
    connection.execute(outbox.delete().where(*waits, ~revised.exists()))


def turns_quoted(connection: Connection, notice: dict[str, Any]) -> list[str]:
    """Its own turn, and those that had the text which it shows as removed."""
    time = connection.scalar(select(turns.c.time).where(turns.c.id == notice["exchange"])) or 0
    earlier = select(_revision.turn).where(_revision.agent == notice["agent_id"], _revision.first_seen < time)
    last_revised = connection.scalar(earlier.order_by(_revision.first_seen.desc()).limit(1))
    previous = agents.last_turn(connection, notice["agent_id"], time - 1e-6)
    return list(dict.fromkeys(filter(None, [notice["exchange"], last_revised, previous.id if previous else None])))
