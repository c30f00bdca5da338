"""Scores `anchorwatch check` on 60 model-labelled cases that were written without sight of the detectors."""

import argparse
import inspect
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from types import ModuleType

from fresh_cases import healthy, loops, losses
from fresh_cases.wire import Case, Traffic
from importing import write_capture


def cases_in(module: ModuleType) -> list[Case]:
    return [case for case in vars(module).values() if inspect.isfunction(case) and case.__module__ == module.__name__]


CASES = {"loss": cases_in(losses), "loop": cases_in(loops), "healthy": cases_in(healthy)}


def alerts(python: str, case: Case) -> list[str]:
    """The kinds of the findings that alert on the traffic of one case."""
    traffic = Traffic()
    case(traffic)
    with tempfile.TemporaryDirectory() as folder:
        capture = write_capture(Path(folder) / "capture.har", traffic.calls)
        command = [python, "-P", "-m", "anchorwatch.cli", "check", str(capture), "--json"]
        environment = {"PATH": os.environ["PATH"], "HOME": folder, "ANCHORWATCH_OFFLINE": "1"}
        done = subprocess.run(command, env=environment, capture_output=True, text=True)
    if done.returncode not in (0, 1) or not done.stdout:
        raise SystemExit(f"{case.__name__} could not be checked: {done.stderr}")
    return sorted({found["kind"] for found in json.loads(done.stdout)["findings"] if found["severity"] != "info"})


def is_right(label: str, kinds: list[str]) -> bool:
    if label == "loss":
        return any(kind.startswith("anchor_") for kind in kinds)
    if label == "loop":
        return "loop" in kinds
    return not kinds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--python", metavar="PROGRAM", default=sys.executable, help="the Python of another install")
    python = parser.parse_args().python
    right = dict.fromkeys(CASES, 0)
    for label, cases in CASES.items():
        for case in cases:
            kinds = alerts(python, case)
            if is_right(label, kinds):
                right[label] += 1
            else:
                print(f"{label} {case.__name__} ({', '.join(kinds) or 'no alert'}): {case.__doc__}", flush=True)
    for label, cases in CASES.items():
        print(f"{label}: {right[label]} of {len(cases)} right")


if __name__ == "__main__":
    main()
