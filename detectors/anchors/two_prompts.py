"""The verdict on one prompt against another, for a caller that has no thread and no store."""

from collections.abc import Iterator, Sequence

from ...core.bodies.digest import address
from ...core.records.call import Call
from ...core.records.turn import Part, Reading
from ...core.texts.fingerprints import by_fingerprint
from .learning import Pace, learn
from .ledger import Ledger
from .prompt import Prompt, sources_of
from .verdict import Condition, verdict


def losses(before: Sequence[Part], reading: Reading, call: Call) -> Iterator[tuple[Part, Condition]]:
    """The earlier anchors that have gone. They are taken to have stood for a run."""
    texts = {address(part.text): part.text for part in before}
    sources = sources_of(before)
    prompt = Prompt(Reading(harness="", parts=list(before)), call)
    ledger: Ledger = {}
    for _ in range(2):
        ledger = {seen.key: learn(seen, Pace(is_later=True)) for seen in verdict(ledger, prompt, texts.__getitem__)}
    for difference in verdict(ledger, Prompt(reading, call), texts.__getitem__):
        if not difference.is_loss or difference.entry is None:
            continue
        for part in sources[difference.key].parts:
            if not part.general or not set(difference.went).isdisjoint(by_fingerprint(part.text).values()):
                yield part, difference.condition
