"""Findings about anchorwatch itself: the guard has let a call slip, or the store has gone."""

import logging
import math
import time
from collections.abc import Sequence

from ...core.records.finding import Finding, Report
from ...core.records.turn import TurnRecord
from ...core.settings import Settings, Webhook
from ...core.texts.wording import ours, worded
from ...store.derived import findings, turns
from ...store.engine.database import Connection, Database
from ...store.errors import DatabaseError
from ...store.evidence import interventions
from ...store.reading import views
from ...store.sending import outbox
from ..threads.placement import UNSURE_PURPOSES

LAPSED, MISSED, STORE_LOST = "guard_lapsed", "guard_missed", "store_lost"

MISSES_END_AFTER = 600
"""Seconds without a miss. Misses come in bursts, and an alert for each would flood."""

_LOOK_EVERY = 2
_PROMISE = "The guard will "
_SWITCHED_OFF = "The guard has since been switched off, and changes no call."
_CAUSES = {
    "off": ("the guard is off", "Fix the harness, or start anchorwatch with --guard restore."),
    "missed": ("the guard missed the call", "Fix the harness. If misses go on, raise guard_deadline_ms."),
    "taken_back": ("the provider refused the restored request", "Fix the harness, and start a new session."),
    "resent": ("the provider refused the restored request", "Fix the harness. The guard tries again next turn."),
    "would_restore": ("the guard is in a dry run", "Fix the harness, or start anchorwatch without --guard-dry-run."),
    "left_alone": ("the guard did not act on the call", "Fix the harness. The finding about the anchor says more."),
}

log = logging.getLogger(__name__)


def lapse(connection: Connection, turn: TurnRecord, parent: TurnRecord | None) -> Report | None:
    """For a turn whose reply has come: only then is it known whether the guard restored it."""
    if turn.state != "lost" or not turn.incidents or turn.role != "main" or _is_excused(connection, turn):
        return None
    loss = findings.get(connection, turn.incidents[-1])
    is_off = loss is not None and loss.evidence.get("guard") == _SWITCHED_OFF
    # The guard may have served the agent's other sessions, whose incident this one has joined without an alert.
    if not is_off and not _follows_guarded(connection, parent):
        return None
    if any(told.subject == turn.incidents[-1] for told in findings.still_open(connection, LAPSED)):
        return None
    cause = "off" if is_off else interventions.action(connection, turn.id) or "left_alone"
    why, mend = _CAUSES.get(cause, _CAUSES["left_alone"])
    verdict = worded(
        "The guard was to put the lost anchor back, but turn {} left without it: {}.", turn.number, ours(why)
    )
    return Report(kind=LAPSED, subject=turn.incidents[-1], verdict=verdict, mend=ours(mend), evidence={"cause": cause})


def _follows_guarded(connection: Connection, parent: TurnRecord | None) -> bool:
    while parent and parent.state == "lost" and (parent.ended is None or _is_excused(connection, parent)):
        parent = turns.get(connection, parent.parent or "")
    return parent is not None and parent.state == "guarded"


def _is_excused(connection: Connection, turn: TurnRecord) -> bool:
    """A call that may be a router's needs no persona, and a refused one never reached the model."""
    return turn.purpose in UNSURE_PURPOSES or interventions.action(connection, turn.id) == "refuse"


def note_miss(connection: Connection, settings: Settings, webhooks: Sequence[Webhook]) -> None:
    """One finding for each node, which stays open while its misses go on."""
    if settings.guard_dry_run:
        return
    for finding in findings.still_open(connection, MISSED):
        if finding.subject == settings.node:
            evidence = finding.evidence | {"calls": finding.evidence["calls"] + 1}
            findings.update_open(connection, finding.id, last_seen=time.time(), evidence=evidence)
            return
    verdict = worded(
        "The guard on {} missed a call, which left unchecked: "
        "no decision came in time, or the body's length was not known.",
        settings.node,
    )
    mend = "See in 'anchorwatch status' whether the auditor is down or behind. If it is not, raise guard_deadline_ms."
    report = Report(kind=MISSED, subject=settings.node, verdict=verdict, mend=ours(mend), evidence={"calls": 1})
    _open(connection, report, webhooks)


def _open(connection: Connection, report: Report, webhooks: Sequence[Webhook]) -> None:
    finding = Finding.about_us(report, time.time())
    findings.add(connection, finding)
    outbox.announce(connection, finding.id, webhooks)


class Notices:
    """What no call prompts: telling of a lost store, correcting what the guard promised, and ending these findings."""

    def __init__(self, database: Database, *, store_was_lost: bool) -> None:
        self._database, self._store_was_lost = database, store_was_lost
        self._has_begun = False
        self._due = -math.inf

    def tick(self, settings: Settings) -> None:
        if time.monotonic() < self._due:
            return
        self._due = time.monotonic() + _LOOK_EVERY
        try:
            if not self._has_begun:
                self._begin(settings)
            self.resolve_ended(time.time())
        except DatabaseError as error:
            self._due = time.monotonic() + 30
            log.warning("findings about the guard and the store wait: %s", error.orig)

    def _begin(self, settings: Settings) -> None:
        with self._database.write() as connection:
            _correct_promises(connection, settings)
            if self._store_was_lost:
                verdict = ours(
                    "The store was deleted, moved or replaced while anchorwatch ran. Calls are recorded in the one "
                    "that is there now, but what only the old one knew is gone, the agents' baselines included."
                )
                mend = (
                    "If that was meant, acknowledge this. If not, stop anchorwatch and put the store or a backup back."
                )
                _open(connection, Report(kind=STORE_LOST, verdict=verdict, mend=ours(mend)), settings.webhook)
        self._has_begun = True

    def resolve_ended(self, now: float) -> None:
        with self._database.read() as connection:
            still_open = [one for kind in (LAPSED, MISSED, STORE_LOST) for one in findings.still_open(connection, kind)]
            ended = [finding for finding in still_open if _has_ended(connection, finding, now)]
        if not ended:
            return
        with self._database.write() as connection:
            for finding in ended:
                if findings.update_open(connection, finding.id, resolved=now):
                    outbox.announce_resolved(connection, finding.id)


def _has_ended(connection: Connection, finding: Finding, now: float) -> bool:
    if finding.kind == MISSED:
        return abs(now - finding.last_seen) > MISSES_END_AFTER  # The clock may have stepped back.
    if finding.kind == STORE_LOST:
        return bool(views.get_finding(connection, finding.id)["acknowledged"])
    loss = findings.get(connection, finding.subject)
    if loss is None or loss.resolved is not None:
        return True
    if finding.evidence["cause"] == "off":
        # One session's recovery does not end it, or the next session would open it again.
        return str(loss.evidence.get("guard")).startswith(_PROMISE)
    last = turns.last_main(connection, finding.session or "")
    return last is None or last.state != "lost"


def _correct_promises(connection: Connection, settings: Settings) -> None:
    """A guard that is on writes its own note on the next call that it decides."""
    acting = [] if settings.guard_dry_run else settings.guard
    for finding, kind, note in interventions.notes(connection, settings.node):
        is_on = ("loops" if kind == "loop" else "restore") in acting
        if note.startswith(_PROMISE) and not is_on:
            interventions.explain(connection, finding, _SWITCHED_OFF)
        elif note == _SWITCHED_OFF and is_on:
            interventions.explain(connection, finding, "The guard is on again.")
