"""What Claude Code records: transcripts always, and a folder of raw bodies when it is asked to."""

from dataclasses import replace

from ..base import Place, home
from .bodies import BodiesIndex
from .transcript import Transcript

TRANSCRIPTS = Place(
    title="Claude Code's transcripts",
    folder=lambda environment: home(environment, "CLAUDE_CONFIG_DIR", ".claude") / "projects",
    patterns=("*/*.jsonl", "*/*/subagents/agent-*.jsonl", "*/*/subagents/model-calls/calls.jsonl.record"),
)
SESSIONS = replace(TRANSCRIPTS, patterns=TRANSCRIPTS.patterns[:1])
"""The main threads alone."""
READERS = (Transcript, BodiesIndex)
PLACES = (TRANSCRIPTS,)
