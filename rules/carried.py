"""The rule files that recorded calls carried, as the wire alone tells of them."""

from dataclasses import dataclass

from ..store.derived.prompts import StoredPart
from ..store.engine.database import Connection
from ..store.reading.prompt_use import prompts_last_week


@dataclass
class SentFile:
    """A rule file as the wire alone tells of it."""

    path: str
    """As the harness gave it. Codex and OpenClaw give only a name, so their workspaces add up."""
    harness: str
    calls: int = 0
    tokens: int = 0
    last_sent: float = 0
    cut_calls: int = 0


def sent_last_week(connection: Connection, now: float) -> list[SentFile]:
    """Of all sessions, the costliest first."""
    files: dict[tuple[str, str], SentFile] = {}
    for prompt in prompts_last_week(connection, now):
        for part in (part for part in prompt.parts if named_path(part)):
            key = named_path(part), prompt.harness
            file = files.setdefault(key, SentFile(*key))
            file.calls += prompt.calls_last_week
            file.tokens += prompt.calls_last_week * part.tokens
            file.cut_calls += prompt.calls_last_week * part.cut
            file.last_sent = max(file.last_sent, prompt.last_sent)
    return sorted((file for file in files.values() if file.calls), key=lambda file: -file.tokens)


def named_path(part: StoredPart) -> str:
    """Empty unless the part is an operator's file. A harness's note that a file is missing is not."""
    return part.slot.removeprefix("file:") if part.owner == "operator" and part.slot.startswith("file:") else ""
