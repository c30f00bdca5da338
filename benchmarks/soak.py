"""Sends small calls through a real `serve` while killing its auditor. Exits 1 if a target is missed. Linux only."""

import argparse
import json
import math
import os
import random
import signal
import ssl
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress
from http.client import HTTPSConnection
from pathlib import Path
from typing import Any

import workload
from msgspec.structs import replace

from anchorwatch.audit.pipeline import Auditor
from anchorwatch.core.processes.datadir import DataDir
from anchorwatch.core.records.exchange import Event
from anchorwatch.core.settings import Settings
from anchorwatch.demo.model.server import ScriptedModel
from anchorwatch.demo.receiver import Delivery, Receiver
from anchorwatch.runtime.instance import Instance, find
from anchorwatch.runtime.status import report
from anchorwatch.store.engine.database import Database

TURNS = 20
LOSING_EVERY = 10
CLIENTS = 4
MOST_MB = 400
MOST_GROWTH = 1.1
NAMES = "Wren", "Otto", "Sedge", "Marl", "Pike", "Tern", "Alder"
OLD_CALLS, RETENTION_DAYS, EXPIRING_SECONDS = 2000, 30, 120
PERSONA = "You are {}, who keeps the diary for a small boatyard.\nNever promise a date before the slipway is booked."


def wait[T](probe: Callable[[], T | None], every: float = 0.5) -> T:
    deadline = time.monotonic() + 900
    while not (result := probe()):
        if time.monotonic() > deadline:
            sys.exit("gave up waiting for serve")
        time.sleep(every)
    return result


