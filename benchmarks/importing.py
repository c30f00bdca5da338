"""Times the import of a session whose later file comes first. Exits 1 if its target is missed."""

import json
import resource
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

import workload

from anchorwatch.core.records.exchange import Request, Response
from anchorwatch.export.har import har_entry, har_file

SESSIONS, TURNS, LONG_TURNS, ROUNDS = 50, 20, 80, 3


def write_capture(path: Path, calls: list[tuple[Request, Response]]) -> Path:
    path.write_text(json.dumps(har_file([har_entry(*call) for call in calls])))
    return path


def cpu_seconds(python: str, *imports: list[Path]) -> float:
    """Of one `import` command for each list of files, into one new store."""

    def used() -> float:
        usage = resource.getrusage(resource.RUSAGE_CHILDREN)
        return usage.ru_utime + usage.ru_stime

    with tempfile.TemporaryDirectory() as folder:
        before = used()
        for files in imports:
            command = [python, "-P", "-m", "anchorwatch.cli", "import", "--data-dir", folder, *map(str, files)]
            subprocess.run(command, check=True, capture_output=True)
        return used() - before


def small_calls(folder: Path, pythons: list[str]) -> list[float]:
    """Milliseconds a call for each install, less what it takes to start."""
    calls = [workload.small(session, turn) for session in range(SESSIONS) for turn in range(TURNS)]
    many, one = write_capture(folder / "many.har", calls), write_capture(folder / "one.har", calls[:1])
    rounds = [[cpu_seconds(python, [many]) - cpu_seconds(python, [one]) for python in pythons] for _ in range(ROUNDS)]
    return [1000 * statistics.median(own) / (len(calls) - 1) for own in zip(*rounds, strict=True)]


def out_of_order(folder: Path) -> tuple[float, float]:
    """Seconds for the two halves of a session, in order and the other way round."""
    calls = [workload.exchange(0, turn) for turn in range(LONG_TURNS)]
    first = write_capture(folder / "first.har", calls[: LONG_TURNS // 2])
    second = write_capture(folder / "second.har", calls[LONG_TURNS // 2 :])
    return cpu_seconds(sys.executable, [first], [second]), cpu_seconds(sys.executable, [second], [first])


def main() -> int:
    with tempfile.TemporaryDirectory() as folder:
        in_order, later_first = out_of_order(Path(folder))
    print(
        f"{LONG_TURNS} turns: {in_order:.1f} s in order, {later_first:.1f} s with the later file first (target: twice)"
    )
    return int(later_first > 2 * in_order)


if __name__ == "__main__":
    sys.exit(main())
