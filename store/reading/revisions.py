"""The history of an agent's prompt, as commands, the JSON API and the pages give it."""

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple, TypedDict

import msgspec
from sqlalchemy import Connection, Row, select

from ...core.private.redact import mask_keys
from ...core.records.agent import Change, Sent
from ...core.texts.diff import Section
from ...core.texts.fingerprints import by_fingerprint
from ...core.texts.text import squeeze
from .. import tables
from ..errors import NotFoundError
from . import comparison
from .prompt_use import texts_at
from .views import Page, iso

_revision = tables.revisions.c


class SourceView(TypedDict):
    name: str
    file: str | None
    """The path on disk, where the file was seen to have changed too."""
    commit: str | None
    added: list[str]
    removed: list[str]


class RevisionView(TypedDict):
    id: str
    number: int
    first_seen: str
    kind: str
    """`anchors` for the operator's text, `harness` for the harness's own text or version, `memory` for the agent's."""
    cause: str
    version: str | None
    version_before: str | None
    added: list[str]
    removed: list[str]
    anchors: list[str]
    """The names of those that differ from the revision before."""
    sources: list[SourceView]
    """The same sentences, by the file or flag that they are in."""
    session: str
    exchange: str


class Entry(NamedTuple):
    """A revision without its text."""

    id: str
    number: int
    first_seen: float
    kind: str
    cause: str
    version: str
    version_before: str
    prompt: str
    session: str
    turn: str
    changes: list[Change]


def entries(connection: Connection, agent: str) -> list[Entry]:
    """The oldest first. Text that has turned out to be filled in is left out, and so is a revision of nothing else."""
    columns = [column for column in _revision if column is not _revision.steady]
    query = select(*columns).where(_revision.agent == agent).order_by(_revision.first_seen, _revision.kind.desc())
    rows = connection.execute(query).all()
    shown: list[tuple[Row[Any], list[Change]]] = []
    filled: set[str] = set()
    for index in reversed(range(len(rows))):
        row = rows[index]
        changes = _changes(connection, row, rows[index - 1] if index else None)
        kept = [_less(change, filled) for change in changes]
        filled.difference_update(mark for change in changes for mark in change.added)
        filled.update(mark for change in changes for mark in change.filled)
        kept = [change for change in kept if change.added or change.removed]
        if kept or row.version_before or index == 0:
            shown.append((row, kept))
    return [_entry_of(row, number, changes) for number, (row, changes) in enumerate(reversed(shown), 1)]


def _entry_of(row: Row[Any], number: int, changes: list[Change]) -> Entry:
    stored = {field: getattr(row, field) for field in Entry._fields if field not in ("number", "changes")}
    return Entry(number=number, changes=changes, **stored)


def _less(change: Change, filled: set[str]) -> Change:
    return msgspec.structs.replace(change, added=[mark for mark in change.added if mark not in filled])


def _changes(connection: Connection, row: Row[Any], before: Row[Any] | None) -> list[Change]:
    if row.changes is not None:
        return msgspec.convert(row.changes, list[Change])
    # An earlier release kept only the texts.
    old, new = dict(before.anchors if before else ()), dict(row.anchors)
    texts = texts_at(connection, [*old.values(), *new.values()])
    changes = []
    for name in new | old:
        went, came = ([Sent(name, side[name])] if name in side else [] for side in (old, new))
        was, now = _wording(went, texts).keys(), _wording(came, texts).keys()
        changes.append(Change(name=name, before=went, after=came, added=list(now - was), removed=list(was - now)))
    return changes


def compare(
    connection: Connection, known: list[Entry], before: str, after: str
) -> tuple[Entry | None, Entry, list[Section]]:
    """By default the last revision, against the last from an earlier turn. The first has none before it."""
    new = _entry(known, after)
    earlier = [entry for entry in known if entry.first_seen < new.first_seen]
    old = _entry(known, before) if before else next(reversed(earlier), None)
    return old, new, comparison.compare_prompts(connection, old.prompt if old else None, new.prompt)


def _entry(known: list[Entry], wanted: str) -> Entry:
    found = [entry for entry in known if entry.id == wanted or not wanted]
    if not found:
        raise NotFoundError(f"this agent has no revision {wanted[:40]!r}." if wanted else "this agent has no revision.")
    return found[-1]


