"""Open incidents, as `status` and `doctor` tell them."""

from collections import Counter
from collections.abc import Callable
from typing import TYPE_CHECKING

from ..core.errors import UserError
from ..core.processes.datadir import DataDir
from ..core.settings import Settings
from ..core.texts.text import clip, counted, printable, squeeze
from ..runtime.checks import Check
from ..runtime.instance import Instance
from ..runtime.status import ask_dashboard
from .advice import runnable
from .output import local_time

if TYPE_CHECKING:
    from ..store.engine.database import Connection
    from ..store.reading.incident_views import IncidentView

type Incidents = list[IncidentView] | None
"""None when they cannot be known, which must never read as "none are open"."""

_LONGEST_NAME = 80
_ASK_THE_STORE = "'anchorwatch findings --open' reads them from the store."


def find_open(settings: Settings, instance: Instance | None, *, dashboard_answers: bool) -> Incidents:
    """A running service is asked, since it may have been given another database than this command."""
    if instance is None:
        return _stored(settings)
    if dashboard_answers and (page := ask_dashboard(instance, "incidents")):
        return list(page["items"])
    if instance.only == "proxy" and settings.database and "database" not in instance.differs_in(settings):
        return _stored(settings)  # A node of a fleet has no dashboard to ask.
    return None


def _stored(settings: Settings) -> Incidents:
    from ..store.reading.incident_views import list_incidents

    return read_stored(settings, list_incidents)


def read_stored[T](settings: Settings, read: Callable[["Connection"], list[T]]) -> list[T] | None:
    """To look at the state of things neither makes a store nor migrates one."""
    if not settings.database and not DataDir(settings.data_dir).database.exists():
        return []
    from ..store.engine.database import Database
    from ..store.engine.migrating import REVISION, revision
    from ..store.errors import DatabaseError

    try:
        with Database.as_it_is(settings) as store, store.read() as connection:
            return read(connection) if revision(connection) == REVISION else None
    except (UserError, DatabaseError):
        return None  # The command that `_ASK_THE_STORE` names says why.


def summary(incidents: Incidents) -> list[str]:
    """A line for the whole, and one for each agent and kind."""
    if incidents is None:
        return [runnable(f"unknown. {_ASK_THE_STORE}")]
    if not incidents:
        return ["none open"]
    counts = Counter[tuple[str | None, str]]()
    oldest: dict[tuple[str | None, str], IncidentView] = {}
    for incident in incidents:
        key = incident["agent_id"], incident["kind"]
        counts[key] += incident["count"]
        if key not in oldest or incident["since"] < oldest[key]["since"]:
            oldest[key] = incident
    lines = [_headline(oldest[key], count) for key, count in counts.items()]
    return [runnable(f"{counts.total():,} open. 'anchorwatch findings --open' says what to do."), *lines]


def checks(incidents: Incidents) -> list[Check]:
    """Notes, since a fault is something that keeps anchorwatch itself from working."""
    if incidents is None:
        return [Check("incidents", "note", "Open incidents are unknown.", _ASK_THE_STORE)]
    if not incidents:
        return [Check("incidents", "ok", "No incident is open.")]
    return [
        Check("incident", "note", f"{_headline(one, one['count'])}. {one['verdict']}", one["mend"]) for one in incidents
    ]


def _headline(incident: "IncidentView", count: int) -> str:
    agent = printable(clip(squeeze(incident["agent"] or "No agent"), _LONGEST_NAME))
    grade = incident["severity"]
    if count > 1:
        grade += f", {counted(count, 'finding')}"
    return f"{agent}: {incident['kind']} ({grade}) since {local_time(incident['since'])}"
