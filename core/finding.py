"""Findings: one incident each, with its evidence."""

from typing import Any, Literal

from msgspec import Struct

type Severity = Literal["critical", "warning", "info"]

SEVERITIES: dict[str, Severity] = {
    "anchor_lost": "critical",
    "anchor_replaced": "critical",
    "anchor_missing": "critical",
    "anchor_truncated": "warning",
    "anchor_demoted": "warning",
    "anchor_restored": "info",
    "anchor_edited": "info",
    "prompt_duplicated": "warning",
    "tools_dropped": "warning",
    "history_lost": "warning",
    "prompt_not_counted": "warning",
    "cache_busted": "info",
    "token_leak": "warning",
}


class Report(Struct, kw_only=True):
    """What a detector has to say."""

    kind: str
    verdict: str
    """What happened, in a sentence."""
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
    stale: bool = False
    """Set while its thread is recomputed. A finding that is not found again is withdrawn."""

    @property
    def alerts(self) -> bool:
        return self.severity != "info"
