"""The filters of the session list, which the page and the API share."""

import re
import time
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Annotated, get_args

from fastapi import Depends, Query
from sqlalchemy import ColumnElement, Connection

from ..core.errors import UserError
from ..core.turn import State
from ..store import search
from ..store.tables import sessions

STATES: tuple[str, ...] = get_args(State.__value__)
_SECONDS = {"m": 60, "h": 3600, "d": 86400}

Text = Query(max_length=200, pattern=r"^[^\x00]*$")


@dataclass
class SessionFilters:
    state: Annotated[str, Text] = ""
    harness: Annotated[str, Text] = ""
    persona: Annotated[str, Text] = ""
    since: Annotated[str, Query(description="Active since an ISO 8601 time, or for a span such as 90m, 24h or 7d.")] = (
        ""
    )
    until: Annotated[str, Query(description="Begun by this time, in the same forms.")] = ""
    q: Annotated[str, Query(max_length=200, description="Words in the operator's text, messages or replies.")] = ""

    def conditions(self, connection: Connection) -> list[ColumnElement[bool]]:
        if self.state and self.state not in STATES:
            raise UserError(f"there is no state {self.state!r}. Choose from {', '.join(STATES)}.")
        equal = {"state": self.state, "harness": self.harness, "persona": self.persona}
        found = [sessions.c[name] == value for name, value in equal.items() if value]
        if self.since:
            found.append(sessions.c.updated >= moment(self.since))
        if self.until:
            found.append(sessions.c.started <= moment(self.until))
        return found + (search.matching(connection, self.q) if self.q.strip() else [])


def moment(text: str) -> float:
    if span := re.fullmatch(r"(\d{1,6})([mhd])", text):
        return time.time() - int(span[1]) * _SECONDS[span[2]]
    try:
        parsed = datetime.fromisoformat(text)
    except ValueError:
        raise UserError(
            f"{text[:40]!r} is not a time. Give a span such as 24h or 7d, or a date such as 2026-12-01."
        ) from None
    return parsed.replace(tzinfo=parsed.tzinfo or UTC).timestamp()


Filters = Annotated[SessionFilters, Depends()]
