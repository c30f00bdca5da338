"""Codex's rollouts and pi's session files: small ones written here, and those of the real harnesses."""

import json
import subprocess
from datetime import UTC, datetime

import pytest

from anchorwatch.captures.dispatch import Dispatcher
from anchorwatch.captures.files import read_capture
from anchorwatch.captures.following.growing import stamp_of
from anchorwatch.captures.records import places
from anchorwatch.captures.records.unusable import UNUSABLE
from anchorwatch.core.bodies.codings import zstd
from anchorwatch.demo.model.server import ScriptedModel
from support.harness import isolated
from support.real import environment_for, installed, write
from support.traffic import audit

PERSONA = "You are Wren, the assistant at Tidewater Bakery. Keep the order book and be brief."
RULES = "Write each order down before you confirm it.\nNever sell yesterday's bread as fresh."


def stamped(records):
    times = (datetime.fromtimestamp(1_790_000_000 + at, UTC).isoformat() for at in range(len(records)))
    return [record | {"timestamp": time} for record, time in zip(records, times, strict=True)]


def check(folder, *files):
    paths = [write(folder / f"{at}.jsonl", "\n".join(map(json.dumps, file))) for at, file in enumerate(files)]
    return audit([event for path in paths for event in read_capture(path)])


def item(role, *texts):
    content = [{"type": "output_text" if role == "assistant" else "input_text", "text": text} for text in texts]
    return {"type": "response_item", "payload": {"type": "message", "role": role, "content": content}}


def codex_turn(number):
    usage = {"type": "token_usage_record", "payload": {"response_id": f"resp_{number}", "usage": {}}}
    return [item("user", f"Is order {number} ready?"), item("assistant", f"Order {number} is in the book."), usage]


def rollout(*later, session="one", source="cli"):
    meta = {"id": session, "source": source, "base_instructions": {"text": "You are Codex, a coding agent."}}
    opening = [
        item("developer", PERSONA, "<permissions instructions>Ask first.</permissions instructions>"),
        item("user", f"# AGENTS.md instructions for /srv\n\n<INSTRUCTIONS>\n{RULES}\n</INSTRUCTIONS>"),
    ]
    return stamped([{"type": "session_meta", "payload": meta}, *opening, *codex_turn(1), *later])


def pi_session(*entries, session="one"):
    chained = [{"id": str(at), "parentId": str(at - 1) if at else None} | entry for at, entry in enumerate(entries)]
    return stamped([{"type": "session", "id": session, "cwd": "/srv"}, *chained])


def pi_system(**sections):
    return {"type": "message", "message": {"role": "system", "content": "", "sections": sections}}


def pi_turn(number):
    said = {"user": f"Is order {number} ready?", "assistant": f"Order {number} is in the book."}
    return [{"type": "message", "message": {"role": role, "content": text}} for role, text in said.items()]


PI_PROMPT = pi_system(
    preamble="You are a coding assistant running inside pi, a harness.",
    addendum=f"<addendum>\n{PERSONA}\n</addendum>",
    cwd="<cwd>\n/srv\n</cwd>",
)


@pytest.mark.parametrize(("keeps_persona", "alerts"), [(True, []), (False, [("anchor_lost", 2)])])
def test_codex_after_a_compaction(tmp_path, keeps_persona, alerts):
    kept = [record["payload"] for record in rollout()[1 if keeps_persona else 2 : 4]]
    kept.append({"type": "compaction", "encrypted_content": "opaque"})
    compacted = {"type": "compacted", "payload": {"message": "", "replacement_history": kept}}
    found = check(tmp_path, rollout(item("assistant", "The summary."), compacted, *codex_turn(2)))
    assert (len(found.turns), found.alerts) == (2, alerts)


def test_an_older_compaction_of_codex_keeps_the_opening(tmp_path):
    compacted = {"type": "compacted", "payload": {"message": "Another language model started to solve this."}}
    found = check(tmp_path, rollout(compacted, *codex_turn(2)))
    assert ([turn.state for turn in found.turns], found.findings) == (["anchored"] * 2, [])


def test_a_subagent_of_codex_joins_its_parents_session(tmp_path):
    spawned = {"subagent": {"thread_spawn": {"parent_thread_id": "one"}}}
    meta = rollout(session="two", source=spawned)[0]
    child = stamped([meta] * 9 + codex_turn(7))[8:]
    main, subagent = check(tmp_path, rollout(), child).turns
    assert (subagent.role, subagent.session) == ("subagent", main.session)


