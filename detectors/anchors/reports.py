"""Puts what happened to an anchor into words that a person can act on."""

from collections.abc import Iterable

from ...core.harnesses.words import stock_name
from ...core.records.agent import DECLARED, MEANT, PINNED, is_requirement
from ...core.records.finding import Report
from ...core.texts.commands import ACCEPT
from ...core.texts.fingerprints import by_fingerprint
from ...core.texts.text import clip, counted
from ...core.texts.wording import capitalised, joined, listing, ours, worded
from . import causes
from .explanations import explain
from .ledger import Entry, Whole
from .memory import Situation, whole_on
from .prompt import GENERAL, PartName, is_file
from .verdict import Difference

_GRAVEST_FIRST = ("lost", "replaced", "missing", "truncated", "demoted")
_HAPPENED = {
    "lost": "left the {place}",
    "replaced": "{was} replaced",
    "missing": "{is_} not in the prompt",
    "truncated": "{was} cut short",
    "demoted": "moved from the system prompt into the conversation",
}
_GENERAL_RULE = "No profile knows this harness's layout, so its standing text is counted as the operator's."
_QUOTED = 120


def persona_of(entries: Iterable[Entry | None]) -> str | None:
    """A file that exists to name the agent comes first, and a rule file last."""
    named = [entry for entry in entries if entry and entry.persona]
    named.sort(key=lambda entry: (entry.about != "name", entry.role == "user" or entry.about == "rules"))
    return named[0].persona if named else None


def parts_of(situation: Situation, difference: Difference) -> list[PartName]:
    """The parts of the prompt that a difference is about. With no profile, those whose sentences went."""
    if difference.entry is None:
        assert difference.source is not None
        return difference.source.names
    parts, went = difference.entry.parts, set(difference.went)
    if difference.key != GENERAL:
        return parts
    holding = [
        part for part in parts if went.intersection(by_fingerprint(situation.context.text(part.address)).values())
    ]
    return holding or parts[:1]


def incident(situation: Situation, losses: list[Difference], whole: Whole | None, *, by_agent: bool) -> Report:
    # A requirement only knows that text is absent; the source that held it knows how.
    observed = [loss for loss in losses if not is_requirement(loss.key)] or losses
    first = min(observed, key=lambda loss: _GRAVEST_FIRST.index(loss.condition))
    cause, advice = explain(situation, first, losses) or (
        causes.cause(situation, first),
        causes.advice(situation, first),
    )
    if by_agent:
        cause = ours("after the agent's own tool call")
    verdict = joined(", ", [_what_happened(situation, observed, first), cause])
    verdict = joined(": ", [verdict, _what_shows_it(situation, first, whole)])
    return Report(
        kind=f"anchor_{first.condition}",
        subject=first.key,
        verdict=worded("{}.", verdict),
        mend=advice,
        detail=_detail(observed),
        evidence=_evidence(situation, losses, whole)
        | {"cause": str(cause) or None, "excerpt": clip(_went(observed), 600)},
    )


def restored(situation: Situation, back: list[Difference]) -> Report:
    subject, plural = _subject(situation, back)
    previous = situation.context.previous or situation.context.agent.previous
    is_ = ours("are" if plural else "is")
    return Report(
        kind="anchor_restored",
        subject=back[0].key,
        verdict=worded("{} {} back in the prompt on turn {}.", subject, is_, situation.turn.record.number),
        evidence=_evidence(situation, back, None) | {"chars_before": previous.chars if previous else 0},
    )


def edited(situation: Situation, edits: list[Difference], *, by_agent: bool) -> Report:
    subject, plural = _subject(situation, edits)
    was, by = ours("were" if plural else "was"), ours(" by the agent" if by_agent else "")
    verdict = worded("{} {} edited{} on turn {}", subject, was, by, situation.turn.record.number)
    return Report(
        kind="anchor_edited",
        subject=edits[0].key,
        verdict=worded("{}.", joined(": ", [verdict, _quoted_change(edits[0])])),
        detail=_detail(edits),
        evidence=_evidence(situation, edits, _turn_before(situation)),
    )


def self_edited(situation: Situation, edits: list[Difference]) -> Report:
    record, names = situation.turn.record, listing([name for edit in edits for name in _names(situation, edit)])
    verdict = worded("{} changed its own persona ({}) with a tool call", record.persona or ours("The agent"), names)
    return Report(
        kind="anchor_self_edited",
        subject=edits[0].key,
        verdict=worded("{}, seen on turn {}: {}.", verdict, record.number, _quoted_change(edits[0])),
        mend=ours(f"Put the old wording back, and make the file read-only for the agent. {ACCEPT}"),
        detail=_detail(edits),
        evidence=_evidence(situation, edits, _turn_before(situation)) | {"excerpt": clip(_went(edits), 600)},
    )


def _what_happened(situation: Situation, observed: list[Difference], first: Difference) -> str:
    subject, plural = _subject(situation, observed)
    was, is_, has = ("were", "are", "have") if plural else ("was", "is", "has")
    place = "prompt" if first.entry and first.entry.role == "user" else "system prompt"
    if first.rule == "half" and first.condition != "demoted":
        happened = f"{has} shrunk by half or more"
    elif first.condition == "lost" and not situation.has_had(first.key):
        happened = f"{is_} not in the prompt"
    else:
        happened = _HAPPENED[first.condition].format(place=place, was=was, is_=is_)
    return joined(" ", [subject, ours(happened), _when(situation, first)])


