"""Measures an idle `watch` over many finished files, and how soon it alerts. Exits 1 if a target is missed."""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import workload

from anchorwatch.core.processes.datadir import DataDir
from anchorwatch.core.processes.following import read_progress
from anchorwatch.demo.receiver import Receiver
from anchorwatch.export.har import har_entry
from anchorwatch.runtime.instance import find

FOLDERS, RECENT = 500, 200
LONG_AGO = time.time() - 90 * 86_400


def lines(session: int, turns: int, *, loses: bool = False) -> str:
    calls = [workload.small(session, turn) for turn in range(turns)]
    if loses:
        last = calls[-1][0]
        last.body = json.dumps(json.loads(last.body) | {"system": ""}).encode()
    return "".join(json.dumps(har_entry(*call)) + "\n" for call in calls)


def fill(records: Path, files: int, recent: int) -> None:
    """All but the recent ones are older than what is taken in at the start."""
    for number in range(files):
        path = records / f"project-{number % FOLDERS}" / f"{number}.jsonl"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(lines(number, 1))
        if number >= recent:
            os.utime(path, (LONG_AGO, LONG_AGO))


def cpu_seconds(pid: int) -> float:
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def megabytes(pid: int, kind: str) -> float:
    rows = Path(f"/proc/{pid}/smaps_rollup").read_text().splitlines()
    return next(int(row.split()[1]) for row in rows if row.startswith(f"{kind}:")) / 1024


def alert_delay(records: Path, receiver: Receiver, session: int) -> float:
    told, began = len(receiver.deliveries), time.monotonic()
    (records / f"loss-{session}.jsonl").write_text(lines(session, 4, loses=True))
    receiver.wait_for(told + 1)
    return time.monotonic() - began


def measure(folder: Path, files: int, recent: int, seconds: float) -> bool:
    records, data = folder / "records", DataDir(folder / "data")
    fill(records, files, recent)
    environment = {"HOME": str(folder), "ANCHORWATCH_OFFLINE": "1"}
    with Receiver() as receiver:
        command = [sys.executable, "-P", "-m", "anchorwatch.cli", "watch", str(records), "--webhook", receiver.url]
        command += ["--data-dir", str(data.root), "--dashboard-port", "0"]
        began = time.monotonic()
        with subprocess.Popen(command, env=environment, stdout=subprocess.PIPE) as process:
            try:
                assert process.stdout and process.stdout.readline(), "watch did not start"
                print(f"{files:,} files: ready after {time.monotonic() - began:.1f} s")
                delays = [alert_delay(records, receiver, files)]
                time.sleep(5)
                while read_progress(data).behind:
                    time.sleep(1)
                time.sleep(5)
                share = idle_share(data, seconds)
                delays.append(alert_delay(records, receiver, files + 1))
            finally:
                process.terminate()
    print(f"  alert: {delays[0]:.2f} s at the start, {delays[1]:.2f} s when idle (target: 5 s)")
    return share < 0.01 and max(delays) < 5


def idle_share(data: DataDir, seconds: float) -> float:
    instance = find(data)
    assert instance
    processes = {"supervisor": instance.pid, **instance.children}
    before = {name: cpu_seconds(pid) for name, pid in processes.items()}
    time.sleep(seconds)
    shares = {name: (cpu_seconds(pid) - before[name]) / seconds for name, pid in processes.items()}
    each = ", ".join(f"{name} {share:.2%}" for name, share in shares.items())
    print(f"  idle: {sum(shares.values()):.2%} of a core (target: 1%): {each}")
    for kind in ("Rss", "Pss"):
        sizes = {name: megabytes(pid, kind) for name, pid in processes.items()}
        print(f"  {kind}: {sum(sizes.values()):.0f} MB: " + ", ".join(f"{name} {mb:.0f}" for name, mb in sizes.items()))
    return sum(shares.values())


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", type=int, nargs="*", default=[1000, 10_000])
    parser.add_argument("--recent", type=int, default=RECENT, help="how many of them are taken in at the start")
    parser.add_argument("--seconds", type=float, default=120, help="of idling, which should span a listing")
    given, met = parser.parse_args(), []
    for files in given.files:
        with tempfile.TemporaryDirectory() as folder:
            met.append(measure(Path(folder), files, given.recent, given.seconds))
    return int(not all(met))


if __name__ == "__main__":
    sys.exit(main())
