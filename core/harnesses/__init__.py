"""Harness profiles, a file each, and the reading of a call through them."""

import re
from functools import cache
from typing import NamedTuple

from .. import plugins
from ..bodies.digest import digest
from ..records.call import COMPACTION, PRIVILEGED, REFERENCE, Call, Message
from ..records.turn import Kind, Reading
from ..texts.text import squeeze
from .base import Profile, last_texts, remembered
from .general import General
from .guarded import Guarded

KEY_SIZE = 6
_SEARCH_TOOL = re.compile(r"tool_*search", re.I)


class Utterance(NamedTuple):
    """A message without what harnesses add, move and rebuild around it."""

    role: str
    text: str
    kind: Kind
    key: bytes
    """Equal for the same message wherever it is repeated. Empty for one that is only framing."""


_RESULT = Utterance("user", "", "tool_result", b"")


@cache
def profiles() -> list[Profile]:
    """The first that knows a call reads it."""
    loaded = plugins.load("anchorwatch.profiles", Profile)
    return [profile if plugins.is_built_in(profile) else Guarded(profile) for profile in loaded]


def profile_of(harness: str) -> Profile:
    """The general rule's, for a name that no profile has."""
    return next((profile for profile in profiles() if profile.name == harness), General())


def read(call: Call) -> Reading:
    reading = next(reading for profile in profiles() if (reading := profile.read(call)))
    reading.traits = profile_of(reading.harness).traits
    reading.tools_deferred |= any(_SEARCH_TOOL.match(tool) for tool in call.tools)
    if not reading.summary and (compaction := call.last_block(COMPACTION)):
        reading.summary = compaction.text
    if call.purpose:
        reading.role, reading.purpose = "side", call.purpose
    reading.framed = message = _read_trigger(reading, call)
    if reading.trigger == "heartbeat":
        # A tool call, as to read the heartbeat's file, answers nobody.
        in_run = message if reading.kind == "tool_result" else "\n".join(last_texts(call))
        reading.also_said = next(filter(None, (profile.persons_words(in_run) for profile in profiles())), "")
    for profile in profiles():
        profile.refine(reading, message)
    return reading


def conversation(call: Call) -> list[Utterance]:
    return [said for said in remembered(call.messages, "utterance", utterance) if said and said.key]


def utterance(message: Message) -> Utterance | None:
    if message.role in PRIVILEGED:
        return None
    texts = message.texts
    # Harnesses prune and rewrite old results, and the call before a result already identifies it.
    returns_result = any(block.kind == "tool_result" for block in message.blocks)
    if returns_result and not texts:
        return _RESULT
    spoken = [_unwrap(text) for text in texts] if message.role == "user" else [text.strip() for text in texts]
    text = "\n".join(filter(None, spoken))
    actions = [f"{block.name}{block.text}" for block in message.blocks if block.kind == "tool_call"]
    actions += [block.text for block in message.blocks if block.kind == "other" and block.name == REFERENCE]
    kind: Kind = "human"
    if message.role == "user":
        kinds = (profile.kind_of("\n".join(texts), text) for profile in profiles())
        kind = next(filter(None, kinds), "human")
        if returns_result and not text:
            return _RESULT
        if not text and kind == "human" and any(block.kind == "other" for block in message.blocks):
            text = "[attachment]"
    if not text and not actions:
        return Utterance(message.role, "", kind, b"") if kind != "human" else None
    key = digest(f"{message.role}\n{squeeze(text)}\n{actions}".encode())[:KEY_SIZE]
    return Utterance(message.role, text, kind, key)


def _unwrap(text: str) -> str:
    for profile in profiles():
        text = profile.unwrap(text)
    return text.strip()


def _read_trigger(reading: Reading, call: Call) -> str:
    """The last user message is often the harness's own, so look back for what started this run."""
    spoken = remembered(call.messages, "utterance", utterance)
    after_tool, marker, start = False, None, 0
    for start in range(len(spoken) - 1, -1, -1):
        if (said := spoken[start]) is None:
            continue
        if said.kind == "tool_result":
            after_tool = True
        elif said.role == "assistant":
            if marker:
                break
        elif said.text:
            reading.said, marker = said.text, said.kind
            break
        else:
            marker = marker or said.kind
    if reading.trigger == "human" or marker in ("scheduled", "agent"):
        reading.trigger = marker or "human"
    if reading.role == "subagent":
        reading.trigger = "agent"
    reading.kind = "tool_result" if after_tool else reading.trigger
    around = call.messages[start : start + 4] + call.messages[start + 4 :][-2:]
    return "\n".join(text for message in around if message.role == "user" for text in message.texts)
