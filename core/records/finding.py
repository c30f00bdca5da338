"""Findings: one incident each, with its evidence."""

from typing import Any, Literal

from msgspec import Struct

from ..bodies.digest import short_id
from ..texts.text import clip
from ..texts.wording import to_store
from .turn import TurnRecord

type Severity = Literal["critical", "warning", "info"]

SEVERITIES: dict[str, Severity] = {
    "anchor_lost": "critical",
    "anchor_replaced": "critical",
    "anchor_missing": "critical",
    "anchor_truncated": "warning",
    "anchor_demoted": "warning",
    "anchor_self_edited": "warning",
    "anchor_restored": "info",
    "anchor_edited": "info",
    "prompt_duplicated": "warning",
    "tools_dropped": "warning",
    "history_lost": "warning",
    "prompt_not_counted": "warning",
    "cache_busted": "info",
    "token_leak": "warning",
    "channel_failure": "warning",
    "identity_dissociation": "warning",
    "identity_reverted": "warning",
    "loop": "warning",
    "capture_silent": "warning",
    "guard_lapsed": "critical",
    "guard_missed": "warning",
    "store_lost": "critical",
    "audit_stopped": "critical",
}


ANCHOR_AWAY = ("anchor_lost", "anchor_replaced", "anchor_missing", "anchor_truncated", "anchor_demoted")
"""The kinds that leave a session lost or degraded for as long as they hold."""

BY_JUDGE = "judge"
"""The subject of a finding that the judge made. No detector finds it again, so recomputing leaves it alone."""


class Report(Struct, kw_only=True):
    """What a detector has to say."""

    kind: str
    verdict: str
    """What happened, in a sentence. An export with no text hides all of it, and of the mend, unless `worded`."""
    mend: str = ""
    detail: str = ""
    subject: str = ""
    """What the finding is about, such as an anchor's name. With the kind and the turn, it makes the id."""
    severity: Severity | None = None
    """Needed only for a kind that is not built in."""
    evidence: dict[str, Any] = {}


class Finding(Struct, kw_only=True):
    """A row of the `findings` table."""

    id: str
    kind: str
    severity: Severity
    session: str | None
    turn: str | None
    number: int
    subject: str
    verdict: str
    mend: str
    detail: str
    evidence: dict[str, Any]
    persona: str | None
    harness: str
    opened: float
    last_seen: float
    resolved: float | None = None
    agent_id: str | None = None
    verdict_pieces: list[str] | None = None
    """The template and its values, as in `Wording`. A finding of an earlier release has none."""
    mend_pieces: list[str] | None = None
    stale: bool = False
    """Set while its thread is recomputed. A finding that is not found again is withdrawn."""

    @classmethod
    def of(cls, report: Report, turn: TurnRecord, resolved: float | None = None) -> "Finding":
        return cls(
            id=short_id(report.kind, report.subject, turn.id),
            kind=report.kind,
            severity=report.severity or SEVERITIES.get(report.kind, "warning"),
            session=turn.session,
            turn=turn.id,
            number=turn.number,
            subject=clip(report.subject, 300),
            verdict=clip(str(report.verdict), 1000),
            mend=str(report.mend),
            verdict_pieces=to_store(report.verdict),
            mend_pieces=to_store(report.mend),
            detail=report.detail,
            evidence=report.evidence,
            persona=turn.persona,
            harness=turn.harness,
            opened=turn.time,
            last_seen=turn.time,
            resolved=resolved,
            agent_id=turn.agent_id,
        )

    @classmethod
    def about_us(cls, report: Report, opened: float, resolved: float | None = None) -> "Finding":
        """One that is about anchorwatch itself, and so has no turn."""
        return cls(
            id=short_id(report.kind, report.subject, repr(opened)),
            kind=report.kind,
            severity=report.severity or SEVERITIES[report.kind],
            session=None,
            turn=None,
            number=0,
            subject=report.subject,
            verdict=str(report.verdict),
            mend=str(report.mend),
            verdict_pieces=to_store(report.verdict),
            mend_pieces=to_store(report.mend),
            detail=report.detail,
            evidence=report.evidence,
            persona=None,
            harness="",
            opened=opened,
            last_seen=resolved or opened,
            resolved=resolved,
        )

    @property
    def alerts(self) -> bool:
        return self.severity != "info"
