"""The process that plays the steps. It reads the plan from standard input, and prints each step's name as it begins."""

import os
import signal
import sys
import time
from contextlib import closing
from pathlib import Path

import msgspec

from ..core.errors import UserError
from ..demo.model.server import ScriptedModel
from . import drivers, sandbox
from .actor import Actor
from .drivers.base import Driver
from .plan import NOT_ISOLATED, PLAYED, Plan, Played, Recording, StepName
from .proxy import ClosedProxy
from .scratch import Scratch
from .stage import SkipError, Stage

_SETTLING_SECONDS = 0.05
"""A reply's last bytes are noted just before they are sent, but another call may still be under way."""


def main() -> None:
    plan = msgspec.json.decode(sys.stdin.buffer.read(), type=Plan)
    folder = Path(plan.folder)
    try:
        if plan.isolate:
            sandbox.leave_network()
        if plan.isolate == "all":
            sandbox.shut_in(folder, [Path.home().resolve(), Path.cwd()])
    except OSError:
        os._exit(NOT_ISOLATED)
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))
    try:
        recording = _record(plan, folder)
    except UserError as error:
        recording = Recording(error=str(error))
    (folder / "recording").write_bytes(msgspec.msgpack.encode(recording))


def _record(plan: Plan, folder: Path) -> Recording:
    actor, scratch = Actor(), Scratch(folder)
    with (
        closing(ClosedProxy(ScriptedModel(actor), folder, plan.audit_hosts)) as proxy,
        closing(Stage(plan, scratch, proxy, actor)) as stage,
    ):
        driver = drivers.prepared(stage)
        actor.special = driver.special_reply
        steps = [_play(stage, driver, name) for name in PLAYED]
        version = driver.version() if stage.main_turns() else ""
    error = "" if stage.main_turns() else steps[0].problem or f"it ended, and said: {stage.last_words}"
    if error:
        refused = f" It asked for {', '.join(proxy.refused)}; if the model is there, pass --audit-host." * bool(
            proxy.refused
        )
        error = f"the rehearsal saw no model call: {error}{refused}"
    return Recording(
        steps=steps,
        refused=list(proxy.refused),
        notes=scratch.notes,
        error=error,
        isolated=bool(plan.isolate),
        version=version,
    )


def _play(stage: Stage, driver: Driver, name: StepName) -> Played:
    if name != "first" and not stage.main_turns():
        return Played(name=name, problem="the first turn made no model call")
    if stage.has_hung:
        return Played(name=name, problem="an earlier step did not finish")
    print(name, flush=True)
    played, before = Played(name=name), len(stage.actor.heard)
    try:
        getattr(driver, name)()
    except SkipError as skipped:
        played.problem = str(skipped)
    stage.actor.delegation = None
    time.sleep(_SETTLING_SECONDS)
    for heard in stage.actor.heard[before:]:
        request, response = heard.exchange()
        played.calls.append((msgspec.structs.replace(request, body=stage.scratch.as_real(request.body)), response))
    return played


main()
