"""Times anchorwatch beside bare mitmproxy and, if given, claude-tap. All traffic stays on loopback."""

import argparse
import http.client
import multiprocessing
import random
import socket
import ssl
import statistics
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from multiprocessing.connection import Connection
from pathlib import Path

import workload

from anchorwatch.demo.model.server import Reply, Request, ScriptedModel

STREAM_ONLY = "def responseheaders(flow):\n    flow.response.stream = True\n"
SESSIONS, TURN_OF_500_KB, TURNS_A_ROUND = 16, 130, 5


@dataclass
class Arm:
    name: str
    model_port: int
    ca: Path
    proxy_port: int = 0
    data: Path | None = None
    first_byte: list[float] = field(default_factory=list)
    whole: list[float] = field(default_factory=list)
    rates: list[float] = field(default_factory=list)

    def connect(self) -> http.client.HTTPSConnection:
        trust = ssl.create_default_context(cafile=self.ca)
        connection = http.client.HTTPSConnection(
            "127.0.0.1", self.proxy_port or self.model_port, context=trust, timeout=120
        )
        if self.proxy_port:
            connection.set_tunnel("127.0.0.1", self.model_port)
        connection.connect()
        return connection

    def wait_until_idle(self) -> None:
        """Deferred work counts, and must not disturb the next arm."""
        while self.data and any((self.data / "spool").iterdir()):
            time.sleep(0.002)


def call(connection: http.client.HTTPSConnection, session: int, turn: int, body: bytes) -> tuple[float, float]:
    """Milliseconds to the first byte and to the last, less the time that the model took between the two."""
    headers = {"content-type": "application/json", "x-turn": f"{session} {turn}"}
    start = time.monotonic()
    connection.request("POST", "/v1/messages", body, headers)
    response = connection.getresponse()
    received = response.read1()
    first = time.monotonic()
    received += response.read()
    end = time.monotonic()
    sent, _, took = received.rpartition(b": took ")
    if sent != b"".join(workload.reply(session, turn)):
        raise SystemExit("a reply arrived changed")
    return (first - start) * 1000, (end - start - float(took)) * 1000


def run_model(parent: Connection) -> None:
    def answer(request: Request) -> Reply:
        model.requests.clear()
        events, start = workload.reply(*map(int, request.headers["x-turn"].split())), time.monotonic()
        # Of a fixed length and filled in last, so that the client can leave out the model's own pacing.
        trailer = bytearray(b": took 0.000000\n\n")

        def gate(index: int, count: int) -> None:
            if index == count - 1:
                trailer[7:15] = b"%8.5f" % (time.monotonic() - start)
            elif index:
                time.sleep(0.001)

        return Reply(raw=[*events, trailer], gate=gate)  # type: ignore[list-item]

    with ScriptedModel(answer) as model:
        parent.send((model.port, model.ca_file))
        parent.recv()


def start(stack: ExitStack, name: str, command: str, ca: str, model: Arm, extra: list[str]) -> Arm:
    home = Path(stack.enter_context(tempfile.TemporaryDirectory()))
    (home / "stream.py").write_text(STREAM_ONLY)
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    words = [word.format(port=port, home=home, model=model.model_port, ca=model.ca) for word in command.split()]
    environment = {"HOME": str(home), "SSL_CERT_FILE": str(model.ca), "ANCHORWATCH_OFFLINE": "1"}
    process = stack.enter_context(
        subprocess.Popen([*words, *extra], cwd=home, env=environment, stdout=subprocess.DEVNULL)
    )
    stack.callback(process.terminate)
    arm = Arm(name, model.model_port, home / ca, port, home / "data" if name == "anchorwatch" else None)
    for _ in range(300):
        with suppress(OSError):
            arm.connect().close()
            return arm
        time.sleep(0.1)
    raise SystemExit(f"{name} did not start")


def one_session(arms: list[Arm], turns: int) -> None:
    connections = {arm.name: arm.connect() for arm in arms}
    for turn in range(turns):
        body = workload.body(0, turn)
        for arm in random.sample(arms, len(arms)):
            first, whole = call(connections[arm.name], 0, turn, body)
            arm.first_byte.append(first)
            arm.whole.append(whole)
            time.sleep(0.03)
            arm.wait_until_idle()


def many_sessions(arm: Arm, first_turn: int) -> None:
    def play(session: int) -> None:
        for turn in turns:
            call(connections[session - 1], session, turn, bodies[session, turn])

    turns, sessions = range(first_turn, first_turn + TURNS_A_ROUND), range(1, SESSIONS + 1)
    bodies = {(session, turn): workload.body(session, turn) for session in sessions for turn in turns}
    connections = [arm.connect() for _ in sessions]
    begun = time.monotonic()
    with ThreadPoolExecutor(SESSIONS) as pool:
        list(pool.map(play, sessions))
    arm.wait_until_idle()
    arm.rates.append(len(bodies) / (time.monotonic() - begun))
    for connection in connections:
        connection.close()
    time.sleep(0.5)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--claude-tap", metavar="PROGRAM", help="claude-tap, installed in a venv of its own")
    parser.add_argument("--turns", type=int, default=200)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("flags", nargs="*", help="after --, more flags for anchorwatch serve")
    options, programs = parser.parse_args(), Path(sys.executable).parent
    ours, theirs = multiprocessing.Pipe()
    multiprocessing.Process(target=run_model, args=(theirs,), daemon=True).start()
    direct = Arm("direct", *ours.recv())
    with ExitStack() as stack:
        stack.callback(ours.send, "stop")
        bare = f"{programs}/mitmdump -q --listen-host 127.0.0.1 -p {{port}} -s stream.py"
        bare += " --set ssl_verify_upstream_trusted_ca={ca}"
        serve = (
            f"{programs}/anchorwatch serve --port {{port}} --dashboard-port 0 --data-dir data --audit-host 127.0.0.1"
        )
        arms = [
            start(stack, "anchorwatch", serve + " --upstream-ca {ca}", "data/ca.pem", direct, options.flags),
            start(stack, "bare mitmproxy", bare, ".mitmproxy/mitmproxy-ca-cert.pem", direct, []),
        ]
        if options.claude_tap:
            tap = f"{options.claude_tap} --tap-no-launch --tap-no-live --tap-no-open --tap-no-update-check"
            tap += " --tap-proxy-mode forward --tap-host 127.0.0.1 --tap-port {port} --tap-target https://127.0.0.1:{model}"
            arms.append(start(stack, "claude-tap", tap, ".claude-tap/ca.pem", direct, []))
        time.sleep(3)
        one_session([direct, *arms], options.turns)
        files = [path for path in (arms[0].data or Path()).rglob("*") if path.is_file()]
        sizes = [
            sum(path.stat().st_size for path in files if path.name.endswith("-wal") == wal) / 1e6
            for wal in (False, True)
        ]
        for done in range(options.rounds):
            for arm in random.sample(arms, len(arms)):
                many_sessions(arm, TURN_OF_500_KB + done * TURNS_A_ROUND)
    print("| | first byte, ms added | whole reply, ms added | requests a second |\n|---|---|---|---|")
    for arm in arms:
        pairs = (arm.first_byte, direct.first_byte), (arm.whole, direct.whole)
        added = [statistics.median(a - b for a, b in zip(*pair, strict=True)) for pair in pairs]
        print(f"| {arm.name} | {added[0]:.1f} | {added[1]:.1f} | {statistics.median(arm.rates):.1f} |")
    print(f"\nThe data folder after {options.turns} turns: {sizes[0]:.2f} MB, beside a WAL of {sizes[1]:.1f} MB")


if __name__ == "__main__":
    main()
