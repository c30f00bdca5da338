"""The addon that notes failed handshakes, failed upstreams and tunnelled hosts. It changes no flow."""

import asyncio
import threading
import time
from contextlib import suppress

from mitmproxy import connection, http, tls
from mitmproxy.proxy.server_hooks import ServerConnectionHookData

from ..core.network.hosts import AuditedHosts
from ..core.private.redact import mask_keys
from ..core.processes import sightings
from ..core.processes.datadir import DataDir
from ..core.processes.sightings import Kind, Sighting
from ..core.wire import is_inference
from .reverse import REVERSED

type Address = tuple[str, int]

_PAUSE_SECONDS = 0.5


class Lookout:
    """Failures count only on the way to a model: an agent's tools meet dead hosts all day."""

    def __init__(self, data: DataDir, hosts: AuditedHosts) -> None:
        self._data, self._hosts = data, hosts
        self._seen = {(seen.kind, seen.host, seen.port): seen for seen in sightings.read(data)}
        self._asked: dict[str, Address] = {}
        """The model host that each client wants. Behind a corporate proxy, that is not where we connect."""
        self._changed, self._closing = threading.Event(), threading.Event()
        self._thread = threading.Thread(target=self._keep_saving, name="lookout", daemon=True)
        self._thread.start()

    def http_connect(self, flow: http.HTTPFlow) -> None:
        self._asks(flow, sightings.looks_like_model_api(*_destination(flow)))

    def requestheaders(self, flow: http.HTTPFlow) -> None:
        # Plain HTTP shows its path, which is better evidence than a name.
        self._asks(flow, not self._is_audited(flow) and is_inference(flow.request.method, flow.request.path))
        request = flow.request
        if (
            request.method != "POST"
            or flow.response
            or not self._is_audited(flow)
            or is_inference("POST", request.path)
        ):
            return
        path, length = request.path.partition("?")[0], request.headers.get("content-length", "")
        if length.isdecimal() and sightings.looks_like_model_call(path, int(length)):
            self._note("unknown_path", _destination(flow), reason=mask_keys(_text(path, 2000))[:300])

    def responseheaders(self, flow: http.HTTPFlow) -> None:
        if self._seen and self._is_audited(flow):
            kinds: tuple[Kind, ...] = ("ca_refused", "upstream_failed", "tunnelled")
            for kind in kinds:
                if self._seen.pop((kind, *_destination(flow)), None):
                    self._changed.set()

    def tls_failed_client(self, data: tls.TlsData) -> None:
        self._failed("ca_refused", data.context.client, data.conn.error)

    def tls_failed_server(self, data: tls.TlsData) -> None:
        self._failed("upstream_failed", data.context.client, data.conn.error)

    def server_connect_error(self, data: ServerConnectionHookData) -> None:
        self._failed("upstream_failed", data.client, data.server.error)

    def client_disconnected(self, client: connection.Client) -> None:
        self._asked.pop(client.id, None)

    async def done(self) -> None:
        await self.stop_saving()

    async def stop_saving(self) -> None:
        self._closing.set()
        self._changed.set()
        await asyncio.to_thread(self._thread.join, 2)

    def _is_audited(self, flow: http.HTTPFlow) -> bool:
        return REVERSED in flow.metadata or flow.request.host in self._hosts

    def _asks(self, flow: http.HTTPFlow, model_api: bool) -> None:
        self._asked.pop(flow.client_conn.id, None)
        if flow.response or flow.error:
            return  # The gate has refused it.
        if self._is_audited(flow):
            self._asked[flow.client_conn.id] = _destination(flow)
        else:
            self._note("tunnelled", _destination(flow), model_api=model_api)

    def _failed(self, kind: Kind, client: connection.Client, reason: str | None) -> None:
        if (address := self._asked.get(client.id)) and reason != "connection cancelled":
            self._note(kind, address, reason=mask_keys(_text(reason or "the connection was closed", 2000))[:300])

    def _note(self, kind: Kind, address: Address, *, reason: str = "", model_api: bool = True) -> None:
        host, port = address
        before = self._seen.get((kind, host, port))
        self._seen[kind, host, port] = Sighting(
            kind=kind,
            host=host,
            port=port,
            time=time.time(),
            count=before.count + 1 if before else 1,
            reason=reason,
            model_api=model_api or bool(before and before.model_api),
        )
        if len(self._seen) > sightings.MOST:
            # An agent that browses must not push the faults out.
            least = min(self._seen.values(), key=lambda seen: (seen.model_api, seen.time))
            del self._seen[least.kind, least.host, least.port]
        self._changed.set()

    def _keep_saving(self) -> None:
        last = False
        while not last and self._changed.wait():
            self._changed.clear()
            last = self._closing.is_set()
            # `doctor` names a full disk by itself.
            with suppress(OSError):
                if self._seen or sightings.read(self._data):
                    sightings.write(self._data, self._seen.copy().values())
            self._closing.wait(_PAUSE_SECONDS)


def _destination(flow: http.HTTPFlow) -> Address:
    return _plain(flow.request.host), flow.request.port


def _plain(host: str) -> str:
    return _text(host, 253).lower().removesuffix(".")


def _text(text: str, most: int) -> str:
    return text[:most].encode(errors="replace").decode()
