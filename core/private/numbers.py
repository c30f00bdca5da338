"""Card, bank and national id numbers, which show by their layout and their check digits."""

import re
from collections.abc import Iterator
from functools import lru_cache
from importlib import import_module

from . import Span

_LAYOUTS = {
    # By issuer, so that times in milliseconds and most ids do not pass one time in ten.
    "luhn": r"(?:4\d|5[1-5]|2[2-7]|3[05689]|6[025])\d\d(?P<gap>[ -]?)\d{4}(?P=gap)\d{4}(?P=gap)\d{4}"
    r"|62\d\d(?: ?\d{4}){3} ?\d{3}|3[47]\d\d[ -]?\d{6}[ -]?\d{5}",
    "us.ssn": r"\d{3}-\d\d-\d{4}",
    "ca.sin": r"\d{3}-\d{3}-\d{3}",
    "br.cpf": r"\d{3}\.\d{3}\.\d{3}-\d\d",
    "iso7064.mod_11_2": r"\d{6}(?:19|20)\d{9}[\dX]",  # A Chinese resident id.
    "kr.rrn": r"\d{6}-\d{7}",
    "in_.aadhaar": r"\d{4} \d{4} \d{4}(?! \d)",
    "in_.pan": r"[A-Z]{5}\d{4}[A-Z]",
    "es.dni": r"\d{8}-?[A-Z]",
    "es.nie": r"[XYZ]-?\d{7}-?[A-Z]",
    "fr.nir": r"[12] \d\d \d\d \d[\dAB] \d{3} \d{3} \d\d",
    "it.codicefiscale": r"[A-Z]{6}\d\d[A-Z]\d\d[A-Z]\d{3}[A-Z]",
    "se.personnummer": r"(?:19|20)?\d{6}-\d{4}",
}
"""Under each module of python-stdnum, the way in which people write such a number.

A plain run of nine or eleven digits passes some country's check too often, and counts only beside its label.
"""
_PATTERNS = {module: re.compile(rf"(?:{layout})(?![\w-]|\.\d)") for module, layout in _LAYOUTS.items()}
_START = re.compile(r"[A-Z\d](?<![\w./-].)(?!(?<=\d{4} \d)\d{3} )(?=[A-Z\d .-]{8})[A-Z]{0,5}+[ -]?\d", re.A)
_IBAN = re.compile(r"[A-Z]{2}\d\d(?: ?[A-Z\d]{4}){2,7}(?: ?[A-Z\d]{1,3})?\b")
_BRITISH = re.compile(r"[A-Z]{2}(?: ?\d\d){3} ?[A-D]\b")
"""A National Insurance number has no check digit."""


def find(text: str) -> Iterator[Span]:
    for start in _START.finditer(text):
        # In Chinese a number is followed by the next word with no space.
        written = text[start.start() : start.start() + 48].encode("ascii", "replace").decode()
        if length := _length(written):
            yield start.start(), start.start() + length


@lru_cache(maxsize=1024)
def _length(written: str) -> int:
    """Of the number that a text starts with, or 0."""
    if british := _BRITISH.match(written):
        return british.end()
    if iban := _IBAN.match(written):
        return _iban_length(iban[0])
    for module, pattern in _PATTERNS.items():
        found = pattern.match(written)
        if found and import_module(f"stdnum.{module}").is_valid(re.sub("[ -]", "", found[0])):
            return found.end()
    return 0


def _iban_length(written: str) -> int:
    """A word in capitals may follow, and look like its last group."""
    from stdnum import iban

    for number in (written, written.rpartition(" ")[0]):
        if iban.is_valid(number, check_country=False):
            return len(number)
    return 0