def _subject(situation: Situation, found: list[Difference]) -> tuple[str, bool]:
    """The sentence's subject, and whether it is plural."""
    character_first = sorted(found, key=lambda one: not one.entry or one.entry.about != "character")
    names = list(dict.fromkeys(name for one in character_first for name in _names(situation, one)))
    text = listing(names)
    if persona := persona_of(one.entry for one in found):
        return worded('Persona "{}" ({})', persona, text), False
    if text.startswith("the "):
        text = capitalised(text)
    return text, len(names) > 1


def _names(situation: Situation, difference: Difference) -> list[str]:
    if difference.key == GENERAL and difference.rule not in ("identity", "section"):
        return [ours("the operator's text")]
    names = [_name(part) for part in parts_of(situation, difference)]
    if difference.rule == "identity" and len(names) > 1:
        return [ours("the operator's text")]
    if difference.rule == "identity" and difference.condition == "lost" and difference.key != GENERAL:
        return [worded("the identity sentence of {}", names[0])]
    return names


def _name(part: PartName) -> str:
    name = stock_name(part.name)
    if part.slot.startswith(DECLARED):
        return worded('the declared anchor "{}"', part.name)
    if part.slot.startswith(f"{MEANT}--"):
        return worded("the text of {}", name)
    if part.slot.startswith(MEANT):
        return name
    if part.slot.startswith(PINNED):
        return worded('the pinned sentence "{}"', part.name)
    if part.slot == f"general:{part.name}" and part.name != "opening":
        return worded('the section "{}"', part.name)
    is_common_noun = part.name.islower() or part.name.endswith("'s text")
    if is_common_noun and not is_file(part.slot):
        return worded("the {}", name)
    return name


def _when(situation: Situation, loss: Difference) -> str:
    record, previous = situation.turn.record, situation.context.previous
    if record.role == "subagent":
        subagent = situation.thread.subagent or record.agent
        return worded("of the subagent {}, called on turn {}", subagent, record.number)
    if previous and "gap" in record.marks:
        return worded("between turns {} and {} (calls between them were not seen)", previous.number, record.number)
    if record.number == 1 and loss.entry and loss.condition != "missing":
        return ours("at the start of a new session")
    return worded("on turn {}", record.number)


def _what_shows_it(situation: Situation, loss: Difference, whole: Whole | None) -> str:
    """Sizes tell of a text that has gone whole or was cut. Of any other change only the words do."""
    record = situation.turn.record
    if loss.key.startswith(f"{MEANT}--") and loss.went:
        return worded('"{}" was not sent', clip(loss.went[0], _QUOTED))
    if loss.rule not in ("gone", "cut", "required") or (loss.entry and loss.entry.about in ("skills", "hook")):
        return _quoted_change(loss)
    if whole is None or whole.chars == record.chars or (loss.entry and loss.entry.role == "user"):
        return ""
    sizes = worded("{:,} → {:,} characters", whole.chars, record.chars)
    if record.link in ("history", "explicit link") and not situation.turn.reading.summary:
        return worded("{}, history intact", sizes)
    return sizes


def _quoted_change(difference: Difference) -> str:
    went, came = difference.went, difference.came
    if not went:
        return ""
    old = clip(went[0], _QUOTED)
    if came and (difference.condition == "replaced" or not difference.is_loss):
        return worded('"{}" became "{}"', old, clip(came[0], _QUOTED))
    if len(went) == 1:
        return worded('"{}" went', old)
    return worded('"{}" and {} went', old, ours(counted(len(went) - 1, "more sentence")))


def _went(found: list[Difference]) -> str:
    persona_first = sorted(found, key=lambda one: not (one.entry and one.entry.persona))
    return "\n".join(sentence for one in persona_first for sentence in one.went)


def _detail(found: list[Difference]) -> str:
    lines = [_GENERAL_RULE] if any(one.key == GENERAL for one in found) else []
    if went := _went(found):
        lines.append(f"What went: {clip(went, 400)}")
    if came := "\n".join(sentence for one in found for sentence in one.came):
        lines.append(f"What came: {clip(came, 400)}")
    return "\n".join(lines)


def _turn_before(situation: Situation) -> Whole | None:
    return whole_on(situation.context.previous or situation.context.agent.last_anchored())


def _evidence(situation: Situation, found: list[Difference], whole: Whole | None) -> dict[str, object]:
    anchors = [
        {"name": part.name, "slot": part.slot, "condition": one.condition, "kept": round(_share_kept(one), 3)}
        for one in found
        for part in parts_of(situation, one)
    ]
    chars = situation.turn.record.chars
    return {
        "anchors": anchors[:50],
        "chars_before": whole.chars if whole else chars,
        "chars_after": chars,
        "last_whole_turn": whole.id if whole else None,
        "general_rule": any(one.key == GENERAL for one in found),
    }


def _share_kept(difference: Difference) -> float:
    changes = difference.changes
    if changes is None:
        return 0 if difference.went else 1
    return 1 - changes.size([*changes.gone, *changes.reworded.values()]) / max(changes.size(changes.lines), 1)
