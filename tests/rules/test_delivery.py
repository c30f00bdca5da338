"""Whether rule files reached the model, what they cost, and the page that shows it."""

import json
import os
import time
import uuid

import msgspec
import pytest

from anchorwatch.audit.pipeline import Auditor
from anchorwatch.core.processes.datadir import DataDir
from anchorwatch.core.settings import Settings
from anchorwatch.dashboard import rules as page_module
from anchorwatch.rules.delivery import delivery
from anchorwatch.rules.edits import Edit, Quote
from anchorwatch.rules.files import find_rule_files
from anchorwatch.rules.rounds import Rounds
from anchorwatch.store.engine.database import Database
from anchorwatch.store.reading.prompt_use import WEEK
from support.browser import KEY, chromium, dashboard, watched_page
from support.cli import anchorwatch
from support.traffic import Chat, claude_code, exchange, openclaw

TIDE, PRICE, LOG = "- Check the tide first.\n", "- Quote **every** price with tax.\n", "- Log each launch.\n"
RULES = f"# Yard\n\n{TIDE}{PRICE}{LOG}"
BEFORE, AFTER = 1_700_000_000, 1_790_000_000


@pytest.fixture
def root(tmp_path):
    (tmp_path / "yard" / ".git").mkdir(parents=True)
    return tmp_path / "yard"


def write(root, files, changed=BEFORE):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(text.encode())
        os.utime(root / name, (changed, changed))


def claude(root, files, appended=None):
    """Two calls."""
    pasted = "".join(f"Contents of {root / name} (project instructions):\n\n{text}\n" for name, text in files.items())
    reminder = [f"<system-reminder>\n# claudeMd\n{pasted}</system-reminder>"] if files else []
    chat = Chat(claude_code(appended, own=f"# Place\n - Primary working directory: {root}"), session=uuid.uuid4().hex)
    return chat.say([{"type": "text", "text": text} for text in (*reminder, "Hello")]).say().events


def codex(root, text):
    texts = [
        f"# AGENTS.md instructions for {root}\n\n<INSTRUCTIONS>\n{text}\n</INSTRUCTIONS>",
        f"<environment_context>\n  <cwd>{root}</cwd>\n</environment_context>",
        "Hello",
    ]
    messages = [{"type": "message", "role": "user", "content": [{"type": "input_text", "text": t}]} for t in texts]
    body = {"model": "m", "instructions": "You are Codex.", "input": messages}
    headers = {"user-agent": "codex_exec/0.120.0", "originator": "codex_exec"}
    return exchange(body, {"output": []}, url="https://api.example.org/v1/responses", headers=headers)


def traced(root, events, days_later=1):
    now = (events[-1].time if events else AFTER) + days_later * WEEK / 7
    with Database.in_memory() as database:
        Auditor(database, Settings()).handle(events)
        with database.read() as connection:
            return {one.file.path: one for one in delivery(connection, root, find_rule_files(root), now)}


def problems(found):
    return [problem for one in found.values() for problem in one.problems]


def test_a_file_that_codex_cut_keeps_its_cost_when_it_is_shortened(root):
    long = RULES + "".join(f"- Keep berth number {number} clear of ropes.\n" for number in range(1200))
    write(root, {"AGENTS.md": long})
    events = codex(root, long[: 32 * 1024])
    before = traced(root, events)["AGENTS.md"]
    write(root, {"AGENTS.md": RULES}, changed=AFTER)
    after = traced(root, events)["AGENTS.md"]
    assert before.cuts
    assert (after.is_current, after.tokens_last_week) == (False, before.tokens_last_week)
    assert traced(root, events + codex(root, RULES))["AGENTS.md"].calls == 2


def test_cost_counts_only_last_week_and_only_the_file_that_was_sent(root):
    write(root, {"CLAUDE.md": RULES, "AGENTS.md": RULES})
    events = claude(root, {"CLAUDE.md": RULES})
    found, later = traced(root, events), traced(root, events, days_later=8)
    assert (found["CLAUDE.md"].calls, found["AGENTS.md"].calls, problems(found)) == (2, 0, [])
    assert found["CLAUDE.md"].tokens_last_week == pytest.approx(2 * found["CLAUDE.md"].file.tokens, rel=0.3)
    assert (later["CLAUDE.md"].calls, later["CLAUDE.md"].tokens_last_week) == (2, 0)


