"""The scripted model's side of a Responses WebSocket. Each frame is a request with the method WEBSOCKET."""

import json
import time
from collections.abc import Callable, Iterator

from wsproto import ConnectionType, WSConnection
from wsproto.events import AcceptConnection, CloseConnection, Ping, TextMessage
from wsproto.extensions import PerMessageDeflate

from ..loopback import Handler
from .responses import events
from .script import Reply, Request


def converse(handler: Handler, answer: Callable[[Request], Reply]) -> None:
    """Accept the upgrade, and answer until the client leaves. A reply's `raw` chunks are sent as its frames."""
    handler.close_connection = True
    headers = handler.lowered_headers()
    socket = WSConnection(ConnectionType.SERVER)
    socket.initiate_upgrade_connection([(name.encode(), text.encode()) for name, text in headers.items()], handler.path)
    list(socket.events())
    handler.wfile.write(socket.send(AcceptConnection(extensions=[PerMessageDeflate()])))
    for message in _messages(handler, socket):
        request = Request("WEBSOCKET", handler.path, headers, message.encode())
        reply = answer(request)
        frames = [json.dumps(event).encode() for event in events(request, reply)] if reply.raw is None else reply.raw
        for index, frame in enumerate(frames):
            if reply.gate:
                reply.gate(index, len(frames))
            time.sleep(reply.event_delay if index else 0)
            request.sent += frame + b"\n"
            handler.wfile.write(socket.send(TextMessage(frame.decode())))


def _messages(handler: Handler, socket: WSConnection) -> Iterator[str]:
    text = ""
    while data := handler.connection.recv(65536):
        socket.receive_data(data)
        for event in socket.events():
            if isinstance(event, Ping | CloseConnection):
                handler.wfile.write(socket.send(event.response()))
            if isinstance(event, CloseConnection):
                return
            if isinstance(event, TextMessage):
                text += event.data
                if event.message_finished:
                    yield text
                    text = ""
