"""What a small server and each command feel, beside an earlier release. Exits 1 if a target is missed."""

import argparse
import os
import re
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import httpx
import workload
from importing import small_calls, write_capture

ROUNDS, SETTLING_SECONDS = 15, 10
MOST_MEGABYTES = {"serve": 220, "watch": 140}
MOST_SHARE = 0.7


def command(python: str, *words: object) -> list[str]:
    return [python, "-P", "-m", "anchorwatch.cli", *map(str, words)]


def check_seconds(python: str, capture: Path) -> float:
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    subprocess.run(command(python, "check", capture), check=True, capture_output=True)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def small_checks(folder: Path, pythons: list[str]) -> list[float]:
    capture = write_capture(folder / "small.har", [workload.exchange(0, turn) for turn in range(3)])
    rounds = [[check_seconds(python, capture) for python in pythons] for _ in range(ROUNDS)]
    return [statistics.median(own) for own in zip(*rounds, strict=True)]


def family(pid: int) -> list[int]:
    listed = [child for path in Path(f"/proc/{pid}/task").glob("*/children") for child in path.read_text().split()]
    return [pid, *(member for child in listed for member in family(int(child)))]


def megabytes(pid: int, field: str) -> float:
    found = re.search(rf"^{field}: +(\d+) kB", Path(f"/proc/{pid}/smaps_rollup").read_text(), re.M)
    return int(found[1]) / 1024 if found else 0


def idle_memory(python: str, name: str) -> tuple[list[float], float]:
    """The resident size of each process, and their sum with shared pages counted once."""
    with tempfile.TemporaryDirectory() as home:
        flags = ["--data-dir", f"{home}/data", "--dashboard-port", "0", *(["--port", "0"] if name == "serve" else [])]
        line, variables = command(python, name, *flags), {"HOME": home, "ANCHORWATCH_OFFLINE": "1"}
        with subprocess.Popen(line, env=variables, stdout=subprocess.PIPE, text=True) as process:
            try:
                said = next(line for line in process.stdout or () if "dashboard" in line.lower() and "http" in line)
                address = re.findall(r"http://[\d.]+:\d+", said)[-1]
                time.sleep(SETTLING_SECONDS)
                httpx.get(f"{address}/readyz", trust_env=False).raise_for_status()
                members = family(process.pid)
                return [megabytes(pid, "Rss") for pid in members], sum(megabytes(pid, "Pss") for pid in members)
            finally:
                process.terminate()


def compared(title: str, figures: list[float]) -> bool:
    ours, *theirs = figures
    beside = "".join(f", beside {other:.2f}: ratio {ours / other:.2f} (target {MOST_SHARE})" for other in theirs)
    print(f"{title}: {ours:.2f}{beside}")
    return all(ours <= MOST_SHARE * other for other in theirs)


def weighed(python: str, name: str, whose: str) -> bool:
    each, shared_once = idle_memory(python, name)
    parts = ", ".join(f"{size:.0f}" for size in each)
    print(f"idle {name}, {whose}: {sum(each):.0f} MB ({parts}); {shared_once:.0f} MB with shared pages counted once")
    return sum(each) <= MOST_MEGABYTES[name]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--against", metavar="PYTHON", help="the Python of an install of release 0.1.0")
    against = list(filter(None, [parser.parse_args().against]))
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    met = [weighed(sys.executable, name, f"target {most}") for name, most in MOST_MEGABYTES.items()]
    for python in against:
        weighed(python, "serve", "the release")
    with tempfile.TemporaryDirectory() as folder:
        met.append(compared("check, seconds of CPU", small_checks(Path(folder), [sys.executable, *against])))
        met.append(compared("a call's import, ms of CPU", small_calls(Path(folder), [sys.executable, *against])))
    return int(not all(met))


if __name__ == "__main__":
    sys.exit(main())
