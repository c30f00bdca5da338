"""OpenClaw's trajectory, payload log and cache trace, in the shapes that release 2026.9.6 writes."""

import json
import sqlite3
from contextlib import closing
from datetime import UTC, datetime

import pytest

from anchorwatch.captures.files import read_capture
from anchorwatch.captures.records.openclaw import PLACES, TrajectoryTable
from anchorwatch.core.errors import UserError
from support.traffic import audit

SOUL = "You are Wren, the assistant at Tidewater Bakery. Keep the order book and be brief."
GONE = "[MISSING] Expected at: /srv/bakery/SOUL.md"
TOO_LONG = {"truncated": True, "reason": "trajectory-field-size-limit", "originalChars": 44549}
CUT = "[Truncated]"
TABLE = "trajectory_runtime_events"


class Claw:
    """One session, as each of the three records has it."""

    def __init__(self, session="one", start=1_790_000_000):
        self.session, self.now, self.messages = session, start, []
        self.trajectory, self.payloads, self.trace = [], [], []

    def run(self, soul=SOUL, *, tools=0, too_long=False, cut=False, workspace="/srv/bakery"):
        self.now += 60
        self.base = {"sessionId": self.session, "sessionKey": f"agent:baker:{self.session}", "runId": f"r{self.now}"}
        self.base |= {"workspaceDir": workspace, "modelId": "m"}
        prompt = (
            f"You are a personal assistant running inside OpenClaw.\n## Workspace\nWorking directory: {workspace}\n"
            f"# Project Context\n## {workspace}/SOUL.md\n{soul}\n## Silent Replies\nSay nothing.\n"
            f"Runtime: agent=baker | sessionId={self.session} | host=oven\n"
        )
        asked = f"Is the {self.now} order ready?"
        system = TOO_LONG if too_long else prompt
        self._event("prompt.submitted", systemPrompt=system, prompt=asked, messages=self._listed(cut))
        self.messages.append({"role": "user", "content": asked})
        for step in range(tools + 1):
            self._call(prompt, cut, has_tool=step < tools)
        self._event("model.completed", messagesSnapshot=self._listed(cut), assistantTexts=[self.answer])
        self.trace.append(self._stamped(stage="session:after", messages=list(self.messages)))
        return self

    def _call(self, prompt, cut, has_tool):
        self.trace.append(self._stamped(stage="stream:context", system=prompt, messages=list(self.messages)))
        sent = [as_sent(message) for message in self._listed(cut)]
        payload = {"model": "m", "messages": sent, "system": CUT if cut else prompt, "tools": [{"name": "read"}, CUT]}
        self.payloads.append(self._stamped(stage="request", payload=payload))
        self.answer, call = f"The {self.now} order is in the book.", f"call{self.now}"
        content = [{"type": "text", "text": self.answer}]
        content += [{"type": "toolCall", "id": call, "name": "read", "arguments": {"path": call}}] * has_tool
        reply = {"role": "assistant", "content": content, "responseId": f"msg_{self.now:020}"}
        self.messages.append(reply | {"timestamp": self.now * 1000 + 5})
        self.messages += [{"role": "toolResult", "toolCallId": call, "content": f"Page {call}"}] * has_tool
        self.now += 2

    def _listed(self, cut):
        return self.messages[:2] + [CUT] * len(self.messages[2:]) if cut else list(self.messages)

    def _stamped(self, **fields):
        return self.base | {"ts": datetime.fromtimestamp(self.now, UTC).isoformat()} | fields

    def _event(self, kind, **data):
        self.trajectory.append(self._stamped(traceSchema="openclaw-trajectory", type=kind, data=data))


def as_sent(message):
    match message:
        case {"role": "toolResult"}:
            result = {"type": "tool_result", "tool_use_id": message["toolCallId"], "content": message["content"]}
            return {"role": "user", "content": [result]}
        case {"role": "assistant", "content": [text, *calls]}:
            uses = [{"type": "tool_use", "id": c["id"], "name": c["name"], "input": c["arguments"]} for c in calls]
            return {"role": "assistant", "content": [text, *uses]}
    return message


@pytest.fixture
def check(tmp_path):
    def check(*files):
        events = []
        for number, records in enumerate(files):
            path = tmp_path / f"{number}.jsonl"
            path.write_text("".join(f"{json.dumps(record)}\n" for record in records))
            events += read_capture(path)
        return audit(events)

    return check


@pytest.mark.parametrize(
    "kinds", [["trajectory"], ["payloads"], ["trace"], ("trajectory", "payloads"), ("payloads", "trace")]
)
def test_each_call_is_one_turn_and_the_loss_is_found(check, kinds):
    claw = Claw().run(tools=1).run(GONE)
    found = check(*(getattr(claw, kind) for kind in kinds))
    assert [turn.kind for turn in found.turns] == ["human", "tool_result", "human"]
    assert found.alerts == [("anchor_lost", 3)]


