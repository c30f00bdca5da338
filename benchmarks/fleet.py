"""Times several auditors that share one PostgreSQL which already holds many turns."""

import argparse
import multiprocessing
import time

import workload
from filling import fill, multiply
from sqlalchemy import text

from anchorwatch.audit.pipeline import Auditor
from anchorwatch.core.settings import Settings
from anchorwatch.store.database import Database

SESSIONS, TURNS, FIRST_TURN = 4, 25, 20


def node(url: str, number: int) -> tuple[float, float, float]:
    """A node's auditor, fed as from a full spool. Returns when it began and ended, and its CPU time."""
    sessions = range(number * SESSIONS, (number + 1) * SESSIONS)
    with Database.open(Settings(database=url)) as database:
        auditor = Auditor(database, Settings())
        auditor.handle(event for session in sessions for event in workload.exchange(session, FIRST_TURN - 1))
        calls = [workload.exchange(session, FIRST_TURN + turn) for turn in range(TURNS) for session in sessions]
        began, cpu = time.time(), time.process_time()
        for events in calls:
            auditor.handle(events)
        return began, time.time(), time.process_time() - cpu


def size(database: Database) -> int:
    with database.read() as connection:
        return int(connection.scalar(text("SELECT pg_database_size(current_database())")))


def count(database: Database, table: str) -> int:
    with database.read() as connection:
        return int(connection.scalar(text(f"SELECT count(*) FROM {table}")))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("url", help="a PostgreSQL database: empty, or filled by an earlier run")
    parser.add_argument("--scale", type=int, default=10, help="the turns already stored, in units of 100,000")
    options = parser.parse_args()
    with Database.open(Settings(database=options.url)) as database:
        if not count(database, "turns"):
            fill(database)
            multiply(database, options.scale)
        with database.write() as connection:
            connection.execute(text("ANALYZE"))
        print(f"{count(database, 'turns'):,} turns stored")
        first = count(database, "sessions")
        for nodes in (1, 4):
            before = size(database)
            with multiprocessing.get_context("spawn").Pool(nodes) as pool:
                runs = pool.starmap(node, [(options.url, first + number) for number in range(nodes)])
            first, turns = first + nodes, nodes * SESSIONS * TURNS
            seconds = max(end for _, end, _ in runs) - min(began for began, _, _ in runs)
            cpu, grown = 1000 * sum(cpu for _, _, cpu in runs) / turns, (size(database) - before) / turns / 1000
            print(f"{nodes} nodes: {turns / seconds:.0f} turns a second; {cpu:.1f} ms of CPU and {grown:.0f} KB a turn")


if __name__ == "__main__":
    main()
