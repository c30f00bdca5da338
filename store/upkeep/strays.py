"""Finds the calls that could not be decoded and yet hold a session's text, as an upload that was cut does."""

import re
from collections.abc import Iterable, Iterator

from sqlalchemy import ColumnElement, Connection, select

from ..evidence import pieces
from ..tables import exchanges

_exchange = exchanges.c

# A body that does not parse can only be searched. Every API keeps what was said under one of these names.
_TEXT = re.compile(rb'"(?:text|content|input|output|system|instructions|prompt)"\s*:\s*"((?:[^"\\]++|\\.)*+)("?)')
_BETWEEN_SENTENCES = re.compile(rb"\\n|[.!?] ")
_SHORTEST = 8


def holding_text_of(connection: Connection, in_session: ColumnElement[bool]) -> list[str]:
    """Text that another session holds too shows nothing, and stays in any case."""
    undecoded = select(_exchange.id, _exchange.request_body).where(_exchange.kind == "unparsed")
    strays = connection.execute(undecoded).all()
    if not strays:
        return []
    own = set(_stored_sentences(connection, in_session))
    own.difference_update(_stored_sentences(connection, ~in_session))
    return [stray.id for stray in strays if _holds_any(pieces.get_body(connection, stray.request_body), own)]


def _stored_sentences(connection: Connection, chosen: ColumnElement[bool]) -> Iterator[bytes]:
    manifests = connection.scalars(select(_exchange.request_body).where(chosen, _exchange.kind == "recorded")).all()
    for piece in pieces.distinct(connection, map(bytes, manifests)):
        for text, _ in _TEXT.findall(piece):
            yield from _long_enough(_BETWEEN_SENTENCES.split(text))


def _holds_any(body: bytes, wanted: set[bytes]) -> bool:
    for text, closing_quote in _TEXT.findall(body):
        sentences = _long_enough(_BETWEEN_SENTENCES.split(text))
        if not wanted.isdisjoint(sentences):
            return True
        if sentences and not closing_quote:
            return any(sentence.startswith(sentences[-1]) for sentence in wanted)
    return False


def _long_enough(sentences: Iterable[bytes]) -> list[bytes]:
    return [sentence for sentence in sentences if len(sentence) >= _SHORTEST]
