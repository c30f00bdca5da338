"""An exchange as bytes: the events that pass from a source (the proxy, a capture file) to the auditor."""

from msgspec import Struct

type Headers = list[tuple[str, str]]

NO_REPLY_CAPTURED = "the capture does not hold the reply"
ANSWERED_LATER = "the answer was queued, to be fetched later"
UNSEEN = (NO_REPLY_CAPTURED, ANSWERED_LATER)
"""Reasons why a reply has no content, though the call did not fail."""

PROXY, CAPTURE = "the proxy", "a capture"
VIA, UNSEEN_PROMPT = "x-anchorwatch-via", "x-anchorwatch-unseen"
"""Headers of a request that was rebuilt from a record. On a call through the proxy they mean nothing."""
OLD, ADDED = "old", "added"
"""A call in a followed file was there at the first start, and alerts nobody, or was added or posted since."""
SERVICE, STATED_ROLE = "x-anchorwatch-service", "x-anchorwatch-role"
"""What telemetry says of a call: the service that made it, and the harness's own word for its role."""


class Request(Struct, tag=True, kw_only=True):
    id: str
    time: float
    method: str = "POST"
    url: str = ""
    headers: Headers = []
    body: bytes = b""
    size: int = 0
    inference: bool = True
    """False for other calls to a model host (logins, metrics), whose headers and bodies are not kept."""
    problem: str | None = None
    """Why the body could not be copied whole."""
    source: str | None = None
    entry: int | None = None
    node: str | None = None
    agent: str = ""
    """The operator's name for the agent that sent it."""
    client: str = ""
    """The address that it came from."""
    credential: str = ""
    """A keyed hash of the credential that it carried."""
    followed: str = ""
    """OLD or ADDED, for a call from a followed file. A posted one is ADDED."""
    reply_id: str = ""
    """Where a file already shows it. It is not stored."""

    @property
    def via(self) -> str:
        """The way by which it came."""
        if self.source is None:
            return PROXY
        return header(self.headers, VIA) or CAPTURE

    @property
    def unseen(self) -> str:
        """Why its record does not show the whole prompt, and what would."""
        return "" if self.source is None else header(self.headers, UNSEEN_PROMPT)


class Response(Struct, tag=True, kw_only=True):
    id: str
    time: float
    status: int | None = None
    headers: Headers = []
    body: bytes = b""
    size: int = 0
    problem: str | None = None
    """Why the reply is partial or absent."""


class Intervention(Struct, tag=True, kw_only=True):
    """What the guard did to a request, or in a dry run would have done."""

    id: str
    time: float
    action: str
    """restore, refuse, would_restore or would_refuse; missed when no answer came in time; taken_back when the provider
    refused the restored body, and the original was sent after it; resent when that refusal did not blame the body.
    """
    body: bytes = b""


type Event = Request | Response | Intervention


def header(headers: Headers, name: str) -> str:
    return next((value for key, value in headers if key.lower() == name), "")
