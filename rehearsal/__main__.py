"""The process that plays the steps. It reads the plan from standard input, and prints each step's name as it begins."""

import os
import signal
import sys
import tempfile
import time
from contextlib import closing
from pathlib import Path

import msgspec

from ..core.errors import UserError
from ..core.texts.text import listed, printable
from ..demo.model.server import ScriptedModel
from . import drivers, sandbox
from .actor import Actor
from .drivers import openclaw
from .drivers.base import Driver
from .plan import NOT_ISOLATED, PLAYED, Plan, Played, Protection, Recording, StepName
from .ports import RefusedPorts
from .proxy import ClosedProxy
from .scratch import Scratch
from .stage import SkipError, Stage
from .stand_ins import marks_in

_SETTLING_SECONDS = 0.05
"""A reply's last bytes are noted just before they are sent, but another call may still be under way."""


def main() -> None:
    plan = msgspec.json.decode(sys.stdin.buffer.read(), type=Plan)
    folder = Path(plan.folder)
    try:
        protection = sandbox.enter(folder, plan.isolate, openclaw.lock_folders(plan.command))
    except OSError:
        os._exit(NOT_ISOLATED)
    tempfile.tempdir = plan.folder
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))
    try:
        recording = _record(plan, folder, protection)
    except UserError as error:
        recording = Recording(error=str(error))
    (folder / "recording").write_bytes(msgspec.msgpack.encode(recording))


def _record(plan: Plan, folder: Path, protection: Protection) -> Recording:
    actor, scratch = Actor(), Scratch(folder, plan.needed)
    with (
        closing(ClosedProxy(ScriptedModel(actor), folder, plan.audit_hosts)) as proxy,
        closing(Stage(plan, scratch, proxy, actor)) as stage,
    ):
        driver = drivers.prepared(stage)
        # What is linked is not cleaned, so it may hold a real key. That must have no way out.
        if protection.files and protection.network:
            scratch.link_the_rest()
        left_out = [printable(str(path)) for path in scratch.left_out()]
        actor.special = driver.special_reply
        steps = [_play_first(stage, proxy, driver, protection)]
        for name in PLAYED[1:]:
            if _needed(stage):
                break
            steps.append(_play(stage, driver, name))
        version = driver.version() if stage.main_turns() else ""
    return Recording(
        steps=steps,
        refused=list(proxy.refused),
        notes=list(map(printable, scratch.notes)),
        error="" if stage.main_turns() else _why_no_call(stage, proxy, steps[0], left_out, protection),
        protection=protection,
        hang=stage.hang,
        left_out=left_out,
        needed=_needed(stage),
        version=version,
    )


def _needed(stage: Stage) -> dict[str, str]:
    files = stage.scratch.stand_ins.files
    marks = {mark for heard in stage.actor.heard for text in heard.texts for mark in marks_in(text)}
    return {mark: printable(str(files[mark])) for mark in marks & files.keys() if mark not in stage.plan.needed}


def _why_no_call(stage: Stage, proxy: ClosedProxy, first: Played, left_out: list[str], protection: Protection) -> str:
    said = [f"the rehearsal saw no model call: {first.problem or f'it ended, and said: {stage.last_words}'}"]
    if proxy.refused:
        said.append(f"It asked for {', '.join(proxy.refused)}; if the model is there, pass --audit-host.")
    if left_out:
        said.append(f"The copy lacked {listed(left_out)}; if it needs one, pass --copy.")
    if protection.files:
        said.append("It could write only in its working folder, HOME and TMPDIR.")
    if not protection.network:
        said.append("This system gave no network namespace, so a local address in its code was really called.")
    return " ".join(said)


def _play_first(stage: Stage, proxy: ClosedProxy, driver: Driver, protection: Protection) -> Played:
    """A program that found no model on a port of its own choosing gets one there, and a second try."""
    if not protection.network:
        return _play(stage, driver, "first")
    refused = RefusedPorts()
    played = _play(stage, driver, "first")
    ports = refused.take() - driver.own_ports()
    if stage.main_turns() or not ports:
        return played
    stage.close()
    stage.hang = ""
    proxy.answer_on(ports)
    return _play(stage, driver, "first")


def _play(stage: Stage, driver: Driver, name: StepName) -> Played:
    if name != "first" and not stage.main_turns():
        return Played(name=name, problem="the first turn made no model call")
    if stage.hang:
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
