"""Reads the wanted columns of a table: CSV as spreadsheets save it, JSON lines or Parquet."""

import csv
import gzip
import io
import json
import re
import unicodedata
import zlib
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from ..core import limits
from ..core.errors import UserError
from ..core.texts.text import clip, decode_file, listed, squeeze

_DELIMITERS = ",;\t|"
_HEADER_WITHIN = 50
_PARQUET_BATCH = 256
_COMMENT_OR_FENCE = re.compile(r"^[ \t]*(?:#|//|```).*", re.M)
_MISSING = frozenset({"", "na", "n/a", "#n/a", "nan", "null", "<na>", "\\n"})
_TOTALS = frozenset({"total", "totals", "grand total", "sum", "subtotal"})
# Each is how a spreadsheet in some language saves a truth value, or how people type one.
_YES = frozenset({"true", "yes", "y", "t", "wahr", "vrai", "verdadero", "verdadeiro", "vero", "waar", "ja", "oui"})
_NO = frozenset({"false", "no", "n", "f", "falsch", "faux", "falso", "onwaar", "nein", "non"})


def fold(text: str) -> str:
    """Names and values that differ only in case, spacing, Unicode form or a final full stop are the same."""
    return squeeze(unicodedata.normalize("NFKC", text)).casefold().removesuffix(".")


def truth(text: str) -> bool | None:
    word = fold(text)
    if word in _YES or re.fullmatch(r"\+?0*1(?:[.,]0{1,2})?", word):
        return True
    return False if word in _NO or re.fullmatch(r"0+(?:[.,]0+)?", word) else None


@dataclass(frozen=True)
class Row:
    place: str
    cells: dict[str, str]
    """By the names that the caller asked for."""
    decimal_comma: bool = False

    def has(self, *columns: str) -> bool:
        return all(fold(self.cells[column]) not in _MISSING for column in columns)

    def refuse(self, column: str, why: str) -> UserError:
        return UserError(f"{self.place}: {clip(self.cells[column], 60)!r} in column {column!r} {why}")

    def yes(self, column: str, mend: str = "") -> bool:
        if (value := truth(self.cells[column])) is None:
            raise self.refuse(column, f"is neither yes nor no. Use 1 or 0, true or false, or yes or no{mend}.")
        return value

    def has_time(self, column: str) -> bool:
        return bool(re.match(r"\d{4}-\d\d-\d\d", self.cells[column]))

    def time(self, column: str) -> float:
        """In seconds. One that names no zone is taken as UTC, so that every machine ranks it alike."""
        try:
            moment = datetime.fromisoformat(self.cells[column].removesuffix(" UTC"))
        except ValueError:
            raise self.refuse(column, "is not a time. Write 2026-01-31 or 2026-01-31T09:30Z.") from None
        return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()

    def number(self, column: str) -> float:
        text = fold(self.cells[column]).replace("−", "-")
        if re.fullmatch(rf"-?[1-9]\d{{0,2}}[,{'.' if self.decimal_comma else ''}]\d{{3}}", text):
            raise self.refuse(column, "could be thousands or a decimal. Save numbers with no thousands separator.")
        if grouped := re.fullmatch(r"-?\d{1,3}([,. '’])\d{3}(?:\1\d{3})*(?:(?!\1)[.,]\d+)?", text):
            is_decimal = grouped[1] in ",." and len(re.findall(r"[.,]", text)) == 1
            text = text if is_decimal else text.replace(grouped[1], "")
        if not re.fullmatch(r"[-+]?(?:\d+[.,]?\d*|[.,]\d+)(?:e[-+]?\d{1,2})?", text):
            raise self.refuse(column, "is not a number or a time such as 2026-01-31. Fix or empty the cell.")
        return float(text.replace(",", "."))


