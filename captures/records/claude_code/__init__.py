"""What Claude Code records: transcripts always, and a folder of raw bodies when it is asked to."""

from collections.abc import Mapping
from pathlib import Path

from ..base import Place
from .bodies import BodiesIndex
from .transcript import Transcript


def _projects(environment: Mapping[str, str]) -> Path:
    home = Path(environment.get("HOME") or Path.home())
    return Path(environment.get("CLAUDE_CONFIG_DIR") or home / ".claude") / "projects"


TRANSCRIPTS = Place(
    title="Claude Code's transcripts",
    folder=_projects,
    patterns=("*/*.jsonl", "*/*/subagents/agent-*.jsonl", "*/*/subagents/model-calls/calls.jsonl.record"),
)
READERS = (Transcript, BodiesIndex)
PLACES = (TRANSCRIPTS,)
