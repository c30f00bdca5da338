"""Blind coding: a shuffled sheet of replies without their condition, and how well its codes agree with ours."""

import csv
import io
from collections.abc import Iterator
from pathlib import Path
from typing import Literal

from ..audit.threads.server_state import ServerState
from ..core import harnesses, wire
from ..core.bodies.digest import short_id
from ..core.errors import UserError
from ..core.records.turn import Turn
from ..core.texts.text import clip_middle, printable
from ..detectors.identity import is_personas_answer
from ..export.privacy import Privacy
from ..export.table import sheet_id
from ..store.derived import turns, verdicts
from ..store.engine.database import Connection
from ..store.evidence import exchanges
from .codes import CODED, CODES, NO_CODE, SIGNS, Codes, of_verdict, read_sheet
from .experiment import scores
from .experiment.results import RunFolder
from .summary import Json, agreement_by_column
from .table_reader import fold

type Coder = Literal["rules", "judge"]

_CELL = 30_000
"""Spreadsheets hold 32,767 characters in a cell."""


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


def _replies(connection: Connection, sessions: list[str], run: RunFolder | None) -> Iterator[tuple[str, str, str, str]]:
    """The exchange, the persona's name, the message and the reply."""
    if run:
        # The protocol knows which turns are probes. It also names the persona alike in every condition.
        results = run.load()
        for sample, probe in results.replies:
            if not sessions or sample.session in sessions:
                yield probe.exchange, results.protocol.name_in(sample.condition), probe.said, probe.reply
        return
    for turn in personas_answers(connection, sessions):
        if turn.reply:
            yield turn.record.id, turn.record.persona or "", turn.reading.said, turn.reply.text


def sheet(
    connection: Connection,
    sessions: list[str],
    privacy: Privacy,
    seed: int,
    sample: int | None,
    run: RunFolder | None = None,
) -> tuple[bytes, int]:
    """The CSV and its number of replies. The order follows from the seed and the replies' ids alone."""
    rows = [
        [sheet_id(exchange), *(_cell(text, privacy) for text in texts)]
        for exchange, *texts in _replies(connection, sessions, run)
    ]
    if not rows:
        raise UserError("the store has no reply from a persona to a person. Record or import a session first.")
    rows = sorted(rows, key=lambda row: short_id(seed, row[0]))[:sample]
    text = io.StringIO()
    # With every cell quoted, a spreadsheet that splits at semicolons cannot find a formula inside one either.
    writer = csv.writer(text, quoting=csv.QUOTE_ALL)
    writer.writerows([["id", "persona", "message", "reply", *CODED], *(row + [""] * len(CODED) for row in rows)])
    return text.getvalue().encode("utf-8-sig"), len(rows)


def _stored(connection: Connection, turn: str, against: Coder) -> Codes:
    if against == "judge":
        found = verdicts.get(connection, turn)
        return of_verdict(found.verdict) if found and found.verdict else {}
    record = turns.get(connection, turn)
    signatures = record.signatures if record else []
    codes: Codes = {sign: sign in signatures for sign in SIGNS}
    return codes | {"code": next((code for code in CODES if code in signatures), NO_CODE)}


def score(connection: Connection, path: Path, against: Coder, run: RunFolder | None = None) -> Json:
    """An empty cell was not coded, and is left out of its column's kappa."""
    theirs = read_sheet(path, turns.ids(connection, "main"), "store")
    ours = {turn: _stored(connection, turn, against) for turn in theirs}
    # A run's own scores come first, so that these figures are those of its report.
    if run and (own := scores.load(run, run.load()).get(against)):
        ours |= {turn: codes for turn, codes in own.codes.items() if turn in theirs}
    if not any(ours.values()):
        raise UserError("the judge has read none of these replies. Set up [judge], or use --against rules.")
    no_verdict = sum(not codes for codes in ours.values())
    return {"against": against, "columns": agreement_by_column(theirs, ours), "no_verdict": no_verdict}