def read_table(path: Path, columns: Sequence[str], optional: Sequence[str] = ()) -> list[Row]:
    """The format is told from the content. A missing optional column reads as empty."""
    data = _unzipped(path)
    if data.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
        raise UserError(f"{path} is a workbook or an archive. Save the sheet as CSV.")
    wanted = _Wanted(path, columns, optional)
    if data.startswith(b"PAR1") and b"\0" in data:
        rows = list(_parquet(data, wanted))
    else:
        text = decode_file(data, path).lstrip("\ufeff").rstrip("\x1a\0")
        _check_length(path, text.count("\n"))
        bare = _COMMENT_OR_FENCE.sub("", text)
        is_json = re.match(r'\s*(?:\[\s*)?\{\s*"', bare)
        rows = list(_json(bare, wanted) if is_json else _csv(text, wanted)) if text.strip() else []
    if not rows:
        raise UserError(f"{path} has no rows of data. Give a table with a header and a row for each observation.")
    return rows


def _unzipped(path: Path) -> bytes:
    """Never more than the limit is read, whatever size the file claims."""
    try:
        with path.open("rb") as file:
            is_zipped = file.peek(2).startswith(b"\x1f\x8b")
            source = gzip.GzipFile(fileobj=file) if is_zipped else file
            data = source.read(limits.TABLE + 1)
    except (OSError, EOFError, zlib.error) as error:
        raise UserError(f"cannot read {path}: {getattr(error, 'strerror', None) or error}. Check the file.") from None
    _check_size(path, len(data))
    return data


def _check_size(path: Path, size: int) -> None:
    if size > limits.TABLE:
        raise UserError(
            f"{path} holds more than the limit of {limits.TABLE // limits.MB} MB of data. "
            "Keep only the columns and rows that you need."
        )


def _check_length(path: Path, lines: int) -> None:
    if lines > limits.TABLE_LINES:
        raise UserError(
            f"{path} has more than the limit of {limits.TABLE_LINES:,} lines. "
            "Keep only the rows that you need, or give counts such as 8/10."
        )


@dataclass(frozen=True)
class _Wanted:
    path: Path
    columns: Sequence[str]
    optional: Sequence[str]

    def positions(self, header: Sequence[str]) -> dict[str, int | None]:
        found: dict[str, int | None] = {}
        for column in (*self.columns, *self.optional):
            exact = [at for at, name in enumerate(header) if name.strip() == column]
            matches = exact or [at for at, name in enumerate(header) if _name(name) == _name(column)]
            if len(matches) > 1:
                raise UserError(f"{self.path} has more than one column {column!r}. Rename all but one.")
            if not matches and column in self.columns:
                names = listed([clip(name.strip(), 40) for name in header if name.strip()], 40) or "none"
                raise UserError(f"{self.path} has no column {column!r}. Its columns: {names}.")
            found[column] = matches[0] if matches else None
        return found


def _name(heading: str) -> str:
    return fold(heading.replace("_", " "))


def _text(value: Any) -> str:
    if isinstance(value, float):
        return str(int(value)) if value.is_integer() else str(value)
    return "" if value is None else str(value).strip()


def _from_objects(objects: Iterable[tuple[str, dict[str, Any]]], header: list[str], wanted: _Wanted) -> Iterator[Row]:
    keys = {column: None if at is None else header[at] for column, at in wanted.positions(header).items()}
    for place, item in objects:
        yield Row(f"{wanted.path}, {place}", {column: _text(key and item.get(key)) for column, key in keys.items()})


def _parquet(data: bytes, wanted: _Wanted) -> Iterator[Row]:
    import pyarrow
    from pyarrow import parquet

    try:
        file = parquet.ParquetFile(pyarrow.BufferReader(data))
        header = file.schema_arrow.names
        names = list({header[at] for at in wanted.positions(header).values() if at is not None})
        _check_length(wanted.path, file.metadata.num_rows)
        items, size = [], 0
        # In batches, since a long value that every row repeats takes no room in the file.
        for batch in file.iter_batches(_PARQUET_BATCH, columns=names, use_threads=False):
            rows = batch.to_pylist()
            size += sum(len(_text(value)) for row in rows for value in row.values())
            _check_size(wanted.path, size)
            items += rows
    except (pyarrow.ArrowException, OSError):
        raise UserError(f"{wanted.path} is a damaged Parquet file. Write it again.") from None
    return _from_objects(((f"row {number}", item) for number, item in enumerate(items, 1)), header, wanted)


