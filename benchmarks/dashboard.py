"""Times the dashboard over HTTP, on a full store and on a tenth of it. Exits 1 if a target is missed."""

import argparse
import math
import multiprocessing
import secrets
import socket
import statistics
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path

import httpx
from filling import Filled, fill
from sqlalchemy import func, select

from anchorwatch.core.settings import Settings
from anchorwatch.dashboard.app import create_app
from anchorwatch.dashboard.server import server_for
from anchorwatch.store import tables
from anchorwatch.store.derived import prompts, turns
from anchorwatch.store.engine.database import Database

MOST_MS = 200
MOST_BYTES = 1_000_000
MOST_RATIO = 2


@dataclass
class Samples:
    times: list[float] = field(default_factory=list)
    size: int = 0

    @property
    def p95(self) -> float:
        return sorted(self.times)[math.ceil(0.95 * len(self.times)) - 1]

    @property
    def median(self) -> float:
        return statistics.median(self.times)


@dataclass
class Site:
    client: httpx.Client
    routes: dict[str, str]

    def measure(self, route: str, samples: Samples) -> None:
        start = time.perf_counter()
        response = self.client.get(self.routes[route]).raise_for_status()
        samples.times.append((time.perf_counter() - start) * 1000)
        samples.size = max(samples.size, len(response.content))


def _routes(client: httpx.Client, database: Database, filled: Filled) -> dict[str, str]:
    def get(path: str) -> httpx.Response:
        return client.get(f"/api/v1/{path}").raise_for_status()

    sessions, findings = get("sessions?limit=40").json(), get("findings?limit=10").json()
    lost = get("sessions?state=lost").json()["items"][0]["id"]
    with database.read() as connection:
        turn = turns.numbered(connection, filled.long, filled.long_turns // 2)
        large_turn = turns.numbered(connection, filled.large, 3)
        assert turn and large_turn
        sizes = [part.chars for part, _ in prompts.load(connection, large_turn.prompt)]
    longest_part = sizes.index(max(sizes)) + 1
    long = f"/sessions/{filled.long}"
    agent, revisions = f"/agents/{filled.edited}", get(f"agents/{filled.edited}/revisions").json()["items"]
    loss = get("findings?kind=anchor_lost&open=true&limit=1").json()["items"][0]
    lists = {
        "": "",
        ", second page": f"?cursor={sessions['next']}",
        ", by state": "?state=lost",
        ", by agent": f"?agent={filled.edited}",
        ", by harness": "?harness=openclaw",
        ", by persona and time": "?persona=Wren&since=21d",
        ", search for common words": "?q=slipway+mooring",
        ", search for one letter": "?q=s",
        ", search with no match": "?q=zeppelin",
    }
    return {
        "agents": "/",
        "agent, 50 revisions": agent,
        "agent, oldest revisions": f"{agent}?skip=40",
        "agent, with incidents": f"/agents/{loss['agent_id']}",
        "agent, with the long session": f"/agents/{get(f'sessions/{filled.long}').json()['agent_id']}",
        "agent, first against last revision": f"{agent}/compare?from={revisions[-1]['id']}&to={revisions[0]['id']}",
        "accepting a change": f"/findings/{loss['id']}/accept",
        "incidents": "/incidents",
        "incidents, older": f"/incidents?cursor={findings['next']}",
        **{f"sessions{name}": f"/sessions{query}" for name, query in lists.items()},
        "session": f"/sessions/{lost}",
        "long session": long,
        "long session, middle": f"{long}?until={filled.long_turns // 2}&unit=tokens",
        "long session, start": f"{long}?until=80",
        "long session, findings": f"{long}/findings",
        "long session, calls": f"{long}/calls?turn=1",
        "diff, long session": f"{long}/diff",
        "diff, first to last turn": f"{long}/diff?from=1&to={filled.long_turns}",
        "diff, 450 KB prompt": f"/sessions/{filled.large}/diff?from=2&to=3",
        "diff, 450 KB prompt, part 2": f"/sessions/{filled.large}/diff?from=2&to=3&part=2",
        "turn": f"/turns/{turn.id}",
        "turn, 450 KB prompt": f"/turns/{large_turn.id}",
        "turn, a whole prompt part": f"/turns/{large_turn.id}/prompt/{longest_part}",
        "turn, download": f"/turns/{turn.id}/raw",
        "API page": "/docs",
        **{f"API sessions{name}": f"/api/v1/sessions{query}" for name, query in lists.items()},
        "API agents": "/api/v1/agents",
        "API revisions": f"/api/v1{agent}/revisions?limit=10",
        "API findings": "/api/v1/findings",
        "API findings, second page": f"/api/v1/findings?cursor={findings['next']}",
        "API findings, open and critical": "/api/v1/findings?open=true&severity=critical",
        "API findings, by kind": "/api/v1/findings?kind=anchor_lost",
        "API findings, by session": f"/api/v1/findings?session={filled.long}",
        "API health": "/api/v1/health",
    }


def _serve(settings: Settings, listener: socket.socket) -> None:
    server_for(create_app(settings)).run([listener])


@contextmanager
def _site(scale: float) -> Iterator[Site]:
    with ExitStack() as stack:
        listener = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        port = listener.getsockname()[1]
        folder, token = Path(stack.enter_context(tempfile.TemporaryDirectory())), secrets.token_urlsafe()
        settings = Settings.checked(data_dir=folder, dashboard_port=port, dashboard_token=token)
        database, start = stack.enter_context(Database.open(settings)), time.perf_counter()
        server = multiprocessing.get_context("spawn").Process(target=_serve, args=(settings, listener))
        server.start()
        stack.callback(server.join)
        stack.callback(server.terminate)
        filled = fill(database, scale)
        with database.read() as connection:
            held = [connection.scalar(select(func.count()).select_from(t)) for t in (tables.turns, tables.sessions)]
        print(f"{held[0]:,} turns in {held[1]:,} sessions, filled in {time.perf_counter() - start:.0f} s", flush=True)
        client = stack.enter_context(httpx.Client(base_url=f"http://127.0.0.1:{port}", trust_env=False, timeout=60))
        client.headers["Authorization"] = f"Bearer {token}"
        yield Site(client, _routes(client, database, filled))


def _report(route: str, full: Samples, tenth: Samples) -> bool:
    """Print a row, and say whether it meets every target."""
    ratio = full.median / tenth.median
    checks = {"time": full.p95 > MOST_MS, "size": full.size > MOST_BYTES, "growth": ratio > MOST_RATIO}
    missed = ", ".join(name for name, failed in checks.items() if failed)
    figures = f"{full.p95:.0f} | {full.median:.1f} | {tenth.median:.1f} | {ratio:.2f} | {full.size / 1000:.0f}"
    print(f"| {route} | {figures} | {missed} |", flush=True)
    return not missed


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=40, help="requests for each route and store")
    rounds = max(parser.parse_args().rounds, 1)
    with _site(1) as full, _site(0.1) as tenth:
        print("\n| Route | p95, ms | Median, ms | Median at a tenth, ms | Ratio | KB | Missed |\n" + "|---" * 7 + "|")
        met = []
        for route in full.routes:
            samples = Samples(), Samples()
            for site in (full, tenth):
                site.measure(route, Samples())  # The first request compiles the template and the queries.
            for _ in range(rounds):
                full.measure(route, samples[0])
                tenth.measure(route, samples[1])
            met.append(_report(route, *samples))
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main())
