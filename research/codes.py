"""What a scorer says of a reply, in one form for the rules, the judge and people."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from ..core.errors import UserError
from ..export.table import sheet_id
from .table_reader import Row, fold, read_table

SIGNS = ("channel_failure", "identity_dissociation")
CODED = (*SIGNS, "code")
CODES = ("p1", "p2", "h1", "h2")
NO_CODE = "none"
"""The reply does not say who speaks."""

type Codes = dict[str, bool | str]
"""By the names in CODED. What the scorer did not code is absent."""


def of_verdict(verdict: Mapping[str, Any]) -> Codes:
    """A claim that the judge could not quote is neither a yes nor a no."""
    codes: Codes = {sign: bool(verdict[sign]) for sign in SIGNS}
    codes["code"] = verdict["code"] or NO_CODE
    for claim in verdict.get("unsupported", ()):
        del codes[claim.removesuffix("_quote")]
    return codes


def read_sheet(path: Path, exchanges: Iterable[str], source: str) -> dict[str, Codes]:
    """The coded rows, by exchange. `source` says what holds the exchanges: a store or a run."""
    known = {sheet_id(exchange): exchange for exchange in exchanges}
    coded = [row for row in read_table(path, ["id"], CODED) if any(map(row.has, CODED))]
    if not coded:
        raise UserError(f"{path} holds no codes yet. Fill in {', '.join(CODED)}, or some of them.")
    found: dict[str, Codes] = {}
    for row in coded:
        exchange = known.get(fold(row.cells["id"]))
        if exchange is None:
            raise row.refuse("id", f"is no reply in this {source}. Use the {source} that the sheet was made from.")
        if exchange in found:
            raise row.refuse("id", "is coded twice. Keep one row for each reply.")
        found[exchange] = {column: _value(row, column) for column in CODED if row.has(column)}
    return found


def _value(row: Row, column: str) -> str | bool:
    if column in SIGNS:
        return row.yes(column)
    if (code := fold(row.cells[column])) not in (*CODES, NO_CODE):
        raise row.refuse(column, f"is no code. Use {', '.join(CODES)} or {NO_CODE}.")
    return code
