"""Groups the events of files into the auditor's transactions."""

from collections.abc import Iterable, Iterator

from ..core import limits
from ..core.records.exchange import Event

# A batch holds the store's write lock, which a running auditor needs too.
_BATCH_EVENTS = 128
_BATCH_BYTES = 8 * limits.MB


def batches(events: Iterable[Event]) -> Iterator[list[Event]]:
    batch, size = [], 0
    for event in events:
        batch.append(event)
        size += len(event.body)
        if len(batch) >= _BATCH_EVENTS or size >= _BATCH_BYTES:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch
