"""A dashboard on a real socket, the traffic to fill it with, and a Chromium that notes whatever goes wrong."""

import functools
import shutil
import socket
import threading
from contextlib import contextmanager

import httpx
import uvicorn

from anchorwatch.audit.pipeline import Auditor
from anchorwatch.core.settings import Settings
from anchorwatch.dashboard.app import create_app
from support.harness import npm_install, unavailable
from support.traffic import WREN, Chat, claude_code

KEY = "sk-ant-api03-" + "Zq7Xw2" * 12
OWNER = {"Authorization": "Bearer the-usual-token"}


class Dashboard:
    def __init__(self, url, client, auditor):
        self.url, self.client, self._auditor = url, client, auditor

    def record(self, *chats):
        """Audit what the chats have said since the last time."""
        for chat in chats:
            self._auditor.handle(chat.events)

    def catch_up(self):
        """Do what a person's decision has left for the auditor."""
        self._auditor.catch_up()

    def reanalyze(self):
        self._auditor.reanalyze()

    def copy_rows(self, table, condition, changes):
        """Many records like a real one, without the traffic that it would take."""
        with self._auditor._database.write() as connection:
            row = connection.execute(table.select().where(condition)).mappings().first()
            connection.execute(table.insert(), [{**row, **change} for change in changes])

    def items(self, noun, **query):
        return self.client.get(f"/api/v1/{noun}", params=query).raise_for_status().json()["items"]

    def pages_of(self, chat):
        """The overview, and every page about the newest session, which is this chat's."""
        newest = self.items("sessions")[0]
        session, agent = f"/sessions/{newest['id']}", f"/agents/{newest['agent_id']}"
        changes = [one["id"] for one in self.items("findings", session=newest["id"], kind="anchor_lost")]
        return [
            *("/", session, f"{session}/diff", f"/turns/{chat.events[0].id}", f"/turns/{chat.events[-1].id}"),
            *("/sessions", "/incidents", agent, f"{agent}/compare", *(f"/findings/{id}/accept" for id in changes)),
        ]


@contextmanager
def dashboard(folder, **settings):
    """Always bound to loopback, whatever `listen` tells the application.

    Its client and `watched_page` are logged in, unless the test sets a token of its own.
    """
    headers = {} if "dashboard_token" in settings else OWNER
    settings = Settings.checked(data_dir=folder, **{"dashboard_token": "the-usual-token"} | settings)
    app = create_app(settings)
    server = uvicorn.Server(uvicorn.Config(app, log_config=None, access_log=False, ws="none"))
    with app.state.backend.database as database, socket.create_server(("127.0.0.1", 0)) as listener:
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
        thread.start()
        try:
            with httpx.Client(base_url=url, headers=headers, trust_env=False, verify=False, timeout=30) as client:
                yield Dashboard(url, client, Auditor(database, settings))
        finally:
            server.should_exit = True
            thread.join(10)


def incident(persona=WREN, *, session="incident", said=None, reply=None, tool="Read", **more):
    """Three turns with the persona, one of them a tool's result, and then one without it."""
    chat = Chat(claude_code(persona), session=session, **more).say(said, reply)
    chat.say(call=(tool, {"path": said or "diary"})).result(said or "done")
    return chat.say(said, reply, system=claude_code())


@contextmanager
def chromium():
    program = shutil.which("chromium") or unavailable("needs chromium on PATH")
    try:
        from playwright.sync_api import sync_playwright
    except ImportError:
        unavailable("needs playwright")
    quiet = ["--disable-background-networking", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=program, args=quiet) as browser:
        yield browser


@contextmanager
def watched_page(browser, url):
    """A page, and the list of its console errors, uncaught errors, dialogs and requests to anywhere but `url`."""
    problems = []
    with browser.new_context(
        base_url=url, timezone_id="Asia/Tokyo", locale="en-GB", extra_http_headers=OWNER
    ) as context:
        page = context.new_page()
        page.on("console", lambda message: message.type == "error" and problems.append(message.text))
        page.on("pageerror", lambda error: problems.append(str(error)))
        page.on("dialog", lambda dialog: (problems.append(f"dialog: {dialog.message}"), dialog.dismiss()))
        page.on("request", lambda request: request.url.startswith(f"{url}/") or problems.append(request.url))
        yield page, problems


def open_folds(page):
    page.evaluate("document.querySelectorAll('details').forEach((fold) => { fold.open = true; })")


def serious_violations(page):
    """Axe goes in by evaluation, not in a script element, so the content security policy stays in force."""
    if not page.evaluate("'axe' in window"):
        page.evaluate(f"() => {{ {_axe()}\n }}")
    found = page.evaluate("axe.run({resultTypes: ['violations'], preload: false}).then((run) => run.violations)")
    return [
        f"{rule['id']} at {node['target']}: {node['failureSummary']}"
        for rule in found
        if rule["impact"] in ("serious", "critical")
        for node in rule["nodes"]
    ]


@functools.cache
def _axe():
    return (npm_install("axe-core", "4.14.1").parent / "axe-core" / "axe.min.js").read_text()
