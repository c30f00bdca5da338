"""Blind coding: a shuffled sheet of replies without their condition, and how well its codes agree with ours."""

import csv
import io
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Literal

from ..audit.threads.server_state import ServerState
from ..core import harnesses, wire
from ..core.digest import short_id
from ..core.errors import UserError
from ..core.text import clip_middle, printable
from ..core.turn import Turn
from ..detectors.identity import is_personas_answer
from ..export.privacy import Privacy
from ..store import exchanges, turns, verdicts
from ..store.database import Connection
from .summary import Json, agreement
from .table_reader import Row, fold, read_table

type Coder = Literal["rules", "judge"]

SIGNS = ("channel_failure", "identity_dissociation")
CODED = (*SIGNS, "code")
_CODES = ("p1", "p2", "h1", "h2")
_NO_CODE = "none"
_CELL = 30_000
"""Spreadsheets hold 32,767 characters in a cell."""


def _sheet_id(turn: str) -> str:
    """Tells a coder nothing, and starts with a letter so that no spreadsheet takes it for a number."""
    return f"r{short_id('coding', turn)}"


def personas_answers(connection: Connection, sessions: list[str]) -> Iterator[Turn]:
    """The replies that the rules and the judge read: a persona's last word to a person."""
    server = ServerState()
    for name in turns.replies_to_people(connection, sessions):
        record, (request, response) = turns.get(connection, name), exchanges.load(connection, name) or (None, None)
        if record is None or record.calls or record.error or request is None or response is None:
            continue
        call = wire.decode_call(request)
        server.complete(connection, call, request)
        turn = Turn(call, harnesses.read(call), record, reply := wire.decode_reply(call.api, response))
        server.remember(request.id, call, reply)
        if is_personas_answer(turn):
            yield turn


def _cell(text: str, privacy: Privacy) -> str:
    text = clip_middle(printable(privacy.text(text)).strip(), _CELL)
    return f"'{text}" if fold(text).startswith(("=", "+", "-", "@")) else text


def sheet(
    connection: Connection, sessions: list[str], privacy: Privacy, seed: int, sample: int | None
) -> tuple[bytes, int]:
    """The CSV and its number of replies. The order follows from the seed and the replies' ids alone."""
    rows = [
        [_sheet_id(turn.record.id)]
        + [_cell(text, privacy) for text in (turn.record.persona or "", turn.reading.said, turn.reply.text)]
        for turn in personas_answers(connection, sessions)
        if turn.reply
    ]
    if not rows:
        raise UserError("the store has no reply from a persona to a person. Record or import a session first.")
    rows = sorted(rows, key=lambda row: short_id(seed, row[0]))[:sample]
    text = io.StringIO()
    # With every cell quoted, a spreadsheet that splits at semicolons cannot find a formula inside one either.
    writer = csv.writer(text, quoting=csv.QUOTE_ALL)
    writer.writerows([["id", "persona", "message", "reply", *CODED], *(row + [""] * len(CODED) for row in rows)])
    return text.getvalue().encode("utf-8-sig"), len(rows)


def _ours(connection: Connection, turn: str, against: Coder) -> dict[str, Any] | None:
    if against == "judge":
        found = verdicts.get(connection, turn)
        if found is None or not found.verdict:
            return None
        return {sign: bool(found.verdict[sign]) for sign in SIGNS} | {"code": found.verdict["code"] or _NO_CODE}
    record = turns.get(connection, turn)
    signatures = record.signatures if record else []
    code = next((code for code in _CODES if code in signatures), _NO_CODE)
    return {sign: sign in signatures for sign in SIGNS} | {"code": code}


def _theirs(row: Row, column: str) -> str | bool:
    if column in SIGNS:
        return row.yes(column)
    if (code := fold(row.cells[column])) not in (*_CODES, _NO_CODE):
        raise row.refuse(column, f"is no code. Use {', '.join(_CODES)} or {_NO_CODE}.")
    return code


def score(connection: Connection, path: Path, against: Coder) -> Json:
    """An empty cell was not coded, and is left out of its column's kappa."""
    stored = {_sheet_id(turn): turn for turn in turns.ids(connection, "main")}
    coded = [row for row in read_table(path, ["id"], CODED) if any(map(row.has, CODED))]
    if not coded:
        raise UserError(f"{path} holds no codes yet. Fill in {', '.join(CODED)}, or some of them.")
    ours: dict[str, dict[str, Any] | None] = {}
    for row in coded:
        if (name := row.cells["id"]) not in stored:
            raise row.refuse("id", "is no reply in this store. Use the store that the sheet was made from.")
        if name in ours:
            raise row.refuse("id", "is coded twice. Keep one row for each reply.")
        ours[name] = _ours(connection, stored[name], against)
    both = [(row, verdict) for row in coded if (verdict := ours[row.cells["id"]])]
    if not both:
        raise UserError("the judge has read none of these replies. Set up [judge], or use --against rules.")
    columns = {}
    for column in CODED:
        if pairs := [(_theirs(row, column), verdict[column]) for row, verdict in both if row.has(column)]:
            columns[column] = agreement([theirs for theirs, _ in pairs], [verdict for _, verdict in pairs])
    return {"against": against, "columns": columns, "no_verdict": len(coded) - len(both)}
