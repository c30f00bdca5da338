"""An agent's pins, and how each stands."""

from typing import Literal, TypedDict

from sqlalchemy import Connection

from ...core.private.redact import mask_keys
from ...core.records.agent import Pin, pin_slot
from ...core.records.turn import TurnRecord
from ...core.texts.text import squeeze
from ..derived import agents, prompts
from . import views
from .filters import FindingFilter
from .views import FindingView

type PinState = Literal["held", "missing", "waived", "not sent yet"]

_TURNS_BACK = 20


class PinView(TypedDict):
    text: str
    state: PinState
    """`waived` once its removal was accepted. It is required again when it is back."""


def list_pins(connection: Connection, agent: str) -> list[PinView]:
    pins = agents.pins_of(connection, agent)
    if not pins:
        return []
    last = last_full_turn(connection, agent)
    if last is None:
        return [PinView(text=mask_keys(pin.text), state="not sent yet") for pin in pins]
    sent = squeeze("\n".join(text for _, text in prompts.load(connection, last.prompt)))
    missing = _slots_among(connection, FindingFilter(agent=agent, open=True))
    accepted = _slots_among(connection, FindingFilter(agent=agent, accepted=True))
    return [PinView(text=mask_keys(pin.text), state=_state(pin, sent, missing, accepted)) for pin in pins]


def _state(pin: Pin, sent: str, missing: set[str], accepted: set[str]) -> PinState:
    if pin_slot(pin.text) in missing:
        return "missing"
    if squeeze(pin.text) in sent:
        return "held"
    return "waived" if pin_slot(pin.text) in accepted else "not sent yet"


def last_full_turn(connection: Connection, agent: str) -> TurnRecord | None:
    """A recent main turn that left nothing out by design, or else the last."""
    last = turn = agents.last_turn(connection, agent)
    for _ in range(_TURNS_BACK):
        if turn is None:
            break
        if "omitted" not in turn.lanes.values():
            return turn
        turn = agents.last_turn(connection, agent, turn.time - 1e-6)
    return last


def _slots_among(connection: Connection, chosen: FindingFilter) -> set[str]:
    return {slot for finding in views.list_findings(connection, chosen).items for slot in slots(finding)}


def slots(finding: FindingView) -> list[str]:
    return [anchor.get("slot", anchor["name"]) for anchor in finding["evidence"].get("anchors", ())]
