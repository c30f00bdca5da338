"""Claude Code's transcripts and raw bodies, from small files in their shape and from the real program."""

import hashlib
import itertools
import json
import os
import subprocess
import uuid
from datetime import UTC, datetime

import pytest

from anchorwatch.captures import merging
from anchorwatch.captures.dispatch import Dispatcher
from anchorwatch.captures.files import Reading, read_capture
from anchorwatch.captures.records.claude_code import TRANSCRIPTS
from anchorwatch.core.errors import UserError
from anchorwatch.core.records.exchange import Request
from anchorwatch.demo.model.server import Reply, ScriptedModel, ToolCall
from support.harness import isolated
from support.real import environment_for, installed, write
from support.traffic import WREN, audit, claude_code

RULES = "Write each order down before you confirm it. Never sell yesterday's bread as fresh."
REMINDER = f"<system-reminder>\n# claudeMd\nContents of /shop/CLAUDE.md:\n\n{RULES}\n</system-reminder>"
_seconds = itertools.count(1_790_000_000, 2)


def now():
    return datetime.fromtimestamp(next(_seconds), UTC).isoformat()


def text(words):
    return {"type": "text", "text": words}


def name_of(value):
    spelled = json.dumps(value, sort_keys=True, ensure_ascii=False, separators=(",", ":"))
    return hashlib.sha256(spelled.encode(errors="backslashreplace")).hexdigest()


class Session:
    """Writes a transcript. `keeps` is how it records the prompt: "requests", "snapshots" or not at all."""

    def __init__(self, keeps="requests"):
        self.keeps, self.id, self.parent, self.history, self.base = keeps, str(uuid.uuid4()), None, [], {}
        self.records = [{"type": "queue-operation", "timestamp": now(), "sessionId": self.id}]

    def add(self, kind, **fields):
        self.records.append({"type": kind, "sessionId": self.id, "version": "2.1.358", "timestamp": now(), **fields})

    def row(self, kind, **fields):
        before, self.parent = self.parent, str(uuid.uuid4())
        self.add(kind, uuid=self.parent, parentUuid=before, isSidechain=False, **fields)

    def say(self, persona=WREN, answer=None):
        question, request = f"Is order {uuid.uuid4()} ready?", str(uuid.uuid4())
        self.row("user", message={"role": "user", "content": question})
        is_first, (_, identity, prompt) = not self.history, claude_code(persona)
        self.history.append({"role": "user", "content": [text(REMINDER)] * is_first + [text(question)]})
        if self.keeps == "requests":
            self._request(request, {"system": [text(identity), text(prompt)], "tools": [{"name": "Read"}]})
        elif self.keeps == "snapshots" and is_first:
            self.row("attachment", attachment={"type": "instructions"}, rendered=[{"content": REMINDER}])
            self.row("attachment", attachment={"type": "prompt_snapshot", "systemPrompt": [prompt]})
        blocks = answer or [text("Let me see."), text(f"Order {request} is ready.")]
        for block in blocks:
            message = {"id": f"msg_{request}", "role": "assistant", "model": "claude-x", "content": [block]}
            self.row("assistant", message=message, **({"requestRef": request} if self.keeps == "requests" else {}))
        self.history.append({"role": "assistant", "content": blocks})
        return self

    def _request(self, request, shape):
        self.add("api-request-shape", shapeHash=name_of(shape), shape=shape)
        if len(self.history) == 1:
            self.add("api-request-blob", hash=name_of(self.history[0]), message=self.history[0])
        links = {"keep": 0, **self.base}
        tail = [name_of(message) for message in self.history[links["keep"] :]]
        options = {"querySource": "sdk", "params": {"model": "claude-x"}, "shapeHash": name_of(shape)}
        self.add("api-request", id=request, tail=tail, **links, **options)
        self.base = {"base": request, "keep": len(self.history)}

    def compact(self):
        self.parent, self.history, self.base = None, [], {}
        self.row("system", subtype="compact_boundary")
        self.row(
            "user", message={"role": "user", "content": "This session is being continued from a previous conversation."}
        )
        return self

    def fork(self):
        fork = Session(self.keeps)
        fork.records += [record | {"sessionId": fork.id} for record in self.records if "uuid" in record]
        fork.parent, fork.history = self.parent, list(self.history)
        fork.add("api-request-blob", hash=name_of(self.history[0]), message=self.history[0])
        return fork

    def save(self, folder):
        return write(folder / f"{self.id}.jsonl", "".join(json.dumps(record) + "\n" for record in self.records))


def requests(path, reading=None):
    return [event for event in read_capture(path, reading) if isinstance(event, Request)]


def audited(*paths):
    return audit([event for path in paths for event in read_capture(path)])


def states(found):
    return [turn.state for turn in found.turns]


