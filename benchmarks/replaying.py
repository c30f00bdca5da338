"""Times other agents' alerts and the dashboard's writes while 2,000 sessions are merged. Exits 1 if one takes 1 s."""

import sys
import tempfile
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

import httpx

from anchorwatch.audit.pipeline import Auditor
from anchorwatch.core.settings import Settings
from anchorwatch.demo.model.server import ScriptedModel
from anchorwatch.demo.receiver import Receiver
from anchorwatch.store.derived import staleness
from anchorwatch.store.engine.database import Database
from support.serving import Serving, serving
from support.traffic import WREN, Chat, claude_code

SESSIONS = 2000


def fill(settings: Settings) -> None:
    with Database.open(settings) as database:
        chats = (Chat(claude_code(WREN), session=f"s{n}", agent="ab"[n % 2]).say() for n in range(SESSIONS))
        Auditor(database, settings).handle(event for chat in chats for event in chat.events)


def seconds_to_alert(client: httpx.Client, model: ScriptedModel, receiver: Receiver, number: int) -> float:
    chat = Chat(claude_code(WREN), session=f"other{number}").say(None, "Hello.").say(system=claude_code())
    for request in chat.events[::2]:
        began = time.monotonic()
        client.post(f"{model.url}/v1/messages", content=request.body, headers=request.headers).raise_for_status()
    receiver.wait_for(number + 1)
    return time.monotonic() - began


def seconds_to_write(serve: Serving, path: str, method: str, body: dict[str, str]) -> float:
    began = time.monotonic()
    url = f"{serve.dashboard_url}/api/v1{path}"
    httpx.request(method, url, json=body, headers=serve.owner, trust_env=False, verify=False).raise_for_status()
    return time.monotonic() - began


def is_replaying(database: Database) -> bool:
    with database.read() as connection:
        return bool(staleness.agents(connection))


def main() -> int:
    with tempfile.TemporaryDirectory() as folder, ScriptedModel() as model, Receiver() as receiver:
        settings = Settings.checked(data_dir=Path(folder))
        fill(settings)
        flags = "--audit-host", model.host, "--upstream-ca", model.ca_file, "--webhook", receiver.url
        with serving(Path(folder), *flags) as serve, serve.client() as client, Database.open(settings) as database:
            seconds_to_alert(client, model, receiver, 0)
            began, alerts = time.monotonic(), []
            writes = [seconds_to_write(serve, "/agents/a/merge", "POST", {"into": "b"})]
            while is_replaying(database):
                alerts.append(seconds_to_alert(client, model, receiver, len(alerts) + 1))
                writes.append(seconds_to_write(serve, "/agents/b", "PATCH", {"name": ""}))
                time.sleep(0.5)
    print(f"The replay took {time.monotonic() - began:.0f} s.")
    print(f"The slowest of {len(alerts)} alerts took {max(alerts):.2f} s, and the slowest write {max(writes):.2f} s.")
    return int(max(alerts) >= 1)


if __name__ == "__main__":
    sys.exit(main())
