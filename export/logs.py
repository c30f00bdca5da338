"""The exchanges, as a HAR file or as JSON lines that hold one HAR entry each."""

import json
from collections.abc import Iterator
from pathlib import Path

from ..core.records.exchange import Request, Response
from ..store.engine.database import Connection
from ..store.evidence import exchanges, interventions
from ..store.reading.selection import Selection
from .bodies import mask_body, mask_request, mask_response
from .har import Json, har_content, har_entry, har_file
from .output import Progress, private_file, quiet, tracked
from .privacy import Privacy


def write_jsonl(
    connection: Connection, selection: Selection, privacy: Privacy, path: Path, progress: Progress = quiet
) -> None:
    with private_file(path) as file:
        for entry in _entries(connection, selection, privacy, progress):
            file.write(entry + b"\n")


def write_har(
    connection: Connection, selection: Selection, privacy: Privacy, path: Path, progress: Progress = quiet
) -> None:
    with private_file(path) as file:
        file.write(json.dumps(har_file([])).removesuffix("]}}").encode())
        for index, entry in enumerate(_entries(connection, selection, privacy, progress)):
            file.write((b",\n" if index else b"\n") + entry)
        file.write(f'\n], "comment": {json.dumps(privacy.notice)}}}}}\n'.encode())


def masked_entry(request: Request, response: Response | None, privacy: Privacy) -> Json:
    entry = har_entry(mask_request(request, privacy), response and mask_response(response, privacy))
    entry["_anchorwatch"]["privacy"] = privacy.mode
    entry["_anchorwatch"]["withheld"] = privacy.withholds
    return entry


def _entries(connection: Connection, selection: Selection, privacy: Privacy, progress: Progress) -> Iterator[bytes]:
    chosen = tracked(selection.iter_exchanges(connection), selection.count_exchanges(connection), progress)
    for request, response in chosen:
        entry = masked_entry(request, response, privacy)
        about = entry["_anchorwatch"]
        about |= exchanges.context_of(connection, request.id)
        if about["guard"] and (restored := interventions.body(connection, request.id)):
            about["guarded_body"] = har_content(mask_body(restored, privacy), request.headers)
        yield json.dumps(entry).encode()
