"""Looks at a client's connection and closes it, for which mitmproxy has no hook."""

import asyncio

from mitmproxy.proxy.server import ConnectionHandler


def close(handler: ConnectionHandler) -> None:
    """mitmproxy then closes the client's upstreams too."""
    if task := _reading_task(handler):
        task.cancel("closed by anchorwatch")


def is_closing(handler: ConnectionHandler) -> bool:
    if handler.client.timestamp_end:
        return True
    task = _reading_task(handler)
    return task is not None and task.cancelling() > 0


def has_unsent(handler: ConnectionHandler) -> bool:
    """A call ends when the model has finished, which may be before a slow client has taken it all."""
    writers = (end.writer for end in handler.transports.values())
    return any(isinstance(w, asyncio.StreamWriter) and w.transport.get_write_buffer_size() for w in writers)


def _reading_task(handler: ConnectionHandler) -> asyncio.Task[None] | None:
    client = handler.transports.get(handler.client)
    return client.handler if client else None
