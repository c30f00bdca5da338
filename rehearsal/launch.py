"""Starts the process that plays the steps, follows it, and clears up after it."""

import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

import msgspec

from ..core.errors import UserError
from .plan import ISOLATIONS, NOT_ISOLATED, Plan, Recording


def record(plan: Plan, on_step: Callable[[str], object]) -> Recording:
    if shutil.which(plan.command[0]) is None:
        raise UserError(f"cannot run {plan.command[0]}: there is no such program. Check its name and your PATH.")
    for path in plan.copy:
        if not os.path.exists(path):
            raise UserError(f"cannot copy {path}: there is no such file or folder. Check --copy.")
    recording = _in_best_isolation(plan, on_step)
    needed: dict[str, str] = {}
    # Text that was held back as a credential has reached the model, so it is prompt. Play again with it in the copy.
    while recording.needed.keys() - needed.keys():
        needed |= recording.needed
        recording = _in_best_isolation(msgspec.structs.replace(plan, needed=list(needed)), on_step)
    if recording.error:
        raise UserError(recording.error)
    for file in dict.fromkeys(needed.values()):
        recording.notes.append(f"{file} is named like a credential. What your prompt takes from it was copied.")
    return recording


def _in_best_isolation(plan: Plan, on_step: Callable[[str], object]) -> Recording:
    for isolation in ISOLATIONS[ISOLATIONS.index(plan.isolate) :]:
        if recording := _attempt(msgspec.structs.replace(plan, isolate=isolation), on_step):
            return recording
    raise AssertionError("the last isolation asks nothing of the system")


def _attempt(plan: Plan, on_step: Callable[[str], object]) -> Recording | None:
    """None if the plan asks for namespaces and the system gives none."""
    with tempfile.TemporaryDirectory(prefix="rehearsal-", ignore_cleanup_errors=True) as name:
        folder = Path(name).resolve()
        command = [sys.executable, "-P", "-m", __package__]
        # In a session of its own, so that Ctrl-C reaches only us, and we end it in order.
        with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, start_new_session=True) as player:
            assert player.stdin and player.stdout
            try:
                with player.stdin:
                    player.stdin.write(msgspec.json.encode(msgspec.structs.replace(plan, folder=str(folder))))
                for line in player.stdout:
                    on_step(line.decode().strip())
                player.wait()
            finally:
                player.terminate()
                player.wait()
        if player.returncode == NOT_ISOLATED and plan.isolate:
            return None
        if player.returncode:
            raise UserError(f"the rehearsal stopped with status {player.returncode}. Any messages from it are above.")
        return msgspec.msgpack.decode((folder / "recording").read_bytes(), type=Recording)
