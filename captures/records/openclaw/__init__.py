"""OpenClaw's own records: the trajectory, which it keeps unasked, and two logs that can be switched on."""

from collections.abc import Mapping
from pathlib import Path

from ..base import Place, home
from .logs import CacheTrace, PayloadLog
from .table import TrajectoryTable
from .trajectory import Trajectory


def _state(environment: Mapping[str, str]) -> Path:
    own_home = home(environment, "OPENCLAW_HOME")
    return home({**environment, "HOME": str(own_home)}, "OPENCLAW_STATE_DIR", ".openclaw")


READERS = (Trajectory, PayloadLog, CacheTrace)
# Of two records of one call the first stays, so those that have the reply come first.
PLACES = (
    Place(
        title="OpenClaw's trajectory",
        folder=_state,
        patterns=("agents/*/agent/openclaw-agent.sqlite",),
        open=TrajectoryTable,
    ),
    Place(title="OpenClaw's trajectory files", folder=_state, patterns=("agents/*/sessions/*.trajectory.jsonl",)),
    Place(title="OpenClaw's cache trace", folder=_state, patterns=("logs/cache-trace.jsonl",)),
    Place(title="OpenClaw's payload log", folder=_state, patterns=("logs/anthropic-payload.jsonl",)),
)
