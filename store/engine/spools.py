"""Which store the calls in a data folder's spool are meant for. A command may be given another, such as a backup."""

from pathlib import Path

from ...core.bodies.digest import short_id
from ...core.processes.datadir import DataDir
from ...core.processes.spool import Spool
from ...core.settings import Settings
from .database import store_url

_OWN = "own"


def claim(settings: Settings) -> None:
    Spool(DataDir(settings.data_dir)).meant_for.write(_key(settings))


def spool_for(settings: Settings) -> Spool | None:
    """The data folder's spool, if the last `serve` there used this store."""
    spool = Spool(DataDir(settings.data_dir))
    meant_for = spool.meant_for.read() or _OWN
    return spool if meant_for == _key(settings) else None


def _key(settings: Settings) -> str:
    """The same however the store's address is spelt, and when the data folder is moved with its store."""
    url = store_url(settings)
    if url.get_backend_name() != "sqlite":
        return short_id(url.host, url.port or 5432, url.database)
    file = Path(url.database or "").resolve()
    if file == DataDir(settings.data_dir).database.resolve():
        return _OWN
    return short_id(str(file))
