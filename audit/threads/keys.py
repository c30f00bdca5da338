"""The keys under which a turn is published, for later turns to find it by."""

import re
from collections.abc import Iterator
from zlib import crc32

from ...core.bodies.digest import short_id
from ...core.records.call import Call
from ...core.texts.text import squeeze

_SENTENCE_END = re.compile(r'[.!?。！？\n"<>]|\\n')
_NOT_A_LETTER = re.compile(r"[\W_]+")
_AFTER_A_NAME = re.compile(r"[:\]>] |：")
_IN_A_TAG = re.compile(r">([^<>]{1,20})</")
_PAD_END = re.compile(r"(?<=[\n:：])")
_SHORT = 20
_ENDING = 14
"""In bytes. Whoever quotes a sentence may put a speaker's name before it, but its last letters stay."""


def reply(reply_id: str) -> str:
    return f"reply:{reply_id}"


def conversation(conversation_id: str) -> str:
    return f"conversation:{conversation_id}"


def item(item_id: str) -> str:
    return f"item:{item_id}"


def compaction(content: str) -> str:
    return f"compaction:{short_id(content)}"


def thought(signature: str) -> str:
    return f"thought:{signature}"


def kept_by_server(call: Call) -> str | None:
    """The key of the turn up to which the server keeps this call's history."""
    if call.previous_id:
        return reply(call.previous_id)
    return conversation(call.conversation) if call.conversation else None


def side_call(session_key: str, purpose: str) -> str:
    return f"side:{session_key}:{purpose}"


def session_id(session_key: str, subagent: str = "") -> str:
    return f"id:{session_key}:{subagent}"


def harness_agent(home: str, *, unattended: bool = False) -> str:
    return f"agent:{home}:{unattended}"


def exchange(message_keys: bytes) -> str:
    """Of a reply and the message before it, or of a reply alone."""
    return f"exchange:{message_keys.hex()}"


def task(text: str) -> str:
    return f"task:{short_id(squeeze(text))}"


def failed(message_key: bytes) -> str:
    """The provider answered this last message with an error."""
    return f"failed:{message_key.hex()}"


def unusable(history: str, opening: str) -> str:
    """This request got a reply that its program may have thrown away."""
    return f"unusable:{history}:{opening}"


def called_a_tool(message_key: bytes) -> str:
    """The reply to this person's message was a tool call, which may have passed the conversation on."""
    return f"called a tool:{message_key.hex()}"


def verdict(message_key: bytes) -> str:
    """A side call gave a label or JSON for this message, and may have chosen who answers it."""
    return f"verdict:{message_key.hex()}"


def speakers(session: str | None) -> str:
    """The first turn of each thread of a session."""
    return f"speakers:{session}"


def spoke_after(agent: str | None, has_new_message: bool) -> str:
    return f"spoke after:{agent}:{has_new_message}"


def took_over(agent: str | None, voice: str) -> str:
    """This whole prompt came in place of the agent's own, in mid-conversation."""
    return f"took over:{agent}:{voice}"


def before_question(history: str) -> str:
    """A request held this history and one more message, which the next may leave out."""
    return f"before question:{history}"


def scratchpad(text: str) -> str:
    """A request's only message, which the next may extend."""
    letters = "".join(text.split()).encode(errors="replace")
    return f"scratchpad:{len(letters)}:{crc32(letters)}"


def scratchpads_in(text: str, least: int, most: int = 200) -> list[str]:
    """Keys for the messages that this one may extend: those that ended at a line or a colon."""
    found, size, checksum = [], 0, 0
    for piece in _PAD_END.split(text)[:-1]:
        letters = "".join(piece.split()).encode(errors="replace")
        size, checksum = size + len(letters), crc32(letters, checksum)
        if size >= least:
            found.append(f"scratchpad:{size}:{checksum}")
    return found[-most:]


def side_voice(origin: str, voice: str) -> str:
    return f"side voice:{origin}:{voice}"


def set_aside(exchange_key: str) -> str:
    """The exchange of a turn that was taken for a side call, which it was not if a history holds it."""
    return f"set aside:{exchange_key}"


def wanted(key: str) -> str:
    """Published by a turn that looked for a key, so that one which comes late with that key can find it."""
    return f"wanted:{key}"


def orphan(key: str) -> str:
    """Like `wanted`, for the key of the very turn before. Whoever has it comes first, whatever the clocks say."""
    return f"orphan:{key}"


def quotable(kind: str, text: str, most: int = 1) -> list[str]:
    """Keys for the first sentences of a text that others may quote. A short text is its own key."""
    endings = list(_endings(text[:2000]))[:most] or [_letters(text[:200])]
    return [f"{kind}:{ending.hex()}" for ending in endings if ending]


def quoted(kind: str, text: str, most: int = 400) -> list[str]:
    """Keys for whatever a text may quote. Of a long one, those at its two ends."""
    endings = list(dict.fromkeys([*_endings(text), _letters(text[:200])]))
    if len(endings) > most:
        endings = endings[: most // 2] + endings[-most // 2 :]
    return [f"{kind}:{ending.hex()}" for ending in endings if ending]


def whole_reply(text: str) -> str:
    """For a reply too short to have a sentence to quote, such as a dot."""
    return f"whole reply:{squeeze(text[-200:])[-_SHORT:]}"


def passed_on(message: str) -> list[str]:
    """Keys for the replies that a message may pass on, each in a tag, or ending a line after its speaker's name."""
    lines = [line for line in message[-2000:].splitlines() if line.strip()][-20:]
    ends = [line[found.end() :] for line in lines for found in _AFTER_A_NAME.finditer(line, len(line) - _SHORT - 2)]
    tagged = _IN_A_TAG.findall(message[-2000:])[-20:]
    return [*map(whole_reply, [message, *lines, *ends, *tagged]), *quoted("said", message[-2000:])]


def _endings(text: str) -> Iterator[bytes]:
    for sentence in _SENTENCE_END.split(text):
        letters = _letters(sentence[-60:])
        if len(letters) >= _ENDING:
            yield letters[-_ENDING:]


def _letters(text: str) -> bytes:
    return _NOT_A_LETTER.sub("", text).casefold().encode(errors="replace")
