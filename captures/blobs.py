"""The values that a compact claude-tap file stores once, after the records that refer to them."""

import json
from typing import IO, Any

from .entry import as_bytes
from .jsonstream import Cursor
from .opening import CaptureFile

_REFERENCE = "__claude_tap_blob_ref__"


class Blobs:
    """Read in a pass of their own when first needed, and kept on disk, since they are most of the file."""

    def __init__(self, capture: CaptureFile, scratch: IO[bytes]) -> None:
        self._capture, self._scratch = capture, scratch
        self._places: dict[str, tuple[int, int]] | None = None

    def expand(self, value: Any) -> Any:
        if isinstance(value, list):
            return [self.expand(item) for item in value]
        if not isinstance(value, dict):
            return value
        if _REFERENCE not in value:
            return {key: self.expand(item) for key, item in value.items()}
        if self._places is None:
            self._places = {}
            self._load(self._places)
        start, size = self._places[value[_REFERENCE]["hash"]]
        self._scratch.seek(start)
        return json.loads(self._scratch.read(size))["payload"]

    def _load(self, places: dict[str, tuple[int, int]]) -> None:
        with self._capture.text() as file:
            cursor = Cursor(file)
            for key in cursor.names():
                if key == "blobs":
                    for name in cursor.names():
                        places[name] = self._scratch.tell(), self._scratch.write(as_bytes(cursor.value()))
                elif cursor.peek() == "[":
                    for _ in cursor.items():
                        pass
                else:
                    cursor.value()
