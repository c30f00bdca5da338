"""What a request says of where it comes from, and how it compares with an earlier turn."""

import re
from functools import cached_property, lru_cache
from urllib.parse import urlsplit

from ...core.bodies.digest import digest, short_id
from ...core.harnesses import KEY_SIZE, conversation
from ...core.harnesses.folder import folder_of
from ...core.harnesses.sections import said
from ...core.records.agent import agent_id_of
from ...core.records.call import Call
from ...core.records.exchange import SERVICE, Request
from ...core.records.turn import Part, Reading, TurnRecord
from ...core.texts.persona import is_stock_default, persona_name
from ...core.texts.text import sentences, squeeze
from ...core.texts.volatile import steady, timeless
from . import keys

_LOOK_BACK = 12
_SKETCH = 12
TAIL = 3
DISTINCTIVE = 16
"""In bytes. A shorter message is one that many people send."""
_SAME_REPLY = 85
"""From this likeness on, in percent, a reply in a history is the one that was given, trimmed or reformatted."""

_NEARLY_ALL = 0.8
_START = 40
"""A sentence is known by so many characters, since its end may have been cut off."""

_VERSION = re.compile(r"v?\d[\w.+-]*|\([^)]*\)")


class Clues:
    def __init__(self, request: Request, call: Call, reading: Reading) -> None:
        self.request, self.call, self.reading = request, call, reading
        self.said = conversation(call)
        self._keys = b"".join([said.key for said in self.said])

    @cached_property
    def program(self) -> str:
        """The client's own name, which an upgrade does not change."""
        headers = self.call.headers
        return headers.get(SERVICE) or _VERSION.sub("", headers.get("user-agent", "")[:200])

    @cached_property
    def origin(self) -> str:
        request = self.request
        # A capture holds no credential, so the host that was called must stand in for it.
        account = request.credential or urlsplit(request.url).netloc
        return short_id(request.node, request.client, self.program, account, request.agent)[:12]

    @cached_property
    def folder(self) -> str:
        return folder_of(self.call)

    @cached_property
    def evident_agent(self) -> str:
        """The id of the agent that a profile's reading points to: the harness's own, or else that of its folder."""
        request, reading = self.request, self.reading
        if reading.home:
            return agent_id_of(reading.harness, reading.home, request.client.removeprefix("loopback"))
        return agent_id_of(reading.harness, request.node, request.client, reading.installation, self.folder)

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
        return f"tail:{self._span(end - TAIL, end).hex()}"

    def exchange_key(self, reply_at: int) -> str:
        """Of a reply and the message before it, or of the reply alone if the history was trimmed to start with it."""
        return keys.exchange(self._span(reply_at - 1, reply_at + 1))

    @property
    def sketch(self) -> bytes:
        return self._span(len(self.said) - _SKETCH, len(self.said))

    @property
    def last_key(self) -> bytes:
        return self._keys[-KEY_SIZE:]

    @property
    def persons_last_key(self) -> bytes:
        return next((said.key for said in reversed(self.said) if said.role == "user"), b"")

    @property
    def is_distinctive(self) -> bool:
        """Whether the last message is one that nobody else is likely to send."""
        return bool(self.said) and len(self.said[-1].text.encode()) >= DISTINCTIVE

    @cached_property
    def persona(self) -> str | None:
        """With no profile, the name in the sentence that says who the agent is."""
        parts = self.reading.parts
        return persona_name(parts[0].text) if parts and parts[0].general else None

    @cached_property
    def prompt(self) -> str:
        """The operator's text, less what seems to be filled in."""
        return "\n".join(part.text for part in self._written)

    @property
    def _written(self) -> list[Part]:
        return [part for part in self.reading.anchors if not (part.general and part.about == "notes")]

    @property
    def is_bare(self) -> bool:
        """Whether it has no prompt, or only the one that a framework falls back to."""
        return not self.prompt or is_stock_default(self.prompt)

    def is_piece_of(self, other_prompt: str) -> bool:
        return _share(self.prompt, other_prompt) >= _NEARLY_ALL

    def keeps_most_of(self, other_prompt: str) -> bool:
        return _share(other_prompt, self.prompt) > 0.5

    @cached_property
    def voice(self) -> str:
        """A fingerprint of who the prompt says is speaking: its persona's name, or else how it starts."""
        if self.persona:
            return short_id(self.persona.casefold())[:8]
        parts = self.reading.parts
        first = parts[0] if parts and parts[0].general else next((part for part in parts if len(part.text) > 400), None)
        starts = [first] if first else self.reading.anchors[:3]
        return short_id(*(steady(part.text.strip()[:120]) for part in starts))[:8]

    @cached_property
    def opening(self) -> str:
        return f"{self.voice}.{short_id(*(_fingerprint(part.text) for part in self._written))[:8]}"

    def same_voice(self, other: TurnRecord) -> bool:
        return self.voice == voice_of(other)

    def shares_id(self, other: TurnRecord) -> bool:
        return bool(other.session_key) and other.session_key == self.reading.session_key

    @cached_property
    def asks_for_structure(self) -> bool:
        """Whether the reply must fit a schema or call one given tool, and so is for a program to read."""
        options = self.call.options
        formats = [options.get(name) for name in ("response_format", "output_format", "format")]
        for name in ("text", "output_config"):
            if isinstance(holder := options.get(name), dict):
                formats.append(holder.get("format"))
        if any(given and given != {"type": "text"} for given in formats):
            return True
        if "application/json" in str(options.get("generationConfig")):
            return True
        return len(self.call.tools) == 1 and self.call.tools[0] in str(options.get("tool_choice"))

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
        if mine == theirs:
            return True
        from rapidfuzz import fuzz

        return fuzz.partial_ratio(mine, theirs) >= _SAME_REPLY

    def skips_turns(self, reply_at: int) -> bool:
        return any(said.role == "user" for said in self.said[reply_at : self.replies[0]])

    @property
    def has_new_message(self) -> bool:
        """Whether someone has spoken since the model last did."""
        return self.reading.kind != "tool_result" and bool(self.said) and self.said[-1].role == "user"

    @property
    def names_speakers(self) -> bool:
        return any(message.name for message in self.call.messages if message.role == "assistant")

    def quotes(self, text: str | None, least: int) -> bool:
        probe = squeeze(text or "").rstrip("…")
        probe = probe[len(probe) // 3 :][:120] if len(probe) > 180 else probe
        return len(probe.encode()) >= least and probe in self._flat

    @cached_property
    def quoting_text(self) -> str:
        """Where a call puts what it quotes: in its first messages, or at the end of its prompt."""
        texts = [said.text for said in self.said[:3]] + [text[-8000:] for text in self.call.leading()]
        return "\n".join(texts)

    @cached_property
    def _flat(self) -> str:
        return squeeze(self.quoting_text)


def voice_of(turn: TurnRecord) -> str:
    return turn.opening.partition(".")[0]


def _share(text: str, other: str) -> float:
    """How much of a text stands in another."""
    units, flat = list(map(timeless, said(text)[:1000])), " ".join(map(timeless, sentences(other)))
    return sum(len(unit) for unit in units if unit[:_START] in flat) / max(sum(map(len, units)), 1)


@lru_cache(maxsize=64)
def _fingerprint(text: str) -> str:
    return short_id(*map(timeless, sentences(text)))
