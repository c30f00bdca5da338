"""Decides when the alerts of one cause leave, as one chat message."""

from ..core.records.agent import NOTICE
from ..core.settings import Webhook
from ..store.engine.database import Connection
from ..store.sending import leases
from ..store.sending.receivers import CLOCK_SLACK

_QUIET, _LONGEST_GATHERING = 2, 30
_QUIET_BEFORE_NOTICE = 5
_FIRST_HOLD, _LONGEST_HOLD, _MEMORY = 60, 30 * 60, 2 * 3600


def next_group(connection: Connection, webhook: Webhook, now: float, *, hurry: bool) -> leases.Group | None:
    """The oldest group whose cause has stopped spreading and was not told just now."""
    for group in leases.due_groups(connection, webhook, now):
        quiet = _QUIET_BEFORE_NOTICE if group.event == NOTICE else _QUIET
        gathered = min(group.newest + quiet, group.oldest + _LONGEST_GATHERING)
        if group.newest > now + CLOCK_SLACK:
            gathered = now  # The clock has stepped back.
        if hurry or now >= max(gathered, _held_until(connection, webhook, group, now)):
            return group
    return None


def _held_until(connection: Connection, webhook: Webhook, group: leases.Group, now: float) -> float:
    """Each message about a cause doubles the wait for the next."""
    told = leases.times_told(connection, webhook, group, since=now - _MEMORY)
    sent = [time for time in told if time <= now + CLOCK_SLACK]
    return max(sent) + min(_FIRST_HOLD << (len(sent) - 1), _LONGEST_HOLD) if sent else 0
