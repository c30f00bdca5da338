"""Starts the proxy, the auditor and the dashboard, restarts them, and ends them in order."""

import logging
import os
import select
import signal
import time
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace

from ..core import limits
from ..core.errors import UserError
from ..core.extras import require
from ..core.network.trust import check_upstream_ca
from ..core.processes.child import log_to_stderr
from ..core.processes.datadir import DataDir
from ..core.processes.runs import live_runs
from ..core.processes.workers import Board, Worker
from ..core.settings import Settings
from . import switches, user_service
from .access import check_exposure, reserved_ports, with_token
from .environment import without_proxy
from .instance import Instance, hold, withdraw
from .outages import Outages
from .process import Supervised
from .reloading import Reloader, Source
from .standby import Launch, Standby

log = logging.getLogger(__name__)

_START_SECONDS = 30
"""How long a ready proxy waits for the other two, during a long migration say, before it is announced anyway."""
_RELEASE_SECONDS = 15

type Dashboard = Callable[[Settings], AbstractContextManager[Callable[[Settings], bool]]]
"""`dashboard.server.running`, which this folder may not import."""


def serve(
    settings: Settings,
    source: Source,
    announce: Callable[[Instance], object],
    revivals: int = 0,
    dashboard: Dashboard | None = None,
) -> None:
    """Run until a signal says to stop. `announce` is called once, when traffic can flow.

    A `dashboard` is served by this process, which saves one. That is only for where no agent's traffic depends on us.
    """
    check_exposure(settings)
    if settings.only == "records":
        # One settings file may serve both ways of running. These need a proxy.
        settings = replace(settings, guard=[], reverse=[], upstream_ca=None)
    if (settings.database or "").startswith("postgres"):
        require("postgres")
    if settings.upstream_ca:
        check_upstream_ca(settings.upstream_ca)
    os.umask(0o077)
    log_to_stderr()
    data = DataDir(settings.data_dir).create()
    with hold(data) as was_killed, reserved_ports(settings, patience=5 if was_killed else 0) as actual:
        Supervisor(with_token(actual), source, revivals, dashboard).run(announce)


