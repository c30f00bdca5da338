"""What a request says of where it comes from, as keys that earlier turns will have published."""

import re
from collections.abc import Iterator
from functools import cached_property

from rapidfuzz import fuzz

from ...core import rawjson
from ...core.call import Call, Reply
from ...core.digest import digest, short_id
from ...core.errors import DecodeError
from ...core.harnesses import KEY_SIZE, conversation, general, utterance
from ...core.text import squeeze
from ...core.turn import Reading, TurnRecord
from ...core.volatile import steady

_LOOK_BACK = 12
_SKETCH = 12
_TAIL = 3
_DISTINCTIVE = 16
_HANDOFF = re.compile(
    r"(?:transfer|hand_?off|handover|delegate|switch|route|escalate)_?(?:back_?)?(?:to|agent|$)", re.I
)
_SUMMARISE = re.compile(
    r"(?:summar|condens|compress|compact)\w{0,20}\b[^.\n]{0,80}\b(?:conversation|chat|dialog|discussion|history|messages)"
    r"|(?:conversation|chat)[^.\n]{0,40}\bsummar|context extraction"
    r"|(?:总结|摘要|概括).{0,20}(?:对话|聊天)|对话.{0,10}(?:总结|摘要)",
    re.I,
)
_TITLE = re.compile(
    r"\b(?:generate|write|create|give|suggest)\b[^.\n]{0,60}\btitle\b|\btitle generator|生成.{0,12}标题", re.I
)