def _json(text: str, wanted: _Wanted) -> Iterator[Row]:
    """Objects, one after another or in a list."""
    objects: list[tuple[str, dict[str, Any]]] = []
    decoder, start, at = json.JSONDecoder(), re.compile(r"\S"), 0
    while match := start.search(text, at):
        try:
            value, at = decoder.raw_decode(text, match.start())
        except (ValueError, RecursionError) as error:
            line = getattr(error, "lineno", "?")
            raise UserError(f"{wanted.path}, line {line} is not valid JSON. Fix or remove it.") from None
        for item in value if isinstance(value, list) else [value]:
            if not isinstance(item, dict):
                raise UserError(f"{wanted.path}, record {len(objects) + 1} is not an object. Fix or remove it.")
            objects.append((f"record {len(objects) + 1}", item))
    return _from_objects(objects, list(dict.fromkeys(key for _, item in objects for key in item)), wanted)


def _records(text: str, delimiter: str) -> Iterator[tuple[int, list[str]]]:
    """Each record that is not empty, with the line on which it starts."""
    csv.field_size_limit(max(csv.field_size_limit(), len(text)))
    reader, line = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True), 1
    for record in reader:
        if any(cells := [_unwrapped(cell) for cell in record]):
            yield line, cells
        line = reader.line_num + 1


def _unwrapped(cell: str) -> str:
    """Without the marks that keep a spreadsheet from reading text as a number or a formula."""
    cell = cell.strip().strip("\ufeff\u200b")
    match = re.fullmatch(r"""="([^"]*)"|'([-+=@\d].*)""", cell, re.S)
    return match[match.lastindex or 0] if match else cell


def _find_header(text: str, wanted: _Wanted) -> tuple[str, int, list[str]]:
    """The delimiter, line and cells of the row that names most of the columns. Titles and notes may stand above it."""
    names = {_name(column) for column in (*wanted.columns, *wanted.optional)}
    candidates = [
        (delimiter, line, cells)
        for delimiter in _DELIMITERS
        for _, (line, cells) in zip(range(_HEADER_WITHIN), _records(text, delimiter), strict=False)
    ]
    return max(
        candidates,
        key=lambda found: (len(names & set(map(_name, found[2]))), sum(map(bool, found[2])), -found[1]),
        default=(",", 0, []),
    )


def _csv(text: str, wanted: _Wanted) -> Iterator[Row]:
    delimiter, header_line, header = _find_header(text, wanted)
    positions = wanted.positions(header)
    _check_quotes(text, delimiter, wanted.path)
    records = list(_records(text, delimiter))
    totals = [line for line, cells in records if fold(next(filter(None, cells))).rstrip(":") in _TOTALS]
    totals = [line for line in totals if line > header_line]
    for line, cells in records:
        # Joined files repeat their header, and a Markdown table has a rule under it.
        if line <= header_line or cells == header or re.fullmatch(r":*---[-:]*", "".join(cells)):
            continue
        place, first = f"{wanted.path}, line {line}", next(filter(None, cells))
        if totals == [line] and line == records[-1][0]:
            cells = []  # A closing row of totals is no observation. As an empty row it is counted as left out.
        elif line in totals:
            raise UserError(f"{place} looks like a row of totals ({first!r}). Remove it, or rename the group.")
        if any(cells[len(header) :]):
            raise UserError(f"{place} has more cells than the header. Put quotes around text that holds {delimiter!r}.")
        cells += [""] * (len(header) - len(cells))
        picked = {column: "" if at is None else cells[at] for column, at in positions.items()}
        yield Row(place, picked, decimal_comma=delimiter == ";")


def _check_quotes(text: str, delimiter: str, path: Path) -> None:
    """A quote that is never closed would swallow the rows after it, and so also a row that is added at the end."""
    for line, cells in _records(f"{text}\n\0", delimiter):
        if cells[-1].endswith("\n\0") or (cells[-1] == "\0" and len(cells) > 1):
            raise UserError(f"{path}, line {line} opens a quote that is never closed. Close or remove it.")
