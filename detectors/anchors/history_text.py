"""Text that stays in the history once it is there: a hook's output, or an invoked skill. Staying proves little."""

from dataclasses import replace

from . import baseline
from .memory import Situation
from .prompt import AT_ONCE
from .verdict import Difference


def less_passing(situation: Situation, found: list[Difference]) -> list[Difference]:
    """The same differences, with the losses of text that was not there to stay turned into edits."""
    return [replace(one, condition="whole", rule="") if _was_passing(situation, one) else one for one in found]


def _was_passing(situation: Situation, difference: Difference) -> bool:
    if not difference.is_loss or difference.entry is None:
        return False
    if any(difference.key in incident.conditions for incident in situation.thread.incidents.values()):
        return False
    if difference.entry.about == "invoked skill":
        # Otherwise the person has gone back to before it, or has invoked it anew.
        return "compaction" not in situation.turn.record.marks
    if difference.entry.about == "hook":
        return _is_changing_output(situation, difference)
    return False


def _is_changing_output(situation: Situation, loss: Difference) -> bool:
    """Once a hook is seen to print other text, only what it has printed in two sessions counts."""
    assert loss.changes is not None
    if loss.changes.entry.identity in loss.changes.touched:
        return False
    known = baseline.agents_entry(situation, loss.key)
    repeated = {mark for mark, line in known.lines.items() if line.wait == AT_ONCE} if known else set()
    if repeated.intersection(loss.changes.touched):
        return False
    return loss.source is not None or bool(known and known.left)
