"""Tells the text of a harness's stock templates from what an owner has added to them.

`templates.toml` holds only a checksum of each stock sentence. `scripts/fingerprint-templates` makes them.
"""

import tomllib
from functools import cache
from importlib.resources import files
from zlib import crc32

from ..text import sentences

OWNERS_LEAST = 40
"""With fewer characters of the owner's in it, a file is still the stock template."""


def fingerprint(sentence: str) -> str:
    return f"{crc32(sentence.encode()):08x}"


@cache
def _known(harness: str) -> frozenset[str]:
    table = tomllib.loads(files(__package__).joinpath("templates.toml").read_text(encoding="utf-8"))
    return frozenset(table.get(harness, "").split())


def is_from_template(text: str, harness: str) -> bool:
    """Whether several of its sentences, headings aside, are those of a stock template."""
    known = _known(harness)
    return sum(fingerprint(unit) in known for unit in sentences(text) if not unit.startswith("#")) >= 3


def owners_size(text: str, harness: str) -> int:
    """How many characters of a file that began as a stock template are not the template's."""
    known = _known(harness)
    stock = added = under_own_headings = 0
    is_own_heading = False
    for sentence in sentences(text):
        is_stock = fingerprint(sentence) in known
        if sentence.startswith("#"):
            is_own_heading = not is_stock
        elif is_stock:
            stock += len(sentence)
        elif is_own_heading:
            under_own_headings += len(sentence)
        else:
            added += len(sentence)
    # A release that we have not seen rewords the template and keeps its headings.
    is_known_release = 4 * stock > added
    return under_own_headings + (added if is_known_release else 0)
