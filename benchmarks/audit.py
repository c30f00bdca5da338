"""Times the auditor on a session of 2,000 turns, and `check` on a small file. Exits 1 if a target is missed."""

import json
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import workload
from msgspec.structs import replace

from anchorwatch.audit.pipeline import Auditor
from anchorwatch.core import wire
from anchorwatch.core.private import redact
from anchorwatch.core.records.exchange import Request
from anchorwatch.core.settings import Settings
from anchorwatch.export.har import har_entry, har_file
from anchorwatch.store.engine.database import Database
from anchorwatch.store.evidence import pieces

SAMPLES = 30


def milliseconds(work: Callable[[], object]) -> float:
    start = time.process_time()
    work()
    return (time.process_time() - start) * 1000


def read_bytes(database: Database, request: Request) -> None:
    """What any auditor must do with a body: split it, hash its pieces and look them up."""
    fresh = replace(request, body=request.body + b" ")  # Or the cache of the last body would answer.
    redact.scrub_body(fresh.body)
    with database.write() as connection:
        pieces.put_body(connection, fresh.body)
    wire.decode_call(fresh)


def turn_costs(folder: Path) -> dict[int, tuple[float, float]]:
    """The median CPU time of the turns before each mark, whole and less the reading of their bytes."""
    costs = {}
    with Database.open(Settings(data_dir=folder)) as database:
        auditor = Auditor(database, Settings())
        for first, last in ((0, 200), (200, 2000)):
            whole, rest = [], []
            for turn in range(first, last):
                events = workload.exchange(0, turn)
                whole.append(milliseconds(partial(auditor.handle, events)))
                if turn >= last - SAMPLES:
                    rest.append(whole[-1] - milliseconds(partial(read_bytes, database, events[0])))
            costs[last] = statistics.median(whole[-SAMPLES:]), statistics.median(rest)
    return costs


def check_seconds(folder: Path) -> float:
    entries = [har_entry(*workload.exchange(0, turn)) for turn in range(3)]
    (folder / "small.har").write_text(json.dumps(har_file(entries)))
    times = []
    for _ in range(7):
        start = time.perf_counter()
        subprocess.run(
            [sys.executable, "-P", "-m", "anchorwatch.cli", "check", folder / "small.har"],
            capture_output=True,
            check=True,
        )
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def main() -> int:
    with tempfile.TemporaryDirectory() as folder:
        seconds, costs = check_seconds(Path(folder)), turn_costs(Path(folder))
    for turn, (whole, rest) in costs.items():
        print(f"turn {turn:,}: {whole:.1f} ms, {rest:.1f} ms apart from reading its bytes")
    ratio = costs[2000][1] / costs[200][1]
    print(f"ratio {ratio:.2f} (target 3); check takes {seconds:.2f} s (target 1)")
    return int(ratio > 3 or seconds >= 1)


if __name__ == "__main__":
    sys.exit(main())
