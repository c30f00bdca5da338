"""The general rule, for traffic that no profile knows: all privileged text is the operator's, section by section."""

import re
from functools import lru_cache

from msgspec.structs import replace

from ..call import Call
from ..persona import identity_sentence
from ..text import squeeze
from ..turn import Part, Reading
from ..volatile import steady
from .base import Profile
from .sections import TITLE, Section, said, sections

NAME = "generic"
OPENING = "general:opening"
IDENTITY = "general:identity"
BODY = "general:body"

_MEND = "Send the same instructions on every call of the conversation."
_SESSION_HEADERS = ("x-session-id", "session-id", "session_id", "x-conversation-id", "x-session-affinity")
_SESSION_IN_USER_ID = re.compile(
    r'_session_([\w-]+)|"session_id": ?"([\w-]+)"|^((?:session|conv|thread|chat)\w*[-_:].+)'
)
_SENTENCE = re.compile(r".+?(?:[.!?](?=\s)|[。！？]|$)", re.M)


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
    """Who the agent is, or failing that how the prompt opens, comes first, as an anchor of its own."""
    found = sections(text)
    own = "\n".join(section.text for section in found if not section.filled_in)
    identity = identity_sentence(own)
    key_sentence = _find(identity, own) if identity else _opening(own)
    parts: dict[str, Part] = {}
    if key_sentence:
        slot, name = (IDENTITY, "identity sentence") if identity else (OPENING, "opening")
        parts[slot] = Part(name=name, text=key_sentence, owner="operator", role=role, slot=slot, general=True)
    for section in found:
        body = section.text.replace(key_sentence, "") if key_sentence else section.text
        if body.strip():
            part = _part(section, body.strip(), role)
            if earlier := parts.get(part.slot):
                part = replace(part, text=f"{earlier.text}\n\n{part.text}")
            parts[part.slot] = part
    return tuple(replace(part, mend=_MEND) for part in parts.values())


def _part(section: Section, text: str, role: str) -> Part:
    name = section.title or "main text"
    if section.filled_in:
        return Part(name=name, text=text, role=role, slot=f"filled in:{name}", general=True)
    slot = f"general:{name}" if section.title else BODY
    return Part(name=name, text=text, owner="operator", role=role, slot=slot, general=True)


def _find(sentence: str, text: str) -> str:
    """The sentence as it is written in the text."""
    return next((match[0].strip() for match in _SENTENCE.finditer(text) if squeeze(match[0]) == sentence), sentence)


def _opening(text: str) -> str:
    """The first sentence that is neither a title nor a clock."""
    for match in _SENTENCE.finditer(text):
        sentence = match[0].strip()
        if said(sentence) and not TITLE.match(sentence) and (steady(sentence) == sentence or len(sentence) > 80):
            return sentence
    return ""
