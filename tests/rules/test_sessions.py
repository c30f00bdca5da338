import json
import sqlite3
import subprocess
from contextlib import closing

import pytest
from msgspec import structs

from anchorwatch.audit.pipeline import Auditor
from anchorwatch.core.bodies.codings import zstd
from anchorwatch.core.settings import Settings
from anchorwatch.rules.repository import Repository
from anchorwatch.rules.sessions import Event, looks_failed, stored_sessions, working_directories
from anchorwatch.rules.transcripts import transcript_sessions
from support.git import committed, git
from support.traffic import WREN, Chat, claude_code

TIME = "2026-03-01T10:00:00Z"
STORY = [
    Event("person", "Run the tests"),
    Event("tool_call", '{"command":"make"}', "Bash"),
    Event("tool_result", "no rule", "Bash", failed=True),
    Event("agent", "They fail."),
]


def chat_in(folder, session):
    return Chat(claude_code(WREN, own=f" - Primary working directory: {folder}"), session=session)


def test_stored_sessions_are_the_repositorys_own_with_each_event_once(database, tmp_path):
    root = tmp_path / "app"
    chat = chat_in(root / "src", "ours").say("Run the tests", call=("Bash", {"command": "make"}))
    used = chat.messages[-1]["content"][-1]["id"]
    chat.say([{"type": "tool_result", "tool_use_id": used, "content": "no rule", "is_error": True}], "They fail.")
    other = chat_in(tmp_path / "app-two", "theirs").say()
    Auditor(database, Settings()).handle(chat.events + other.events)
    with database.read() as connection:
        (session,) = stored_sessions(connection, root)
        assert working_directories(connection) == [tmp_path / "app-two", root / "src"]
    assert (session.id, session.events) == ("ours", STORY)
    assert any(WREN in prompt for prompt in session.prompts)


def test_history_before_a_compaction_is_kept_and_not_doubled(database, tmp_path):
    chat = chat_in(tmp_path, "long").say("One", "A").say("Two", "B").say("Three", "C")
    del chat.messages[:4]
    chat.say("Four", "D")
    Auditor(database, Settings()).handle(chat.events)
    with database.read() as connection:
        (session,) = stored_sessions(connection, tmp_path)
    assert [event.text for event in session.events] == ["One", "A", "Two", "B", "Three", "C", "Four", "D"]


def test_what_is_done_again_after_a_compaction_counts_again(database, tmp_path):
    chat = chat_in(tmp_path, "long").say("Go on", "Done").say("Go on", "Done").say("Three", "C")
    del chat.messages[:4]
    chat.say("Four", "D").say("Go on", "Done")
    Auditor(database, Settings()).handle(chat.events)
    with database.read() as connection:
        (session,) = stored_sessions(connection, tmp_path)
    assert [event.text for event in session.events] == [
        *["Go on", "Done"] * 2,
        "Three",
        "C",
        "Four",
        "D",
        "Go on",
        "Done",
    ]


def test_a_clone_belongs_by_its_remote(tmp_path):
    remotes = {"a": "git@example.org:yard/app.git", "b": "https://example.org/yard/app", "c": "git@example.org:yard/b"}
    for name, remote in remotes.items():
        subprocess.run(["git", "init", "-q", tmp_path / name], check=True)
        subprocess.run(["git", "-C", tmp_path / name, "remote", "add", "origin", remote], check=True)
    repository = Repository(tmp_path / "a")
    assert [repository.holds(str(tmp_path / name)) for name in ("b", "c", "gone")] == [True, False, False]
    assert repository.holds(str(tmp_path / "gone"), remotes["b"])


@pytest.mark.parametrize(
    ("text", "failed"),
    [("Exit code 2\nno", True), ("Process exited with code 1", True), ("Exit code: 0", False), ("0 errors", False)],
)
def test_failures_by_wording(text, failed):
    assert looks_failed(text) is failed


