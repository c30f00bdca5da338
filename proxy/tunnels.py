"""The addon that lets one side of a tunnel finish sending and still get its answer, as `nc` and `rsync` do."""

import asyncio

from mitmproxy.addons.proxyserver import Proxyserver
from mitmproxy.connection import Connection
from mitmproxy.proxy import commands, events, layer, layers
from mitmproxy.proxy.context import Context
from mitmproxy.proxy.server import ConnectionHandler


class Tunnels:
    def __init__(self, server: Proxyserver) -> None:
        self._server = server

    def next_layer(self, choice: layer.NextLayer) -> None:
        """Runs after the addons that choose. Inside TLS that we decrypt, a half-close cannot be passed on."""
        client = choice.context.client
        if isinstance(choice.layer, layers.TCPLayer) and not client.tls:
            choice.layer = _Tunnel(choice.context, self._server.connections[client.id])


class _Tunnel(layers.TCPLayer):
    """mitmproxy's CONNECT makes a full close of each half-close that passes it, so this goes to the sockets itself."""

    def __init__(self, context: Context, handler: ConnectionHandler) -> None:
        super().__init__(context, ignore=True)
        self._handler = handler

    def relay_messages(self, event: events.Event) -> layer.CommandGenerator[None]:
        assert isinstance(event, events.ConnectionEvent)
        source, client = event.connection, self.context.client
        target = self.context.server if source is client else client
        if isinstance(event, events.DataReceived) and self._writer(source) and not self._writer(target):
            # The target had half-closed and has now gone, of which no event tells.
            self._handler.close_connection(source)
            return
        for command in super().relay_messages(event):
            if isinstance(command, commands.CloseTcpConnection) and self._can_half_close(source, target):
                self._handler.close_connection(target, half_close=True)
            else:
                yield command

    def _can_half_close(self, source: Connection, target: Connection) -> bool:
        if self._writer(source) is None:
            return False  # It was reset, and waits for no answer.
        writer = self._writer(target)
        return writer is not None and writer.can_write_eof()  # Not so over TLS to an upstream proxy.

    def _writer(self, end: Connection) -> asyncio.StreamWriter | None:
        """None once nothing can be sent to that end."""
        transport = self._handler.transports.get(end)
        if transport and isinstance(transport.writer, asyncio.StreamWriter) and not transport.writer.is_closing():
            return transport.writer
        return None
