"""A model API on loopback whose replies come from a function. The demo and the tests talk to it.

with ScriptedModel(lambda request: Reply("Hello")) as model:
    ...  # POST to model.url + "/v1/messages", trusting model.ca_file; then read model.requests
"""

import tempfile
import time
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import Self
from urllib.parse import urlsplit

from ..loopback import HOST, Handler, LoopbackServer, throwaway_tls
from . import anthropic, chat, gemini, responses, websocket
from .script import Rendered, Reply, Request, Script, ToolCall

__all__ = ["Reply", "Request", "ScriptedModel", "ToolCall"]

# By the end of the path. Another API is a file of renderers and a row here.
RENDERERS: dict[str, Callable[[Request, Reply], Rendered]] = {
    "/v1/messages": anthropic.messages,
    "/v1/messages/count_tokens": anthropic.count_tokens,
    "/responses": responses.responses,
    "/chat/completions": chat.completions,
    ":generateContent": gemini.generate,
    ":streamGenerateContent": gemini.stream,
    ":countTokens": gemini.count_tokens,
}


class ScriptedModel:
    """Listens on 127.0.0.1. `host` is the name in `url`; the certificate is also good for localhost and the address.

    The script sees every request. A path that no API owns gets 404, unless the script's reply has `raw` chunks.
    """

    url: str
    ca_file: Path

    def __init__(
        self, script: Script = lambda request: "Hello.", *, tls: bool = True, host: str = HOST, port: int = 0
    ) -> None:
        self.script = script
        self.host, self.port = host, port
        self.requests: list[Request] = []
        self._tls = tls
        self._rules = anthropic.Rules()
        self._resources = ExitStack()

    def __enter__(self) -> Self:
        folder = self._resources.enter_context(tempfile.TemporaryDirectory(prefix="scripted-model-"))
        self.ca_file = Path(folder, "ca.pem")
        context = throwaway_tls(self.ca_file, self.host)
        server = LoopbackServer(self.respond, self.port, tls=context if self._tls else None)
        self._resources.callback(server.close)
        self.port = server.port
        self.url = f"{'https' if self._tls else 'http'}://{self.host}:{self.port}"
        return self

    def __exit__(self, *exception: object) -> None:
        self._resources.close()

    def _answer(self, request: Request) -> Reply:
        self.requests.append(request)
        is_messages = urlsplit(request.path).path.endswith("/v1/messages")
        answer = (is_messages and self._rules.refusal(request)) or self.script(request)
        reply = Reply(answer) if isinstance(answer, str) else answer
        request.status = reply.status
        time.sleep(reply.delay)
        return reply

    def respond(self, handler: Handler) -> None:
        """Another server may call this too, without the model being started."""
        if "sec-websocket-key" in handler.headers and urlsplit(handler.path).path.endswith("/responses"):
            websocket.converse(handler, self._answer)
            return
        request = Request(handler.command, handler.path, handler.lowered_headers(), handler.read_body())
        reply = self._answer(request)
        if rendered := _render(request, reply):
            self._rules.note(request, rendered)
            _send(handler, request, reply, rendered)
        else:
            handler.start_reply(404, {"content-length": "0"})


def _render(request: Request, reply: Reply) -> Rendered | None:
    if reply.raw is not None:
        return Rendered(reply.raw, "text/event-stream" if len(reply.raw) > 1 else "application/json")
    path = urlsplit(request.path).path
    return next((render(request, reply) for end, render in RENDERERS.items() if path.endswith(end)), None)


def _send(handler: Handler, request: Request, reply: Reply, rendered: Rendered) -> None:
    chunks = [chunk for chunk in rendered.chunks if chunk]
    streamed = len(chunks) > 1
    framing = {"transfer-encoding": "chunked"} if streamed else {"content-length": str(sum(map(len, chunks)))}
    handler.start_reply(reply.status, {"content-type": rendered.content_type, **framing, **reply.headers})
    if request.method == "HEAD":
        return
    for index, chunk in enumerate(chunks):
        if reply.gate:
            reply.gate(index, len(chunks))
        if index and reply.event_delay:
            time.sleep(reply.event_delay)
        request.sent += chunk
        handler.wfile.write(b"%x\r\n%s\r\n" % (len(chunk), chunk) if streamed else chunk)
    if streamed:
        handler.wfile.write(b"0\r\n\r\n")
