"""mitmproxy, embedded with only the addons that a relay needs.

It has a process to itself, because it takes over the event loop, the root logger and a global context. It is not a `-s`
script, which would be reloaded when edited. Its errorcheck addon is left out: that exits, with no reason given, on a
busy port or on any error logged during start-up.
"""

import asyncio
import gc
import logging
import os
import time
from collections.abc import Callable

from mitmproxy.addons.core import Core
from mitmproxy.addons.disable_h2c import DisableH2C
from mitmproxy.addons.next_layer import NextLayer
from mitmproxy.addons.proxyserver import Proxyserver
from mitmproxy.addons.tlsconfig import TlsConfig
from mitmproxy.master import Master
from mitmproxy.options import Options

from ..core import limits
from ..core.errors import UserError
from ..core.network.hosts import AuditedHosts
from ..core.processes.child import Child
from ..core.processes.datadir import DataDir
from ..core.processes.leases import take_back
from ..core.processes.spool import Spool
from ..core.settings import Settings
from .authority import ensure_authority, upstream_roots
from .capacity import Capacity, raise_file_limit
from .chain import Chain
from .connections import close, has_unsent
from .gate import Gate
from .guard import Guard
from .lookout import Lookout
from .origins import Origins
from .recorder import Recorder
from .relay import Relay
from .tunnels import Tunnels
from .writer import SpoolWriter

IDLE_SECONDS = 24 * 3600
"""A model may think in silence for longer than mitmproxy's ten minutes. How long to wait is the client's choice."""

_GC_THRESHOLD = 10_000
"""Each event of a stream makes objects that die at once, and Python's default would collect many times a reply."""

log = logging.getLogger(__name__)


class _Started:
    def __init__(self) -> None:
        self.event = asyncio.Event()

    def running(self) -> None:
        self.event.set()


async def run_proxy(child: Child) -> None:
    """Relay until the child is to stop, and the calls in flight have ended."""
    settings = child.settings
    data = DataDir(settings.data_dir)
    writer = SpoolWriter(Spool(data), int(settings.spool_limit_mb * limits.MB))
    recorder = Recorder(
        AuditedHosts(settings.audit_host),
        Origins(data),
        writer.put,
        Guard(settings, writer.flushed) if settings.guard else None,
    )
    _join_chunks_if_possible()
    _complete_http1_if_possible()
    server, started = Proxyserver(), _Started()
    lookout = Lookout(data, AuditedHosts(settings.audit_host))
    capacity = Capacity(server, recorder, raise_file_limit())
    master = _master(settings, server, recorder, lookout, capacity, started)
    # As late as can be, since nothing listens from now until mitmproxy does.
    take_back(data, {settings.port, *(route.port for route in settings.reverse)})
    running = asyncio.create_task(master.run())
    try:
        await asyncio.wait([running, asyncio.create_task(started.event.wait())], return_when=asyncio.FIRST_COMPLETED)
        _check_listening(settings, server)
        os.chdir(data.root)  # The guard's socket is named relative to it.
        # What was imported lives for ever. Leaving it out keeps each collection short.
        gc.freeze()
        gc.set_threshold(_GC_THRESHOLD, 2, 2)  # A flow that waited is old garbage, which must not pile up.
        child.ready()
        while not child.stopping.is_set() and not running.done():
            child.report_problem(capacity.problem())
            await asyncio.sleep(0.1)
        if child.is_released:
            recorder.stop_recording()
            await lookout.stop_saving()
            await Relay(data, server, recorder).run(child.leave_supervisor)
        await _drain(server, recorder)
    finally:
        recorder.abandon()
        writer.close()
        master.shutdown()
        await running


def _join_chunks_if_possible() -> None:
    try:
        from .coalesce import join_waiting_chunks

        join_waiting_chunks()
    except Exception as error:
        log.info("streams are relayed chunk by chunk, which is slower: %r", error)


def _complete_http1_if_possible() -> None:
    try:
        from .http1 import complete_http1

        complete_http1()
    except (ImportError, AttributeError) as error:
        log.warning("with this mitmproxy, interim replies and trailers break a call: %r", error)


def _check_listening(settings: Settings, server: Proxyserver) -> None:
    ports = {address[1] for address in server.listen_addrs()}
    if not ports or (settings.port and settings.port not in ports):
        raise UserError(f"the proxy cannot listen on {settings.listen}:{settings.port}. Choose another --port.")
    for port in {route.port for route in settings.reverse} - ports:
        raise UserError(f"the proxy cannot listen on {settings.listen}:{port}. Give --reverse another port.")


def _master(settings: Settings, server: Proxyserver, recorder: Recorder, *watchers: object) -> Master:
    data = DataDir(settings.data_dir)
    try:
        authority, roots = ensure_authority(data), upstream_roots(data, settings.upstream_ca)
    except OSError as error:
        raise UserError(f"cannot keep the CA in {data.root}: {error.strerror}. Choose another --data-dir.") from None
    reverse = {route.port: route.url for route in settings.reverse}
    modes = ["regular", *(f"regular@{port}" for port in reverse)]
    # Connections stay eager: on lazy ones, an HTTP/2 client gets only five streams to an HTTP/1 upstream.
    master = Master(Options(confdir=str(authority), mode=modes, listen_host=settings.listen, listen_port=settings.port))
    gate = Gate(settings.proxy_password, {settings.port, settings.dashboard_port, *reverse}, reverse)
    # Hooks run in this order: the gate refuses before anything is copied, and the recorder picks tunnels first.
    master.addons.add(
        Core(), server, gate, DisableH2C(), recorder, NextLayer(), Tunnels(server), TlsConfig(), *watchers
    )
    if settings.upstream_proxy:
        no_proxy = ",".join(os.environ.get(name, "") for name in ("NO_PROXY", "no_proxy"))
        master.addons.add(Chain(settings.upstream_proxy, no_proxy, roots, AuditedHosts(settings.audit_host)))
    # An addon's options exist only once it has been added.
    master.options.update(ssl_verify_upstream_trusted_ca=str(roots), tcp_timeout=IDLE_SECONDS)
    return master


async def _drain(server: Proxyserver, recorder: Recorder) -> None:
    """Free the port at once, so that the next proxy can start while this one finishes its streams.

    Left to itself, mitmproxy cuts streams on SIGTERM, and keeps the port after `run` has returned.
    """
    await server.servers.update([])
    handlers = server.connections.values()
    await _until(lambda: not recorder.in_flight and not any(map(has_unsent, handlers)), limits.DRAIN_SECONDS)
    recorder.abandon()
    # Left to asyncio.run, each idle connection would be cancelled with a traceback.
    for handler in list(handlers):
        close(handler)
    await _until(lambda: not server.connections, 2)


async def _until(done: Callable[[], bool], seconds: float) -> None:
    deadline = time.monotonic() + seconds
    while not done() and time.monotonic() < deadline:
        await asyncio.sleep(0.02)