class Supervisor:
    def __init__(self, settings: Settings, source: Source, revivals: int, dashboard: Dashboard | None) -> None:
        self._settings, self._launch = settings, Launch.of(settings, source, revivals)
        self._data = DataDir(settings.data_dir)
        self._reloader, self._standby = Reloader(source), Standby(self._data)
        self._board = Board.of_supervisor(self._data)
        self._instance = Instance.of(settings)
        # glibc gives each thread a heap of its own, and those only grow.
        # It also hands each large buffer back at once, and faulting the next one in costs more than parsing it.
        heap = {
            "MALLOC_ARENA_MAX": "1",
            "MALLOC_MMAP_THRESHOLD_": str(4 * limits.MB),
            "MALLOC_TRIM_THRESHOLD_": str(8 * limits.MB),
            "PYTHONNODEBUGRANGES": "1",  # The columns in tracebacks take memory too.
        }
        env = heap | without_proxy(os.environ, settings.port)
        self._proxy = Supervised("proxy", "anchorwatch.proxy", settings, env, longest_wait=1)
        self._auditor = Supervised("auditor", "anchorwatch.audit", settings, env, longest_wait=2)
        self._dashboard = Supervised("dashboard", "anchorwatch.dashboard", settings, env, longest_wait=5)
        roles = {"proxy": [self._proxy, self._auditor], "dashboard": [self._dashboard]}
        roles["records"] = [self._auditor] if dashboard else [self._auditor, self._dashboard]
        self._own_dashboard: Dashboard = dashboard or (lambda _: nullcontext(lambda _: True))
        self._children = roles[settings.only] if settings.only else roles["proxy"] + roles["dashboard"]
        self._outages = Outages(self._data)
        self._announced = False
        self._signals: list[int] = []

    def run(self, announce: Callable[[Instance], object]) -> None:
        for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
            # Under nohup, a hang-up is to be ignored.
            if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:
                signal.signal(number, lambda received, _: self._signals.append(received))
        try:
            self._children[0].start_if_due()
            with self._own_dashboard(self._settings) as tend_dashboard:
                self._supervise(announce, tend_dashboard)
            # Only a signal dismisses it. After an error of ours, `serve` is to come back.
            self._standby.dismiss()
        finally:
            self._stop()

    def _supervise(self, announce: Callable[[Instance], object], tend_dashboard: Callable[[Settings], bool]) -> None:
        deadline = time.monotonic() + _START_SECONDS
        while not self._signals:
            self._tend()
            self._reload()
            if not tend_dashboard(self._settings):
                raise UserError("the dashboard has stopped. Its own message is above.")
            self._report()
            if self._auditor in self._children:
                self._outages.tick(self._settings)
            if self._announced:
                self._publish()
            elif self._started(deadline):
                self._announced = True
                switches.remember(self._settings)
                self._publish()
                announce(self._instance)

    def _tend(self) -> None:
        for child in self._children:
            child.start_if_due()
        talking = {child.reports: child for child in self._children if child.reports is not None}
        patience = 0.5 if self._instance.is_watch else 0.2  # With no proxy, no call waits for a restart.
        for descriptor in select.select(list(talking), [], [], patience)[0]:
            child = talking[descriptor]
            child.read_report()
            if child.process is None and not self._signals:
                self._refuse_bad_start(child)
                log.warning("%s", child.last_death)

    def _refuse_bad_start(self, child: Supervised) -> None:
        """Once an agent may be relying on the proxy, nothing that happens to a child ends `serve`."""
        if self._announced or child.ready or child.deaths > 1:
            return
        if child is self._children[0]:
            raise UserError(child.error or f"the {child.name} could not start. Its own message is above.")
        if child is self._auditor and child.error:
            raise UserError(child.error)

    def _started(self, deadline: float) -> bool:
        settled = all(child.ready or child.deaths for child in self._children)
        return self._children[0].ready and (settled or time.monotonic() > deadline)

    def _report(self) -> None:
        revivals = self._launch.revivals
        own = Worker(name="supervisor", running=True, restarts=revivals, error="it was killed." if revivals else None)
        if not self._data.serve_lock.exists():
            own["running"] = False
            own["error"] = f"its files were removed from the data folder. Run 'kill {os.getpid()}', and start again."
        self._board.post([own, *(child.state() for child in self._children)], self._reloader.problem)

    def _reload(self) -> None:
        settings = self._reloader.changed(self._settings) if self._announced else None
        if settings is None:
            return
        self._settings, self._launch = settings, Launch.of(settings, self._launch.source, self._launch.revivals)
        for child in (self._auditor, self._dashboard):
            child.tell(settings)
        switches.remember(settings)
        self._instance = Instance.of(settings)  # It names no child yet, so it is published anew.

    def _publish(self) -> None:
        # A service's manager brings it back, and the two would race. With no proxy, no command needs it back.
        if self._settings.has_proxy and not user_service.runs_this_process():
            self._standby.keep(self._launch)
        children = {child.name: child.process.pid for child in self._children if child.process}
        if children != self._instance.children:
            self._instance.children = children
            try:
                self._instance.publish(self._data)
            except OSError as error:
                log.warning("cannot write serve.json, which other commands read: %s", error.strerror)

    def _stop(self) -> None:
        """The proxy goes first, so that the auditor still sees the calls that were in flight."""
        withdraw(self._data)
        self._outages.close()
        if live_runs(self._data):
            self._proxy.release(_RELEASE_SECONDS)  # It stays as their relay.
        self._proxy.terminate()
        deadline = time.monotonic() + limits.DRAIN_SECONDS + 10
        # A second Ctrl-C means now.
        while self._proxy.alive() and time.monotonic() < deadline and self._signals.count(signal.SIGINT) < 2:
            time.sleep(0.02)
        self._proxy.reap(0)
        for child in self._children:
            child.terminate()
        for child in self._children:
            child.reap(5)
