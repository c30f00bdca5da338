"""Work that must grow only with its job. Name the measures to take; exits 1 if one misses its target."""

import argparse
import dataclasses
import itertools
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
import timeit
from collections.abc import Callable
from pathlib import Path

import workload
from filling import fill, fill_fleet
from msgspec.structs import replace
from sqlalchemy import func, select

from anchorwatch.audit.chores.pruner import Schedule
from anchorwatch.audit.pipeline import Auditor
from anchorwatch.core.processes.datadir import DataDir
from anchorwatch.core.processes.spool import Spool
from anchorwatch.core.records.exchange import Request
from anchorwatch.core.settings import Settings
from anchorwatch.store import tables
from anchorwatch.store.engine.database import Database
from anchorwatch.store.evidence import exchanges
from anchorwatch.store.upkeep import retention

CLI = sys.executable, "-P", "-m", "anchorwatch.cli"


def spool(folder: Path) -> bool:
    """A health call's count, and the auditor's taking of a batch, at two backlogs."""
    costs = []
    for backlog in (2000, 100_000):
        proxy = Spool(DataDir(folder / str(backlog)).create())
        for number in range(backlog):
            proxy.put(Request(id=f"{number:016x}", time=0))
        auditor, batches, began = Spool(DataDir(folder / str(backlog))), 0, time.process_time()
        auditor.next_batch(1)
        count = timeit.timeit(proxy.pending, number=100, timer=time.process_time) / 100
        while batch := auditor.next_batch(32):
            auditor.free(len(batch), replies=0)
            batches += 1
        costs.append((count, (time.process_time() - began) / batches))
        print(f"spool of {backlog:,}: {1000 * count:.2f} ms to count, {1000 * costs[-1][1]:.2f} ms a batch")
    return all(long < 2 * short for short, long in zip(*costs, strict=True))


def beside_retention(database: Database, settings: Settings) -> bool:
    """Retention drops the store's oldest six hours, while a small call comes every 50 ms."""
    with database.read() as connection:
        oldest = connection.scalar(select(func.min(tables.turns.c.time))) or 0
        before = connection.scalar(select(func.count()).select_from(tables.exchanges)) or 0
        recorded = exchanges.counts(connection)["recorded"]
    settings = dataclasses.replace(settings, retention_days=(time.time() - oldest) / retention.DAY - 0.25)
    auditor, schedule, took, began = Auditor(database, settings), Schedule(), [], time.monotonic()
    for number in itertools.count():
        if schedule.tick(settings):
            break
        events = [replace(event, time=time.time()) for event in workload.small(before + number // 20, number % 20)]
        start = time.monotonic()
        auditor.handle(events)
        took.append(1000 * (time.monotonic() - start))
        time.sleep(0.05)
    with database.read() as connection:
        dropped = recorded + len(took) - exchanges.counts(connection)["recorded"]
    took = sorted(took[20:])  # The first calls compile their statements.
    print(f"retention dropped {dropped:,} of {before:,} calls in {time.monotonic() - began:.0f} s")
    usual, rare = statistics.median(took), took[len(took) * 99 // 100]
    print(f"a call meanwhile: median {usual:.0f} ms, 99th percentile {rare:.0f} ms, longest {took[-1]:.0f} ms")
    return took[-1] < 100


def hourly(folder: Path) -> bool:
    settings = Settings(data_dir=folder)
    with Database.open(settings) as database:
        fill_fleet(database, 1000)
        return beside_retention(database, settings)


def prune(folder: Path) -> bool:
    """Half of a store goes."""
    seconds = []
    for scale in (0.05, 0.5):
        with Database.open(Settings.checked(data_dir=folder / str(scale))) as database:
            fill(database, scale)
            began = time.process_time()
            pruned = retention.prune(database, Settings.checked(retention_days=15))
        seconds.append(time.process_time() - began)
        print(f"prune of {pruned.sessions:,} sessions: {seconds[-1]:.1f} s")
    return seconds[1] < 11 * seconds[0]


def _usage(*arguments: object) -> tuple[float, float]:
    """A command's CPU seconds, and its peak memory in MB."""
    with subprocess.Popen([*CLI, *map(str, arguments)], stdout=subprocess.DEVNULL) as command:
        usage = os.wait4(command.pid, 0)[2]
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1000


def bundle(folder: Path) -> bool:
    seconds = []
    for sessions in (1, 41):
        data = folder / str(sessions)
        with Database.open(Settings(data_dir=data)) as database:
            calls = (workload.small(session, turn) for session in range(sessions) for turn in range(10))
            Auditor(database, Settings()).handle(event for call in calls for event in call)
        seconds.append(_usage("export", "--format", "bundle", "--data-dir", data, "--output", data / "bundle")[0])
    each = (seconds[1] - seconds[0]) / 40
    print(f"bundle: {each:.3f} s for a session of ten turns")
    return each < 0.46 / 5


def arrays(folder: Path) -> bool:
    """`check` of a 50 MB body of small arrays, as a file of its own and inside a HAR file."""
    body = '{"model": "m", "messages": [{"role": "user", "content": [' + "[1]," * 12_500_000 + "[]]}]}"
    request = {"method": "POST", "url": "https://api.example.org/v1/messages", "postData": {"text": body}}
    (folder / "body.json").write_text(body)
    (folder / "body.har").write_text(json.dumps({"log": {"entries": [{"request": request}]}}))
    del body, request
    used = {name: _usage("check", folder / name) for name in ("body.json", "body.har")}
    for name, (seconds, megabytes) in used.items():
        print(f"check {name}: {megabytes:.0f} MB, {seconds:.1f} s")
    return all(megabytes < 500 for _, megabytes in used.values())


MEASURES: dict[str, Callable[[Path], bool]] = {take.__name__: take for take in (arrays, spool, prune, bundle, hourly)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("measures", nargs="+", choices=MEASURES)
    missed = []
    for name in parser.parse_args().measures:
        with tempfile.TemporaryDirectory() as folder:
            if not MEASURES[name](Path(folder)):
                missed.append(name)
    if missed:
        sys.exit(f"missed: {', '.join(missed)}")


if __name__ == "__main__":
    main()
