"""Completes the commands that our advice names, so that they run as they are shown.

Advice is written where neither a finding's id nor the data folder is known. It puts each command in single quotes.
"""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import platformdirs

from ..records.agent import PINNED

ACCEPT = "If the change was meant, run 'anchorwatch accept'."
UNPIN = ", or run 'anchorwatch unpin' if it is no longer wanted"

type Flags = Mapping[str, str]
type Finding = Mapping[str, Any]

_QUOTED = re.compile(r"(?<=')anchorwatch [a-z][^'\n]{0,200}(?=')|(?<=\$\()anchorwatch env(?=\))")
_WITH_NO_SETTINGS = ("demo", "verify", "stats", "experiment")
_WITH_NO_FOLDER = (*_WITH_NO_SETTINGS, "check", "scan", "alerts test")
_NOT_TAKEN_BY = {
    "--config": _WITH_NO_SETTINGS,
    "--data-dir": _WITH_NO_FOLDER,
    "--database": (*_WITH_NO_FOLDER, "stop", "env", "service", "rules apply", "rules rollback"),
}


def folder_flags(data_dir: Path) -> Flags:
    """The flags that lead to this data folder from any shell on its machine."""
    if data_dir == platformdirs.user_data_path("anchorwatch"):
        return {}
    if data_dir.is_relative_to(Path.home()):
        # Advice goes to webhooks too, which are not told the account's name.
        return {"--data-dir": f"~/{data_dir.relative_to(Path.home())}"}
    return {"--data-dir": str(data_dir)}


def with_flags(command: str, flags: Flags) -> str:
    """Adds those that the command takes and lacks."""
    ours, dashes, theirs = command.partition(" -- ")
    for flag, value in flags.items():
        if flag in ours.split():
            continue
        if not ours.removeprefix("anchorwatch ").startswith(_NOT_TAKEN_BY[flag]):
            ours += f" {flag} {_escaped(value)}"
    return ours + dashes + theirs


def _escaped(word: str) -> str:
    """With backslashes, since the whole command stands in quotes."""
    return re.sub(r"[^\w@%+=:,./~-]", r"\\\g<0>", word)


def runnable(advice: str, flags: Flags) -> str:
    return _QUOTED.sub(lambda command: with_flags(command[0], flags), advice)


def completed[F: Finding](finding: F, flags: Flags) -> F:
    """The finding, with its commands complete. One that is resolved leaves nothing to decide."""
    if finding["resolved"]:
        return _with_advice(finding, runnable(_without_decisions(finding["mend"]), flags))
    advice = finding["mend"].replace("'anchorwatch accept'", f"'anchorwatch accept {finding['id']}'")
    if pin := _first_pin(finding):
        advice = advice.replace("'anchorwatch unpin'", f"'anchorwatch unpin {finding['agent_id']} {pin}'")
    return _with_advice(finding, runnable(advice, flags))


def to_show(finding: Finding) -> str:
    """The command that shows most of a finding. It holds only ids of ours."""
    if finding["resolved"]:
        return "anchorwatch findings --open"  # Its session may have been deleted.
    if finding["session"] is None:
        return "anchorwatch status"
    if finding["evidence"].get("last_whole_turn"):
        return f"anchorwatch diff {finding['session']} --to {finding['turn']}"
    return f"anchorwatch findings --session {finding['session']}"


def unstored[F: Finding](finding: F) -> F:
    """A finding that no store keeps cannot be accepted."""
    return _with_advice(finding, _without_decisions(finding["mend"]))


def _without_decisions(advice: str) -> str:
    return advice.replace(ACCEPT, "").replace(UNPIN, "").strip()


def _first_pin(finding: Finding) -> str | None:
    """By its key, since captured text has no place in a command."""
    slots = (anchor.get("slot", "") for anchor in finding["evidence"].get("anchors", ()))
    return next((slot for slot in slots if re.fullmatch(rf"{PINNED}\w+", slot)), None)


def _with_advice[F: Finding](finding: F, advice: str) -> F:
    summary = finding["summary"].replace(finding["mend"], advice)
    return {**finding, "mend": advice, "summary": summary}  # type: ignore[return-value]
