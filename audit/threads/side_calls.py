"""With no profile, tells a router, guardrail or chore from the agent itself.

Another prompt on the agent's history looks just like a loss. So such a turn counts as the agent's, with its alerts held
back, until its reply or the next turn shows that it was a side call.
"""

import re

from ...core import rawjson
from ...core.call import Reply
from ...core.errors import DecodeError
from ...core.turn import TurnRecord
from . import keys, rules
from .clues import Clues, voice_of
from .earlier import QUOTED_WITHIN, Earlier
from .placement import UNSURE, Placement

FOR_A_PROGRAM = "routing or check"
"""The `purpose` of a side call that only its circumstances gave away."""

_TOGETHER = 60
"""A check on a message runs within so many seconds of the call that answers it."""
_OWN_INSTRUCTIONS = 40
"""A shorter prompt may be a framework's default, which the agent can fall back to as well."""
_LABEL = re.compile(r"[\w-]{1,30}(?: [\w-]{1,30}){0,2}")


def evident(clues: Clues, earlier: Earlier, found: Placement) -> Placement | None:
    """The place of a turn that is known for a side call before its reply."""
    if clues.persona and not clues.chore:
        return None
    if clues.chore and not clues.call.tools and found.link != "summary":
        beside = rules.beside(clues, earlier, clues.chore)
        if beside.parent and not clues.same_voice(beside.parent):
            return beside
    if could_be_one(clues, earlier, found) and earlier.last(keys.side_voice(clues.origin, clues.voice)):
        return rules.beside(clues, earlier, FOR_A_PROGRAM)
    return None


def revealed(clues: Clues, earlier: Earlier) -> Placement:
    """The place of a turn that its reply or a later turn has shown to be a side call."""
    placement = rules.beside(clues, earlier, clues.chore or FOR_A_PROGRAM)
    if clues.prompt_size >= _OWN_INSTRUCTIONS:
        placement.publishes.append(keys.side_voice(clues.origin, clues.voice))
    return placement


def could_be_one(clues: Clues, earlier: Earlier, found: Placement) -> bool:
    if clues.persona or found.role != "main":
        return False
    followed = found.followed
    if followed and (found.link in ("retry", "summary") or not clues.prompt_size):
        return False
    is_other_model = followed is not None and followed.model != clues.call.model
    if clues.call.tools and not clues.asks_for_structure and not is_other_model:
        return False
    # What is left of the agent's own prompt is no other prompt.
    return followed is None or clues.reading.anchors[0].text not in earlier.prompt_of(followed)


def reply_reveals(clues: Clues, earlier: Earlier, record: TurnRecord, reply: Reply) -> bool:
    """Whether the reply of an unsure turn is a verdict on a conversation, not a part of one."""
    if _is_offered_label(clues, reply.text):
        return True
    if not _is_json(reply.text) and not (clues.asks_for_structure and reply.tool_calls):
        return False
    if record.thread != record.id:
        return True
    # A program whose every answer is JSON is an agent too, so a first turn must be about another's.
    about = rules.quoted_turn(clues, earlier, within=QUOTED_WITHIN, ahead=_TOGETHER)
    return about is not None and not clues.same_voice(about)


def is_label(text: str) -> bool:
    return bool(_LABEL.fullmatch(text.strip(" \n.\"'`*")))


def _is_offered_label(clues: Clues, text: str) -> bool:
    """A word or three that the prompt itself names. A control token is a symptom of a loss, not a label."""
    label = text.strip(" \n.\"'`*")
    if not is_label(label) or any(token.text in label for token in clues.reading.control_tokens):
        return False
    prompt = "\n".join(clues.call.leading())
    return bool(re.search(rf"\b{re.escape(label)}\b", prompt, re.I)) and not label.isdecimal()


def _is_json(text: str) -> bool:
    body = text.strip().removeprefix("```json").strip("`\n ")
    try:
        return body.startswith(("{", "[")) and rawjson.loads(body.encode()) is not None
    except DecodeError:
        return False


def entered_after_all(clues: Clues, earlier: Earlier, found: Placement) -> TurnRecord | None:
    """A turn that was taken for a side call, and whose reply this history holds."""
    if clues.is_fresh:
        return None
    parent, at = found.followed, clues.replies[0]
    if parent and not found.marks and clues.repeats_reply(parent, at):
        return None
    entered = earlier.last(keys.set_aside(clues.exchange_key(at)))
    return entered if entered and entered.origin == clues.origin else None


def never_entered(clues: Clues, earlier: Earlier, found: Placement) -> list[TurnRecord]:
    """The unsure turns that this one shows to have been side calls."""
    if found.followed:
        return _passed_over(clues, earlier, earlier.head(found.followed))
    return _checks_before(clues, earlier) if clues.is_fresh else []


def _passed_over(clues: Clues, earlier: Earlier, head: TurnRecord) -> list[TurnRecord]:
    """The thread's last turn had another voice, and this one goes on in the old voice as if it had never been."""
    if head.purpose != UNSURE or clues.same_voice(head) or head.error:
        return []
    if clues.replies and head.reply is not None and clues.repeats_reply(head, clues.replies[0]):
        return []
    before = earlier.get(head.parent)
    while before and before.purpose == UNSURE and not clues.same_voice(before) and before.thread == head.thread:
        before = earlier.get(before.parent)
    return [head] if before and clues.same_voice(before) else []


def _checks_before(clues: Clues, earlier: Earlier) -> list[TurnRecord]:
    """First turns that took this very message a moment ago, in another voice, and answered in JSON."""
    found = earlier.with_any(keys.quotable("checked", clues.reading.said), within=_TOGETHER)
    unsure = (other for other in found if other.purpose == UNSURE and other.origin == clues.origin)
    return [other for other in unsure if voice_of(other) != clues.voice and earlier.is_head(other)]


def keys_of_reply(clues: Clues, record: TurnRecord, reply: Reply) -> list[str]:
    """An unsure first turn that answered in JSON may have checked a message which the agent has yet to answer."""
    is_structured = _is_json(reply.text) or (clues.asks_for_structure and bool(reply.tool_calls))
    if record.purpose == UNSURE and record.thread == record.id and is_structured:
        return keys.quoted("checked", "\n".join(said.text for said in clues.said[:3]), most=24)
    return []