def test_a_loss_is_found_at_its_request(tmp_path):
    session = Session().say().say().say(persona=None)
    found = audited(session.save(tmp_path))
    ((kind, entry),) = [(finding["kind"], finding["entry"]) for finding in found.findings]
    assert (kind, session.records[entry]["id"]) == ("anchor_lost", session.base["base"])
    assert {(turn.via, turn.harness) for turn in found.turns} == {("Claude Code's transcript", "claude-code")}


def test_messages_that_only_the_rows_spell_out_are_put_back(tmp_path):
    session = Session().say(answer=[text("Half an emoji: \ud83d"), text("Olé")]).say().say()
    last = requests(session.save(tmp_path))[-1]
    assert (json.loads(last.body)["messages"], last.unseen) == (session.history[:-1], "")


def test_a_reply_that_was_hashed_in_another_spelling_hides_nothing(tmp_path):
    session = Session().say()
    session.history[-1] = {"role": "assistant", "content": [text("As it was on the wire.")]}
    assert states(audited(session.say().say(persona=None).save(tmp_path))) == ["anchored", "anchored", "lost"]


def test_a_snapshot_holds_until_the_next_compaction(tmp_path):
    found = audited(Session("snapshots").say().say().compact().say(persona=None).save(tmp_path))
    assert (states(found), found.alerts) == (["anchored", "anchored", "lost"], [("anchor_lost", 3)])


def test_a_transcript_with_no_prompt_is_neither_lost_nor_whole(tmp_path):
    found = audited(Session(keeps=None).say().say().save(tmp_path))
    assert (states(found), found.findings, len(found.sessions)) == (["unknown"] * 2, [], 1)


@pytest.mark.parametrize(("keeps", "kind"), [("requests", "api-request-blob"), ("snapshots", "attachment")])
def test_a_missing_line_that_held_a_rule_file_is_no_loss(tmp_path, keeps, kind):
    session = Session(keeps).say()
    start = len(session.records)
    session.compact().say()
    session.records.remove(next(record for record in session.records[start:] if record["type"] == kind))
    found = audited(session.save(tmp_path))
    assert (states(found), found.findings) == (["anchored", "unknown"], [])


@pytest.mark.parametrize("keeps", ["requests", "snapshots", None])
def test_a_fork_does_not_repeat_the_calls_that_it_copies(tmp_path, keeps):
    parent = Session(keeps).say().say()
    parent.save(tmp_path)
    parent.fork().say().save(tmp_path)
    assert len(requests(tmp_path)) == 3


def test_a_call_waits_under_the_id_that_it_keeps(tmp_path):
    session, dispatcher, unanswered = Session().say().say(), Dispatcher(tmp_path), []
    for index, record in enumerate(session.records):
        dispatcher.take(record, index)
        if record["type"] == "api-request":
            unanswered += [(entry.id, entry.body) for entry in dispatcher.waiting() if not entry.reply]
    assert unanswered == [(request.id, request.body) for request in requests(session.save(tmp_path))]


@pytest.mark.parametrize("most_open", [1, 128])
def test_a_folder_gives_every_call_and_no_noise(tmp_path, monkeypatch, most_open):
    monkeypatch.setattr(merging, "MOST_OPEN", most_open)
    project, sessions = tmp_path / "moved/projects/shop", [Session(), Session()]
    for session in sessions * 2:
        session.say().save(project)
    write(project / "memory/MEMORY.md", "Six sacks.")
    write(project / sessions[0].id / "subagents/agent-a.meta.json", {"agentType": "Explore"})
    write(
        project / sessions[0].id / "tool-results/a.txt", {"model": "m", "messages": [{"role": "user", "content": "?"}]}
    )
    reading = Reading()
    assert [json.loads(request.body)["model"] for request in requests(project, reading)] == ["claude-x"] * 4
    assert reading.skipped == []
    assert len(TRANSCRIPTS.files({"CLAUDE_CONFIG_DIR": str(tmp_path / "moved")})) == 2


def test_files_are_merged_in_the_order_of_their_calls():
    times = {"a": [1, 5, 6], "b": [2, 3], "c": [4, 7]}
    found = merging.by_time(
        [(4, "c"), (1, "a"), (2, "b")], lambda name: (merging.Entry(started=t) for t in times[name])
    )
    assert [entry.started for entry in found] == [1, 2, 3, 4, 5, 6, 7]


def bodies(folder, personas):
    """Named so that the order of names is the reverse of that of the calls."""
    history, lines = [], []
    for number, persona in enumerate(personas):
        asked, answered = f"{uuid.UUID(int=9 - number)}.request.json", f"req_{number}.response.json"
        history.append({"role": "user", "content": f"Is order {number} ready?"})
        write(folder / asked, {"model": "m", "system": [*map(text, claude_code(persona))], "messages": history})
        history.append({"role": "assistant", "content": [text(f"Order {number} is ready.")]})
        write(folder / answered, history[-1])
        line = {"timestamp": now(), "session_id": "s", "query_source": "sdk"}
        lines.append(json.dumps(line | {"request_file": asked, "response_file": answered}))
    return write(folder / "index.jsonl", "\n".join(lines))