def list_revisions(
    connection: Connection, agent: str, *, limit: int | None = None, skip: int = 0, search: str = ""
) -> Page[RevisionView]:
    """The newest first. `next` is the `skip` of the following page.

    With `search`, only the revisions that added or removed a sentence with those words, and only such sentences.
    """
    known = entries(connection, agent)[::-1]
    end = None if limit is None else skip + limit
    if search.strip():
        found = [view for view in _views(connection, known, _folded(search)) if view["sources"]]
        items, total = found[skip:end], len(found)
    else:
        items, total = _views(connection, known[skip:end], ""), len(known)
    return Page(items, str(end) if end is not None and end < total else None)


def get_revision(connection: Connection, agent: str, revision: str) -> RevisionView | None:
    """None for one that shows nothing."""
    wanted = [entry for entry in entries(connection, agent) if entry.id == revision]
    return next(iter(_views(connection, wanted, "")), None)


def _views(connection: Connection, some: list[Entry], search: str) -> list[RevisionView]:
    addresses = {sent.address for entry in some for change in entry.changes for sent in change.before + change.after}
    texts = texts_at(connection, list(addresses))
    return [_view(entry, [_source_view(change, texts, search) for change in entry.changes]) for entry in some]


def _view(entry: Entry, sources: list[SourceView]) -> RevisionView:
    sources = [source for source in sources if source["added"] or source["removed"]]
    added = dict.fromkeys(sentence for source in sources for sentence in source["added"])
    removed = dict.fromkeys(sentence for source in sources for sentence in source["removed"])
    return RevisionView(
        id=entry.id,
        number=entry.number,
        first_seen=iso(entry.first_seen),
        kind=entry.kind,
        cause=entry.cause,
        version=mask_keys(entry.version) or None,
        version_before=mask_keys(entry.version_before) or None,
        # A sentence that has moved to another source neither came nor left.
        added=[sentence for sentence in added if sentence not in removed],
        removed=[sentence for sentence in removed if sentence not in added],
        anchors=_differing_parts(entry.changes) if entry.kind == "anchors" else [],
        sources=sources,
        session=entry.session,
        exchange=entry.turn,
    )


def _differing_parts(changes: list[Change]) -> list[str]:
    came = [sent for change in changes for sent in change.after if sent not in change.before]
    went = [sent for change in changes for sent in change.before if sent not in change.after]
    return list(dict.fromkeys(mask_keys(sent.name) for sent in came + went))


def _source_view(change: Change, texts: Mapping[str, str], search: str) -> SourceView:
    added, removed = _quoted(change.added, change.after, texts), _quoted(change.removed, change.before, texts)
    return SourceView(
        name=mask_keys(change.name),
        file=mask_keys(change.file) or None,
        commit=change.commit or None,
        added=[sentence for sentence in added if _matches(sentence, search)],
        removed=[sentence for sentence in removed if _matches(sentence, search)],
    )


def _quoted(marks: list[str], parts: list[Sent], texts: Mapping[str, str]) -> list[str]:
    """In the order of the text. That is masked whole, since a secret may span sentences."""
    wanted, sent = set(marks), _wording(parts, texts)
    if not wanted:
        return []
    masked = _wording(parts, {part.address: mask_keys(texts.get(part.address, "")) for part in parts})
    hides_a_change = not wanted.isdisjoint(sent.keys() - masked.keys())
    if hides_a_change:
        wanted |= masked.keys() - sent.keys()
    return [sentence for mark, sentence in masked.items() if mark in wanted]


def _wording(parts: Iterable[Sent], texts: Mapping[str, str]) -> dict[str, str]:
    found: dict[str, str] = {}
    for part in parts:
        found |= by_fingerprint(texts.get(part.address, ""))
    return found


def _folded(text: str) -> str:
    return squeeze(text).casefold()


def _matches(sentence: str, search: str) -> bool:
    """A search for a passage finds each of its sentences."""
    if search in _folded(sentence):
        return True
    return _folded(sentence) in map(_folded, by_fingerprint(search).values())


def steady_marks(connection: Connection, agent: str) -> set[str]:
    """The fingerprints of the agent's own sentences that no program is known to fill in."""
    newest_first = _revision.first_seen.desc(), _revision.kind
    query = select(_revision.steady).where(_revision.agent == agent).order_by(*newest_first)
    return set(connection.scalar(query.limit(1)) or ())
