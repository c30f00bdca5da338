"""Times auditors that share one well-filled PostgreSQL, 5 ms away. Exits 1 if four do not reach three times one."""

import argparse
import asyncio
import multiprocessing
import socket
import sys
import time

import workload
from filling import fill_fleet
from growth import beside_retention
from msgspec.structs import replace
from sqlalchemy import make_url, text

from anchorwatch.audit.pipeline import Auditor
from anchorwatch.core.settings import Settings
from anchorwatch.store.engine.database import Database

AGENTS, TURNS, FIRST_TURN = 4, 15, 20
ONE_WAY = 0.0025


def relay_slowly(listener: socket.socket, host: str, port: int) -> None:
    async def pass_on(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        loop = asyncio.get_running_loop()
        while data := await reader.read(2**20):
            loop.call_later(ONE_WAY, writer.write, data)
        loop.call_later(ONE_WAY, writer.close)

    async def connect(from_node: asyncio.StreamReader, to_node: asyncio.StreamWriter) -> None:
        to_node.get_extra_info("socket").setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        from_store, to_store = await asyncio.open_connection(host, port)
        await asyncio.gather(pass_on(from_node, to_store), pass_on(from_store, to_node))

    async def serve() -> None:
        await (await asyncio.start_server(connect, sock=listener)).serve_forever()

    asyncio.run(serve())


def node(url: str, number: int) -> tuple[float, float, float]:
    """A node's auditor, with one turn to a transaction. Returns when it began and ended, and its CPU time."""
    settings = Settings.checked(database=url, node=f"node{number}")
    with Database.open(settings) as database:
        auditor = Auditor(database, settings)

        def audit(turn: int) -> None:
            for agent in range(number * AGENTS, (number + 1) * AGENTS):
                request, response = workload.exchange(agent, turn)
                now = time.time()
                auditor.handle([replace(request, time=now, agent=f"agent{agent}"), replace(response, time=now)])

        audit(FIRST_TURN - 1)
        began, cpu = time.time(), time.process_time()
        for turn in range(FIRST_TURN, FIRST_TURN + TURNS):
            audit(turn)
        return began, time.time(), time.process_time() - cpu


def ask(database: Database, query: str) -> int:
    with database.read() as connection:
        return int(connection.scalar(text(f"SELECT {query}")))


def rate(database: Database, url: str, nodes: int) -> float:
    first, turns = ask(database, "count(*) FROM sessions"), nodes * AGENTS * TURNS
    with multiprocessing.get_context("spawn").Pool(nodes) as pool:
        runs = pool.starmap(node, [(url, first + number) for number in range(nodes)])
    seconds = max(end for _, end, _ in runs) - min(began for began, _, _ in runs)
    cpu = 1000 * sum(used for _, _, used in runs) / turns
    print(f"  {nodes} nodes: {turns / seconds:.1f} turns a second, and {cpu:.1f} ms of CPU for each")
    return turns / seconds


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("url", help="a PostgreSQL database on loopback: empty, or filled by an earlier run")
    parser.add_argument("--agents", type=int, default=1000, help="how many it is filled with")
    options = parser.parse_args()
    near, listener = make_url(options.url), socket.create_server(("127.0.0.1", 0))
    far = near.set(host="127.0.0.1", port=listener.getsockname()[1]).render_as_string(hide_password=False)
    multiprocessing.Process(target=relay_slowly, args=(listener, near.host, near.port or 5432), daemon=True).start()
    settings = Settings.checked(database=options.url)
    with Database.open(settings) as database:
        if not ask(database, "count(*) FROM turns"):
            fill_fleet(database, options.agents)
            with database.write() as connection:
                connection.execute(text("ANALYZE"))
        counts = {table: ask(database, f"count(*) FROM {table}") for table in ("agents", "turns", "links")}
        print(counts, f"{ask(database, 'pg_database_size(current_database())') / 1e9:.1f} GB")
        print("on loopback")
        rate(database, options.url, 1)
        print("5 ms away")
        one, four = rate(database, far, 1), rate(database, far, 4)
        print(f"ratio {four / one:.2f} (target 3)", flush=True)
        beside_retention(database, settings)
    return int(four < 3 * one)


if __name__ == "__main__":
    sys.exit(main())
