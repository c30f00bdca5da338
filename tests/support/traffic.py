"""Builders of traffic: prompts in the shape of each harness (the wording is ours), conversations and an audit."""

import functools
import itertools
import json
from datetime import UTC, datetime

from sqlalchemy import select

from anchorwatch.audit.pipeline import Auditor
from anchorwatch.core.records.exchange import Request, Response
from anchorwatch.core.settings import Settings
from anchorwatch.store import tables
from anchorwatch.store.derived import turns
from anchorwatch.store.engine.database import Database
from anchorwatch.store.evidence import exchanges
from anchorwatch.store.reading import agent_views, revisions, views

WREN = """# Wren

You are Wren, who keeps the diary for a small boatyard.
Answer in the first person and keep to three sentences.
Never promise a launch date before the slipway is booked.
Quote every price with tax included, and say so.
When the weather is in doubt, ask before moving a boat."""

OTTO = """Your name is Otto.
Translate each message into formal German and add nothing of your own.
Leave product codes, figures and quoted error messages exactly as they came."""

HEARTBEAT = "Read HEARTBEAT.md if it exists. If all is well, reply HEARTBEAT_OK."
TOOLS = [{"name": name, "input_schema": {"type": "object"}} for name in ("Read", "Write", "Bash")]

_ticks = itertools.count()


def claude_code(appended=None, *, version="2.1.148", own="", tail="", interactive=False, git="(clean)", folder=""):
    """The three system blocks. `own` and `tail` are the harness's text, in the middle and before the appended text."""
    identity = "You are Claude Code, Anthropic's command line tool"
    if interactive:
        identity += "."
    elif appended:
        identity += ", running within the Claude Agent SDK."
    else:
        identity = "You are a Claude agent, built on the Agent SDK."
    paragraphs = [
        "\nHelp with software. " + "Work with care, and check what you change. " * 12,
        "# Doing tasks\nRead a file before changing it.",
        own,
        "# Environment\nThe platform is Linux." + (f"\nWorking directory: {folder}" if folder else ""),
        "# Context management\nOld messages may be shortened.",
        tail,
        appended,
        f"gitStatus: {git}",
    ]
    billing = f"x-anthropic-billing-header: cc_version={version}.abc; cch={next(_ticks):05x};"
    return [billing, identity, "\n\n".join(filter(None, paragraphs))]


def openclaw(files, *, runtime="agent=main | channel=webchat", own=""):
    pasted = "".join(f"## /home/op/workspace/{name}\n{text}\n" for name, text in files.items())
    return (
        f"You are a helper running inside OpenClaw.\n## Tooling\n{'Use each tool for its own job. ' * 20}\n{own}\n"
        f"## Workspace\nWork in one folder.\n{'# Project Context\n' if files else ''}{pasted}"
        f"## Messaging\nReplies go back where the message came from.\n## Runtime\nRuntime: {runtime}"
    )


def sse(*events):
    return "".join(f"event: {event['type']}\ndata: {json.dumps(event)}\n\n" for event in events).encode()


