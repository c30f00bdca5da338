"""Reads a prompt as sources of sentences, which is how the ledger sees it."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import NamedTuple

from ...core.bodies.digest import address, short_id
from ...core.harnesses import conversation
from ...core.harnesses.sections import prose, said, sections
from ...core.harnesses.skill_lists import entries_of
from ...core.records.call import Call
from ...core.records.turn import Part, Reading, Subject
from ...core.texts.fingerprints import by_fingerprint, fingerprint
from ...core.texts.persona import identity_sentence, naming_sentence, persona_name
from ...core.texts.text import squeeze

GENERAL = "general"
"""The key of the one source that a prompt is when no profile knows it."""

# For how many runs a sentence must stay before it is standing.
AT_ONCE, ONE_RUN, FIVE_RUNS, NEVER = 0, 1, 5, 99

SEARCHABLE = 30
"""In bytes. A shorter sentence turns up inside others by chance."""


class Sentence(NamedTuple):
    text: str
    section: str
    """A fingerprint of each title above it, so that a section's is the start of its subsections'."""
    wait: int


class PartName(NamedTuple):
    name: str
    slot: str
    address: str


@dataclass(frozen=True)
class Source:
    """One way in which the operator's text arrives: a flag, a file or, with no profile, the whole prompt."""

    key: str
    parts: tuple[Part, ...]
    names: list[PartName]
    sentences: dict[str, Sentence]
    """Under their fingerprints, in order."""
    about: Subject
    persona: str | None
    identity: str
    """The fingerprint of the sentence that says who the agent is, if there is one."""
    uncertain: list[str]
    """The leading sentences that may be the harness's own."""

    @property
    def is_cut(self) -> bool:
        return any(part.cut for part in self.parts)

    @property
    def is_template(self) -> bool:
        return self.parts[0].is_template and not self.persona


def size(text: str) -> int:
    return len(text.encode())


def is_file(key: str) -> bool:
    return key.startswith("file:")


def sources_of(anchors: Sequence[Part]) -> dict[str, Source]:
    grouped: dict[str, list[Part]] = {}
    for part in anchors:
        grouped.setdefault(GENERAL if part.general else part.slot, []).append(part)
    return {key: _source(key, tuple(parts)) for key, parts in grouped.items()}


@lru_cache(maxsize=64)
def _source(key: str, parts: tuple[Part, ...]) -> Source:
    found: dict[str, Sentence] = {}
    for part in parts:
        found |= {mark: sentence for mark, sentence in _sentences(part).items() if mark not in found}
    first = parts[0]
    if not found:  # Titles are all that it has.
        found = {mark: Sentence(text, "", _wait(first, text)) for mark, text in by_fingerprint(first.text).items()}
    persona, identity = _who(parts)
    if identity:
        section = found.get(fingerprint(identity), Sentence("", "", 0)).section
        found[fingerprint(identity)] = Sentence(identity, section, AT_ONCE)
    else:
        persona, identity = _who_under_any_title(parts)
    return Source(
        key=key,
        parts=parts,
        names=[PartName(part.name, part.slot, address(part.text)) for part in parts],
        sentences=found,
        about=_about(first),
        persona=persona,
        identity=fingerprint(identity) if identity else "",
        uncertain=list(by_fingerprint(first.text[: first.doubt])),
    )


@lru_cache(maxsize=256)
def _sentences(part: Part) -> dict[str, Sentence]:
    if part.general:
        divided = [(part.section, part.text)]
    elif part.about == "skills":
        divided = [((name,), entry) for name, entry in entries_of(part.text).items()]
    else:
        divided = [(section.titles, section.text) for section in sections(part.text)]
    found: dict[str, Sentence] = {}
    for titles, text in divided:
        section = "".join(f"{short_id(title)[:4]}/" for title in titles)
        for sentence in said(text):
            found.setdefault(fingerprint(sentence), Sentence(sentence, section, _wait(part, sentence)))
    return found


