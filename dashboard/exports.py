"""The export form's route. It runs the same writers as the `export` command."""

import os
import re
import tempfile
from collections.abc import Iterator
from datetime import datetime, timedelta, timezone, tzinfo
from pathlib import Path
from typing import Annotated, BinaryIO, Literal
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from fastapi import APIRouter, Form, Request, Response
from fastapi.responses import StreamingResponse
from pydantic import BaseModel, Field

from ..core import extras
from ..core.errors import UserError
from ..core.processes.datadir import DataDir
from ..core.settings import Settings
from ..export import survey
from ..export.formats import FORMATS
from ..export.output import quiet, scratch_prefix
from ..export.privacy import Privacy
from ..store.engine.database import Connection
from ..store.reading import lookup
from ..store.reading.selection import Selection, parse_time
from .backend import Reader, TheBackend
from .rendering import render

router = APIRouter(include_in_schema=False)

_NOTHING = "there is nothing to export. Go back and widen the filters."
_MINUTES_A_DAY = 24 * 60
_LONGEST_NAME_PART = 30
"""Keeps a file's name within the 255 bytes that file systems allow."""

Text = Annotated[str, Field(max_length=200, pattern=r"^[^\x00]*$")]


class Order(BaseModel):
    format: Literal["html", "bundle", "csv", "parquet", "jsonl", "har"]
    text: Literal["masked", "all", "none", "raw"] = "masked"
    session: Text = ""
    since: Text = ""
    until: Text = ""
    harness: Text = ""
    finding: Text = ""
    names: Annotated[str, Field(max_length=4000)] = ""
    """More to mask, with commas or line ends between."""
    zone: Text = ""
    """The browser's time zone. With none, days are those of this machine."""
    utc_offset: Annotated[int, Field(gt=-_MINUTES_A_DAY, lt=_MINUTES_A_DAY)] = 0
    """In minutes. It stands in for a zone that this machine does not know by the browser's name for it."""

    def obstacle(self) -> str | None:
        """A command installs what it lacks. A request must not: it would take minutes, and reach the network."""
        if self.format not in ("parquet", "bundle") or extras.is_installed("research"):
            return None
        advice = extras.how_to_install("research")
        return f"A {self.format} export needs the research extra, which is not installed. {advice}"

    def privacy(self, settings: Settings, connection: Connection) -> Privacy:
        privacy = Privacy.from_settings(settings, self.text == "raw", self.text != "none", all_text=self.text == "all")
        privacy.add_names(re.split(r"[,\n]", self.names))
        survey.learn_names(connection, self.selection(), privacy)
        return privacy

    def selection(self) -> Selection:
        return Selection(
            sessions=[self.session] if self.session else (),
            since=self._moment(self.since),
            until=self._moment(self.until, end=True),
            harness=self.harness or None,
            finding=self.finding or None,
        )

    def file_name(self, connection: Connection) -> str:
        """What was chosen, and when. A session goes by its id, since its name may be private."""
        parts = ["anchorwatch"]
        if self.session:
            parts.append(lookup.session_id(connection, self.session)[:8])
        parts += [self.harness, self.finding]
        if self.since:
            parts.append(f"from-{self.since}")
        if self.until:
            parts.append(f"to-{self.until}")
        parts.append({"none": "no-text", "all": "all-text"}.get(self.text, self.text))
        parts.append(datetime.now(self._time_zone()).strftime("%Y%m%dT%H%M%S"))
        plain = [re.sub(r"[^A-Za-z0-9_-]", "", part)[:_LONGEST_NAME_PART] for part in parts]
        return f"{'-'.join(filter(None, plain))}.{FORMATS[self.format].suffix}"

    def _moment(self, given: str, *, end: bool = False) -> float | None:
        """As an end, a day is taken in whole."""
        try:
            day = datetime.strptime(given, "%Y-%m-%d").replace(tzinfo=self._time_zone())
            if end:
                day += timedelta(days=1)
            return day.timestamp()
        except (ValueError, OverflowError):
            return parse_time(given, end=end)

    def _time_zone(self) -> tzinfo | None:
        if not self.zone:
            return None
        try:
            return ZoneInfo(self.zone)
        except (ZoneInfoNotFoundError, ValueError, OSError):
            return timezone(timedelta(minutes=self.utc_offset))


@router.post("/export/preview")
def preview(request: Request, backend: TheBackend, connection: Reader, order: Annotated[Order, Form()]) -> Response:
    selection = order.selection()
    if not FORMATS[order.format].count(connection, selection):
        raise UserError(_NOTHING)
    privacy = order.privacy(backend.settings, connection)
    found = survey.preview(connection, selection, privacy) if privacy.mode == "masked" else None
    return render(
        request, "export_preview.html", order=order, preview=found, notice=privacy.notice, obstacle=order.obstacle()
    )


@router.post("/export")
def export(backend: TheBackend, order: Annotated[Order, Form()]) -> StreamingResponse:
    """A POST, so that no other site can start one. It is written first, so a failure is a page, not half a file."""
    if obstacle := order.obstacle():
        raise UserError(obstacle)
    chosen = FORMATS[order.format]
    selection = order.selection()
    try:
        # The system's temporary folder may be held in memory.
        root = DataDir(backend.settings.data_dir).create().root
        with (
            backend.database.read() as connection,
            tempfile.TemporaryDirectory(dir=root, prefix=scratch_prefix(root)) as folder,
        ):
            if not chosen.count(connection, selection):
                raise UserError(_NOTHING)
            name = order.file_name(connection)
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