@pytest.mark.parametrize("given", [".", "index.jsonl"])
def test_raw_bodies_are_ordered_and_paired_by_their_index(tmp_path, given):
    bodies(tmp_path, [WREN, WREN, None])
    found = audited(tmp_path / given)
    assert [(finding["kind"], finding["entry"]) for finding in found.findings] == [("anchor_lost", 2)]
    assert [turn.reply for turn in found.turns] == [f"Order {number} is ready." for number in range(3)]


def test_raw_bodies_with_no_index_need_their_times(tmp_path):
    bodies(tmp_path, [WREN, WREN, None]).unlink()
    files = sorted(tmp_path.glob("*.request.json"), reverse=True)
    for number, file in enumerate(files):
        os.utime(file, (0, 1_790_000_000 + number))
    assert audited(tmp_path).alerts == [("anchor_lost", 3)]
    for file in files:
        os.utime(file, (0, 1_790_000_000))
    with pytest.raises(UserError, match="lost the times"):
        audited(tmp_path)


@pytest.mark.parametrize(("is_copy", "alerts"), [(False, [("anchor_lost", 3)]), (True, [])])
def test_a_request_that_the_index_lacks_is_placed_by_its_time(tmp_path, is_copy, alerts):
    index = bodies(tmp_path, [WREN, WREN, None])
    lines = index.read_text().splitlines()
    write(index, "\n".join(lines[:2]))
    for record in map(json.loads, lines):
        ended = datetime.fromisoformat(record["timestamp"]).timestamp()
        os.utime(tmp_path / record["request_file"], (0, ended + 9000 if is_copy else ended - 1))
    assert audited(tmp_path).alerts == alerts


def test_an_index_names_only_files_beside_it(tmp_path):
    index = bodies(tmp_path, [WREN])
    moved = write(tmp_path / "other/index.jsonl", index.read_text().replace('_file": "', '_file": "../'))
    with pytest.raises(UserError, match="not beside the index"):
        audited(moved)


def play(program, path, folder):
    """Runs inside the namespace."""
    project = write(folder / "shop/CLAUDE.md", RULES).parent
    reads = [ToolCall("Read", {"file_path": str(write(project / name, f"{name}: six é"))}) for name in "ab"]
    task = ToolCall("Agent", {"description": "Count", "prompt": "Count the sacks.", "subagent_type": "general-purpose"})
    replies = [Reply("Looking.", reads), Reply("Busy.", status=529), Reply("Asking.", [task])]

    def script(request):
        is_due = replies and request.json.get("tools")
        return replies.pop(0) if is_due else f"Order {len(model.requests)} is in the book, and flour comes on Friday."

    with ScriptedModel(script, tls=False) as model:
        variables = environment_for("claude", folder / "home", path, model.url)
        variables["OTEL_LOG_RAW_API_BODIES"] = f"file:{folder}/bodies"
        persona = ("--append-system-prompt", WREN)
        for words in (
            ("Read", *persona),
            ("Again", "-c", "--fork-session", *persona),
            ("/compact", "-c"),
            ("Well?", "-c"),
        ):
            options = {"cwd": project, "stdin": subprocess.DEVNULL, "timeout": 150}
            subprocess.run([program, "-p", *words], env=variables, check=True, **options)
        return [request.json for request in model.requests if "messages" in request.json]


def what_the_model_reads(body):
    def bare(content):
        blocks = [text(content)] if isinstance(content, str) else content
        return [{name: value for name, value in block.items() if name != "cache_control"} for block in blocks]

    system = [block["text"] for block in body["system"] if not block["text"].startswith("x-anthropic-billing")]
    return (
        system,
        bare(body["tools"]),
        [message | {"content": bare(message["content"])} for message in body["messages"]],
    )


@pytest.mark.external
def test_the_real_records_give_the_calls_that_were_sent(tmp_path):
    sent = isolated(play, *installed("claude-2.1.358"), tmp_path)
    projects, raw = tmp_path / "home/.claude/projects", tmp_path / "bodies"
    rebuilt = [what_the_model_reads(json.loads(request.body)) for request in requests(projects) if not request.unseen]
    others = [what_the_model_reads(body) for body in sent if "Respond with TEXT ONLY" not in str(body["messages"])]
    assert sorted(name_of(call) for call in rebuilt) == sorted(name_of(call) for call in others)
    for paths in [projects], [raw], [projects, raw], [raw, projects]:
        found = audited(*paths)
        assert [finding["kind"] for finding in found.findings] == ["anchor_lost"]
        assert {turn.role for turn in found.turns} == {"main", "subagent", "side"}
        assert len(found.turns) == len(sent)
