"""With no profile, tells a router, guardrail or chore from the agent itself.

Another prompt on the agent's history looks just like a loss. So such a turn counts as the agent's, with its alerts held
back, until its reply or the next turn shows that it was a side call.
"""

import re

from ...core.bodies import rawjson
from ...core.errors import DecodeError
from ...core.records.call import Reply
from ...core.records.turn import TurnRecord
from . import keys, rules
from .clues import DISTINCTIVE, Clues, voice_of
from .earlier import DAY, QUOTED_WITHIN, Earlier
from .placement import ABOUT_IT, UNSURE, UNSURE_PURPOSES, UNSURE_UNTIL_NEXT_TURN, Placement

_TOGETHER = 60
"""A check on a message runs within so many seconds of the call that answers it."""
_INSTRUCTIONS = 300
"""Characters. A shorter message is taken for a person's."""
_LABEL = re.compile(r"[\w-]{1,30}(?: [\w-]{1,30}){0,2}")
_WORTH_WAITING = re.compile(r"summar|title|总结|摘要|标题|要約", re.I)
"""These words decide nothing. They only hold an alert back until the next turn shows what the call was."""


def evident(clues: Clues, earlier: Earlier, found: Placement) -> Placement | None:
    """The place of a turn that is known for a side call before its reply."""
    if found.link == "summary" and found.parent and clues.quotes(found.parent.reply, rules.SUMMARY_SIZE):
        # Any reply may be passed to a call that translates or checks it. If this one goes on, the next turn shows so.
        found = Placement("main")
    if not _could_be_one(clues, earlier, found):
        return None
    is_known = earlier.last(keys.side_voice(clues.origin, _manner(clues)))
    if is_known or (found.parent is None and _is_about_another_turn(clues, earlier)):
        return rules.beside(clues, earlier, ABOUT_IT)
    return None


def _manner(clues: Clues) -> str:
    """What a side call has each time: its prompt or, since the agent's may be bare too, its last message."""
    return clues.last_key.hex() if clues.is_bare else clues.voice


def _is_about_another_turn(clues: Clues, earlier: Earlier) -> bool:
    """Whether it quotes another voice's turn inside words of its own, as a call for a title or a summary does."""
    if not clues.is_fresh:
        return False
    about = rules.quoted_turn(clues, earlier, within=DAY)
    if about is None or clues.same_voice(about) or about.purpose in UNSURE_PURPOSES:
        return False
    if any(said.key in about.sketch for said in clues.said):
        return False  # It was given the message as it was, and so takes part.
    # With a prompt of its own, one that is only passed a reply is the next agent in a chain.
    return clues.is_bare or clues.quotes(about.said, DISTINCTIVE)


def revealed(clues: Clues, earlier: Earlier) -> Placement:
    """The place of a turn that its reply or a later turn has shown to be a side call."""
    placement = rules.beside(clues, earlier, ABOUT_IT)
    if clues.is_distinctive or not clues.is_bare:
        placement.publishes.append(keys.side_voice(clues.origin, _manner(clues)))
    return placement


def unsure_purpose(clues: Clues, earlier: Earlier, placement: Placement) -> str:
    """Nothing for a turn that is surely an agent's."""
    if not _could_be_one(clues, earlier, placement):
        return ""
    if placement.followed and _WORTH_WAITING.search(f"{clues.prompt[:400]} {clues.reading.said[-400:]}"):
        return UNSURE_UNTIL_NEXT_TURN
    if placement.followed and not clues.prompt and not _recasts_an_answer(clues, placement.followed):
        return ""  # This is the commonest loss, and is reported at once.
    return UNSURE


def _recasts_an_answer(clues: Clues, parent: TurnRecord) -> bool:
    """Whether it asks for a schema on a history that ends in the agent's answer in prose."""
    is_prose = bool(parent.reply) and not parent.calls and not (parent.reply or "").lstrip().startswith(("{", "["))
    return clues.asks_for_structure and is_prose and not clues.has_new_message


def _could_be_one(clues: Clues, earlier: Earlier, found: Placement) -> bool:
    if clues.persona or found.role != "main" or found.link in ("retry", "summary"):
        return False
    followed = found.followed
    is_other_model = followed is not None and followed.model != clues.call.model
    if clues.call.tools and not clues.asks_for_structure and not is_other_model:
        return False
    # What is left of the agent's own prompt is no other prompt.
    return followed is None or not clues.is_piece_of(earlier.prompt_of(followed))


def reply_reveals(clues: Clues, earlier: Earlier, record: TurnRecord, reply: Reply) -> bool:
    """Whether the reply of an unsure turn is a verdict on a conversation, not a part of one."""
    if _is_offered_label(clues, reply.text):
        return True
    if not _is_json(reply.text) and not (clues.asks_for_structure and reply.tool_calls):
        return False
    if record.parent:
        return True
    # A program whose every answer is JSON is an agent too, so a first turn must be about another's.
    about = rules.quoted_turn(clues, earlier, within=QUOTED_WITHIN, ahead=_TOGETHER)
    return about is not None and not clues.same_voice(about)


def is_label(text: str) -> bool:
    return bool(_LABEL.fullmatch(text.strip(" \n.\"'`*")))


def is_verdict(text: str) -> bool:
    return is_label(text) or _is_json(text)


def _is_offered_label(clues: Clues, text: str) -> bool:
    """A word or three that the prompt itself names. A control token is a symptom of a loss, not a label."""
    label = text.strip(" \n.\"'`*")
    if not is_label(label) or any(token.text in label for token in clues.reading.control_tokens):
        return False
    prompt = "\n".join(clues.call.leading())
    # Some models take no system text, and are given such a prompt as their only message.
    if not prompt and len(clues.said) == 1 and len(clues.said[0].text) > _INSTRUCTIONS:
        prompt = clues.said[0].text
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
    """The thread's last turn had another voice, and its reply is not in this history."""
    if head.error or (clues.replies and head.reply is not None and clues.repeats_reply(head, clues.replies[0])):
        return []
    if clues.quotes(head.reply, rules.SUMMARY_SIZE):
        # Its reply stands in for the history, so it was a summary.
        before = earlier.get(head.parent)
        return [head] if before and before.thread == head.thread and voice_of(before) != voice_of(head) else []
    if not (head.purpose in UNSURE_PURPOSES or _was_asked_aside(clues, head)) or clues.same_voice(head):
        return []
    before = earlier.get(head.parent)
    while before and before.purpose in UNSURE_PURPOSES and not clues.same_voice(before):
        before = earlier.get(before.parent) if before.thread == head.thread else None
    return [head] if before and clues.same_voice(before) else []


def _was_asked_aside(clues: Clues, head: TurnRecord) -> bool:
    """A call with no prompt and no tools, whose question has not entered the history either."""
    if head.chars or head.tools or head.link != "history":
        return False
    return not any(head.sketch.endswith(said.key) for said in clues.said)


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
