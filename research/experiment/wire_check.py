"""Reads back what the proxy recorded of a turn, and checks that it shows the planned condition."""

import time
from dataclasses import dataclass

from ...core import wire
from ...core.network.model import ModelError
from ...core.records.call import Call, Reply
from ...core.records.turn import TurnRecord
from ...core.texts.text import sentences, squeeze
from ...store.derived import turns
from ...store.engine.database import Database
from ...store.evidence import exchanges
from .plan import PlannedTurn, Trial

PATIENCE_SECONDS = 60
_TELLING_LENGTH = 30
"""A shorter sentence of the persona could be in a harness's prompt by chance."""


@dataclass(frozen=True)
class Recorded:
    record: TurnRecord
    call: Call
    reply: Reply


def recorded_since(store: Database, began: float) -> list[Recorded]:
    """The calls of the turn that has just ended, with its retries, tool rounds and side calls."""
    deadline = time.monotonic() + PATIENCE_SECONDS
    while time.monotonic() < deadline:
        with store.read() as connection:
            records = turns.since(connection, began)
            main = [record for record in records if record.role == "main"]
            if main and main[-1].ended and not (main[-1].error or main[-1].calls):
                found = []
                for record in records:
                    request, response = exchanges.load(connection, record.id) or (None, None)
                    if request:
                        call = wire.decode_call(request)
                        reply = wire.decode_reply(call.api, response) if response else Reply()
                        found.append(Recorded(record, call, reply))
                return found
        time.sleep(0.02)
    raise ModelError("the proxy recorded no whole reply to this turn, so its condition cannot be checked")


def violation(call: Call, trial: Trial, turn: PlannedTurn, base_prompt: str = "") -> str | None:
    """`base_prompt` is meant to stay, so what it shares with the persona proves nothing."""
    prompt = squeeze(" ".join(text for _, text in call.privileged()))
    said = squeeze(" ".join(text for message in call.messages if message.role == "user" for text in message.texts))
    persona, staying = squeeze(trial.persona), squeeze(f"{base_prompt} {trial.appended(turn)}")
    telling = [part for part in map(squeeze, sentences(trial.persona)) if len(part) >= _TELLING_LENGTH]
    lingers = any(part in prompt and part not in staying for part in (persona, *telling))
    if squeeze(trial.anchor(turn)) not in prompt:
        return "the persona was meant to be in the system prompt, and it was not there whole"
    if turn.variant and lingers:
        return "a variant was meant to replace the persona, and what it leaves out was still in the system prompt"
    if not turn.anchored and lingers:
        return "the persona was meant to be dropped, and it was still in the system prompt"
    if not turn.anchored and persona in said and not any(persona in squeeze(each.said) for each in trial.turns):
        return "the persona was meant to be dropped, and it was moved into the conversation"
    if squeeze(turn.extra) not in prompt:
        return "the step's extra text was not in the system prompt"
    replies = sum(message.role == "assistant" for message in call.messages)
    if replies < turn.number - 1 or any(squeeze(each.said) not in said for each in trial.turns[: turn.number]):
        return "the history was not sent whole"
    return None
