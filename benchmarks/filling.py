"""Fills an empty store: a few sessions go through the real auditor, and their rows are then copied in bulk.

The copies share their bodies and prompts, so the store has fewer pieces than real traffic would leave.
"""

import hashlib
import random
import sys
import time
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from sqlalchemy import BigInteger, Connection, Table, Text, cast, literal, select, true, union_all

from anchorwatch.audit.pipeline import Auditor
from anchorwatch.core.settings import Settings
from anchorwatch.store import tables
from anchorwatch.store.engine.database import Database, insert_new

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from support.traffic import HEARTBEAT, OTTO, WREN, Chat, claude_code, openclaw

type Rows = dict[Table, list[dict[str, Any]]]

SESSIONS = 2000
AGENTS = 20
REVISIONS = 50
LONG_TURNS = 20_000
_TURNS = 40
_INCIDENTS = 4
_MONTH = 30 * 86400
_COPIED = (
    tables.sessions,
    tables.turns,
    tables.exchanges,
    tables.findings,
    tables.words,
    tables.memberships,
    tables.links,
)
_IDS = ("id", "thread", "parent", "turn")
_TIMES = ("time", "ended", "started", "updated", "opened", "last_seen", "resolved", "since", "first_seen")
_WORDS = [f"{a}{b}{c}" for a in ("sl", "m", "k", "t", "b") for b in "aeiou" for c in ("pway", "oring", "el", "ller")]
_SOUL = openclaw({"SOUL.md": WREN})
_NO_SOUL = openclaw({"SOUL.md": "[MISSING] Expected at: /home/op/workspace/SOUL.md"})


@dataclass
class Filled:
    long: str
    """The id of the long session."""
    long_turns: int
    large: str
    """The id of the session with a 450 KB prompt."""
    edited: str
    """The id of the agent with many revisions."""