def test_a_section_that_pi_removes_is_lost_only_on_its_branch(tmp_path):
    asked, answered = pi_turn(3)
    entries = [PI_PROMPT, *pi_turn(1), pi_system(addendum=None), *pi_turn(2), asked | {"parentId": "2"}, answered]
    found = check(tmp_path, pi_session(*entries))
    assert [(turn.state, turn.messages) for turn in found.turns] == [("anchored", 1), ("lost", 3), ("anchored", 3)]


def test_pi_after_a_compaction_and_a_fork(tmp_path):
    compaction = {"type": "compaction", "summary": "Orders.", "firstKeptEntryId": "3"}
    entries = [PI_PROMPT, *pi_turn(1), *pi_turn(2), compaction | {"systemMessage": PI_PROMPT["message"]}, *pi_turn(3)]
    found = check(tmp_path, pi_session(*entries), pi_session(*entries[:3], session="fork"))
    assert ([turn.messages for turn in found.turns], found.findings) == ([1, 3, 4], [])


def test_an_older_pi_shows_no_prompt(tmp_path):
    found = check(tmp_path, pi_session(*pi_turn(1), *pi_turn(2)))
    assert [(turn.harness, turn.number, turn.state) for turn in found.turns] == [("pi", n, "unknown") for n in (1, 2)]


@pytest.mark.parametrize("records", [rollout(*codex_turn(2)), pi_session(PI_PROMPT, *pi_turn(1), *pi_turn(2))])
def test_a_waiting_call_is_the_one_that_is_answered(tmp_path, records):
    dispatcher, waited, answered = Dispatcher(tmp_path), set(), set()
    for index, record in enumerate(records):
        answered |= {(entry.id, entry.body) for entry in dispatcher.take(record, index)}
        waited |= {(entry.id, entry.body) for entry in dispatcher.waiting()}
    assert (len(answered), waited) == (2, answered)


def test_a_packed_rollout_is_read_but_not_followed(tmp_path):
    packed = write(tmp_path / ".codex/sessions/2026/12/31/rollout-a.jsonl.zst", "")
    packed.write_bytes(zstd.compress("\n".join(map(json.dumps, rollout())).encode()))
    assert [file for place in places() for file in place.files({"HOME": str(tmp_path)})] == [packed]
    assert (len(audit(list(read_capture(packed))).turns), stamp_of(str(packed))) == (1, None)


def test_records_with_no_prompt_are_found_but_not_read(tmp_path):
    files = [write(tmp_path / name, "") for name in (".gemini/tmp/a/chats/session-1.jsonl", "opencode/opencode.db")]
    environment = {"HOME": "/nowhere", "GEMINI_CLI_HOME": str(tmp_path), "XDG_DATA_HOME": str(tmp_path)}
    assert [file for place in UNUSABLE for file in place.files(environment)] == files
    assert not [file for place in places() for file in place.files(environment)]


def lose_the_rules(name, program, path, folder, first, again):
    """Runs inside the namespace."""
    rules = write(folder / "bakery/AGENTS.md", RULES)
    with ScriptedModel(lambda request: f"Order {len(model.requests)} is in the book.", tls=False) as model:
        variables = environment_for(name, folder / "home", path, model.url)
        for number, arguments in enumerate([first, again, again]):
            if number == 2:
                rules.unlink()
            command = [program, *arguments, f"Is order {number} ready?"]
            subprocess.run(command, env=variables, cwd=rules.parent, stdin=subprocess.DEVNULL, timeout=90, check=True)
    return variables


@pytest.mark.external
@pytest.mark.parametrize(
    ("name", "start", "resume"),
    [
        ("codex", ["exec", "--skip-git-repo-check"], ["resume", "--last"]),
        ("pi", ["--model", "scripted/m", "-p"], ["-c"]),
    ],
)
def test_the_real_harness_records_its_loss(tmp_path, name, start, resume):
    variables = isolated(lose_the_rules, name, *installed(name), tmp_path, start, start + resume)
    [file] = [file for place in places() for file in place.files(variables)]
    found = audit(list(read_capture(file)))
    assert ([turn.harness for turn in found.turns], found.alerts) == ([name] * 3, [("anchor_lost", 3)])
