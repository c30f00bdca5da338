"""The ports that a stopped `serve` has left to a relay, and how the next `serve` gets them back.

The relay locks a file named PORT.PID for each port, so one that dies holds none. Renaming the file asks for the port.
"""

import fcntl
import os
import time
from contextlib import suppress
from pathlib import Path

from .datadir import DataDir

_WANTED = ".wanted"
_PATIENCE = 5


class Lease:
    """The relay's side. Raises OSError."""

    def __init__(self, data: DataDir, port: int) -> None:
        _folder(data).mkdir(mode=0o700, exist_ok=True)
        self._path = _folder(data) / f"{port}.{os.getpid()}"
        self._lock = os.open(self._path, os.O_RDWR | os.O_CREAT, 0o600)
        fcntl.flock(self._lock, fcntl.LOCK_EX)

    def is_wanted(self) -> bool:
        return os.path.exists(_as_wanted(self._path))

    def end(self) -> None:
        for path in (self._path, _as_wanted(self._path)):
            with suppress(OSError):
                path.unlink()
        os.close(self._lock)


def leased_ports(data: DataDir) -> dict[int, int]:
    """The process id of the relay on each port."""
    names = (path.name.split(".") for path in _folder(data).glob("[1-9]*.[1-9]*") if _is_locked(path))
    return {int(name[0]): int(name[1]) for name in names}


def take_back(data: DataDir, ports: set[int]) -> None:
    """Returns once no relay listens on these ports. If one keeps its port, listening fails and says so."""
    for port in ports:
        for path in list(_folder(data).glob(f"{port}.*")):
            with suppress(OSError):
                if _is_locked(path):
                    path.rename(_as_wanted(path))
                else:
                    path.unlink()
    deadline = time.monotonic() + _PATIENCE
    while ports.intersection(leased_ports(data)) and time.monotonic() < deadline:
        time.sleep(0.002)


def _folder(data: DataDir) -> Path:
    return data.root / "relays"


def _as_wanted(path: Path) -> Path:
    return path.with_name(path.name.removesuffix(_WANTED) + _WANTED)


def _is_locked(path: Path) -> bool:
    try:
        with path.open("rb") as file:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except OSError as error:
        return isinstance(error, BlockingIOError)
    return False
