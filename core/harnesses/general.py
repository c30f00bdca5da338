"""The general rule, for traffic that no profile knows: all privileged text is the operator's, section by section."""

import re
from functools import lru_cache

from msgspec.structs import replace

from ..call import Call
from ..persona import identity_sentence
from ..text import clip, squeeze
from ..turn import Part, Reading
from ..volatile import steady
from .base import Profile

NAME = "generic"
OPENING = "general:opening"
IDENTITY = "general:identity"
BODY = "general:body"

_MEND = "Send the same instructions on every call of the conversation."
_SESSION_HEADERS = ("x-session-id", "session-id", "session_id", "x-conversation-id", "x-session-affinity")
_SECTION = re.compile(
    r"^(?:#{1,6} +(?P<heading>\S.{0,150})|<(?P<tag>[A-Za-z][\w -]{0,40})(?: [^<>\n]{0,200})?>.*"
    r"|[*=\[【-]{0,4} ?(?P<label>[^\W\d][^\n:：.,，。]{0,50}?)(?:[:：]\**|\]|】| ?={2,4})[ \t]*)$",
    re.M,
)
_FILLED_IN = re.compile(
    r"retriev|search results?|relevant|\bcontext\b|memories|\bmemory\b|excerpts?|snippets?|passages?|documents?\b"
    r"|\bsources\b|\bcurrent\b|\brecent\b|summary|scratchpad|检索|上下文|参考资料|记忆|当前",
    re.I,
)
_SENTENCE = re.compile(r".+?(?:[.!?](?=\s)|[。！？]|$)", re.M)


class General(Profile):
    name = NAME
    priority = 1000

    def read(self, call: Call) -> Reading:
        return Reading(
            harness=NAME, general=True, session_key=session_key(call), parts=general_parts(call.privileged())
        )


def session_key(call: Call) -> str:
    """Only fields that name one conversation: a cache key or a user id may be shared by many."""
    metadata = call.options.get("metadata")
    holders = [call.options, metadata if isinstance(metadata, dict) else {}]
    keys = [call.headers.get(name) for name in _SESSION_HEADERS]
    keys += [holder.get(name) for holder in holders for name in ("session_id", "conversation_id", "thread_id")]
    return next((key for key in keys if key and isinstance(key, str)), "")


def general_parts(privileged: list[tuple[str, str]]) -> list[Part]:
    if not privileged:
        return []
    return list(_parts(privileged[0][0], "\n\n".join(text for _, text in privileged)))


@lru_cache(maxsize=32)
def _parts(role: str, text: str) -> tuple[Part, ...]:
    parts: dict[str, Part] = {}
    bodies: dict[str, list[str]] = {}

    def add(slot: str, name: str, body: str, *, filled_in: bool = False) -> None:
        if body.strip():
            bodies.setdefault(slot, []).append(body.strip())
            parts[slot] = Part(
                name=name,
                text="",
                owner="harness" if filled_in else "operator",
                role=role,
                slot=slot,
                mend=_MEND,
                general=True,
            )

    # Who the agent is, or failing that how the prompt opens, is an anchor of its own.
    sections = [(title, body, bool(_FILLED_IN.search(title))) for title, body in _sections(text)]
    identity = identity_sentence("\n".join(body for _, body, filled_in in sections if not filled_in))
    slot, name = (IDENTITY, "identity sentence") if identity else (OPENING, "opening")
    for title, body, filled_in in sections:
        if slot not in parts and not filled_in and (found := _find(identity, body) if identity else _opening(body)):
            add(slot, name, found[0])
        if slot in parts:
            body = body.replace(bodies[slot][0], "")
        add(f"general:{title}" if title else BODY, title or "main text", body, filled_in=filled_in)
    whole = (replace(part, text="\n".join(bodies[part.slot])) for part in parts.values())
    return tuple(sorted(whole, key=lambda part: part.slot != slot))


def _find(sentence: str, text: str) -> re.Match[str] | None:
    if sentence.split()[-1] not in text:
        return None
    return next((match for match in _SENTENCE.finditer(text) if squeeze(match[0]) == sentence), None)


def _opening(text: str) -> re.Match[str] | None:
    """The first sentence that is neither a heading nor a clock."""
    candidates = (match for match in _SENTENCE.finditer(text) if match[0].strip() and not _SECTION.match(match[0]))
    return next((match for match in candidates if steady(match[0]) == match[0] or len(match[0]) > 80), None)


def _sections(text: str) -> list[tuple[str, str]]:
    """Title and text, in order. What stands inside a tag, or under a heading that is filled in, stays with it."""
    sections, title, start, skip_to, depth = [], "", 0, 0, 7
    for match in _SECTION.finditer(text):
        level = len(match[0]) - len(match[0].lstrip("#")) or 7
        if match.start() < skip_to or (_FILLED_IN.search(title) and level > depth):
            continue
        sections.append((title, text[start : match.start()]))
        title = clip(steady(squeeze(match["heading"] or match["tag"] or match["label"])), 60)
        start, depth = match.start(), level
        if match["tag"] and len(sections) < 1000 and (end := text.find(f"</{match['tag']}>", start)) > 0:
            end += len(match["tag"]) + 3
            if end - start < 0.8 * len(text) or _FILLED_IN.search(title):
                sections.append((title, text[start:end]))
                title, start, skip_to, depth = "", end, end, 7
    return [*sections, (title, text[start:])]