def _wait(part: Part, sentence: str) -> int:
    if part.general:
        return FIVE_RUNS if part.about == "notes" else ONE_RUN
    # These are there to be rewritten.
    if part.about == "notes" or part.mutable or part.switchable:
        return NEVER
    if part.is_template or sentence in part.template:
        return NEVER
    if part.about == "hook":
        # A command's output, such as a status, may be the same for a few sessions by chance.
        return ONE_RUN if sentence in _prose(part.text) else FIVE_RUNS
    return AT_ONCE


_prose = lru_cache(maxsize=16)(prose)


def _about(part: Part) -> Subject:
    if part.general:
        return ""
    return "style" if part.switchable else part.about


def _who(parts: tuple[Part, ...]) -> tuple[str | None, str | None]:
    """The agent's name, and the sentence that says who it is."""
    if parts[0].about in ("skills", "invoked skill"):
        return None, None  # A skill may cast the agent in a role for one task.
    text = "\n".join(part.text for part in parts if part.about != "notes")
    if parts[0].slot == "general:identity":
        text = parts[0].text
    first_person = parts[0].about != "rules"
    name = persona_name(text, first_person=first_person)
    if name:
        return name, naming_sentence(text, first_person=first_person)
    if parts[0].is_template:
        return None, None
    return None, identity_sentence(text, first_person=first_person)


def _who_under_any_title(parts: tuple[Part, ...]) -> tuple[str | None, str | None]:
    """A passage that was looked up may say "you are" too, so such a sentence waits like its neighbours."""
    text = "\n".join(part.text for part in parts if part.general)
    return persona_name(text, first_person=False), identity_sentence(text, first_person=False)


class Text:
    """Text to look for sentences in. A sentence counts however its lines are wrapped."""

    def __init__(self, texts: Sequence[str]) -> None:
        self._texts = texts

    @cached_property
    def whole(self) -> str:
        return "\n".join(self._texts)

    @cached_property
    def flat(self) -> str:
        return squeeze(self.whole)

    @cached_property
    def _unspaced(self) -> str:
        """A line may be broken after a hyphen, or anywhere in a script with no spaces."""
        return self.flat.replace(" ", "")

    @cached_property
    def _marks(self) -> set[str]:
        return {mark for text in self._texts for mark in by_fingerprint(text)}

    def holds(self, mark: str, sentence: str) -> bool:
        if mark in self._marks:
            return True
        return size(sentence) >= SEARCHABLE and sentence.replace(" ", "") in self._unspaced


class Prompt:
    """The instructions in effect on one turn."""

    def __init__(self, reading: Reading, call: Call, *, is_new_setup: bool = False, is_mid_run: bool = False) -> None:
        self.reading, self._call = reading, call
        self.sources = sources_of(reading.anchors)
        self.is_new_setup = is_new_setup
        """The model, the release or the tools are not those of the turn before, so the harness's text may differ."""
        self.is_mid_run = is_mid_run
        """This turn and the one before both return a tool's result, so nothing has been looked up in between."""
        privileged = [part.text for part in reading.parts if part.role != "user"]
        if GENERAL in self.sources and call.privileged():
            privileged = [text for _, text in call.privileged()]  # Its parts are not in the order of the text.
        self.privileged = Text(privileged)
        self.everything = Text(privileged + [part.text for part in reading.parts if part.role == "user"])

    def for_role(self, role: str) -> Text:
        """Text that was privileged counts only where it still is."""
        return self.everything if role == "user" else self.privileged

    def share_in_conversation(self, units: Sequence[str]) -> float:
        """How much of some text stands in the person's messages."""
        probes = [unit[:40] for unit in sorted(units, key=len)[-3:]]
        texts = [part.text for part in self.reading.parts if part.role == "user"]
        texts += [message.text for message in conversation(self._call) if message.role == "user"]
        flat = squeeze("\n".join(text for text in texts if any(probe in text for probe in probes)))
        return sum(size(unit) for unit in units if unit in flat) / max(sum(map(size, units)), 1)
