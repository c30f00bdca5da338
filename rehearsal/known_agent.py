"""What the user's store holds of the agent that is rehearsed."""

from typing import NamedTuple

from ..core import harnesses, wire
from ..core.processes.datadir import DataDir
from ..core.records.call import Call
from ..core.settings import Settings
from ..store.derived import agents
from ..store.engine.database import Database
from ..store.errors import NotFoundError
from ..store.reading import agent_views
from . import baseline
from .baseline import Baseline
from .plan import Recording


class KnownAgent(NamedTuple):
    name: str
    pins: list[str]
    baseline: Baseline | None = None


def check_name(settings: Settings, name: str) -> None:
    """Refuses a mistyped name or store before any step is played."""
    if not _has_store(settings):
        return
    with Database.existing(settings) as store, store.read() as connection:
        if not name or has_declared_anchors(settings, name):
            return
        if agent_views.names(connection):
            agent_views.get_agent(connection, name)


def has_declared_anchors(settings: Settings, name: str) -> bool:
    return any(anchor.agent == name for anchor in settings.anchor)


def look_up(settings: Settings, name: str, recording: Recording) -> KnownAgent:
    if not _has_store(settings):
        return KnownAgent(name, [])
    with Database.existing(settings) as store, store.read() as connection:
        try:
            agent = agent_views.get_agent(connection, name)
        except NotFoundError:
            return KnownAgent(name, [])
        pins = [pin.text for pin in agents.pins_of(connection, agent["id"])]
        first = _first_call(recording)
        if first is None:
            return KnownAgent(agent["name"], pins)
        return KnownAgent(agent["name"], pins, baseline.of_agent(connection, agent["id"], agent["name"], first))


def _has_store(settings: Settings) -> bool:
    """A rehearsal needs none, and makes none."""
    return bool(settings.database) or DataDir(settings.data_dir).database.exists()


def _first_call(recording: Recording) -> Call | None:
    calls = (wire.decode_call(asked) for asked, _ in recording.steps[0].calls)
    return next((call for call in calls if harnesses.read(call).role == "main"), None)
