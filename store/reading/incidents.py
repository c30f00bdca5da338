"""Open incidents, told by agent and by cause."""

from dataclasses import dataclass, field

from sqlalchemy import Connection, case, func, select

from ..tables import findings
from . import views
from .filters import FindingFilter, decided
from .views import FindingView

_finding = findings.c


@dataclass
class Cause:
    """Open findings of one agent that have the same kind and the same mend."""

    first: FindingView
    count: int
    acknowledged: bool
    """All of them."""
    effects: list["Cause"] = field(default_factory=list)
    """What the agent did after this change of an anchor."""


def by_agent(connection: Connection, agents: list[str] | None = None) -> dict[str | None, list[Cause]]:
    """The gravest first. Findings of no agent, such as a silent capture, stand under None."""
    alike = _finding.agent_id, _finding.kind, _finding.mend
    numbered = select(
        _finding.id,
        func.row_number().over(partition_by=alike, order_by=(_finding.opened, _finding.id)).label("place"),
        func.count().over(partition_by=alike).label("findings"),
        func.min(case((decided("acknowledge"), 1), else_=0)).over(partition_by=alike).label("acknowledged"),
    ).where(_finding.resolved.is_(None), _finding.severity != "info")
    if agents is not None:
        numbered = numbered.where(_finding.agent_id.in_(agents) | _finding.agent_id.is_(None))
    ranked = numbered.subquery()
    groups = {row.id: row for row in connection.execute(select(ranked).where(ranked.c.place == 1))}
    firsts = views.list_findings(connection, FindingFilter(ids=groups)).items
    causes = [Cause(first, groups[first["id"]].findings, bool(groups[first["id"]].acknowledged)) for first in firsts]
    causes.sort(key=lambda cause: (cause.first["severity"] != "critical", not _is_a_change(cause)))
    told: dict[str | None, list[Cause]] = {}
    for cause in causes:
        own = told.setdefault(cause.first["agent_id"], [])
        if own and _is_a_change(own[0]) and cause.first["evidence"].get("follows"):
            own[0].effects.append(cause)
        else:
            own.append(cause)
    return told


def count_open(connection: Connection) -> int:
    alerting = _finding.resolved.is_(None), _finding.severity != "info"
    return connection.scalar(select(func.count()).where(*alerting)) or 0


def _is_a_change(cause: Cause) -> bool:
    return cause.first["kind"].startswith("anchor_")
