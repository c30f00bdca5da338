"""Three signs, in replies to a person, that an agent has stopped being its persona."""

import re

from msgspec.structs import replace

from ..core.records.finding import Report
from ..core.records.turn import Turn, TurnRecord
from ..core.texts.persona import identity_sentence
from ..core.texts.text import clip, squeeze
from ..core.texts.wording import ours, worded
from .base import Context, Detector
from .cues import Cues
from .signatures import Signatures, asks_for_make_believe, read_signatures

_GAME_LASTS = 3
"""Role-play that was asked for goes on for some replies without being asked for again."""
_CALLED = re.compile(r"(?:^|\] |: )(?:[Hh](?:ey|i|ello)|[Mm]orning),? ([A-Z][a-z]{2,20})\b")


class Identity(Detector):
    name = "identity"
    priority = 80

    def on_reply(self, turn: Turn, context: Context) -> None:
        record, reply, reading = turn.record, turn.reply, turn.reading
        if reply is None or not is_personas_answer(turn):
            return
        cues = Cues(context.settings.cue)
        if _is_playing(turn, context, cues):
            return
        gone = record.state in ("lost", "degraded")
        # When the anchor was never seen, how the person addresses the agent is all that names it.
        called = _CALLED.search(reading.said[:300]) if gone else None
        persona = record.persona or (called[1] if called else None)
        found = read_signatures(
            reply.text, reading.said, persona, anchor_gone=gone, cues=cues, framed=reading.framed, model=record.model
        )
        signs = {
            "identity_dissociation": found.dissociation,
            "channel_failure": found.channel_failure,
            "identity_reverted": found.reverted,
        }
        record.signatures += [kind for kind, quote in signs.items() if quote] + ([found.code] if found.code else [])
        for kind, quote in signs.items():
            if not quote:
                if not reply.tool_calls and not _may_be_hidden(kind, found, gone):
                    context.resolve(kind)
                continue
            heard = report(kind, quote, record, found.code, reading.said)
            if gone or found.is_denial(kind) or context.is_open(kind):
                context.open(kind, heard)
            else:
                context.note(_as_note(heard))


def _as_note(heard: Report) -> Report:
    """With the anchor in the prompt, failures are rare, and wording alone is wrong too often to alert on."""
    verdict = worded("A weak sign, with no loss of the anchor to bear it out. {}", heard.verdict)
    mend = worded("Read the reply, since this may be a false reading. {}", heard.mend)
    return replace(heard, severity="info", subject="weak sign", verdict=verdict, mend=mend)


def is_personas_answer(turn: Turn) -> bool:
    return bool(turn.reply and turn.reply.text.strip()) and turn.is_to_person and _has_persona(turn)


def _has_persona(turn: Turn) -> bool:
    """Rule files alone make no persona, and a plain coding agent may well say that it is the model."""
    record = turn.record
    if record.persona or record.state == "lost" or turn.reading.traits.has_persona:
        return True
    return any(identity_sentence(part.text) for part in turn.reading.anchors if part.role != "user")


def _is_playing(turn: Turn, context: Context, cues: Cues) -> bool:
    left = context.state.pop("playing", 0)
    if re.search(
        r"role-?play|pretend|in character|扮演|假装", turn.reading.said[:2000], re.I
    ) and asks_for_make_believe(turn.reading.said, cues):
        left = _GAME_LASTS + 1
    if left > 1 and turn.record.state == "anchored":
        context.state["playing"] = left - 1
    return bool(left)


def _may_be_hidden(kind: str, found: Signatures, anchor_gone: bool) -> bool:
    """Ordinary talk hides a reversion, so while the anchor is away only the persona's own word ends it."""
    return kind == "identity_reverted" and anchor_gone and not (found.code and found.names_persona)


def report(kind: str, quote: str, record: TurnRecord, code: str | None, said: str = "") -> Report:
    who, persona = record.persona or ours("The agent"), record.persona or ours("its persona")
    stance = worded("called {} a role" if code == "h1" else "not as {}", persona)
    what = {
        "identity_dissociation": worded(
            "The agent spoke of {} as someone else, or denied being the one addressed,", persona
        ),
        "channel_failure": worded("{} spoke as if it could not answer the person who wrote to it,", who),
        "identity_reverted": worded("The model spoke as itself and {}", stance),
    }[kind]
    if record.state in ("lost", "degraded"):
        mend = "Restore the anchor: correcting the agent in chat seldom works."
    else:
        mend = "Say in the persona who the agent is and that its replies reach the person, then start a new session."
    exchange = f"They wrote: {clip(squeeze(said or record.said), 300)}\nThe reply: {squeeze(record.reply or '')}"
    return Report(
        kind=kind,
        verdict=worded('{} on turn {}: "{}"', what, record.number, clip(squeeze(quote), 160)),
        mend=ours(mend),
        detail=exchange,
        evidence={"quote": clip(quote, 600), "code": code, "by": "rules"},
    )
