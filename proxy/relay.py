"""What the proxy does after `stop`: it relays for the commands that `run` started, until they have ended.

It is the same process, so no stream or tunnel breaks.
"""

import asyncio
import logging
import signal
from collections.abc import Callable

from mitmproxy.addons.proxyserver import Proxyserver

from ..core.processes.datadir import DataDir
from ..core.processes.leases import Lease
from ..core.processes.runs import is_alive, live_runs
from .connections import close, has_unsent
from .recorder import Recorder

log = logging.getLogger(__name__)


class Relay:
    def __init__(self, data: DataDir, server: Proxyserver, recorder: Recorder) -> None:
        self._server = server
        self._recorder = recorder
        self._commands = live_runs(data)
        self._given_back: set[int] = set()
        self._leases: dict[int, Lease] = {}
        try:
            for port in {address[1] for address in server.listen_addrs()}:
                self._leases[port] = Lease(data, port)
        except OSError as error:
            log.warning("no 'serve' can have this relay's port until its commands end: %s", error.strerror)

    async def run(self, leave_supervisor: Callable[[], None]) -> None:
        terminated = asyncio.Event()
        asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, terminated.set)
        leave_supervisor()
        while self._is_needed() and not terminated.is_set():
            await self._give_back({port for port, lease in self._leases.items() if lease.is_wanted()})
            self._send_clients_on()
            await asyncio.sleep(0.1)
        await self._give_back(set(self._leases))

    def _is_needed(self) -> bool:
        if not self._server.servers and not self._server.connections:
            return False
        return any(map(is_alive, self._commands))

    async def _give_back(self, ports: set[int]) -> None:
        if not ports:
            return
        kept = [listener.mode for listener in self._server.servers if listener.listen_addrs[0][1] not in ports]
        await self._server.servers.update(kept)
        for port in ports:
            self._leases.pop(port).end()
        self._given_back |= ports

    def _send_clients_on(self) -> None:
        """A client that kept its connection would stay unrecorded. Closed between calls, it finds the new proxy."""
        for client in self._recorder.resting_clients():
            handler = self._server.connections.get(client)
            if handler is None or has_unsent(handler):
                continue
            if handler.client.sockname[1] in self._given_back:
                close(handler)
