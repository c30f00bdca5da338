"""Compares what was meant with what was sent: a launch line or a file has the text, and the prompt lacks it."""

from ...core.records.agent import MEANT
from ...core.records.meant import Intended, is_mostly_unsent, is_unexpanded, unsent
from ...core.texts.text import sentences, squeeze
from . import baseline
from .ledger import Entry
from .memory import Situation
from .prompt import PartName, is_file
from .verdict import Difference

FLAGS_SLOT = "system prompt"

_LOADING = 1
"""Seconds that a harness may take from reading a file to calling the model."""


def differences(situation: Situation, of_ledger: list[Difference]) -> list[Difference]:
    """For the text that the ledger cannot miss, since it was never sent."""
    meant = situation.turn.meant
    told = [intended_for(situation, loss) for loss in of_ledger if loss.is_loss]
    found = {}
    for intended in meant.sources if meant else ():
        if intended not in told and (difference := _judge(situation, intended)):
            found[difference.key] = difference
    # What cannot be checked on this turn is not thereby mended.
    for incident in situation.thread.incidents.values():
        for key in incident.conditions if meant is None else ():
            if key.startswith(MEANT):
                found[key] = _difference(Intended(name=key.rpartition("/")[2].removeprefix(MEANT)), key, "omitted")
    return list(found.values())


def _difference(intended: Intended, key: str, condition: str = "whole", went: list[str] | None = None) -> Difference:
    entry = Entry(parts=[PartName(intended.name, key, "")], role="user")
    if condition == "missing":
        return Difference(key, entry, None, "missing", "required", went=went or [])
    return Difference(key, entry, None, "omitted" if condition == "omitted" else "whole")


def key_of(intended: Intended) -> str:
    return MEANT + (intended.path or intended.name)


def _judge(situation: Situation, intended: Intended) -> Difference | None:
    key, flat = key_of(intended), situation.prompt.everything.flat
    if not intended.path:
        return _of_flag(situation, intended)
    if intended.is_optional or intended.is_scoped or not (intended.text or intended.state in ("link", "unreadable")):
        return None
    is_cut = any(
        source.is_cut and source.parts[0].name == intended.name for source in situation.prompt.sources.values()
    )
    if is_cut or (intended.state == "read" and not is_mostly_unsent(intended, flat)):
        return _difference(intended, key)
    if not _was_due(situation, intended) or _is_in_a_message(situation, intended):
        return _difference(intended, key, "omitted")
    return _difference(intended, key, "missing", sentences(intended.text))


def _of_flag(situation: Situation, flag: Intended) -> Difference:
    key = key_of(flag)
    if is_unexpanded(flag.text) or (not flag.text.strip() and FLAGS_SLOT not in situation.prompt.sources):
        return _difference(flag, key, "missing")
    if lacking := unsent(flag, situation.prompt.everything.flat):
        return _difference(flag, key, "missing", lacking)
    return _difference(flag, key)


def _was_due(situation: Situation, file: Intended) -> bool:
    """Whether the harness had every chance to load the file as it is."""
    turn = situation.turn
    assert turn.meant is not None
    if file.state == "unreadable" or f"file:{file.name}" in turn.reading.omitted:
        return False
    # With another text under its name, the file has only been edited since it was read.
    if any(
        source.parts[0].name == file.name and _is_from(source.key, file) for source in situation.prompt.sources.values()
    ):
        return False
    if turn.reading.home:
        return situation.starts_run and file.changed < turn.record.time - _LOADING
    return file.changed < (turn.meant.launched or (situation.thread.began or turn.record.time) - _LOADING)


def _is_in_a_message(situation: Situation, file: Intended) -> bool:
    """A new version of the harness may wrap its rule files in a way that the profile does not know."""
    messages = (message for message in situation.turn.call.messages if message.role != "assistant")
    flat = squeeze("\n".join(text for message in messages for text in message.texts))
    return bool(file.text) and not is_mostly_unsent(file, flat)


def _is_from(key: str, file: Intended) -> bool:
    """Some harnesses give a file's path, and some only its name."""
    return key in (f"file:{file.path}", f"file:{file.name}")


def is_only_a_note(situation: Situation, difference: Difference) -> bool:
    """An unnamed coding session may well be meant to run without the rule files of its folder."""
    if not difference.is_loss or not difference.key.startswith(f"{MEANT}/"):
        return False
    return not baseline.is_shared(situation, FLAGS_SLOT)


def intended_for(situation: Situation, difference: Difference) -> Intended | None:
    """The flag or file that a difference is about, if we know what it held when the call began."""
    meant, key = situation.turn.meant, difference.key
    for intended in meant.sources if meant else ():
        if intended.state == "unreadable" or intended.changed > situation.turn.record.time:
            continue
        if key == key_of(intended) or (key == FLAGS_SLOT and not intended.path):
            return intended
        if is_file(key) and intended.path and _is_from(key, intended):
            return intended
    return None
