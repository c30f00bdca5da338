"""Runs a command through the proxy."""

import os
import shutil
import signal
import sys
import time
from contextlib import suppress
from typing import TYPE_CHECKING, Annotated

import typer

from ..core.errors import UserError
from ..core.network import naming
from ..core.processes import datadir, runs
from .options import AgentName, Config, Database, DataDir
from .serving import (
    AuditHost,
    DashboardPort,
    Guard,
    GuardDryRun,
    Listen,
    MakeSecrets,
    Port,
    Reverse,
    UpstreamCa,
    UpstreamProxy,
    Webhook,
    note,
    settings_of,
    source_of,
)

if TYPE_CHECKING:
    from ..core.settings import Settings
    from ..runtime.instance import Instance
    from ..runtime.reloading import Source

app = typer.Typer()


@app.command(context_settings={"allow_interspersed_args": False})
def run(
    command: Annotated[list[str], typer.Argument(metavar="-- COMMAND...", help="The harness and its arguments.")],
    agent: AgentName = None,
    port: Port = None,
    dashboard_port: DashboardPort = None,
    listen: Listen = None,
    make_secrets: MakeSecrets = False,
    audit_host: AuditHost = None,
    upstream_ca: UpstreamCa = None,
    upstream_proxy: UpstreamProxy = None,
    reverse: Reverse = None,
    guard: Guard = None,
    guard_dry_run: GuardDryRun = None,
    webhook: Webhook = None,
    data_dir: DataDir = None,
    database: Database = None,
    config: Config = None,
) -> None:
    """Run a command through the proxy, which is started in the background if need be and then stays up."""
    flags = dict(locals())
    del flags["command"], flags["agent"]
    name = naming.checked(agent)
    if shutil.which(command[0]) is None:
        raise UserError(f"cannot run {command[0]}: no such program, or it is not executable. Check its name and PATH.")
    settings = settings_of(**flags)
    from ..core.processes import launches
    from ..runtime.environment import harness_environment, with_name

    for complaint in launches.complaints(command):
        note(complaint)
    _enlist(settings)
    instance = _started(settings, source_of(**flags))
    variables = harness_environment(instance, datadir.DataDir(settings.data_dir), os.environ, name)
    command = [with_name(argument, instance, name) for argument in command]
    if instance.webhooks == [] and instance.only is None:
        _tell_at_the_end(datadir.DataDir(settings.data_dir))
    with suppress(OSError):  # Without the note, only the launch line goes unchecked.
        launches.note(datadir.DataDir(settings.data_dir), command, name)
    # It may hold a password, and what an agent finds in its environment can end up in a prompt.
    os.environ.pop("ANCHORWATCH_UPSTREAM_PROXY", None)
    # Python ignores these two, and the command would inherit that.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    try:
        # Becoming the command hands it the terminal, the signals and the exit status with nothing in between.
        os.execvpe(command[0], command, os.environ | variables)
    except OSError as error:
        raise UserError(f"cannot run {command[0]}: {error.strerror}. Check that it runs by itself.") from None


def _tell_at_the_end(data: datadir.DataDir) -> None:
    from ..runtime.parent import stay_behind
    from .after_run import tell_of_incidents

    began = time.time()
    stay_behind(lambda: tell_of_incidents(data, began))


def _enlist(settings: "Settings") -> None:
    try:
        runs.enlist(datadir.DataDir(settings.data_dir).create())
    except OSError as error:
        note(f"if the proxy is killed it will not come back, since the data folder has a fault: {error.strerror}.")


def _started(settings: "Settings", source: "Source") -> "Instance":
    from ..core.network.apprise_client import check_urls
    from ..runtime import background, switches
    from ..runtime.access import with_shell_proxy
    from ..runtime.reloading import find_reloaded

    instance = find_reloaded(settings, source)
    if instance is None:
        check_urls(settings.webhook)
        left_out = switches.left_out(settings)
        instance = background.start(with_shell_proxy(settings, os.environ), source)
        if left_out:
            note(left_out)
        note(
            f"now serving in the background, until 'anchorwatch stop'. Dashboard: {instance.dashboard_link(sys.stderr)}"
        )
    elif instance.is_watch:
        instance.require_proxy(datadir.DataDir(settings.data_dir))
    elif different := instance.differs_in(settings):
        # Other agents may be using it, so it is not restarted; nor is this one kept from starting.
        note(f"the running proxy keeps its own {', '.join(different)}. To apply yours, 'anchorwatch stop' first.")
    return instance
