"""One exchange as a file, as a default export has it unless more is asked for."""

import json

from fastapi import APIRouter, Response

from ..core.private.people import named_in
from ..core.private.strings import strings_in
from ..core.records.exchange import Request as CapturedRequest
from ..core.records.exchange import Response as CapturedResponse
from ..core.settings import Settings
from ..export.bodies import mask_body
from ..export.har import har_file
from ..export.logs import masked_entry
from ..export.privacy import Privacy
from ..export.survey import learn_names
from ..store.derived import turns
from ..store.engine.database import Connection
from ..store.errors import NotFoundError
from ..store.evidence import exchanges, interventions
from ..store.reading.selection import Selection
from .backend import Reader, TheBackend

router = APIRouter(include_in_schema=False)


@router.get("/turns/{id}/raw")
def download(
    connection: Reader, backend: TheBackend, id: str, unmasked: bool = False, all_text: bool = False
) -> Response:
    asked, answered = find_exchange(connection, id)
    privacy = _privacy(connection, backend.settings, id, asked.body, unmasked, all_text)
    return _attachment(json.dumps(har_file([masked_entry(asked, answered, privacy)])), f"{id}.har")


@router.get("/turns/{id}/guarded")
def download_guarded(
    connection: Reader, backend: TheBackend, id: str, unmasked: bool = False, all_text: bool = False
) -> Response:
    asked, _ = find_exchange(connection, id)
    body = interventions.body(connection, asked.id)
    if body is None:
        raise NotFoundError(f"the guard did not change turn {id}.")
    privacy = _privacy(connection, backend.settings, id, body, unmasked, all_text)
    return _attachment(mask_body(body, privacy), f"{id}.json")


def find_exchange(connection: Connection, id: str) -> tuple[CapturedRequest, CapturedResponse | None]:
    found = exchanges.load(connection, id) if id.isascii() and id.replace("-", "").isalnum() else None
    if found is None:
        raise NotFoundError(f"there is no turn {id[:40]!r}. Its session may have been deleted.")
    return found


def _privacy(
    connection: Connection, settings: Settings, id: str, body: bytes, unmasked: bool, all_text: bool
) -> Privacy:
    """Another turn of the session may declare a name that this one only uses."""
    privacy = Privacy.from_settings(settings, raw=unmasked, all_text=all_text)
    turn = turns.get(connection, id)
    if turn and turn.session:
        learn_names(connection, Selection(sessions=[turn.session]), privacy)
    privacy.add_names(named_in(lambda: strings_in(body), privacy.personas))
    return privacy


def _attachment(body: str | bytes, name: str) -> Response:
    headers = {"content-disposition": f'attachment; filename="{name}"'}
    return Response(body, media_type="application/json", headers=headers)