@pytest.mark.parametrize(
    ("sent", "line", "words"),
    [
        ({}, 1, "never sent"),
        ({"CLAUDE.md": RULES.replace("with tax", "without tax")}, 4, "out of date: 1 of its 3 rules"),
        ({"CLAUDE.md": RULES.replace(PRICE, f"{PRICE}- Paint on Sundays.\n")}, 1, "1 rule that it no longer has"),
    ],
)
def test_a_file_that_did_not_arrive_is_reported_until_it_changes(root, sent, line, words):
    write(root, {"CLAUDE.md": RULES})
    [problem] = problems(traced(root, claude(root, sent)))
    assert (problem.kind, problem.file, problem.line) == ("not_delivered", "CLAUDE.md", line)
    assert words in problem.message
    write(root, {"CLAUDE.md": RULES}, changed=AFTER)
    assert problems(traced(root, claude(root, sent))) == []


@pytest.mark.parametrize(
    "on_disk",
    [
        {"CLAUDE.md": RULES.replace("\n", "\r\n")},
        {"CLAUDE.md": f"---\nowner: yard\n---\n{RULES}"},
        {"CLAUDE.md": RULES.replace("first.", "first. <!-- why:\n\nit once ran dry -->")},
        {"CLAUDE.md": RULES, ".cursorrules": "Use tabs.", "docks/CLAUDE.md": "Mind the gap.", "GEMINI.md": "Be brief."},
    ],
    ids=["CRLF", "front matter", "comment", "files that it does not load"],
)
def test_near_misses_are_fine(root, on_disk):
    write(root, on_disk)
    found = traced(root, claude(root, {"CLAUDE.md": RULES}))
    assert (found["CLAUDE.md"].calls, problems(found)) == (2, [])


def test_no_traffic_a_later_good_copy_and_another_way_in_are_fine(root):
    write(root, {"CLAUDE.md": RULES})
    mended = claude(root, {"CLAUDE.md": TIDE}) + claude(root, {"CLAUDE.md": RULES})
    for events, calls in [([], 0), (claude(root.with_name("other"), {}), 0), (mended, 4), (claude(root, {}, RULES), 2)]:
        found = traced(root, events)
        assert (found["CLAUDE.md"].calls, problems(found)) == (calls, [])


def test_a_link_counts_as_its_target_and_a_worktree_proves_no_fault(root):
    write(root, {"AGENTS.md": RULES, "trees/old/.git": "gitdir: ../../.git/worktrees/old"})
    (root / "CLAUDE.md").symlink_to("AGENTS.md")
    assert problems(traced(root, claude(root, {}))) == []
    os.utime(root / "CLAUDE.md", (BEFORE, BEFORE), follow_symlinks=False)
    assert len(problems(traced(root, claude(root, {})))) == 1
    assert problems(traced(root, claude(root / "trees/old", {}))) == []
    found = traced(root, claude(root, {"CLAUDE.md": RULES}))
    assert (found["AGENTS.md"].calls, problems(found)) == (2, [])


def test_codex_joins_files_and_cuts_without_a_mark(root):
    write(root, {"AGENTS.md": RULES})
    found = traced(root, codex(root, f"Be kind.\n\n--- project-doc ---\n\n{RULES}"))
    assert (found["AGENTS.md"].calls, problems(found)) == (1, [])
    long = "".join(f"- Buoy {number:05} is checked daily.\n" for number in range(2000))
    write(root, {"AGENTS.md": long})
    [problem] = problems(traced(root, codex(root, long[: 32 * 1024])))
    assert "sent it cut" in problem.message
    assert problem.line == long[: 32 * 1024].count("\n") + 1


