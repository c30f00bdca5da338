"""Which of the operator's texts in an earlier prompt a turn lacks, by the verdict that the audit gives."""

from collections.abc import Sequence
from typing import NamedTuple

from msgspec.structs import replace

from ..core.harnesses.general import general_parts
from ..core.harnesses.templates import begun_as_template, is_from_template
from ..core.private.redact import mask_keys
from ..core.records.call import Call
from ..core.records.turn import Part, Reading
from ..core.texts.persona import identity_sentence
from ..detectors.anchors import two_prompts


class Loss(NamedTuple):
    part: Part
    condition: str


def losses(before: Sequence[Part], reading: Reading) -> list[Loss]:
    """`before` are the anchors of the earlier prompt. A saved run has its keys masked, so both sides are."""
    masked = Reading(harness=reading.harness, parts=_masked(reading.parts), omitted=reading.omitted)
    before = list(filter(_is_in_every_session, before))
    found = two_prompts.losses(_masked(_as_read(before, reading)), masked, Call(api=""))
    return [Loss(part, condition) for part, condition in found]


def _is_in_every_session(part: Part) -> bool:
    """One prompt cannot show that a hook always prints the same, and a rehearsal invokes no skill."""
    kind = part.slot.partition(":")[0]
    if kind == "hook":
        return identity_sentence(part.text) is not None
    return kind != "skill"


def _as_read(before: Sequence[Part], reading: Reading) -> list[Part]:
    """Only names and texts are kept, so what a profile would say of them is worked out again."""
    general = "\n\n".join(part.text for part in before if part.general)
    parts = general_parts([("system", general)]) if general else []
    for part in (part for part in before if not part.general):
        same = next((other for other in reading.anchors if other.name == part.name), part)
        # Its role is not kept, so it may stand anywhere.
        known = replace(part, role="user", about=same.about, switchable=same.switchable, mutable=same.mutable)
        is_template = is_from_template(part.text, reading.harness)
        parts.append(begun_as_template(known, reading.harness) if is_template else known)
    return parts


def _masked(parts: Sequence[Part]) -> list[Part]:
    return [replace(part, text=mask_keys(part.text)) for part in parts]
