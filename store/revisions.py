"""The history of an agent's anchors, as commands, the JSON API and the pages give it."""

from dataclasses import dataclass
from itertools import pairwise
from typing import Any, NamedTuple, TypedDict

from sqlalchemy import Connection, Row, select

from ..core.diff import Section
from ..core.redact import mask_keys
from ..core.text import sentences
from ..core.volatile import timeless
from . import comparison, tables
from .errors import NotFoundError
from .prompt_use import texts_at
from .views import Page, iso

_revision = tables.revisions.c


class RevisionView(TypedDict):
    id: str
    first_seen: str
    cause: str
    added: list[str]
    removed: list[str]
    anchors: list[str]
    """The names of those that differ from the revision before."""
    session: str
    exchange: str


class Entry(NamedTuple):
    """A revision without its text."""

    id: str
    number: int
    first_seen: float
    cause: str
    prompt: str


@dataclass
class AnchorText:
    name: str
    text: str


def entries(connection: Connection, agent: str) -> list[Entry]:
    """The oldest first."""
    query = select(_revision.id, _revision.first_seen, _revision.cause, _revision.prompt)
    rows = connection.execute(query.where(_revision.agent == agent).order_by(_revision.first_seen))
    return [Entry(row.id, number, row.first_seen, row.cause, row.prompt) for number, row in enumerate(rows, 1)]


def compare(
    connection: Connection, known: list[Entry], before: str, after: str
) -> tuple[Entry | None, Entry, list[Section]]:
    """By default the last revision, against the one before it. The first has none before it."""
    new = _entry(known, after)
    old = _entry(known, before) if before else next(iter(known[: new.number - 1][-1:]), None)
    return old, new, comparison.compare_prompts(connection, old.prompt if old else None, new.prompt)


def _entry(known: list[Entry], wanted: str) -> Entry:
    found = [entry for entry in known if entry.id == wanted or not wanted]
    if not found:
        raise NotFoundError(f"this agent has no revision {wanted[:40]!r}." if wanted else "this agent has no revision.")
    return found[-1]


def list_revisions(
    connection: Connection, agent: str, *, limit: int | None = None, skip: int = 0
) -> Page[RevisionView]:
    """The newest first. `next` is the `skip` of the following page."""
    query = select(tables.revisions).where(_revision.agent == agent).order_by(_revision.first_seen.desc())
    rows = connection.execute(query.offset(skip).limit(limit and limit + 1)).all()
    has_more = limit is not None and len(rows) > limit
    pairs = pairwise(rows if has_more else [*rows, None])
    items = [_revision_view(connection, row, before) for row, before in pairs if row]
    return Page(items, str(skip + len(items)) if has_more else None)


def _revision_view(connection: Connection, row: Row[Any], before: Row[Any] | None) -> RevisionView:
    old = [tuple(sent) for sent in before.anchors] if before else []
    new = [tuple(sent) for sent in row.anchors]
    went, came = [sent for sent in old if sent not in new], [sent for sent in new if sent not in old]
    texts = texts_at(connection, [address for _, address in went + came])
    was, now = (_sentences([texts.get(address, "") for _, address in side]) for side in (went, came))
    return RevisionView(
        id=row.id,
        first_seen=iso(row.first_seen),
        cause=row.cause,
        added=[sentence for key, sentence in now.items() if key not in was],
        removed=[sentence for key, sentence in was.items() if key not in now],
        anchors=list(dict.fromkeys(mask_keys(name) for name, _ in came + went)),
        session=row.session,
        exchange=row.turn,
    )


def _sentences(texts: list[str]) -> dict[str, str]:
    """Each under a key that leaves out dates and ids, which change by themselves."""
    return {timeless(sentence): sentence for text in texts for sentence in sentences(mask_keys(text))}


def current_anchors(connection: Connection, agent: str) -> list[AnchorText]:
    query = select(_revision.anchors).where(_revision.agent == agent).order_by(_revision.first_seen.desc())
    anchors = connection.scalar(query.limit(1)) or []
    texts = texts_at(connection, [address for _, address in anchors])
    return [AnchorText(name, texts[address]) for name, address in anchors if address in texts]