def claude_lines(cwd):
    contents = [
        ("user", "Run the tests"),
        ("assistant", [{"type": "tool_use", "id": "t", "name": "Bash", "input": {"command": "make"}}]),
        ("user", [{"type": "tool_result", "tool_use_id": "t", "content": "no rule", "is_error": True}]),
        ("assistant", [{"type": "text", "text": "They fail."}]),
    ]
    head = {"sessionId": "s1", "cwd": cwd, "timestamp": TIME}
    return [head | {"type": role, "message": {"content": content}} for role, content in contents]


def codex_lines(cwd):
    items = [
        {"type": "message", "role": "user", "content": [{"text": "<environment_context>x</environment_context>"}]},
        {"type": "message", "role": "user", "content": [{"text": "Run the tests"}]},
        {"type": "function_call", "call_id": "t", "name": "Bash", "arguments": "{}"},
        {"type": "function_call_output", "call_id": "t", "output": "Process exited with code 2"},
        {"type": "message", "role": "assistant", "content": [{"text": "They fail."}]},
    ]
    head = {"type": "session_meta", "timestamp": TIME, "payload": {"id": "s1", "cwd": cwd}}
    return [head, *({"type": "response_item", "payload": item} for item in items)]


def pi_lines(cwd):
    messages = [
        {"role": "user", "content": "Run the tests"},
        {"role": "assistant", "content": [{"type": "toolCall", "id": "t", "name": "Bash", "arguments": {}}]},
        {"role": "toolResult", "toolCallId": "t", "content": [{"text": "no rule"}], "isError": True},
        {"role": "assistant", "content": [{"type": "text", "text": "They fail."}]},
    ]
    head = {"type": "session", "id": "s1", "cwd": cwd, "timestamp": TIME}
    return [head, *({"type": "message", "message": message} for message in messages)]


def outline(events):
    return [(event.kind, event.tool or event.text, event.failed) for event in events]


@pytest.mark.parametrize(
    ("folder", "lines"),
    [
        (".claude/projects/p", claude_lines),
        (".codex/sessions/2026/03/01", codex_lines),
        (".pi/agent/sessions/p", pi_lines),
    ],
)
def test_transcripts_are_read_past_damage(tmp_path, folder, lines):
    (place := tmp_path / folder).mkdir(parents=True)
    damage = b'\n{"cut\n[]\nnull\n\xff\xfe\n{"type":"user","message":3,"payload":3}\n'
    for name in ("app", "other"):
        records = [json.dumps(line).encode() for line in lines(str(tmp_path / name))]
        (place / f"rollout-{name}.jsonl").write_bytes(damage + damage.join(records))
    (place / "rollout-folder.jsonl").mkdir()
    warnings = []
    (session,) = transcript_sessions(tmp_path / "app", tmp_path, warnings.append)
    assert ["rollout-app.jsonl" in warning for warning in warnings] == [True]
    assert (session.id, session.prompts, outline(session.events)) == ("s1", None, outline(STORY))
    assert transcript_sessions(tmp_path / "third", tmp_path) == []


@pytest.mark.parametrize(("others", "found"), [([], {"codex", "claude-code"}), (["git@example.org:b"], {"codex"})])
def test_transcripts_of_a_checkout_that_has_moved(tmp_path, others, found):
    git(root := committed(tmp_path / "new", "a.py"), "remote add origin https://example.org/yard/app")
    files = {".claude/projects/p/a.jsonl": claude_lines(str(tmp_path / "old/src"))}
    for number, remote in enumerate(["git@example.org:yard/app.git", *others]):
        lines = files[f".codex/sessions/rollout-{number}.jsonl"] = codex_lines(str(tmp_path / "old"))
        lines[0]["payload"] |= {"id": f"codex-{number}", "git": {"repository_url": remote}}
    for name, lines in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text("\n".join(map(json.dumps, lines)))
    assert sorted(session.source for session in transcript_sessions(root, tmp_path)) == sorted(found)


