"""A revision for each change of the harness's version or of its own wording.

Much of what a harness sends differs by itself. So only the prose before the conversation counts, each kind of turn is
compared with its like, and under one version a sentence or a section makes one revision at most.
"""

import re
from functools import lru_cache

from ...core.bodies.digest import address, short_id
from ...core.harnesses.sections import said, sections
from ...core.records.agent import Change, Revision, Sent
from ...core.records.turn import Part, Turn
from ...core.texts.fingerprints import fingerprint
from .memory import HarnessMemory, Layout, Situation

_PROSE = re.compile(r"(?:\S+ ){4}.*[.!?][\"')*`]?$|.{10}.*[。！？]$")
"""Five words and a full stop. Lists of files, commits and settings are data."""
_PATH = re.compile(r"(?<![\w/:])(?:[A-Z]:\\|/[\w.-]+/)")
_DATA = "="
_MOST_LAYOUTS = 6
_MOST_VARYING = 500
_MOST_SWITCHES = 20


def revision(situation: Situation) -> Revision | None:
    reading, thread = situation.turn.reading, situation.thread
    if reading.general:
        return None
    parts = _own_parts(situation.turn)
    if not parts:
        return None
    kind = _kind_of_turn(situation.turn)
    wording = _wording(parts)
    seen = short_id(kind, reading.version, *wording)[:8]
    if seen == thread.harness_seen:
        return None
    thread.harness_seen = seen
    memory = situation.agent.harnesses.setdefault(reading.harness, HarnessMemory(version=reading.version))
    now = Layout(" ".join(wording), [Sent(part.name, address(part.text)) for part in parts])
    name = reading.traits.title or reading.harness
    if reading.version and memory.version and reading.version != memory.version:
        return _upgrade(situation, memory, name, kind, now)
    memory.version = reading.version or memory.version
    return _rewording(memory, name, kind, now)


def _own_parts(turn: Turn) -> list[Part]:
    """Reminders inside the conversation come and go with what happens in it."""
    leading = turn.call.leading()
    own = [part for part in turn.reading.parts if part.owner == "harness" and not part.per_call]
    return [part for part in own if any(part.text.strip() in text for text in leading)]


def _kind_of_turn(turn: Turn) -> str:
    """What the turn is for, and after a slash what else a harness words its prompt by."""
    purpose = short_id(turn.reading.trigger, *sorted(turn.reading.omitted))
    slots = sorted(part.slot for part in turn.reading.anchors if not part.cut)
    setup = short_id(turn.folder, turn.call.model, *sorted(turn.call.tools), *slots)
    return f"{purpose[:4]}/{setup[:8]}"


def _wording(parts: list[Part]) -> list[str]:
    """Each sentence as `section/fingerprint`, and all of a section's data as one more."""
    return list(dict.fromkeys(line for part in parts for line in _prose(part.text)))


@lru_cache(maxsize=64)
def _prose(text: str) -> list[str]:
    found = []
    for section in sections(text):
        place = short_id(*section.titles)[:4]
        data = []
        for sentence in said(section.text):
            if _PROSE.match(sentence) and not _PATH.search(sentence):
                found.append(f"{place}/{fingerprint(sentence)}")
            else:
                data.append(fingerprint(sentence))
        if data:
            found.append(f"{place}/{_DATA}{short_id(*data)[:8]}")
    return found


def _upgrade(situation: Situation, memory: HarnessMemory, name: str, kind: str, now: Layout) -> Revision | None:
    if not situation.begins and not situation.is_upgraded:
        return None  # This session has run on while another was upgraded.
    old_version, version = memory.version, situation.turn.reading.version
    switch = f"{old_version} {version}"
    # An upgrade may be rolled back and tried again. More often than that, two versions run side by side.
    if memory.switches.count(switch) >= 2:
        return None
    # A new version often brings other tools, or another model.
    alike = [layout for other, layout in memory.layouts.items() if other.split("/")[0] == kind.split("/")[0]]
    before = memory.layouts.get(kind) or next(reversed(alike), now)
    memory.version, memory.layouts, memory.varying = version, {kind: now}, []
    memory.switches = [*memory.switches, switch][-_MOST_SWITCHES:]
    change = _change(name, before, now, _lines(before) ^ _lines(now))
    return Revision(kind="harness", cause="upgrade", changes=[change], version_before=old_version)


def _rewording(memory: HarnessMemory, name: str, kind: str, now: Layout) -> Revision | None:
    before = memory.layouts.get(kind, now)
    differing = _lines(before) ^ _lines(now)
    if differing or kind not in memory.layouts:
        memory.layouts[kind] = now
    for oldest in list(memory.layouts)[:-_MOST_LAYOUTS]:
        del memory.layouts[oldest]
    # Prose that changes together with the data beside it only introduces that data.
    filled = _sections_with_data(differing) & _sections_with_data(_lines(before))
    news = {line for line in differing if filled.union(memory.varying).isdisjoint(line.split("/"))}
    varying = sorted({half for line in news for half in line.split("/")})
    memory.varying = [*memory.varying, *varying][-_MOST_VARYING:]
    change = _change(name, before, now, news)
    if not change.added and not change.removed:
        return None
    return Revision(kind="harness", cause="harness", changes=[change])


def _lines(layout: Layout) -> set[str]:
    return set(layout.wording.split())


def _sections_with_data(lines: set[str]) -> set[str]:
    return {line.partition("/")[0] for line in lines if _DATA in line}


def _change(name: str, before: Layout, now: Layout, differing: set[str]) -> Change:
    """A sentence that has only moved to another section is no change."""
    old, new, counted = _marks(_lines(before)), _marks(_lines(now)), _marks(differing)
    added, removed = sorted(counted - old), sorted(counted - new)
    return Change(name=name, before=before.parts, after=now.parts, added=added, removed=removed)


def _marks(lines: set[str]) -> set[str]:
    return {line.partition("/")[2] for line in lines if _DATA not in line}
