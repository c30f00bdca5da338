"""Notices that calls which the settings expect have stopped. A proxy that is bypassed looks just like an idle one."""

import logging
import math
import time
from collections.abc import Iterator
from fnmatch import fnmatchcase

from ...core.bodies.digest import short_id
from ...core.processes.spool import Spool
from ...core.records.finding import SEVERITIES, Finding
from ...core.settings import Expect, Settings
from ...core.texts.text import clip
from ...core.texts.wording import ours, to_store, worded
from ...store.derived import findings, turns
from ...store.engine.database import Connection, Database
from ...store.errors import DatabaseError
from ...store.evidence import exchanges
from ...store.sending import outbox

KIND = "capture_silent"

_LOOK_EVERY = 2
_ASLEEP = 60
"""If the wall clock gains this many seconds on the monotonic one, the machine slept or its clock was set."""


log = logging.getLogger(__name__)


class Silence:
    """All that it knows is in the store, so a restart neither repeats nor forgets a finding."""

    def __init__(self, database: Database, settings: Settings, spool: Spool, started: float) -> None:
        self._database, self._settings, self._spool = database, settings, spool
        self._watching_since = started
        self._due = -math.inf
        self._clock_offset = time.time() - time.monotonic()

    def tick(self) -> None:
        if time.monotonic() < self._due:
            return
        now, steady = time.time(), time.monotonic()
        if now - steady - self._clock_offset > _ASLEEP:
            self._watching_since = now
        self._due, self._clock_offset = steady + _LOOK_EVERY, now - steady
        try:
            self.check(now)
        except DatabaseError as error:
            self._due = steady + 30
            log.warning("expected calls cannot be checked: %s", error.orig)

    def check(self, now: float) -> None:
        # Asked before the store is, so that a call on its way from one to the other is not missed by both.
        behind = self._spool.oldest() is not None
        with self._database.read() as connection:
            still_open = findings.still_open(connection, KIND)
            ended = [finding for finding in still_open if self._has_ended(connection, finding)]
            known = {finding.subject for finding in still_open}
            begun = [] if behind else list(self._new_silences(connection, known, now))
        if not ended and not begun:
            return
        with self._database.write() as connection:
            for finding in ended:
                findings.update_open(connection, finding.id, resolved=now)
                outbox.announce_resolved(connection, finding.id)
            for finding in begun:
                findings.add(connection, finding)
                outbox.announce(connection, finding.id, self._settings.webhook)

    def _has_ended(self, connection: Connection, finding: Finding) -> bool:
        """Also when its table has left the settings, since nothing else could ever resolve it."""
        expect = next((expect for expect in self._settings.expect if expect.name == finding.subject), None)
        return expect is None or _last_call(connection, expect, finding.evidence["counted_from"]) is not None

    def _new_silences(self, connection: Connection, known: set[str], now: float) -> Iterator[Finding]:
        # A call that could not be spooled may have been the expected one.
        start = max(self._watching_since, self._spool.dropped_at() if self._spool.dropped() else 0)
        for expect in self._settings.expect:
            cutoff = now - expect.every_minutes * 60
            if expect.name not in known and start < cutoff and _last_call(connection, expect, cutoff) is None:
                yield _finding_of(expect, _last_call(connection, expect, 0), start, now)


def _last_call(connection: Connection, expect: Expect, after: float) -> float | None:
    """An imported call does not count, since it says nothing about whether the agent is connected."""
    if not (expect.harness or expect.agent or expect.model):
        return exchanges.last_live_call(connection, after)
    by_model = turns.last_live_by_model(connection, after, harness=expect.harness, agent=expect.agent)
    times = [last for model, last in by_model.items() if fnmatchcase(model, f"{expect.model or ''}*")]
    return max(times, default=None)


def _finding_of(expect: Expect, last: float | None, start: float, now: float) -> Finding:
    counted_from = max(start, last or 0)
    scope = {name: value for name in ("harness", "agent", "model") if (value := getattr(expect, name)) is not None}
    mend = "Check that the agent is running and is still connected: 'anchorwatch doctor' tests the way in."
    if last is None:
        verdict = worded('No call from "{}" has been seen in {} of watching', expect.name, _span(now - start))
        mend += " Check too that the scope of its [[expect]] table matches." if scope else ""
    else:
        verdict = worded('No call from "{}" has come for {}', expect.name, _span(now - last))
    verdict = worded("{}. One is expected at least every {}.", verdict, _span(expect.every_minutes * 60))
    return Finding(
        id=short_id(KIND, expect.name, repr(counted_from)),
        kind=KIND,
        severity=SEVERITIES[KIND],
        session=None,
        turn=None,
        number=0,
        subject=expect.name,
        verdict=clip(str(verdict), 1000),
        mend=mend,
        verdict_pieces=to_store(verdict),
        mend_pieces=to_store(ours(mend)),
        detail="Calls that count: " + (", ".join(f"{key} {value}" for key, value in scope.items()) or "all") + ".",
        evidence={"expect": expect.name, "every_minutes": expect.every_minutes, "counted_from": counted_from},
        persona=expect.agent,
        harness=expect.harness or "",
        opened=now,
        last_seen=now,
    )


def _span(seconds: float) -> str:
    units = ("day", 86_400), ("hour", 3600), ("minute", 60)
    unit, size = next((pair for pair in units if seconds >= 2 * pair[1]), ("second", 1))
    amount = f"{round(seconds / size, 1):g}" if size > 60 else f"{max(round(seconds / size), 1)}"
    return ours(f"{amount} {unit}{'' if amount == '1' else 's'}")