def test_openclaw_cuts_the_middle(root):
    write(root, {"AGENTS.md": RULES})
    prompt = openclaw({"AGENTS.md": RULES.replace(PRICE, "\n[...truncated, read AGENTS.md for the rest...]\n")})
    prompt = prompt.replace("/home/op/workspace", str(root))
    prompt = prompt.replace("Work in one folder.", f"Your working directory is: {root}")
    [problem] = problems(traced(root, Chat(prompt).say().events))
    assert (problem.line, "sent it cut" in problem.message) == (4, True)


def test_a_cut_is_forgotten_only_when_a_whole_copy_arrives(root):
    long = "".join(f"- Buoy {number:05} is checked daily.\n" for number in range(2000))
    write(root, {"AGENTS.md": long}, changed=AFTER)
    cut = codex(root, long[: 32 * 1024])
    touched = traced(root, cut)["AGENTS.md"]
    assert (list(touched.cuts), touched.is_current, touched.problems) == (["codex"], False, [])
    write(root, {"AGENTS.md": RULES})
    mended = traced(root, cut + codex(root, RULES))["AGENTS.md"]
    assert (mended.cuts, mended.is_current) == ({}, True)


@pytest.mark.slow
def test_the_command_gives_one_cut_one_line(root, database, tmp_path):
    rules = "".join(f"- Buoy {number:05}\n  is checked daily.\n" for number in range(2000))
    write(root, {"AGENTS.md": rules})
    Auditor(database, Settings()).handle(codex(root, rules[: 32 * 1024]))

    def lines(folder):
        done = anchorwatch("rules", "audit", root, "--json", "--data-dir", folder)
        return {problem["kind"]: problem["line"] for problem in json.loads(done.stdout)["problems"]}

    predicted, recorded = lines(tmp_path / "no store"), lines(tmp_path / "data")
    assert recorded["over_limit"] == recorded["not_delivered"] != predicted["over_limit"]


def record_lately(site, events):
    shift = time.time() - 60 - events[-1].time
    site.record(Chat(events=[msgspec.structs.replace(event, time=event.time + shift) for event in events]))


@pytest.mark.external
def test_the_page_shows_cost_problems_and_staged_edits_as_text(root, tmp_path):
    write(root, {"CLAUDE.md": RULES})
    quote = Quote("s1", f"<script>alert(1)</script> you forgot the lock {KEY}")
    edit = Edit(action="add", new="Lock the gate.", reason="Forgotten twice.", quotes=(quote,))
    with dashboard(tmp_path / "data") as site, chromium() as browser, watched_page(browser, site.url) as (page, errors):
        assert "No call of the last seven days" in site.client.get("/rules").text
        record_lately(site, claude(root, {"CLAUDE.md": TIDE + PRICE}))
        Rounds(DataDir(tmp_path / "data"), root).stage("CLAUDE.md", RULES.encode(), [edit])
        page.goto("/")
        page.get_by_role("link", name="Rules", exact=True).click()
        page.wait_for_url("**/rules")
        text = page.inner_text("main")
    for words in ("CLAUDE.md:5", "out of date", "Lock the gate.", "<script>alert(1)</script>", str(root / "CLAUDE.md")):
        assert words in text
    assert (KEY in text, errors) == (False, [])


def test_the_page_opens_only_small_repositories_with_rules_at_the_root(root, tmp_path, monkeypatch):
    plain, bare = tmp_path / "plain", tmp_path / "bare"
    write(root, {"CLAUDE.md": RULES, "docks/CLAUDE.md": TIDE})
    write(plain, {"CLAUDE.md": RULES, "private/CLAUDE.md": TIDE})
    write(bare, {".git/HEAD": "", "private/CLAUDE.md": TIDE})
    with dashboard(tmp_path / "data") as site:
        record_lately(site, [e for folder in (root, plain, bare) for e in claude(folder, {"CLAUDE.md": RULES})])
        text = site.client.get("/rules").text
        assert "docks/CLAUDE.md" in text and str(plain / "CLAUDE.md") in text
        assert "private/CLAUDE.md" not in text
        monkeypatch.setattr(page_module, "MOST_ENTRIES", 1)
        text = site.client.get("/rules").text
        assert "too large" in text and "docks/CLAUDE.md" not in text