def test_a_prompt_over_the_limit_is_unknown_and_keeps_its_session_and_agent(check):
    first = Claw().run().run(GONE, too_long=True).run()
    moved = Claw("two", first.now).run(too_long=True, workspace="/srv/bakrey")
    found = check([{"event_json": json.dumps(event)} for event in first.trajectory + moved.trajectory])
    assert [turn.state for turn in found.turns] == ["anchored", "unknown", "anchored", "unknown"]
    assert [turn.number for turn in found.turns] == [1, 2, 3, 1]
    assert (len({turn.own_agent for turn in found.turns}), found.findings) == (1, [])
    assert "OPENCLAW_CACHE_TRACE=1" in found.turns[1].unseen
    assert ["another workspace" in turn.unseen for turn in found.turns] == [False, False, False, True]


@pytest.mark.parametrize("kind", ["trajectory", "payloads"])
def test_a_long_session_that_is_cut_raises_nothing_until_the_cache_trace_shows_the_loss(check, kind):
    claw = Claw().run()
    for soul in [SOUL] * 8 + [GONE]:
        claw.run(soul, too_long=True, cut=True)
    alone = check(getattr(claw, kind))
    assert [(turn.number, turn.state) for turn in alone.turns[1:]] == [(n, "unknown") for n in range(2, 11)]
    assert alone.findings == []
    both = check(getattr(claw, kind), claw.trace)
    assert (len(both.turns), both.alerts) == (10, [("anchor_lost", 10)])


def test_tools_that_a_record_leaves_out_are_not_dropped(check):
    claw = Claw().run().run()
    claw.payloads[0]["payload"]["tools"].remove(CUT)
    assert check(claw.payloads).findings == []
    claw.payloads[1]["payload"]["tools"] = []
    assert check(claw.payloads).alerts == [("tools_dropped", 2)]


def test_a_cache_trace_with_its_content_switched_off(check):
    claw = Claw().run().run()
    found = check([{name: line[name] for name in line.keys() - {"system"}} for line in claw.trace])
    assert ([turn.state for turn in found.turns], found.findings) == (["unknown"] * 2, [])


def opened(path):
    connection = sqlite3.connect(path, isolation_level=None)
    connection.executescript(
        f"PRAGMA journal_mode=WAL; PRAGMA synchronous=OFF; CREATE TABLE {TABLE} (session_id, event_json, created_at)"
    )
    return closing(connection)


def insert(connection, events):
    rows = [
        (event["sessionId"], json.dumps(event), datetime.fromisoformat(event["ts"]).timestamp()) for event in events
    ]
    connection.executemany(f"INSERT INTO {TABLE} VALUES (?, ?, ?)", rows)


def test_the_table_is_followed_while_it_is_written_trimmed_and_emptied(tmp_path):
    path = tmp_path / "agent?.sqlite"
    events, table = Claw().run().run().run().trajectory, TrajectoryTable(path)
    with opened(path) as harness:
        insert(harness, events[:3])
        harness.execute("BEGIN IMMEDIATE")
        [first], [waiting] = list(table.read_on()), table.waiting()
        insert(harness, events[3:4])
        harness.execute(f"DELETE FROM {TABLE} WHERE rowid = 1")
        harness.execute("COMMIT")
        [second] = table.read_on()
        assert (second.id, bool(waiting.reply), bool(second.reply)) == (waiting.id, False, True)
        assert [(entry.id, entry.index) for entry in TrajectoryTable(path).read_on()] == [(second.id, 2)]
        harness.execute(f"DELETE FROM {TABLE}")
        assert list(table.read_on()) == []
        insert(harness, events[4:])
        [third] = table.read_on()
        assert (first.index < second.index < third.index, list(table.read_on())) == (True, [])


def test_a_closed_database_is_read_and_left_as_it_was(tmp_path):
    path = tmp_path / "openclaw-agent.sqlite"
    with opened(path) as harness:
        harness.execute(f"INSERT INTO {TABLE} VALUES ('one', '{{', 0)")
        insert(harness, Claw().run().run(GONE).trajectory)
    before = path.read_bytes()
    events = list(read_capture(path))
    assert (list(tmp_path.iterdir()), path.read_bytes()) == ([path], before)
    assert audit(events).alerts == [("anchor_lost", 2)]


def test_another_database_is_refused(tmp_path):
    with closing(sqlite3.connect(tmp_path / "other.db")) as other:
        other.execute("CREATE TABLE orders (loaf)")
    with pytest.raises(UserError, match="cannot be read as OpenClaw's database"):
        list(read_capture(tmp_path / "other.db"))


@pytest.mark.parametrize(
    ("variables", "folder"),
    [
        ({}, "/home/kim/.openclaw"),
        ({"OPENCLAW_HOME": "~/claw"}, "/home/kim/claw/.openclaw"),
        ({"OPENCLAW_HOME": "/srv", "OPENCLAW_STATE_DIR": "~/state"}, "/srv/state"),
        ({"OPENCLAW_STATE_DIR": "/var/claw"}, "/var/claw"),
    ],
)
def test_the_places_follow_openclaws_variables(variables, folder):
    assert {str(place.folder({"HOME": "/home/kim"} | variables)) for place in PLACES} == {folder}
