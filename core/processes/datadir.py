"""The data folder, which is private to the user."""

import os
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from ..errors import UserError


@dataclass(frozen=True)
class DataDir:
    root: Path

    @property
    def database(self) -> Path:
        return self.root / "anchorwatch.db"

    @property
    def spool(self) -> Path:
        return self.root / "spool"

    @property
    def ca_certificate(self) -> Path:
        return self.root / "ca.pem"

    @property
    def dashboard_token(self) -> Path:
        return self.root / "dashboard.token"

    @property
    def ingest_token(self) -> Path:
        return self.root / "ingest.token"

    @property
    def serve_lock(self) -> Path:
        return self.root / "serve.lock"

    @property
    def serve_log(self) -> Path:
        return self.root / "serve.log"

    def serving_since(self) -> float:
        """When the folder's `serve` began. Its children may be younger, since they are restarted."""
        with suppress(OSError):
            return self.serve_lock.stat().st_mtime
        return time.time()

    def create(self) -> "DataDir":
        try:
            self.root.mkdir(mode=0o700, parents=True, exist_ok=True)
            if self.root.stat().st_mode & 0o077:
                self.root.chmod(0o700)
            self.spool.mkdir(mode=0o700, exist_ok=True)
            if not os.access(self.root, os.W_OK):
                raise PermissionError(13, "Permission denied")
        except OSError as error:
            reason = "it is not a folder" if isinstance(error, FileExistsError) else error.strerror
            raise UserError(
                f"cannot write to the data folder {self.root}: {reason}. Choose another with --data-dir."
            ) from None
        return self


def write_private(path: Path | str, *chunks: bytes) -> None:
    """Write a file that only the user can read, and that readers see whole or not at all."""
    folder, name = os.path.split(path)
    partial = os.path.join(folder, f".{name}.{os.getpid()}.part")
    try:
        with open(partial, "wb", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
            file.writelines(chunks)
        os.replace(partial, path)
    except OSError:
        with suppress(FileNotFoundError):
            os.unlink(partial)
        raise
