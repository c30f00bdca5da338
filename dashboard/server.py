"""The web server."""

import gc
import socket
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import uvicorn
from fastapi import FastAPI

from ..core.errors import UserError
from ..core.settings import Settings
from .app import create_app


def server_for(app: FastAPI) -> uvicorn.Server:
    # What was imported lives for ever, and looking through it would hold up a page that makes many objects.
    gc.freeze()
    # No access log: a URL may hold the token or a search.
    config = uvicorn.Config(app, log_config=None, access_log=False, ws="none", timeout_graceful_shutdown=2)
    return uvicorn.Server(config)


@contextmanager
def running(settings: Settings) -> Iterator[Callable[[Settings], bool]]:
    """Serves in a thread, so that uvicorn leaves the signals alone.

    Gives a function that passes on the present settings, and returns whether it still serves.
    """
    listener, app = _listen(settings.listen, settings.dashboard_port), create_app(settings)
    server = server_for(app)
    thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
    thread.start()

    def tend(present: Settings) -> bool:
        app.state.backend.settings = present
        return thread.is_alive()

    try:
        yield tend
    finally:
        server.should_exit = True
        thread.join(3)


def _listen(host: str, port: int) -> socket.socket:
    try:
        listener = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        raise UserError(
            f"the dashboard cannot listen on port {port}: {error.strerror}. Choose another --dashboard-port."
        ) from None
    # Or a body may wait for its headers to be acknowledged. asyncio sets this only on sockets that it makes.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener
