"""Tells the text of a harness's stock templates from what an owner has added to them.

`templates.toml` holds only a checksum of each stock sentence. `scripts/fingerprint-templates` makes them.
"""

import tomllib
from functools import cache
from importlib.resources import files
from zlib import crc32

from msgspec.structs import replace

from ..records.turn import Part
from ..texts.text import sentences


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


def begun_as_template(part: Part, harness: str) -> Part:
    """The part of a file that began as a stock template, marked with what is still the template's."""
    owners = _owners_sentences(part.text, harness)
    return replace(part, owners_size=sum(map(len, owners)), template=frozenset(sentences(part.text)).difference(owners))


def _owners_sentences(text: str, harness: str) -> list[str]:
    known = _known(harness)
    stock, added, under_own_headings = [], [], []
    is_own_heading = False
    for sentence in sentences(text):
        is_stock = fingerprint(sentence) in known
        if sentence.startswith("#"):
            is_own_heading = not is_stock
        elif is_stock:
            stock.append(sentence)
        elif is_own_heading:
            under_own_headings.append(sentence)
        else:
            added.append(sentence)
    # A release that we have not seen rewords the template and keeps its headings.
    if 4 * sum(map(len, stock)) <= sum(map(len, added)):
        return under_own_headings
    return under_own_headings + added
