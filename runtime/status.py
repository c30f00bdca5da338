"""What `status` reports."""

import os
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec

from ..core.processes.datadir import DataDir
from ..core.processes.following import GIVEN, Progress, read_progress
from ..core.processes.spool import Spool
from ..core.texts.text import counted, printable
from .instance import Instance

_UNKNOWN = "unknown until the proxy is restarted"


def report(data: DataDir, instance: Instance | None) -> dict[str, Any]:
    """Holds no secret. Without a dashboard to ask, `health` has only the counts that the spool knows."""
    spool = Spool(data)
    health = ask_dashboard(instance, "health") if instance else None
    return {
        "running": instance is not None,
        "pid": instance and instance.pid,
        "proxy_url": instance.proxy_url if instance and not instance.is_watch else None,
        "following": msgspec.to_builtins(read_progress(data)) if instance and instance.follow else None,
        "dashboard_url": instance and instance.dashboard_url,
        "dashboard_answers": health is not None,
        "guard": instance and instance.guard,
        "guard_dry_run": instance and instance.guard_dry_run,
        "webhooks": instance and instance.webhooks,
        "ca": str(data.ca_certificate) if data.ca_certificate.exists() else None,
        "data_dir": str(data.root),
        "data_bytes": _size(data.root),
        "health": health
        or {"pending": spool.pending(), "dropped": spool.dropped(), "store_error": spool.store_error.read() or None},
    }


def following_state(progress: Progress) -> list[str]:
    """A line for each source that has files, and what is still waited for."""
    lines = [f"{one.title}: {counted(one.files, 'file')} in {one.path}" for one in progress.sources if one.files]
    lines += [f"Nothing yet in {one.path}" for one in progress.sources if one.title == GIVEN and not one.files]
    found = {one.title for one in progress.sources if one.files}
    if absent := dict.fromkeys(one.title for one in progress.sources if one.title not in {GIVEN, *found}):
        lines.append(f"Not there yet: {', '.join(absent)}")
    if progress.behind:
        lines.append(f"{counted(progress.behind, 'file')} still to read")
    return [printable(line) for line in lines] or ["nothing yet"]


def guard_state(instance: Instance) -> str:
    if instance.guard is None:
        return _UNKNOWN
    if not instance.guard:
        return "off"
    guards = ", ".join(instance.guard)
    if instance.guard_dry_run:
        return f"in a dry run ({guards}), so it changes no call"
    return f"on ({guards})"


def webhook_state(instance: Instance) -> str:
    if instance.webhooks is None:
        return _UNKNOWN
    if not instance.webhooks:
        return "off, so nobody is alerted"
    return f"on ({', '.join(instance.webhooks)})"


def ask_dashboard(instance: Instance, what: str, timeout: float = 5) -> Any:
    import httpx

    headers = {b"Authorization": f"Bearer {instance.dashboard_token}".encode()} if instance.dashboard_token else {}
    # It is plain HTTP, and loading certificates would take longer than the call.
    with suppress(httpx.HTTPError, ValueError), httpx.Client(trust_env=False, verify=False, timeout=timeout) as client:
        return client.get(f"{instance.dashboard_url}/api/v1/{what}", headers=headers).raise_for_status().json()
    return None


def _size(folder: Path) -> int:
    total = 0
    for parent, _, names in os.walk(folder):
        for name in names:
            with suppress(OSError):
                total += os.lstat(os.path.join(parent, name)).st_size
    return total
