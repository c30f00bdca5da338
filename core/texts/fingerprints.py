"""A sentence's fingerprint, by which the ledger and the history know it without keeping its text."""

import re
from functools import lru_cache

from ..bodies.digest import short_id
from .text import sentences
from .volatile import timeless

_BULLET = re.compile(r"^[-*+•] ")


@lru_cache(maxsize=8192)
def fingerprint(sentence: str) -> str:
    """The same whatever dates and ids the sentence holds. A changed number makes another sentence."""
    return short_id(timeless(_BULLET.sub("", sentence)))[:8]


@lru_cache(maxsize=256)
def by_fingerprint(text: str) -> dict[str, str]:
    return {fingerprint(sentence): sentence for sentence in sentences(text)}
