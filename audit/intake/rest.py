"""Lets an idle `watch` look at the store less often, since those looks are most of what it costs."""

import time

RESTING_LOOK = 5
"""Seconds between looks. What a followed file gains, or the spool holds, is still seen at once."""
_RESTS_AFTER = 10


class Rest:
    def __init__(self, *, is_allowed: bool) -> None:
        self._is_allowed = is_allowed
        self._worked = self._looked = time.monotonic()

    @property
    def is_on(self) -> bool:
        return self._is_allowed and time.monotonic() - self._worked > _RESTS_AFTER

    def note_work(self) -> None:
        self._worked = time.monotonic()

    def take_look(self) -> bool:
        """Whether the store is to be looked at on this round."""
        if self.is_on and time.monotonic() - self._looked < RESTING_LOOK:
            return False
        self._looked = time.monotonic()
        return True