def streamed(blocks, reply_id="msg_1", usage=None):
    """An Anthropic stream whose text arrives five characters at a time."""
    events = [{"type": "message_start", "message": {"id": reply_id, "content": [], "usage": usage or {}}}]
    for index, block in enumerate(blocks):
        text = block.get("text", "")
        start = block | {"text": ""} if text else block
        events.append({"type": "content_block_start", "index": index, "content_block": start})
        deltas = ({"type": "text_delta", "text": text[at : at + 5]} for at in range(0, len(text), 5))
        events += ({"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas)
    return sse(*events, {"type": "message_delta", "usage": {"output_tokens": 9}}, {"type": "message_stop"})


class Chat:
    """One conversation over Anthropic Messages. Each call adds a request and its reply to `events`."""

    def __init__(self, system=None, *, session=None, events=None, model="model-a", tools=TOOLS, headers=None, agent=""):
        self.agent = agent
        self.system, self.session, self.model, self.tools = system, session, model, tools
        self.headers = headers or {}
        self.events = [] if events is None else events
        self.messages = []

    def say(self, text=None, reply=None, *, system=..., call=None, status=200, usage=None):
        """`system` replaces the prompt from this turn on. `call` is a tool's name and input, made by the reply."""
        tick = next(_ticks)
        if system is not ...:
            self.system = system
        if text != "":
            self.messages.append({"role": "user", "content": text or f"Question number {tick}?"})
        blocks = [] if call and not reply else [{"type": "text", "text": reply or f"Answer number {tick}."}]
        if call:
            blocks.append({"type": "tool_use", "id": f"toolu_{tick}", "name": call[0], "input": call[1]})
        body = {"model": self.model, "max_tokens": 1000, "stream": True, "messages": self.messages, "tools": self.tools}
        if self.system:
            texts = [self.system] if isinstance(self.system, str) else self.system
            body["system"] = [{"type": "text", "text": text} for text in texts]
        headers = self.headers | ({"x-claude-code-session-id": self.session} if self.session else {})
        answer = (
            streamed(blocks, f"msg_{tick}", usage) if status == 200 else b'{"type":"error","error":{"type":"busy"}}'
        )
        self.events += exchange(body, answer, headers=headers, status=status, agent=self.agent)
        if status == 200:
            self.messages.append({"role": "assistant", "content": blocks})
        else:
            self.messages.pop()
        return self

    def go_on(self, reply=None, **more):
        """Call the model again with no new message."""
        return self.say("", reply, **more)

    def result(self, text="done", reply=None, **more):
        """Return a tool's result."""
        used = self.messages[-1]["content"][-1]["id"]
        return self.say([{"type": "tool_result", "tool_use_id": used, "content": text}], reply, **more)

    def branch(self, **changes):
        """Another conversation with this one's history so far, whose events go to the same list."""
        other = Chat(self.system, session=self.session, events=self.events, model=self.model, tools=self.tools)
        other.messages, other.agent = list(self.messages), self.agent
        vars(other).update(changes)
        return other


def exchange(body, answer=b"", *, url="https://api.anthropic.com/v1/messages", headers=None, status=200, agent=""):
    """A request and its reply, a second after the last one made."""
    tick = next(_ticks)
    name, time = f"{tick:016x}", 1_780_000_000.0 + tick
    body = body if isinstance(body, bytes) else json.dumps(body).encode()
    answer = answer if isinstance(answer, bytes) else json.dumps(answer).encode()
    return [
        Request(
            id=name, time=time, url=url, headers=list((headers or {}).items()), body=body, source="test", agent=agent
        ),
        Response(id=name, time=time + 0.5, status=status, body=answer),
    ]


def as_har(events):
    def entry(request, response):
        return {
            "startedDateTime": datetime.fromtimestamp(request.time, UTC).isoformat(),
            "time": 500,
            "request": {
                "method": request.method,
                "url": request.url,
                "headers": [{"name": name, "value": value} for name, value in request.headers],
                "postData": {"mimeType": "application/json", "text": request.body.decode()},
            },
            "response": {"status": response.status, "headers": [], "content": {"text": response.body.decode()}},
        }

    return {"log": {"version": "1.2", "entries": [entry(*pair) for pair in itertools.batched(events, 2)]}}


class Audited:
    """What a store holds, oldest first."""

    def __init__(self, database):
        with database.read() as connection:
            self.sessions = views.list_sessions(connection).items[::-1]
            self.findings = views.list_findings(connection).items[::-1]
            self.turns = turns.records(connection, select(tables.turns).order_by(tables.turns.c.time))
            self.agents = agent_views.list_agents(connection)
            self.revisions = {
                agent["name"]: revisions.list_revisions(connection, agent["id"]).items[::-1] for agent in self.agents
            }
            self.counts = exchanges.counts(connection)
        self.alerts = [(found["kind"], found["turn"]) for found in self.findings if found["severity"] != "info"]
        self.kinds = [found["kind"] for found in self.findings]
        self.states = [session["state"] for session in self.sessions]


@functools.cache
def _in_memory():
    """One for all tests, since each new engine has to compile every query again."""
    return Database.in_memory()


def wait(seconds):
    """Let time pass before the next call that is made."""
    next(itertools.islice(_ticks, seconds, None))


def shared_store():
    """Empty, and in memory."""
    database = _in_memory()
    with database.write() as connection:
        for table in reversed(tables.metadata.sorted_tables):
            connection.exec_driver_sql(f"DELETE FROM {table.name}")
    return database


def audit(traffic, **settings):
    """Audit a chat, or a list of events, in memory."""
    database = shared_store()
    Auditor(database, Settings.checked(**settings)).handle(getattr(traffic, "events", traffic))
    found = Audited(database)
    assert found.counts["unparsed"] == 0
    return found
