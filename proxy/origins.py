"""Who sent a call: the operator's name for the agent, the client's address, and a keyed hash of its credential."""

import hmac
import secrets
from contextlib import suppress
from typing import TypedDict

from mitmproxy import http

from ..core.network.hosts import is_loopback
from ..core.processes.datadir import DataDir, write_private

AGENT = "anchorwatch.agent"
"""Where the gate leaves the name, in the metadata of a flow."""

_CREDENTIAL_HEADERS = ("x-api-key", "api-key", "x-goog-api-key", "authorization")


class Origin(TypedDict):
    agent: str
    client: str
    credential: str


class Origins:
    def __init__(self, data: DataDir) -> None:
        file = data.root / "origin.key"
        self._key = secrets.token_bytes(32)
        # On a full disk the key lasts only as long as this process, which costs no traffic.
        with suppress(OSError):
            if not file.exists():
                write_private(file, self._key)
            self._key = file.read_bytes()

    def of(self, flow: http.HTTPFlow) -> Origin:
        address = flow.client_conn.peername[0]
        return Origin(
            agent=flow.metadata.get(AGENT, ""),
            client="loopback" if is_loopback(address) else address,
            credential=self._credential(flow.request),
        )

    def _credential(self, request: http.Request) -> str:
        given = next((request.headers[name] for name in _CREDENTIAL_HEADERS if name in request.headers), "")
        # AWS signs each request anew. Only the key's id, which ends at the first slash, stays the same.
        lasting = given.partition("/")[0] if given.startswith("AWS4") else given
        return hmac.new(self._key, lasting.encode(errors="replace"), "sha256").hexdigest()[:16] if lasting else ""
