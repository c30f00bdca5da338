"""What `doctor` looks at. It talks to nothing but our own proxy and dashboard."""

import os
import shutil
import socket
import time
from collections.abc import Iterator, Mapping
from contextlib import suppress
from datetime import datetime
from typing import Any
from urllib.parse import urlsplit

from ..core import limits
from ..core.network.hosts import AuditedHosts
from ..core.processes import sightings, workers
from ..core.processes.datadir import DataDir
from ..core.processes.following import Progress, read_progress
from ..core.processes.sightings import Sighting
from ..core.processes.spool import Spool
from ..core.settings import Settings
from .checks import Check, fault
from .instance import Instance, find
from .shell_checks import CONNECT, examine_shell
from .status import ask_dashboard, following_state, guard_state, webhook_state

LEAST_FREE = 100 * limits.MB
_LONGEST_WAIT = 300
_CUT_SHORT = ("the connection broke", "the reply came before", "anchorwatch stopped")
_RESTART = "Read serve's output (serve.log in the data folder after 'run'), then 'anchorwatch stop' and start again."


def examine(settings: Settings, variables: Mapping[str, str]) -> Iterator[Check]:
    data = DataDir(settings.data_dir)
    instance = find(data, patience=10)
    health = ask_dashboard(instance, "health") if instance else None
    if instance is None:
        mend = "Start 'anchorwatch serve' or 'anchorwatch run -- COMMAND', or give the --data-dir that it uses."
        yield fault("not_running", f"Nothing is serving from {data.root}.", mend)
    else:
        if instance.follow:
            yield from _following(read_progress(data))
        if not instance.is_watch:
            yield _proxy(instance)
        yield from _switches(instance, health)
        if not instance.is_watch:
            yield from examine_shell(instance, data, variables)
        if health is None:
            yield fault("dashboard_silent", f"The dashboard at {instance.dashboard_url} does not answer.", _RESTART)
    if instance is None or not instance.is_watch:
        yield from _connections(sightings.read(data), AuditedHosts((instance or settings).audit_host))
    if instance and health and not health["store_error"]:
        yield _calls(health)
        yield from _unparsed(instance, health)
    yield from _store(Spool(data), health, running=instance is not None)
    yield from _dropped(Spool(data), health)
    if instance:
        yield from _workers(workers.read_report(data), health)
    if data.root.is_dir():
        yield disk(data, shutil.disk_usage(data.root).free)


def _following(progress: Progress) -> Iterator[Check]:
    message = f"Records are followed. {'. '.join(following_state(progress))}."
    if any(source.files for source in progress.sources):
        yield Check("following", "ok", message)
    else:
        yield Check("following", "note", message, "If a harness keeps its records elsewhere, give that path.")
    for problem in progress.problems:
        yield fault("records_unread", problem, "It is tried again by itself. Check the file, its owner and its mode.")


def _proxy(instance: Instance) -> Check:
    """A request that names no host is answered by the proxy itself, and goes nowhere."""
    address = urlsplit(instance.proxy_url).hostname, instance.port
    with suppress(OSError), socket.create_connection(address, timeout=5) as connection:
        connection.sendall(b"GET / HTTP/1.0\r\n\r\n")
        if connection.recv(16).startswith(b"HTTP/"):
            return Check("proxy", "ok", f"The proxy answers at {instance.proxy_url}.")
    return fault("proxy_silent", f"The proxy at {instance.proxy_url} does not answer.", _RESTART)


def _switches(instance: Instance, health: dict[str, Any] | None) -> Iterator[Check]:
    """Both may be off by choice, so neither is a fault."""
    if instance.only == "dashboard":
        return
    guard = f"The guard is {guard_state(instance)}."
    if instance.guard and not instance.guard_dry_run:
        yield Check("guard", "ok", guard)
    elif not instance.is_watch:
        yield Check("guard", "note", guard)
    webhooks = f"Webhooks are {webhook_state(instance)}."
    if not instance.webhooks:
        yield Check("webhooks", "note", webhooks, "To be alerted, restart with --webhook URL.")
    elif health and health["failed_alerts"]:
        message = f"{webhooks} Alerts that did not arrive: {health['failed_alerts']:,}."
        yield Check("webhooks", "note", message, "'anchorwatch alerts log --failing' says why.")
    else:
        yield Check("webhooks", "ok", webhooks)


def _connections(seen: list[Sighting], audited: AuditedHosts) -> Iterator[Check]:
    for one in seen:
        where = f"{one.host}:{one.port} ({one.count:,}×, last at {time.strftime('%H:%M', time.localtime(one.time))})"
        if one.kind == "ca_refused":
            message = f"A client broke off its handshake for {where}, as one does that does not trust the proxy's CA."
            yield fault("ca_refused", message, f"It reads its variables only when it starts. {CONNECT}")
        elif one.kind == "upstream_failed":
            yield _upstream(where, one.reason)
        elif one.kind == "unknown_path":
            message = f"{where} got a large POST on {one.reason}, which is no known model API, so it was not audited."
            yield fault("unknown_path", message, "If it is a model call, upgrade or add a wire format plug-in.")
        elif one.model_api and one.host not in audited:
            message = f"{where} looks like a model API, and was passed on unread."
            yield fault("model_tunnelled", message, f"If it is one, restart with --audit-host {one.host}")
    if others := sorted({one.host for one in seen if not one.model_api and one.host not in audited}):
        mend = "If your model is among them, restart with --audit-host HOST."
        yield Check("tunnelled", "note", f"Passed on unread: {', '.join(others)}", mend)