def test_stored_sessions_of_a_checkout_that_has_moved(database, tmp_path):
    git(root := committed(tmp_path / "new", "a.py"), "remote add origin https://example.org/yard/app")
    named = {"workspaces": {str(tmp_path / "old"): {"associated_remote_urls": {"origin": "git@example.org:yard/app"}}}}
    request, *rest = chat_in(tmp_path / "old", "named").say("One").events
    request = structs.replace(request, headers=[*request.headers, ("x-codex-turn-metadata", json.dumps(named))])
    others = chat_in(tmp_path / "old", "beside").say("Two").events + chat_in(tmp_path / "far", "far").say("3").events
    Auditor(database, Settings()).handle([request, *rest, *others])
    with database.read() as connection:
        assert {session.id for session in stored_sessions(connection, root)} == {"named", "beside"}


def test_opencode_database(tmp_path):
    (path := tmp_path / ".local/share/opencode/opencode.db").parent.mkdir(parents=True)
    parts = [
        ("user", {"type": "text", "text": "Run the tests"}),
        ("assistant", {"type": "tool", "tool": "Bash", "state": {"status": "error", "error": "no rule"}}),
        ("assistant", None),
        ("assistant", {"type": "text", "text": "They fail."}),
    ]
    with closing(sqlite3.connect(path)) as db, db:
        db.execute("CREATE TABLE session (id, directory, time_created, parent_id)")
        db.execute("CREATE TABLE message (id, session_id, time_created, data)")
        db.execute("CREATE TABLE part (id, message_id, data)")
        db.execute("INSERT INTO session VALUES ('s1', ?, 1000, NULL)", [str(tmp_path)])
        for number, (role, part) in enumerate(parts):
            db.execute("INSERT INTO message VALUES (?, 's1', 1, ?)", [number, json.dumps({"role": role})])
            db.execute("INSERT INTO part VALUES (1, ?, ?)", [number, json.dumps(part)])
    (session,) = transcript_sessions(tmp_path, tmp_path)
    assert outline(session.events) == outline(STORY)
    path.write_bytes(b"not a database")
    assert transcript_sessions(tmp_path, tmp_path) == []


def test_an_archived_and_compressed_transcript_of_codex(tmp_path):
    (place := tmp_path / ".codex/archived_sessions").mkdir(parents=True)
    lines = "\n".join(map(json.dumps, codex_lines(str(tmp_path))))
    (place / "rollout-a.jsonl.zst").write_bytes(zstd.compress(lines.encode()))
    assert outline(transcript_sessions(tmp_path, tmp_path)[0].events) == outline(STORY)


def test_a_subagent_of_codex_does_not_pass_for_its_parent(tmp_path):
    (place := tmp_path / ".codex/sessions").mkdir(parents=True)
    parent = codex_lines(str(tmp_path))
    child = parent[0] | {"payload": {"id": "s2", "cwd": str(tmp_path), "source": {"subagent": {}}}}
    for name, lines in (("a", parent), ("b", [child, *parent[:3]])):
        (place / f"rollout-{name}.jsonl").write_text("\n".join(map(json.dumps, lines)))
    assert [outline(session.events) for session in transcript_sessions(tmp_path, tmp_path)] == [outline(STORY)]


def test_what_a_person_types_while_claude_code_works(tmp_path):
    (place := tmp_path / ".claude/projects/p").mkdir(parents=True)
    queued = {"type": "attachment", "attachment": {"type": "queued_command", "prompt": "Use pnpm."}}
    notice = queued | {"attachment": queued["attachment"] | {"commandMode": "task-notification", "prompt": "Built."}}
    lines = [*claude_lines(str(tmp_path)), queued, notice]
    (place / "a.jsonl").write_text("\n".join(map(json.dumps, lines)), "utf-8-sig")
    assert transcript_sessions(tmp_path, tmp_path)[0].events[-1] == Event("person", "Use pnpm.")
