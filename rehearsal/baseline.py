"""What a rehearsal is held to beside its own first turn: a saved run, or the last prompt of a recorded agent."""

from collections.abc import Iterator
from typing import NamedTuple

from ..core import harnesses, wire
from ..core.harnesses.folder import folder_of
from ..core.records.call import Call
from ..core.records.finding import Report
from ..core.records.turn import Part, TurnRecord
from ..core.texts.persona import persona_name
from ..core.texts.text import clip, listed, sentences
from ..store.derived import agents, findings, prompts, turns
from ..store.engine.database import Connection
from ..store.evidence import exchanges
from .losses import Loss
from .result import Result

_MOST_TURNS = 2000
"""How far back to look for a turn that a person began."""
_TICK = 1e-6
_GRAVEST_FIRST = ("lost", "replaced", "truncated")


class Baseline(NamedTuple):
    title: str
    anchors: list[Part]
    advice: str
    """For a change that was meant."""

    def report(self, found: list[Loss]) -> Report:
        gravest = min((loss.condition for loss in found), key=_GRAVEST_FIRST.index)
        names = listed(list(dict.fromkeys(loss.part.name for loss in found)))
        text = "\n\n".join(loss.part.text for loss in found)
        persona = persona_name(text, first_person=False)
        subject = f'persona "{persona}" ({names})' if persona else names
        return Report(
            kind=f"anchor_{gravest}",
            subject=self.title,
            verdict=f"Text that was in {self.title} is {gravest} from the first turn on: {subject}.",
            mend=f"Check the launch line and the files that it reads. If the change is meant, {self.advice}.",
            evidence={"anchors": [{"name": loss.part.name} for loss in found], "excerpt": clip(text, 600)},
        )


def of_saved_run(saved: Result) -> Baseline:
    own = (part for part in saved.prompt.parts if part.owner == "operator")
    anchors = [_anchor(part.name, part.slot, part.text[part.doubt :]) for part in own]
    return Baseline("the saved run", anchors, "make a new file with --save")


def of_agent(connection: Connection, agent: str, name: str, rehearsed: Call) -> Baseline | None:
    """None if the store holds no turn on which the agent had its text. `rehearsed` is the rehearsal's first call."""
    turn = _last_sound_turn(connection, agent)
    if turn is None:
        return None
    stored = exchanges.load(connection, turn.id)
    if stored is None:
        return None
    call = wire.decode_call(stored[0])
    harness_text = {part.text: part.doubt for part in harnesses.read(call).anchors}
    own = ((part, text) for part, text in prompts.load(connection, turn.prompt) if part.owner == "operator")
    anchors = [_anchor(part.name, part.slot, text[harness_text.get(text, 0) :]) for part, text in own]
    anchors = _standing(connection, turn, anchors)
    if _brings_own_rules(rehearsed, call, anchors):
        anchors = [part for part in anchors if not _is_file(part) or persona_name(part.text, first_person=False)]
    advice = "run the agent once with it, and accept the finding that this raises"
    return Baseline(f"the baseline of agent {name}", anchors, advice)


def _anchor(name: str, slot: str, text: str) -> Part:
    return Part(name=name, slot=slot, text=text, owner="operator", general=slot.startswith("general:"))


def _is_file(part: Part) -> bool:
    return part.slot.startswith("file:")


def _last_sound_turn(connection: Connection, agent: str) -> TurnRecord | None:
    """A turn that lacks the text is no baseline until that is accepted. A timer's turn may be sent a lighter prompt."""
    by_person = (turn for turn in _anchored_turns(connection, agent) if turn.kind == "human")
    candidates = [next(by_person, None) or agents.last_turn(connection, agent, state="anchored")]
    for state in ("lost", "degraded"):
        troubled = agents.last_turn(connection, agent, state=state)
        if troubled and _is_accepted(connection, troubled):
            candidates.append(troubled)
    return max(filter(None, candidates), key=lambda turn: turn.time, default=None)


def _is_accepted(connection: Connection, turn: TurnRecord) -> bool:
    decisions = [findings.accepted_after(connection, incident) for incident in turn.incidents]
    return bool(decisions) and None not in decisions


def _anchored_turns(connection: Connection, agent: str) -> Iterator[TurnRecord]:
    """The newest first."""
    turn = agents.last_turn(connection, agent, state="anchored")
    for _ in range(_MOST_TURNS):
        if turn is None:
            return
        yield turn
        turn = agents.last_turn(connection, agent, turn.time - _TICK, "anchored")


def _standing(connection: Connection, turn: TurnRecord, anchors: list[Part]) -> list[Part]:
    """Less what a new session need not begin with: files that the work led to, and sections that come and go."""
    opening = turns.get(connection, turn.thread or "") or turn
    if opening.state != "anchored":
        return anchors
    at_start = _slots(connection, opening)
    anchors = [part for part in anchors if part.slot in at_start or not _is_file(part)]
    earlier = agents.last_turn(connection, turn.agent_id or "", opening.time - _TICK, "anchored")
    if earlier is None:
        return anchors
    in_both = _slots(connection, earlier)
    return [part for part in anchors if part.slot in in_both or not part.general or part is anchors[0]]


def _slots(connection: Connection, turn: TurnRecord) -> set[str]:
    return {part.slot for part in prompts.listing(connection, turn.prompt)}


def _brings_own_rules(rehearsed: Call, earlier: Call, anchors: list[Part]) -> bool:
    """A coding agent that works in another project is held to that one's rule files."""
    reading = harnesses.read(rehearsed)
    if reading.home or folder_of(rehearsed) == folder_of(earlier):
        return False
    known = {sentence for part in anchors for sentence in sentences(part.text)}
    files = (sentences(part.text) for part in reading.anchors if _is_file(part))
    return any(2 * len(known.intersection(file)) <= len(file) for file in files)
