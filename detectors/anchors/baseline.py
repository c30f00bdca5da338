"""The agent's ledger: what a new thread is held to, and what the agent learns from its threads."""

from msgspec import convert
from msgspec.structs import replace

from ...core.records.turn import Subject
from .learning import Pace, learn
from .ledger import Entry, Ledger, pack
from .memory import AgentMemory, Situation, ThreadMemory, whole_on
from .prompt import AT_ONCE, GENERAL, ONE_RUN, Source, is_file
from .verdict import HALF, Difference, judge, share_in, verdict

EVERYWHERE = "*"

_ENOUGH_SESSIONS = 3
"""So many that agree make a record, and so many in a row without its text are no chance."""
_MOST_FOLDERS = 8
_OF_A_FOLDER = ("rules", "skills", "hook", "subagent")


def inherit(situation: Situation) -> Ledger:
    """The ledger that a thread begins with."""
    _enter_folder(situation)
    known = _agents_ledger(situation)
    ledger = {key: entry for key, entry in known.items() if not entry.sessions_wanted and is_shared(situation, key)}
    if GENERAL in ledger and _is_too_early(situation, ledger[GENERAL]):
        del ledger[GENERAL]
    return ledger | _launch_flags_before_reset(situation)


def _agents_ledger(situation: Situation) -> Ledger:
    """For its main threads."""
    ledgers = situation.agent.ledgers
    known = ledgers.get(EVERYWHERE, {}) | ledgers.get(situation.thread.folder, {})
    return {key: entry for key, entry in known.items() if entry.about != "subagent"}


def _place(about: Subject, folder: str) -> str:
    return folder if about in _OF_A_FOLDER else EVERYWHERE


def _enter_folder(situation: Situation) -> None:
    """A new folder is held to the agent's rule files, unless it brings its own: then it is a mode."""
    ledgers, folder = situation.agent.ledgers, situation.thread.folder
    others = [ledger for place, ledger in reversed(ledgers.items()) if ledger and place != EVERYWHERE]
    files = [source for source in situation.prompt.sources.values() if source.about in ("rules", "skills")]
    if folder in ledgers:
        ledgers[folder] = ledgers.pop(folder)
    elif others and not any(_is_its_own(file, others) for file in files):
        ledgers[folder] = dict(max(others, key=lambda ledger: _likeness(ledger, files)))
    for oldest in [place for place in ledgers if place != EVERYWHERE][:-_MOST_FOLDERS]:
        del ledgers[oldest]


def _is_its_own(file: Source, others: list[Ledger]) -> bool:
    if file.is_template:
        return False
    known = {mark for ledger in others for entry in ledger.values() for mark in entry.lines}
    return len(known.intersection(file.sentences)) <= HALF * len(file.sentences)


def _likeness(ledger: Ledger, files: list[Source]) -> float:
    return sum(share_in(entry, file) for entry in ledger.values() for file in files) / len(ledger)


def _is_too_early(situation: Situation, entry: Entry) -> bool:
    """With no name and no profile, a session without the text may be another user's or another program's."""
    agent, prompt = situation.agent, situation.prompt
    if _is_named(situation):
        return False
    difference = judge(GENERAL, entry, prompt.sources.get(GENERAL), prompt, situation.context.text)
    if not difference.is_loss:
        if agent.bare_sessions < _sessions_in_a_row(agent):
            agent.harmless_bare_sessions = max(agent.harmless_bare_sessions, agent.bare_sessions)
        agent.bare_sessions = 0
        return False
    if not _has_a_record(situation):
        return True
    agent.bare_sessions = min(agent.bare_sessions + 1, _sessions_in_a_row(agent))
    if any(GENERAL in incident.conditions for incident in agent.incidents.values()):
        return False
    # Sections may differ between users. Who the agent is does not.
    if difference.rule not in ("half", "section") and not agent.harmless_bare_sessions:
        return False
    return agent.bare_sessions < _sessions_in_a_row(agent)


def _sessions_in_a_row(agent: AgentMemory) -> int:
    """Another program that shares the client has runs of its own, and an outage must be clearly longer."""
    return max(_ENOUGH_SESSIONS, 4 * agent.harmless_bare_sessions)


def _has_a_record(situation: Situation) -> bool:
    return _is_named(situation) or situation.agent.sessions >= _ENOUGH_SESSIONS


def _launch_flags_before_reset(situation: Situation) -> Ledger:
    """A reset goes on in the same process."""
    before = convert(situation.context.agent.inherited(), ThreadMemory)
    away = {key for incident in before.incidents.values() for key in incident.conditions}
    flags = (key for key in before.ledger if not is_file(key) and key != GENERAL and not is_invoked_skill(key))
    return {key: before.ledger[key] for key in flags if before.seen.get(key) and key not in away}


