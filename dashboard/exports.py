"""The export form's route. It runs the same writers as the `export` command."""

import os
import re
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, BinaryIO, Literal

from fastapi import APIRouter, Form, Request, Response
from fastapi.responses import StreamingResponse
from pydantic import BaseModel, Field

from ..core.datadir import DataDir
from ..core.errors import UserError
from ..core.settings import Settings
from ..export import survey
from ..export.formats import FORMATS
from ..export.output import quiet, scratch_prefix
from ..export.privacy import Privacy
from ..store.database import Connection
from ..store.selection import Selection, parse_time
from .backend import Reader, TheBackend
from .rendering import render

router = APIRouter(include_in_schema=False)

_NOTHING = "there is nothing to export. Go back and widen the filters."

Text = Annotated[str, Field(max_length=200, pattern=r"^[^\x00]*$")]


class Order(BaseModel):
    format: Literal["html", "bundle", "csv", "parquet", "jsonl", "har"]
    text: Literal["masked", "none", "raw"] = "masked"
    session: Text = ""
    since: Text = ""
    until: Text = ""
    harness: Text = ""
    finding: Text = ""
    names: Annotated[str, Field(max_length=4000)] = ""
    """More to mask, with commas or line ends between."""

    def privacy(self, settings: Settings, connection: Connection) -> Privacy:
        privacy = Privacy.from_settings(settings, self.text == "raw", self.text != "none")
        privacy.add_names(re.split(r"[,\n]", self.names))
        survey.learn_names(connection, self.selection(), privacy)
        return privacy

    def selection(self) -> Selection:
        return Selection(
            sessions=[self.session] if self.session else (),
            since=parse_time(self.since),
            until=parse_time(self.until, end=True),
            harness=self.harness or None,
            finding=self.finding or None,
        )


@router.post("/export/preview")
def preview(request: Request, backend: TheBackend, connection: Reader, order: Annotated[Order, Form()]) -> Response:
    selection = order.selection()
    if not FORMATS[order.format].count(connection, selection):
        raise UserError(_NOTHING)
    privacy = order.privacy(backend.settings, connection)
    found = survey.preview(connection, selection, privacy) if privacy.mode == "masked" else None
    return render(request, "export_preview.html", order=order, preview=found, notice=privacy.notice)


@router.post("/export")
def export(backend: TheBackend, order: Annotated[Order, Form()]) -> StreamingResponse:
    """A POST, so that no other site can start one. It is written first, so a failure is a page, not half a file."""
    chosen = FORMATS[order.format]
    selection, name = order.selection(), f"anchorwatch-{order.text.replace('none', 'no-text')}.{chosen.suffix}"
    try:
        # The system's temporary folder may be held in memory.
        root = DataDir(backend.settings.data_dir).create().root
        with (
            backend.database.read() as connection,
            tempfile.TemporaryDirectory(dir=root, prefix=scratch_prefix(root)) as folder,
        ):
            if not chosen.count(connection, selection):
                raise UserError(_NOTHING)
            chosen.write(connection, selection, order.privacy(backend.settings, connection), Path(folder, name), quiet)
            # An open file outlives its name, so a download that is given up leaves nothing behind.
            file = Path(folder, name).open("rb")  # noqa: SIM115
    except OSError as error:
        raise UserError(f"the export cannot be written: {error.strerror}. Check the data folder's disk.") from None
    size = os.fstat(file.fileno()).st_size
    headers = {"content-disposition": f'attachment; filename="{name}"', "content-length": str(size)}
    return StreamingResponse(_chunks(file), media_type=chosen.media_type, headers=headers)


def _chunks(file: BinaryIO) -> Iterator[bytes]:
    with file:
        while chunk := file.read(1 << 18):
            yield chunk