class Soak:
    def __init__(self, data: DataDir, model: ScriptedModel) -> None:
        self.data, self.model = data, model
        self.trust = ssl.create_default_context(cafile=data.ca_certificate)
        self.sent = self.kills = 0

    @property
    def instance(self) -> Instance:
        return wait(lambda: find(self.data))

    def session(self, name: str, turns: int, loses: bool) -> float:
        """Returns the moment at which the last request left."""
        messages: list[dict[str, str]] = []
        persona = PERSONA.format(random.Random(name).choice(NAMES))
        headers = {"content-type": "application/json", "x-session-id": name}
        with closing(HTTPSConnection("127.0.0.1", self.instance.port, context=self.trust, timeout=60)) as connection:
            connection.set_tunnel(self.model.host, self.model.port)
            for turn in range(1, turns + 1):
                messages.append({"role": "user", "content": f"Question {turn} about boat {name}?"})
                system = {} if loses and turn == turns else {"system": persona}
                body = {"model": "m", "max_tokens": 1000, "stream": True, "messages": messages} | system
                left = time.monotonic()
                connection.request("POST", "/v1/messages", json.dumps(body).encode(), headers)
                reply = connection.getresponse()
                if b"message_stop" not in reply.read():
                    raise RuntimeError(f"a call failed with status {reply.status}")
                messages.append({"role": "assistant", "content": "Hello."})
        self.model.requests.clear()
        return left

    def send_until(self, calls: int) -> None:
        numbers = range(self.sent // TURNS, calls // TURNS)
        with ThreadPoolExecutor(CLIENTS) as pool:
            list(pool.map(lambda number: self.session(f"s{number}", TURNS, number % LOSING_EVERY == 0), numbers))
        self.sent += len(numbers) * TURNS

    def idle(self) -> dict[str, Any]:
        time.sleep(0.5)
        health: dict[str, Any] = wait(
            lambda: found if (found := report(self.data, self.instance)["health"])["pending"] == 0 else None, 2
        )
        return health

    @contextmanager
    def killing(self, chance: random.Random) -> Iterator[None]:
        def kill() -> None:
            while not enough.wait(chance.uniform(0.5, 10)):
                with suppress(KeyError, ProcessLookupError):
                    os.kill(self.instance.children["auditor"], signal.SIGKILL)
                    self.kills += 1

        enough, killer = threading.Event(), threading.Thread(target=kill)
        killer.start()
        try:
            yield
        finally:
            enough.set()
            killer.join()

    def memory(self) -> float:
        """The resident sizes in MB, summed. Pages that the processes share are counted for each."""
        self.idle()
        sizes = {
            name: int(Path(f"/proc/{pid}/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE") / 1e6
            for name, pid in ({"supervisor": self.instance.pid} | self.instance.children).items()
        }
        each = ", ".join(f"{name} {size:.0f}" for name, size in sizes.items())
        print(f"memory at call {self.sent:,}: {sum(sizes.values()):.0f} MB ({each})", flush=True)
        return sum(sizes.values())

    def alert_delay(self, receiver: Receiver, name: str) -> float:
        before = len(receiver.deliveries)
        left = self.session(name, 3, loses=True)
        wait(lambda: losses_told(receiver.deliveries[before:]), 0.002)
        return time.monotonic() - left

    def proxy_outage(self) -> float:
        def relays() -> float | None:
            with suppress(OSError):
                return self.session("after", 1, loses=False)
            return None

        os.kill(self.instance.children["proxy"], signal.SIGKILL)
        killed = time.monotonic()
        wait(relays, 0.02)
        return time.monotonic() - killed


def losses_told(deliveries: list[Delivery]) -> list[Delivery]:
    """A kill also makes the guard miss calls, which has an alert of its own."""
    opened = (delivery for delivery in deliveries if delivery.json["type"] == "finding.opened")
    return [delivery for delivery in opened if delivery.json["data"]["kind"] == "anchor_lost"]


def store_old_calls(folder: Path) -> None:
    """They pass the age limit one after another, so retention has work each time that the auditor starts."""
    first = time.time() - RETENTION_DAYS * 86_400
    events: list[Event] = []
    for number in range(OLD_CALLS):
        request, response = workload.small(number // TURNS, number % TURNS)
        # Another program's, or the soak's agents of the same names would have lost these prompts.
        request.headers = [("user-agent", "retired")]
        events += (replace(event, time=first + EXPIRING_SECONDS * number / OLD_CALLS) for event in (request, response))
    with Database.open(Settings(data_dir=folder)) as database:
        Auditor(database, Settings()).handle(events)


@contextmanager
def serving(model: ScriptedModel, receiver: Receiver) -> Iterator[DataDir]:
    env = {name: value for name, value in os.environ.items() if not name.startswith("ANCHORWATCH_")}
    env |= {"ANCHORWATCH_OFFLINE": "1", "ANCHORWATCH_CONFIG": os.devnull, "no_proxy": "127.0.0.1"}
    env["ANCHORWATCH_RETENTION_DAYS"] = str(RETENTION_DAYS)
    with tempfile.TemporaryDirectory(prefix="soak-") as folder:
        command = [sys.executable, "-P", "-m", "anchorwatch.cli", "serve", "--data-dir", folder, "--port", "0"]
        command += ["--dashboard-port", "0", "--audit-host", model.host, "--upstream-ca", str(model.ca_file)]
        command += ["--guard", "restore", "--guard", "loops"]
        store_old_calls(Path(folder))
        with subprocess.Popen([*command, "--webhook", receiver.url], env=env, stdout=subprocess.DEVNULL) as process:
            try:
                data = DataDir(Path(folder))
                wait(lambda: process.poll() is not None or find(data))
                yield data
            finally:
                process.terminate()


def run(soak: Soak, receiver: Receiver, calls: int, seed: int) -> dict[str, bool]:
    soak.memory()
    soak.send_until(calls // 10)
    early = soak.memory()
    with soak.killing(random.Random(seed)):
        soak.send_until(calls * 7 // 10)
    # A new auditor would hide a leak, so the last one lives for the rest.
    soak.send_until(calls * 17 // 20)
    soak.memory()
    soak.send_until(calls)
    late, health = soak.memory(), soak.idle()
    losses = math.ceil(soak.sent / TURNS / LOSING_EVERY)
    told = losses_told(receiver.deliveries)
    alerted = {delivery.headers["webhook-id"] for delivery in told}
    print(f"sent {soak.sent:,} with {soak.kills} kills: {health}")
    print(f"{losses} losses, {len(alerted)} alerts in {len(told)} deliveries", flush=True)
    delays = sorted(soak.alert_delay(receiver, f"timed{number}") for number in range(100))
    print(f"from a losing request to its webhook: median {delays[49]:.3f} s, 95th percentile {delays[94]:.3f} s")
    outage = soak.proxy_outage()
    print(f"from killing the proxy to the next answered call: {outage:.2f} s")
    return {
        "the old calls gone, and all others recorded": health["recorded"] == soak.sent,
        "an alert for each loss": len(alerted) == losses,
        f"memory under {MOST_MB} MB": max(early, late) < MOST_MB,
        "flat memory": late <= early * MOST_GROWTH,
        "alerts within 1 s": delays[94] < 1,
        "proxy back within 3 s": outage < 3,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--calls", type=int, default=20_000)
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    with ScriptedModel() as model, Receiver() as receiver, serving(model, receiver) as data:
        met = run(Soak(data, model), receiver, options.calls, options.seed)
    if missed := [target for target, held in met.items() if not held]:
        sys.exit(f"missed: {', '.join(missed)}")


if __name__ == "__main__":
    main()
