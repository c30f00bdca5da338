"""Opens a capture whatever its compression and text encoding."""

import gzip
import io
import json
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import IO, Any

from ..core import limits
from ..core.bodies.codings import GZIP_MAGIC, ZSTD_MAGIC, zstd
from ..core.errors import DecodeError
from .entry import too_large


class _Unpacked(io.RawIOBase):
    """Ends where compressed data is cut or damaged, so that all before that point is still read."""

    def __init__(self, packed: io.BufferedIOBase, capture: "CaptureFile") -> None:
        self._packed, self._capture, self._ended = packed, capture, False

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        try:
            return 0 if self._ended else self._packed.readinto1(buffer)
        except (EOFError, zlib.error, gzip.BadGzipFile, zstd.ZstdError):
            self._ended = self._capture.damaged = True
            return 0


class CaptureFile:
    """Can be opened again, since some layouts take two passes."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.damaged = False

    @contextmanager
    def binary(self) -> Iterator[io.BufferedReader]:
        with ExitStack() as stack:
            file: Any = stack.enter_context(self.path.open("rb"))
            start = file.peek(4)
            if start.startswith((GZIP_MAGIC, ZSTD_MAGIC)):
                packed = gzip.GzipFile(fileobj=file) if start.startswith(GZIP_MAGIC) else zstd.ZstdFile(file)
                file = io.BufferedReader(_Unpacked(stack.enter_context(packed), self), 65536)
            yield file

    @contextmanager
    def text(self) -> Iterator[IO[str]]:
        """A damaged character is replaced, so that a cut or one bad reply does not cost the other calls."""
        with self.binary() as file, io.TextIOWrapper(file, json.detect_encoding(file.peek(4)), "replace") as text:
            yield text

    def whole(self) -> bytes:
        """For a file that holds one message. Text comes back as UTF-8."""
        with self.binary() as file:
            data = file.read(limits.CAPTURE_ENTRY + 1)
        if len(data) > limits.CAPTURE_ENTRY:
            raise too_large()
        try:
            # A body in it may be compressed, so bytes that are no UTF-8 stay as they are.
            return data.decode(json.detect_encoding(data), "surrogateescape").encode(errors="surrogateescape")
        except UnicodeError:
            raise DecodeError("it is not UTF-8 or UTF-16 text") from None
