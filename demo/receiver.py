"""A webhook receiver on loopback that keeps what it is sent. The demo and the tests use it."""

import json
import threading
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self

from .loopback import HOST, Handler, LoopbackServer


@dataclass(frozen=True)
class Delivery:
    """One attempt to deliver. Header names are in lower case."""

    path: str
    headers: dict[str, str]
    body: bytes
    status: int

    @property
    def json(self) -> Any:
        return json.loads(self.body)


class Receiver:
    """Answers with `status`: a number, or a function of the attempt's 0-based index. It may be changed at any time.

    Notices are always taken, and kept apart from the alerts.
    """

    url: str
    port: int

    def __init__(self, status: int | Callable[[int], int] = 200, *, port: int = 0) -> None:
        self.status = status
        self.port = port
        self.deliveries: list[Delivery] = []
        self.notices: list[Delivery] = []
        self._arrival = threading.Condition()

    def __enter__(self) -> Self:
        self._server = LoopbackServer(self._respond, self.port)
        self.port = self._server.port
        self.url = f"http://{HOST}:{self.port}/hook"
        return self

    def __exit__(self, *exception: object) -> None:
        self._server.close()

    def wait_for(self, count: int, timeout: float = 60) -> list[Delivery]:
        """Every attempt so far, refused ones too, once there are at least `count`."""
        with self._arrival:
            if not self._arrival.wait_for(lambda: len(self.deliveries) >= count, timeout):
                raise TimeoutError(f"{len(self.deliveries)} of {count} webhooks arrived in {timeout:g} seconds")
            return list(self.deliveries)

    def _respond(self, handler: Handler) -> None:
        body = handler.read_body()
        if body.startswith(b'{"type": "revision.created"'):
            self.notices.append(Delivery(handler.path, handler.lowered_headers(), body, 200))
            handler.start_reply(200, {"content-length": "0"})
            return
        with self._arrival:
            status = self.status if isinstance(self.status, int) else self.status(len(self.deliveries))
            self.deliveries.append(Delivery(handler.path, handler.lowered_headers(), body, status))
            self._arrival.notify_all()
            # Answered before a waiter wakes, so that closing the receiver cannot turn a delivery into a retry.
            handler.start_reply(status, {"content-length": "0"})