def fill(database: Database, scale: float = 1) -> Filled:
    """At scale 1, a little over 100,000 turns in 2,000 sessions of 20 agents, spread over the last month."""
    templates = {name: _audited(database, chat) for name, chat in _chats().items()}
    large, count, start = templates.pop("large"), round(SESSIONS * scale), time.time() - _MONTH
    filled = Filled(_id("long"), round(LONG_TURNS * scale) // _TURNS * _TURNS, _id("large"), _agent(0))
    edited = templates.pop("edited")
    rows: Rows = defaultdict(list)
    usual = list(templates.values())
    for index in range(count - 3):
        agent = index % AGENTS
        _copy(usual[agent % len(usual)], rows, _id(index), _agent(agent), start + _MONTH * index / count)
    _copy(large, rows, filled.large, _agent(AGENTS - 1), start)
    _copy(edited, rows, _id("edited"), filled.edited, start + _MONTH - 3600)
    _chain(templates["heartbeats"], templates["restored"], rows, filled, start)
    with database.write() as connection:
        for table in _COPIED:
            insert_new(connection, table, rows[table])
        insert_new(connection, tables.agents, [_agent_row(index) for index in range(AGENTS)])
        insert_new(connection, tables.revisions, _changes(rows[tables.revisions]))
        recorded = tables.counters.update().where(tables.counters.c.name == "recorded")
        connection.execute(recorded.values(value=len(rows[tables.exchanges])))
    return filled


def _agent(index: int) -> str:
    return _id("agent", index)[:12]


def _agent_row(index: int) -> dict[str, str]:
    name = f"{_WORDS[7 * index % len(_WORDS)]}-{index}"
    return {"id": _agent(index), "name": name, "known_by": "name", "harness": "", "harness_name": ""}


def _changes(revisions: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Each copy brings its template's first revision, which is no change to an agent that has it already."""
    last: dict[str, object] = {}
    changes = []
    for row in sorted(revisions, key=lambda row: row["first_seen"]):
        if last.get(row["agent"]) != row["anchors"]:
            changes.append(row)
        last[row["agent"]] = row["anchors"]
    return changes


def _prose(chance: random.Random, words: int) -> str:
    return " ".join(chance.choices(_WORDS, k=words)).capitalize() + "."


def _chats() -> dict[str, Chat]:
    chance = random.Random(0)
    chats = {name: Chat(_SOUL) for name in ("heartbeats", "restored", "leak")}
    chats |= {name: Chat(claude_code(OTTO), session=name) for name in ("healthy", "lost", "tools")}
    for turn in range(_TURNS):
        said, reply = _prose(chance, 25), _prose(chance, 80)
        chats["healthy"].say(said, reply)
        chats["lost"].say(said, reply, system=claude_code(OTTO if turn < 25 else None))
        chats["restored"].say(said, reply, system=_NO_SOUL if 10 <= turn < 20 else _SOUL)
        chats["leak"].say(said, "HEARTBEAT_OK" if turn == 30 else reply)
        chats["heartbeats"].say(*((HEARTBEAT, "HEARTBEAT_OK") if turn % 5 else (said, reply)))
        _tool_step(chats["tools"], turn % 10, said, reply)
    lines = [f"## Rule {n}" if n % 100 == 0 else _prose(chance, 14) for n in range(6000)]
    whole = "\n".join([WREN, *lines])[:450_000]
    edited = "\n".join(line + " Or not." * (n % 7 == 6) for n, line in enumerate(whole.splitlines()))
    chats["edited"] = _often_edited(chance)
    return chats | {"large": Chat(claude_code(whole), session="large").say().say().say(system=claude_code(edited))}


def _often_edited(chance: random.Random) -> Chat:
    """Near the end, its use of the cache falls."""
    chat, soul = Chat(), WREN
    for revision in range(REVISIONS):
        cached = 9000 if revision < REVISIONS - 3 else 2000
        for _ in range(4):
            usage = {"input_tokens": 10_000 - cached, "cache_read_input_tokens": cached}
            chat.say(system=openclaw({"SOUL.md": soul}), usage=usage)
        soul += f"\n{_prose(chance, 12)}"
    return chat


def _tool_step(chat: Chat, step: int, said: str, reply: str) -> None:
    """A loop of ten turns, one of which hands a task to a subagent."""
    if step == 0:
        chat.say(said, call=("Task", {"prompt": said[::-1]}))
        agent = chat.branch(messages=[], system=claude_code(), headers={"x-claude-code-agent-id": _id(said)})
        agent.say(said[::-1], call=("Read", {"path": "diary.md"})).result(reply, reply)
    elif step < 9:
        chat.result(reply, call=("Bash", {"command": said}))
    else:
        chat.result(said, reply)


def _audited(database: Database, chat: Chat) -> Rows:
    """The rows of one session, which are taken out of the store again. Its pieces stay, for the copies to share."""
    Auditor(database, Settings()).handle(chat.events)
    with database.write() as connection:
        rows = {table: _take(connection, table) for table in (*_COPIED, tables.agents, tables.revisions)}
    if len(rows[tables.sessions]) != 1:
        raise RuntimeError(f"a template was audited as {len(rows[tables.sessions])} sessions, not one")
    return rows


def _take(connection: Connection, table: Table) -> list[dict[str, Any]]:
    rows = [dict(row) for row in connection.execute(select(table)).mappings()]
    connection.execute(table.delete())
    return rows


def _id(*seed: object) -> str:
    return hashlib.blake2b(repr(seed).encode(), digest_size=8).hexdigest()


def _copy(template: Rows, into: Rows, session: str, agent: str, start: float, offset: int = 0) -> None:
    """Add a template's rows to a session, after `offset` turns."""
    shift = start - template[tables.sessions][0]["started"]
    for table in (*_COPIED, tables.revisions):
        ids, times = ([name for name in names if name in table.c] for names in (_IDS, _TIMES))
        for source in template[table]:
            row = source | {name: _id(session, offset, source[name]) for name in ids if source[name]}
            row |= {name: source[name] + shift for name in times if source[name]}
            if table is tables.sessions:
                row["id"] = session
            row["agent" if table in (tables.memberships, tables.revisions) else "agent_id"] = agent
            row = {name: value for name, value in row.items() if name in table.c}
            if table is tables.links:
                row["key"] = int(_id(session, offset, source["key"]), 16) >> 2
            if row.get("session"):
                row["session"] = session
            if "number" in row:
                row["number"] += offset
                if offset and table is tables.turns and source["number"] == 1:
                    row["notable"] = False  # It no longer opens a session.
            if whole := row.get("evidence", {}).get("last_whole_turn"):
                row["evidence"] = row["evidence"] | {"last_whole_turn": _id(session, offset, whole)}
            into[table].append(row)


def _chain(quiet: Rows, incident: Rows, into: Rows, filled: Filled, start: float) -> None:
    """The long session: copies of a quiet template end to end, with an incident here and there."""
    blocks = filled.long_turns // _TURNS
    troubled = {blocks * (n + 1) // (_INCIDENTS + 1) for n in range(_INCIDENTS)}
    for block in range(blocks):
        template = incident if block in troubled else quiet
        _copy(template, into, filled.long, _agent(1), start + _MONTH * block / blocks, block * _TURNS)
        session = into[tables.sessions].pop()
    into[tables.sessions].append(session | {"started": start, "turns": filled.long_turns})


def multiply(database: Database, times: int) -> None:
    """Copy what `fill` made inside the database, under longer ids. Python is too slow for millions of rows."""
    copies = union_all(*(select(literal(copy, BigInteger).label("copy")) for copy in range(1, times))).subquery()
    suffix = "-" + cast(copies.c.copy, Text)
    with database.write() as connection:
        for table in (*_COPIED, tables.agents, tables.revisions):
            agent = "agent" if table in (tables.memberships, tables.revisions) else "agent_id"
            values = {column.name: column + suffix for column in table.c if column.name in (*_IDS, "session", agent)}
            if table is tables.links:
                values["key"] = table.c.key + copies.c.copy * 2**52
            rows = select(*(values.get(column.name, column) for column in table.c)).join_from(table, copies, true())
            connection.execute(table.insert().from_select(table.c.keys(), rows))


def fill_fleet(database: Database, agents: int) -> None:
    """Each agent has 20 sessions and about 1,000 turns, spread over the last month."""
    fill(database, 0.2)
    if agents > AGENTS:
        multiply(database, agents // AGENTS)
