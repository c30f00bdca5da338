"""What the commands that start or ask a `serve` share."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from ..core.processes import datadir, following
from .advice import runnable

if TYPE_CHECKING:
    from ..core.settings import Settings
    from ..runtime.reloading import Source


Port = Annotated[int | None, typer.Option("--port", metavar="P", help="The proxy's port: 8788, or 0 to pick one.")]
DashboardPort = Annotated[
    int | None, typer.Option("--dashboard-port", metavar="Q", help="The dashboard's port: 8789, or 0 to pick one.")
]
Listen = Annotated[
    str | None, typer.Option("--listen", metavar="ADDRESS", help="Default: 127.0.0.1. Others need a proxy password.")
]
MakeSecrets = Annotated[bool, typer.Option("--make-secrets", help="Make a proxy password once, and keep it.")]
AuditHost = Annotated[
    list[str] | None,
    typer.Option("--audit-host", metavar="HOST", help="Also audit this host, or *.example.org. Repeatable."),
]
UpstreamCa = Annotated[
    Path | None, typer.Option("--upstream-ca", metavar="FILE", help="Trust this CA as well as the system's roots.")
]
UpstreamProxy = Annotated[
    str | None, typer.Option("--upstream-proxy", metavar="URL", help="Reach the network through this proxy.")
]
Reverse = Annotated[
    list[str] | None,
    typer.Option("--reverse", metavar="PORT=URL", help="Stand for this API on this port, as a base URL. Repeatable."),
]
Webhook = Annotated[list[str] | None, typer.Option("--webhook", metavar="URL", help="Send alerts here. Repeatable.")]

Guard = Annotated[
    list[str] | None,
    typer.Option("--guard", metavar="restore|loops", help="Put lost anchors back, or stop loops. Repeatable."),
]
GuardDryRun = Annotated[bool | None, typer.Option("--guard-dry-run", help="Only record what the guard would do.")]

Node = Annotated[
    str | None, typer.Option("--node", metavar="NAME", help="Its name in a shared store. Default: the host's.")
]
Only = Annotated[str | None, typer.Option("--only", metavar="proxy|dashboard", help="Run one half of a fleet's node.")]
Follow = Annotated[
    list[str] | None,
    typer.Option("--follow", metavar="PATH|auto", help="Also audit these records, as `watch` does. Repeatable."),
]


def settings_of(config: Path | None, make_secrets: bool = False, **flags: Any) -> "Settings":
    from ..core.settings import load_settings
    from ..runtime.access import with_secrets

    settings = load_settings(config, **flags)
    return with_secrets(settings) if make_secrets else settings


def source_of(config: Path | None, make_secrets: bool, **flags: Any) -> "Source":
    from ..runtime.reloading import Source

    return Source.of(config, flags)


def following_line(data: datadir.DataDir) -> str:
    from ..runtime.status import following_state

    return "Following  " + "\n           ".join(following_state(following.read_progress(data)))


def note(message: str) -> None:
    print(f"anchorwatch: {runnable(message)}", file=sys.stderr, flush=True)
