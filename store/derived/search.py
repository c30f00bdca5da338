"""Finds sessions by their titles, agents and ids, and by words of the operator's text, messages and replies.

The index is a plain table, since the two databases' own full-text search have nothing in common.
"""

import re
from collections.abc import Iterable
from functools import lru_cache

from cachetools import LRUCache
from sqlalchemy import Column, ColumnElement, Connection, false, select

from ...core.private.redact import mask_keys
from ...core.texts import lazy
from ..engine.database import insert_new
from ..reading.agent_labels import labels
from ..tables import memberships, names, sessions, words

_UNSPACED = "\u0e00-\u0eff\u3040-\u30ff\u3400-\u9fff"
_WORD = lazy.pattern(rf"[^\W_{_UNSPACED}]+")
# Scripts that leave no space between words are indexed by each pair of characters.
_PAIR = lazy.pattern(rf"(?=([{_UNSPACED}]{{1,2}}))")
_RARE = 200
_REMEMBERED_SESSIONS = 24
_REMEMBERED_WORDS = 6000
_LONGEST = 24
# About 250,000 tokens. It bounds the work that one message can cause.
_INDEXED_CHARS = 1_000_000
# A shorter word would begin some session's id by chance.
_ID_START = re.compile(rb"[0-9a-f]{4,}")


@lru_cache(maxsize=8)
def words_of(text: str) -> frozenset[bytes]:
    text = mask_keys(text[:_INDEXED_CHARS]).casefold()
    found = set(_WORD.findall(text)) | (set() if text.isascii() else set(_PAIR.findall(text)))
    return frozenset(word[:_LONGEST].encode() for word in found)


class Indexer:
    """Remembers what it added lately, since an anchor and most words come again on every turn."""

    def __init__(self) -> None:
        self._recent: LRUCache[str, tuple[set[int], set[bytes]]] = LRUCache(_REMEMBERED_SESSIONS)

    def add(self, connection: Connection, session: str, texts: Iterable[str], *, is_first: bool) -> None:
        """`is_first` says that the session has just begun, or has begun again after a deletion."""
        known_texts, known = self._recent.pop(session, (set[int](), set[bytes]()))
        if is_first or len(known) + len(known_texts) > _REMEMBERED_WORDS:
            known_texts, known = set(), set()
        fresh = [text for text in texts if hash(text) not in known_texts]
        new = set[bytes]().union(*map(words_of, fresh)) - known
        insert_new(connection, words, [{"word": word, "session": session} for word in sorted(new)])
        known_texts.update(map(hash, fresh))
        known |= new
        self._recent[session] = known_texts, known


def matching(connection: Connection, query: str) -> list[ColumnElement[bool]]:
    """Conditions on sessions: each word of the query begins a word in them, their title or their agent, or their id."""
    named = {row.session: row.name for row in connection.execute(select(names.c.session, names.c.name))}
    agents = labels(connection)
    titles = {column: _values(connection, column) for column in (sessions.c.persona, sessions.c.agent)}
    conditions = []
    for start in sought(query):
        condition = _holding(connection, start)
        if labelled := _with_name(named, start) + _with_id(connection, start):
            condition |= sessions.c.id.in_(labelled)
        if called := _with_name(agents, start):
            condition |= sessions.c.id.in_(select(memberships.c.session).where(memberships.c.agent.in_(called)))
        for column, values in titles.items():
            if titled := [value for value in values if holds(value, start)]:
                condition |= column.in_(titled)
        if start == b"session":
            condition |= _is_untitled()
        conditions.append(condition)
    return conditions or [false()]


def sought(query: str) -> list[bytes]:
    return sorted(words_of(query), key=len)[-8:]


def holds(text: str, start: bytes) -> bool:
    """Whether a word of the text begins so."""
    if start.decode() not in text.casefold():
        return False
    return any(word.startswith(start) for word in words_of(text))


def _values(connection: Connection, column: Column[str]) -> list[str]:
    return list(connection.scalars(select(column).where(column != "").distinct()))


def _is_untitled() -> ColumnElement[bool]:
    """Lists call such a one "Session", with the start of its id."""
    return sessions.c.persona.is_(None) & (sessions.c.agent == "") & sessions.c.id.not_in(select(names.c.session))


def _holding(connection: Connection, start: bytes) -> ColumnElement[bool]:
    """A rare word lists its sessions. A common one is looked up per session, since the page is soon full."""
    holders = select(words.c.session).where(words.c.word.between(start, start + b"\xff"))
    few = connection.scalars(holders.limit(_RARE)).all()
    return sessions.c.id.in_(set(few)) if len(few) < _RARE else holders.where(words.c.session == sessions.c.id).exists()


def _with_name(named: dict[str, str], start: bytes) -> list[str]:
    """Names are few and can change, so they are read each time and stay out of the index."""
    return [key for key, name in named.items() if holds(name, start)]


def _with_id(connection: Connection, start: bytes) -> list[str]:
    if not _ID_START.fullmatch(start):
        return []
    prefix = start.decode()
    return list(connection.scalars(select(sessions.c.id).where(sessions.c.id.between(prefix, prefix + "g"))))