def _upstream(where: str, reason: str) -> Check:
    if "certificate verify failed" in reason.lower():
        mend = "If a private CA or a corporate proxy signs for it, restart with --upstream-ca FILE."
        return fault("upstream_untrusted", f"The proxy does not trust {where}: {reason}", mend)
    mend = "Check the base URL and the network. Behind a corporate proxy, check --upstream-proxy and its password."
    return fault("upstream_failed", f"The proxy could not reach {where}: {reason}", mend)


def _calls(health: dict[str, Any]) -> Check:
    if health["recorded"]:
        return Check("calls", "ok", f"Calls recorded: {health['recorded']:,}, the last at {health['last_call']}.")
    if health["other"] and not health["unparsed"] and not health["pending"]:
        message = f"Calls reached a model host ({health['other']:,}), but none on the path of a known model API."
        return fault("unknown_api", message, "If the agent has had an answer, its API needs a wire format plug-in.")
    return Check("calls", "note", "No model call has been recorded yet.")


def _unparsed(instance: Instance, health: dict[str, Any]) -> Iterator[Check]:
    """Only the last day's are faults, or one bad call would fail every later check-up."""
    if not health["unparsed"]:
        return
    message = f"Calls kept but not understood: {health['unparsed']:,}."
    mend = "Upgrade anchorwatch or add a wire format plug-in, then run 'anchorwatch reanalyze'."
    calls = ask_dashboard(instance, "unparsed") or []
    # A request that never left whole is a matter of the connection, which has a check of its own.
    last = next((call for call in calls if not call["reason"].startswith(_CUT_SHORT)), None)
    if last is None:
        yield Check("unparsed", "note", f"{message} The latest were cut short on their way.")
        return
    is_old = time.time() - _seconds(last["time"]) > sightings.KEPT_SECONDS
    yield Check("unparsed", "note" if is_old else "fault", f"{message} At {last['time']}: {last['reason']}", mend)


def _store(spool: Spool, health: dict[str, Any] | None, *, running: bool) -> Iterator[Check]:
    if problem := health["store_error"] if health else spool.store_error.read():
        mend = "Check --database and the disk. Calls wait in the spool, and are audited when the store is back."
        yield fault("store_away", f"The store is away: {problem}", mend)
    elif running and _longest_wait(spool) > _LONGEST_WAIT:
        message = f"The auditor is over {_LONGEST_WAIT // 60} minutes behind. Calls waiting: {spool.pending():,}."
        yield fault("auditor_behind", message, f"If that number does not fall: {_RESTART}")
    elif health:
        yield Check("store", "ok", "The store answers.")


def _workers(report: workers.Report, health: dict[str, Any] | None) -> Iterator[Check]:
    for worker in workers.failing(report.workers):
        yield fault("worker_down", workers.describe(worker), f"If that lasts: {_RESTART}")
    if report.settings_problem:
        yield fault("settings_not_in_effect", report.settings_problem, "Fix the settings file, or restart.")
    waited = (health or {}).get("oldest_alert_seconds") or 0
    if waited > workers.LONGEST_ALERT_WAIT:
        message = f"An alert has waited for {waited // 60:,.0f} minutes."
        yield fault("alert_stuck", message, "'anchorwatch alerts log' says why.")


def _longest_wait(spool: Spool) -> float:
    with suppress(OSError):
        if oldest := spool.oldest():
            return time.time() - os.path.getmtime(spool.file(oldest))
    return 0


def _dropped(spool: Spool, health: dict[str, Any] | None) -> Iterator[Check]:
    """The count never falls, so it is a fault only until a later call is recorded."""
    if count := spool.dropped():
        over = health and health["last_call"] and _seconds(health["last_call"]) > spool.dropped_at()
        mend = "Make room on the disk, or raise spool_limit_mb."
        yield Check("dropped", "note" if over else "fault", f"Calls relayed but not recorded: {count:,}.", mend)


def disk(data: DataDir, free: int) -> Check:
    for folder in (data.root, data.spool):
        if folder.exists() and not os.access(folder, os.W_OK | os.X_OK):
            return fault("disk_unwritable", f"{folder} cannot be written.", "Fix its owner and mode, or its mount.")
    message = f"{free // limits.MB:,} MB are free for {data.root}."
    if free < LEAST_FREE:
        return fault("disk_full", f"Only {message}", "Make room, and set retention_days or retention_mb.")
    return Check("disk", "ok", message)


def _seconds(moment: str) -> float:
    return datetime.fromisoformat(moment).timestamp()
