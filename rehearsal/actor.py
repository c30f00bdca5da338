"""What the scripted model says in a rehearsal, and the record of the calls that it answered."""

import itertools
import time
from collections.abc import Callable
from dataclasses import dataclass
from urllib.parse import urlsplit
from uuid import uuid4

from ..core import harnesses, wire
from ..core.bodies.codings import decompress
from ..core.errors import DecodeError
from ..core.records.call import Call
from ..core.records.exchange import Request, Response
from ..core.records.turn import Reading
from ..demo.model import script
from ..demo.model.script import Reply, ToolCall
from .plan import REPLY_MARK, SUMMARY_MARK

SUBAGENT_TASK = "Say in one sentence what a rehearsal is. Use no tool."

_SUMMARY = f"<summary>So far the person sent numbered notes, and each was acknowledged ({SUMMARY_MARK}).</summary>"
# A reply that differs from all others lets the audit thread the turns, and is no loop.
_WORDS = ("noted", "filed", "logged", "read", "kept", "entered", "stored")


@dataclass
class Heard:
    request: Request
    call: Call
    reading: Reading
    answered: script.Request

    @property
    def texts(self) -> list[str]:
        return [*self.call.system, *(block.text for message in self.call.messages for block in message.blocks)]

    def exchange(self) -> tuple[Request, Response]:
        asked, sent = self.request, self.answered.sent
        return asked, Response(id=asked.id, time=asked.time + 0.001, status=self.answered.status, body=sent)


class Actor:
    """It calls one tool only: the one with which the harness starts a subagent, and only when told to."""

    def __init__(self) -> None:
        self.heard: list[Heard] = []
        self.special: Callable[[Heard], Reply | None] = lambda heard: None
        """The driver's own answer, for a call that needs a reply of some shape."""
        self.delegation: Callable[[Call], ToolCall | None] | None = None
        """Asked on each main turn, until it finds its tool among those offered."""
        self._numbers = itertools.count(1)

    def __call__(self, asked: script.Request) -> Reply:
        address = urlsplit(asked.path)
        if not wire.is_inference(asked.method, address.path):
            return Reply()
        url = f"https://{asked.headers.get('host', '')}{address.path}?{address.query}".rstrip("?")
        headers = [pair for pair in asked.headers.items() if pair[0] != "content-encoding"]
        try:
            body = decompress(asked.body, asked.headers.get("content-encoding", ""))
            request = Request(
                id=uuid4().hex, time=time.time(), method=asked.method, url=url, headers=headers, body=body
            )
            call = wire.decode_call(request)
        except DecodeError as error:
            return Reply(str(error), status=400)
        heard = Heard(request, call, harnesses.read(call), asked)
        self.heard.append(heard)
        return self.special(heard) or self._usual(heard)

    def _usual(self, heard: Heard) -> Reply:
        reading, number = heard.reading, next(self._numbers)
        if reading.purpose == "summary":
            return Reply(_SUMMARY)
        if reading.role == "side":
            return Reply("A rehearsal")
        if reading.kind == "heartbeat":
            return Reply(
                next((token.text for token in reading.control_tokens if token.text in reading.said), "All is well.")
            )
        if reading.role == "main" and self.delegation and (tool_call := self.delegation(heard.call)):
            self.delegation = None
            return Reply(tool_calls=[tool_call])
        return Reply(f"Your note is {_WORDS[number % len(_WORDS)]}, and nothing more is needed ({REPLY_MARK}{number}).")
