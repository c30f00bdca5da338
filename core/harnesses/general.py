"""The general rule, for traffic that no profile knows: all privileged text is the operator's, section by section."""

import re
from functools import lru_cache

from msgspec.structs import replace

from ..records.call import Call
from ..records.turn import Part, Reading
from ..texts.persona import identity_sentence
from ..texts.text import as_written, squeeze
from ..texts.volatile import steady
from .base import Profile
from .sections import TITLE, Section, said, sections

NAME = "generic"

_OPENING, _IDENTITY, _BODY = "general:opening", "general:identity", "general:body"
_MEND = "Send the same instructions on every call of the conversation."
_SESSION_HEADERS = ("x-session-id", "session-id", "session_id", "x-conversation-id", "x-session-affinity")
_SESSION_IN_USER_ID = re.compile(
    r'_session_([\w-]+)|"session_id": ?"([\w-]+)"|^((?:session|conv|thread|chat)\w*[-_:].+)'
)


class General(Profile):
    name = NAME
    priority = 1000

    def read(self, call: Call) -> Reading:
        reading = Reading(harness=NAME, general=True, session_key=session_key(call))
        reading.parts = general_parts(call.privileged())
        if purpose := _purpose(call):
            reading.role, reading.purpose = "side", purpose
        return reading


def _purpose(call: Call) -> str:
    """What the body alone shows to be no conversation, which matters in a capture that has no URLs."""
    if call.options.get("max_tokens") == 1:
        return "warm-up"
    # Anthropic's API needs `max_tokens` on every call but the one that counts tokens.
    asks_for_no_answer = call.model.startswith("claude") and call.options.keys() <= {"model", "betas", "thinking"}
    is_lone_text = len(call.messages) == 1 and not call.privileged()
    return "token count" if asks_for_no_answer and is_lone_text and not call.headers else ""


def session_key(call: Call) -> str:
    """Only fields that name one conversation: a cache key or a user id may be shared by many."""
    metadata = call.options.get("metadata")
    holders = [call.options, metadata if isinstance(metadata, dict) else {}]
    keys = [call.headers.get(name) for name in _SESSION_HEADERS]
    keys += [holder.get(name) for holder in holders for name in ("session_id", "conversation_id", "thread_id")]
    if in_user_id := _SESSION_IN_USER_ID.search(str(holders[1].get("user_id"))):
        keys.append(in_user_id[in_user_id.lastindex or 0])
    return next((key for key in keys if key and isinstance(key, str)), "")


def general_parts(privileged: list[tuple[str, str]]) -> list[Part]:
    if not privileged:
        return []
    return list(_parts(privileged[0][0], "\n\n".join(text for _, text in privileged)))


@lru_cache(maxsize=32)
def _parts(role: str, text: str) -> tuple[Part, ...]:
    """Who the agent is, or failing that how the prompt opens, comes first, as a part of its own."""
    found = sections(text)
    written = "\n".join(section.text for section in found if not section.seems_filled_in)
    is_identity, lead = _lead(written)
    blank = Part(name="", text="", owner="operator", role=role, mend=_MEND, general=True)
    parts: dict[str, Part] = {}
    if is_identity:
        parts[_IDENTITY] = replace(blank, name="identity sentence", slot=_IDENTITY, text=lead)
    elif lead:
        parts[_OPENING] = replace(blank, name="opening", slot=_OPENING, text=lead)
    for section in found:
        body = section.text.replace(lead, "").strip()
        if not body:
            continue
        part = _part(blank, section, body)
        if earlier := parts.get(part.slot):
            part = replace(earlier, text=f"{earlier.text}\n\n{part.text}")
        parts[part.slot] = part
    return tuple(parts.values())


def _part(blank: Part, section: Section, text: str) -> Part:
    if not section.name:
        return replace(blank, name="main text", slot=_BODY, text=text)
    part = replace(blank, name=section.name, slot=f"general:{section.name}", text=text, section=section.titles)
    if section.seems_filled_in:
        return replace(part, about="notes")
    return part


@lru_cache(maxsize=32)
def _lead(text: str) -> tuple[bool, str]:
    """Whether the text says who the agent is, and that sentence or else its opening."""
    if identity := identity_sentence(text):
        return True, _as_written(identity, text)
    return False, _opening(text)


def _as_written(sentence: str, text: str) -> str:
    return next((written.strip() for written in as_written(text) if squeeze(written) == sentence), sentence)


def _opening(text: str) -> str:
    """The first sentence that is neither a title nor a clock."""
    for sentence in said(text):
        is_clock = steady(sentence) != sentence and len(sentence) <= 80
        if not is_clock and not TITLE.match(sentence):
            return _as_written(sentence, text)
    return ""
