"""Sentences that the operator requires of an agent."""

import time

from sqlalchemy import Connection

from ..core.agent import pin_slot
from ..core.digest import short_id
from ..core.errors import UserError
from ..core.redact import mask_keys
from ..core.text import clip, squeeze
from . import agents, decisions, findings, outbox, tables, views
from .database import insert_new
from .errors import NotFoundError
from .filters import FindingFilter
from .views import FindingView

PIN_LENGTH = 2000


def pin(connection: Connection, agent: str, text: str) -> None:
    if not text.strip() or len(text) > PIN_LENGTH:
        raise UserError(f"a pin must be 1 to {PIN_LENGTH:,} characters. For a longer text, declare an [[anchor]].")
    last = agents.last_turn(connection, agent)
    row = {"agent": agent, "key": short_id(squeeze(text)), "text": " ".join(text.split())}
    insert_new(connection, tables.pins, [row | {"after": last.time if last else 0}])


def unpin(connection: Connection, agent: str, text: str) -> None:
    """An open finding that is only about this sentence ends with its pin."""
    pins = [pin.text for pin in agents.pins_of(connection, agent)]
    # Pins are shown masked, and people copy them from there. A finding's advice names one by its slot.
    pinned = next(
        (pin for pin in pins if squeeze(text) in (squeeze(pin), squeeze(mask_keys(pin)), pin_slot(pin))), None
    )
    if pinned is None:
        raise NotFoundError(f"{clip(text, 60)!r} is not pinned. 'anchorwatch history {agent}' lists the pins.")
    connection.execute(tables.pins.delete().where(tables.pins.c.agent == agent, tables.pins.c.text == pinned))
    for finding in views.list_findings(connection, FindingFilter(agent=agent, open=True)).items:
        if _slots(finding) == [pin_slot(pinned)]:
            findings.update_open(connection, finding["id"], resolved=time.time())
            outbox.announce_resolved(connection, finding["id"])
    decisions.refresh_states(connection, agent)


def _slots(finding: FindingView) -> list[str]:
    return [anchor.get("slot", anchor["name"]) for anchor in finding["evidence"].get("anchors", ())]
