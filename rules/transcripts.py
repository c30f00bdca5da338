"""Reads what was said and done from harnesses' transcripts. What is damaged is passed over, and told."""

import json
import os
import sqlite3
from collections.abc import Callable, Iterator
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

from ..captures.opening import CaptureFile
from ..captures.records import claude_code, codex, pi
from ..captures.records.unusable import OPENCODE_DATABASE
from ..core.texts.text import counted
from . import transcript_formats as formats
from .repository import Repository
from .sessions import Event, Session
from .transcript_formats import Draft

type Reader = Callable[[Draft, Any], None]
type Warn = Callable[[str], object]

_DAMAGE = (ValueError, TypeError, LookupError, AttributeError, RecursionError, OverflowError)
_PLACES = (
    # Codex's come first, since their remotes show where a checkout stood before it moved.
    ("codex", codex.ROLLOUTS, formats.codex),
    ("claude-code", claude_code.SESSIONS, formats.claude_code),
    ("pi", pi.SESSIONS, formats.pi),
)


def transcript_sessions(root: Path, home: Path | None = None, warn: Warn = lambda message: None) -> list[Session]:
    """Oldest first. The harnesses' own variables move their folders, unless a `home` is given."""
    environment = {"HOME": str(home)} if home else os.environ
    repository = Repository(root)
    drafts = [
        _read_lines(path, source, reader, repository, warn)
        for source, place, reader in _PLACES
        for path in place.files(environment)
    ]
    for path in OPENCODE_DATABASE.files(environment):
        drafts += _opencode(path, repository, warn)
    found = {draft.id: draft.session() for draft in drafts if draft and draft.events}
    return sorted(found.values(), key=lambda session: session.started)


def codex_calls(session: str) -> list[Event] | None:
    """The tool calls in one session's transcript, or None if it left none."""
    path = next((path for path in codex.ROLLOUTS.files() if session in path.name), None)
    if path is None:
        return None
    draft = Draft(session, "codex")
    with CaptureFile(path).text() as lines:
        for line in lines:
            with suppress(*_DAMAGE):  # A run that was ended may leave half a line.
                formats.codex(draft, json.loads(line))
    return [event for event in draft.events if event.kind == "tool_call"]


def _read_lines(path: Path, source: str, reader: Reader, repository: Repository, warn: Warn) -> Draft | None:
    draft, damaged, is_placed = Draft(path.stem, source), 0, False
    capture = CaptureFile(path)
    try:
        with capture.text() as lines:
            for line in filter(str.strip, lines):
                draft.size += len(line)
                try:
                    reader(draft, json.loads(line))
                except _DAMAGE:
                    damaged += 1
                # A subagent's file may go on with a copy of its parent's records, id and all.
                if draft.is_subagent:
                    return None
                if draft.directory and not is_placed:
                    repository.note(draft.directory, [draft.remote])
                    if not repository.holds(draft.directory, draft.remote):
                        return None
                    is_placed = True
    except OSError as error:
        warn(f"{path} could not be read to its end: {error}")
    if capture.damaged:
        warn(f"{path} could not be read to its end: the compressed data is cut or damaged.")
    if damaged:
        warn(f"{path} has {counted(damaged, 'line')} that could not be read as {source} writes them.")
    return draft if draft.directory else None


def _opencode(path: Path, repository: Repository, warn: Warn) -> Iterator[Draft]:
    try:
        yield from _opencode_sessions(path, repository)
    except sqlite3.Error as error:
        warn(f"{path} could not be read to its end: {error}")


def _opencode_sessions(path: Path, repository: Repository) -> Iterator[Draft]:
    with closing(sqlite3.connect(f"{path.absolute().as_uri()}?mode=ro", uri=True)) as db:
        listing = "SELECT id, directory, time_created / 1000.0 FROM session WHERE parent_id IS NULL"
        parts = (
            "SELECT message.data, part.data FROM message JOIN part ON part.message_id = message.id"
            " WHERE message.session_id = ? ORDER BY message.time_created, message.id, part.id"
        )
        for name, directory, started in db.execute(listing).fetchall():
            if not repository.holds(str(directory)):
                continue
            draft = Draft(str(name), "opencode", started=started or 0.0)
            for message, part in db.execute(parts, [name]):
                with suppress(*_DAMAGE):
                    draft.size += len(part)
                    formats.opencode(draft, json.loads(message), json.loads(part))
            yield draft