def is_shared(situation: Situation, key: str) -> bool:
    """Whether a source is the agent's, and not just this thread's. Plain sessions share a coding harness's folder."""
    known_by = situation.context.agent.record.known_by
    if is_invoked_skill(key):
        return False
    if key == GENERAL or known_by == "harness" or _is_named(situation):
        return True
    return known_by == "folder" and key.partition(":")[0] in ("file", "skills", "hook", "subagent")


def is_invoked_skill(key: str) -> bool:
    return key.startswith("skill:")


def _is_named(situation: Situation) -> bool:
    """A launch may carry the name that a person has given to an agent which was first known otherwise."""
    return bool(situation.turn.record.named) or situation.context.agent.record.known_by == "name"


def catch_up(situation: Situation) -> None:
    """Text that another session has already shown to be the agent's is not judged again."""
    ledger = situation.thread.ledger
    for key, entry in _agents_ledger(situation).items():
        source = situation.prompt.sources.get(key)
        if key == GENERAL or source is None or key not in ledger or entry.about == "hook":
            continue
        if entry.parts == source.names and ledger[key].parts != source.names:
            lines = {mark: replace(line, wait=source.sentences[mark].wait) for mark, line in entry.lines.items()}
            ledger[key] = replace(entry, packed=pack(lines))


def teach(situation: Situation, news: set[str]) -> None:
    """Let the agent learn the sources that are new to this thread, as far as its own ledger finds them healthy."""
    agent, prompt = situation.agent, situation.prompt
    begins = situation.begins or not agent.sessions
    # Until there is a second session, runs must show what stays.
    is_later = begins or (agent.sessions == 1 and situation.starts_run and GENERAL in prompt.sources)
    if not is_later and not news:
        return
    places = {EVERYWHERE, situation.thread.folder}
    untaught = places - agent.ledgers.keys()
    for place in sorted(untaught):
        agent.ledgers[place] = {}
    for difference in verdict(_agents_ledger(situation), prompt, situation.context.text):
        if is_shared(situation, difference.key) and (is_later or difference.key in news):
            _learn(situation, difference, is_later=is_later, begins=begins, untaught=untaught)
    if begins:
        agent.sessions = min(agent.sessions + 1, _ENOUGH_SESSIONS)


def _learn(situation: Situation, difference: Difference, *, is_later: bool, begins: bool, untaught: set[str]) -> None:
    agent, old, source = situation.agent, difference.entry, difference.source
    if difference.condition == "omitted" or (old and _is_held_to(situation, difference)):
        return
    if source is None:
        # Text that now stands in the harness's own part of the prompt is still watched.
        if old and (old.sessions_wanted or not old.lines):
            forget(agent, difference.key, situation.thread.folder)
        return
    if old is None and situation.turn.record.state == "lost":
        return
    place = _place(source.about, situation.thread.folder)
    least_wait = AT_ONCE if place in untaught else ONE_RUN
    pace = Pace(is_later, least_wait, whole_on(situation.context.agent.last_anchored()), is_new_session=begins)
    wanted = _sessions_wanted(situation, source, old, begins=begins) if place not in untaught else 0
    if source.key != difference.key:
        forget(agent, difference.key, situation.thread.folder)
    agent.ledgers[place][source.key] = replace(learn(difference, pace), sessions_wanted=wanted)


def _is_held_to(situation: Situation, difference: Difference) -> bool:
    """Whether the agent's ledger must stay as it is, since this prompt has lost some of it."""
    assert difference.entry is not None
    if not difference.is_loss or difference.entry.sessions_wanted:
        return False
    return difference.key != GENERAL or _has_a_record(situation) or bool(situation.turn.record.incidents)


def _sessions_wanted(situation: Situation, source: Source, old: Entry | None, *, begins: bool) -> int:
    """A flag may be passed to one session alone, and a coding harness loads some files only when it needs them."""
    if old:
        return max(old.sessions_wanted - begins, 0)
    if source.key == GENERAL or (source.identity and source.about != "rules"):
        return 0
    return 1 if begins or situation.turn.reading.home else 2


def forget(agent: AgentMemory, key: str, folder: str) -> None:
    for place in (EVERYWHERE, folder):
        agent.ledgers.get(place, {}).pop(key, None)


def accept(agent: AgentMemory, key: str, shown: Entry, folder: str) -> None:
    ledger = agent.ledgers.get(_place(shown.about, folder), {})
    if key in ledger:
        ledger[key] = shown


def agents_entry(situation: Situation, key: str) -> Entry | None:
    return _agents_ledger(situation).get(key)
