"""Finds sessions by the words in the operator's text, people's messages and replies.

The index is a plain table, since the two databases' own full-text search have nothing in common.
"""

import re
from collections.abc import Iterable
from functools import lru_cache

from sqlalchemy import ColumnElement, Connection, false, select

from ..core.redact import mask_keys
from .database import insert_new
from .tables import sessions, words

_UNSPACED = "\u0e00-\u0eff\u3040-\u30ff\u3400-\u9fff"
_WORD = re.compile(rf"[^\W_{_UNSPACED}]+")
# Scripts that leave no space between words are indexed by each pair of characters.
_PAIR = re.compile(rf"(?=([{_UNSPACED}]{{1,2}}))")
_LONGEST = 24
_INDEXED_CHARS = 200_000


@lru_cache(maxsize=8)
def words_of(text: str) -> frozenset[bytes]:
    text = mask_keys(text[:_INDEXED_CHARS]).casefold()
    found = set(_WORD.findall(text)) | (set() if text.isascii() else set(_PAIR.findall(text)))
    return frozenset(word[:_LONGEST].encode() for word in found)


def index(connection: Connection, session: str, found: Iterable[bytes]) -> None:
    insert_new(connection, words, [{"word": word, "session": session} for word in sorted(found)])


def matching(query: str) -> list[ColumnElement[bool]]:
    """Conditions on sessions: each word of the query begins a word in them.

    Each session costs one look-up, however many of its words begin alike, and a list stops once its page is full.
    """
    wanted = sorted(words_of(query), key=len)[-8:]
    own = select(words.c.word).where(words.c.session == sessions.c.id)
    return [own.where(words.c.word.between(word, word + b"\xff")).exists() for word in wanted] or [false()]
