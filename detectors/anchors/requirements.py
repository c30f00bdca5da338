"""Text that must be sent word for word: declared in the settings or pinned. And a prompt that the traffic calls for."""

from collections.abc import Iterator
from fnmatch import fnmatchcase
from typing import NamedTuple

from ...core import limits
from ...core.bodies.digest import short_id
from ...core.records.agent import DECLARED, EXPECTED, pin_slot
from ...core.texts.commands import UNPIN
from ...core.texts.persona import persona_name
from ...core.texts.text import clip, sentences, squeeze
from ..base import Declared
from .ledger import Entry
from .memory import Situation
from .prompt import PartName, Text
from .verdict import NEARLY_ALL, Condition, Difference

_DECLARED_MEND = "Check that the harness loads it, and start a new session if it replays an older prompt."
_PINNED_MEND = f"Put the sentence back{UNPIN}."


class Requirement(NamedTuple):
    key: str
    name: str
    mend: str
    sentences: list[str]
    is_pattern: bool = False
    written: float = 0
    """When its file was last written."""

    @property
    def fingerprint(self) -> str:
        return short_id(*self.sentences)[:8]

    def lacking(self, text: Text) -> list[str]:
        if not self.is_pattern:
            return [sentence for sentence in self.sentences if sentence not in text.flat]
        import regex

        if regex.search(self.sentences[0], text.whole, regex.M, timeout=limits.PATTERN_SECONDS):
            return []
        return self.sentences


def differences(situation: Situation) -> list[Difference]:
    """One for each requirement on this turn. Those that are met are noted in the thread's memory."""
    found = [_judge(situation, requirement) for requirement in _requirements(situation)]
    if situation.turn.record.role == "main":
        found += _expected(situation)
    return found


def _requirements(situation: Situation) -> Iterator[Requirement]:
    record = situation.turn.record
    for declared in situation.context.declared():
        anchor = declared.anchor
        if _applies(situation, declared):
            units = [anchor.pattern] if anchor.pattern else sentences(declared.text)
            key = DECLARED + anchor.name
            yield Requirement(key, anchor.name, _DECLARED_MEND, units, bool(anchor.pattern), declared.changed)
    for pin in situation.context.agent.pins():
        if record.role == "main":
            yield Requirement(pin_slot(pin.text), clip(pin.text, 60), _PINNED_MEND, [squeeze(pin.text)])


def _applies(situation: Situation, declared: Declared) -> bool:
    anchor, record, reading = declared.anchor, situation.turn.record, situation.turn.reading
    if anchor.model and not fnmatchcase(record.model, f"{anchor.model}*"):
        return False
    if anchor.harness and not _is_of_harness(situation, anchor.harness, DECLARED + anchor.name):
        return False
    if record.role == "subagent":
        # Most subagents have no persona by design. One that its harness calls by this name is meant.
        return bool(anchor.agent) and anchor.agent == reading.agent
    return not anchor.agent or anchor.agent in (*situation.context.agent.names(), record.agent, record.persona)


def _is_of_harness(situation: Situation, harness: str, key: str) -> bool:
    """A thread that was once seen to be a harness's stays so, though only some of its turns show it."""
    reading = situation.turn.reading
    if harness in (situation.turn.record.harness, reading.harness, reading.inside, reading.expected_from):
        return True
    return situation.has_had(key) or _is_away(situation, key)


def _is_away(situation: Situation, key: str) -> bool:
    return any(key in incident.conditions for incident in situation.thread.incidents.values())


def _judge(situation: Situation, requirement: Requirement) -> Difference:
    persona = None if requirement.is_pattern else persona_name("\n".join(requirement.sentences))
    entry = _entry(requirement.key, requirement.name, requirement.mend, persona)
    # A file that is no longer readable text gives no sentences, and proves nothing either way.
    if "declared" in situation.turn.reading.omitted or not requirement.sentences:
        return Difference(requirement.key, entry, None, "omitted")
    try:
        lacking = requirement.lacking(situation.prompt.everything)
        if not lacking:
            situation.thread.seen[requirement.key] = requirement.fingerprint
            return Difference(requirement.key, entry, None)
        if _is_too_soon(situation, requirement) or _is_left_out(situation, lacking):
            return Difference(requirement.key, entry, None, "omitted")
        condition = _condition(situation, requirement, lacking)
    except TimeoutError:
        return Difference(requirement.key, entry, None, "omitted")
    return Difference(requirement.key, entry, None, condition, "required", went=lacking)


def _entry(key: str, name: str, mend: str, persona: str | None = None) -> Entry:
    return Entry(parts=[PartName(name, key, "")], mend=mend, persona=persona)


def _is_too_soon(situation: Situation, requirement: Requirement) -> bool:
    """A prompt that was built before the file was written cannot hold the new text."""
    turn, met = situation.turn, situation.thread.seen.get(requirement.key)
    if not turn.live or met == requirement.fingerprint:
        return False
    return requirement.written > turn.record.time - 1 or (met is not None and not situation.starts_run)


def _is_left_out(situation: Situation, lacking: list[str]) -> bool:
    """Whether the sentences stand in a hook's text or a list of skills that this kind of turn never has."""
    omitted = [entry for key, entry in situation.thread.ledger.items() if key in situation.turn.reading.omitted]
    parts = [part for entry in omitted if entry.about in ("hook", "skills") for part in entry.parts]
    left_out = Text([situation.context.text(part.address) for part in parts])
    return all(sentence in left_out.flat for sentence in lacking)


def _condition(situation: Situation, requirement: Requirement, lacking: list[str]) -> Condition:
    prompt = situation.prompt
    if prompt.share_in_conversation(lacking) >= NEARLY_ALL:
        return "demoted"
    if len(lacking) < len(requirement.sentences) and any(source.is_cut for source in prompt.sources.values()):
        return "truncated"
    if situation.thread.seen.get(requirement.key) == requirement.fingerprint:
        return "lost"
    parts = (part for entry in situation.thread.ledger.values() for part in entry.parts)
    was_sent = not requirement.lacking(Text([situation.context.text(part.address) for part in parts]))
    return "lost" if was_sent else "missing"


def _expected(situation: Situation) -> list[Difference]:
    """A prompt that the traffic calls for is missing only in a thread that knows of none in that place."""
    expected = situation.turn.reading.expected
    if expected is None and not _is_away(situation, EXPECTED) and EXPECTED not in situation.agent.waived:
        return []
    entry = _entry(EXPECTED, expected.name if expected else "OpenClaw's prompt", expected.mend if expected else "")
    if any(part.role != "user" for part in situation.turn.reading.anchors):
        return [Difference(EXPECTED, entry, None)]
    if any(known.role != "user" for known in situation.thread.ledger.values()):
        return []
    return [Difference(EXPECTED, entry, None, "missing", "required")]