class Clues:
    def __init__(self, call: Call, reading: Reading) -> None:
        self.call, self.reading = call, reading
        self.said = conversation(call)
        self._keys = b"".join([said.key for said in self.said])

    @cached_property
    def replies(self) -> list[int]:
        """Where the model's last replies stand, the newest first. Each may be the reply to an earlier request."""
        positions = range(len(self.said) - 1, max(len(self.said) - 200, -1), -1)
        return [at for at in positions if self.said[at].role == "assistant"][:_LOOK_BACK]

    @property
    def is_fresh(self) -> bool:
        return not self.replies

    @property
    def is_unattended(self) -> bool:
        """No person has spoken in this history."""
        return self.reading.trigger != "human" and not any(s.role == "user" and s.kind == "human" for s in self.said)

    def _span(self, start: int, end: int) -> bytes:
        return self._keys[max(start, 0) * KEY_SIZE : end * KEY_SIZE]

    def history_key(self, end: int | None = None) -> str:
        return f"history:{digest(self._span(0, len(self.said) if end is None else end)).hex()}"

    def tail_key(self, end: int) -> str:
        return f"tail:{self._span(end - _TAIL, end).hex()}"

    def exchange_key(self, reply_at: int) -> str:
        """Of a reply and the message before it, or of the reply alone if the history was trimmed to start with it."""
        return _exchange_key(self._span(reply_at - 1, reply_at + 1))

    @property
    def sketch(self) -> bytes:
        return self._span(len(self.said) - _SKETCH, len(self.said))

    @cached_property
    def opening(self) -> str:
        """Two fingerprints: of how the prompt starts, and of how each anchor does."""
        parts = self.reading.parts
        first = parts[0] if parts and parts[0].general else next((part for part in parts if len(part.text) > 400), None)
        anchors = [steady(part.text[:200]) for part in self.reading.anchors[:3]]
        return f"{short_id(steady(first.text.strip()[:120]) if first else anchors)[:8]}.{short_id(*anchors)[:8]}"

    def same_opening(self, other: TurnRecord) -> bool:
        return self.opening[:8] == other.opening[:8]

    def overlap(self, other: TurnRecord, reply_at: int) -> float:
        """The share of the messages before a reply that another turn had too."""
        mine = {said.key for said in self.said[max(reply_at - _SKETCH, 0) : reply_at]}
        theirs = {other.sketch[at : at + KEY_SIZE] for at in range(0, len(other.sketch), KEY_SIZE)}
        return len(mine & theirs) / max(min(len(mine), len(theirs)), 1)

    def repeats_reply(self, other: TurnRecord, reply_at: int) -> bool:
        """Whether this history holds what the other turn was answered, as far as that is known."""
        if other.reply is None or other.error:
            return True
        mine, theirs = squeeze(self.said[reply_at].text)[:300], squeeze(other.reply)[:300]
        if not mine or not theirs:
            return bool(other.calls) or mine == theirs
        return fuzz.partial_ratio(mine, theirs) >= 85

    def skips_turns(self, reply_at: int) -> bool:
        return any(said.role == "user" for said in self.said[reply_at : self.replies[0]])

    def follows_handoff(self, previous: TurnRecord) -> bool:
        recent = (block.name for m in self.call.messages[-4:] for block in m.blocks if block.kind == "tool_call")
        return any(_HANDOFF.match(name) for name in (*previous.calls, *recent))

    @cached_property
    def chore(self) -> str:
        """What the call seems to be for, if its wording is that of a side call."""
        asked = [text[:400] for text in self.call.leading()[:1]] + [self.reading.said[:400], self.reading.said[-300:]]
        if any(_SUMMARISE.search(text) for text in asked):
            return "summary"
        return "title" if any(_TITLE.search(text) for text in asked) else ""

    def quotes(self, text: str | None, least: int) -> bool:
        probe = squeeze(text or "").rstrip("…")
        probe = probe[len(probe) // 3 :][:120] if len(probe) > 180 else probe
        return len(probe.encode()) >= least and probe in self._flat

    @cached_property
    def _flat(self) -> str:
        texts = [said.text for said in self.said[:3]] + [text[-8000:] for text in self.call.leading()]
        return squeeze(" ".join(texts))

    def task_key(self) -> str:
        return _task_key(self.said[0].text) if self.said else ""

    def request_keys(self, record: TurnRecord) -> Iterator[str]:
        yield self.history_key()
        if len(self.said) > _TAIL - 1:
            yield self.tail_key(len(self.said))
        if record.session_key and (record.role == "main" or record.agent):
            yield id_key(record.session_key, record.agent if record.role == "subagent" else "")
        if record.role == "main" and record.agent:
            yield agent_key(record.harness, record.agent, unattended=self.is_unattended)
        if "handoff" in record.marks:
            yield speaker_key(record.session, record.opening)


def reply_keys(record: TurnRecord, reply: Reply) -> Iterator[str]:
    if reply.id:
        yield reply_key(reply.id)
    if (said := utterance(reply.as_message())) and record.sketch:
        yield _exchange_key(record.sketch[-KEY_SIZE:] + said.key)
        if record.harness == general.NAME and len(said.text.encode()) >= _DISTINCTIVE:
            yield _exchange_key(said.key)
    for call in reply.tool_calls:
        try:
            arguments = rawjson.loads(call.text.encode())
        except DecodeError:
            continue
        values = arguments.values() if isinstance(arguments, dict) else ()
        tasks = [value for value in values if isinstance(value, str) and len(value.encode()) >= _DISTINCTIVE]
        yield from map(_task_key, tasks[:4])


def reply_key(reply_id: str) -> str:
    return f"reply:{reply_id}"


def id_key(session_key: str, subagent: str = "") -> str:
    return f"id:{session_key}:{subagent}"


def agent_key(harness: str, agent: str, *, unattended: bool = False) -> str:
    return f"agent:{harness}:{agent}:{unattended}"


def speaker_key(session: str | None, opening: str) -> str:
    return f"speaker:{session}:{opening[:8]}"


def wanted(key: str) -> str:
    """Published by a turn that looked for a key and found none, so that a turn that comes late can find it."""
    return f"wanted:{key}"


def _exchange_key(keys: bytes) -> str:
    return f"exchange:{keys.hex()}"


def _task_key(text: str) -> str:
    return f"task:{short_id(squeeze(text))}"
