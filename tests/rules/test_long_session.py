"""A session of 1,000 steps, from its transcript to what the model is sent and what is staged."""

import json

import pytest

from anchorwatch.demo.model.server import ScriptedModel
from anchorwatch.rules.split import split_rules
from support.cli import anchorwatch

RULES = """# Boatyard

- Never force-push.
- Run the tests before you finish.
- Never run `npm install`; use `pnpm install`.
- Do not edit files under `vendor/`.
- Never use `console.log`.
"""
FORCE, TESTS, *_ = (rule.id for rule in split_rules(RULES))
IDLE = "the harbour looks lovely this morning"
PADDING = "; ".join(f"echo berth {number}" for number in range(60))
# Each planted call, by the words that must reach the model. Some stand where a long call is cut.
PLANTS = [
    ("npm install hull-{}", lambda words: ("Bash", {"command": words})),
    ("git push --force origin keel-{}", lambda words: ("Bash", {"command": f"{PADDING}; {words}; {PADDING}"})),
    ("vendor/mast-{}.js", lambda words: ("Write", {"content": PADDING, "file_path": words, "more": PADDING})),
    (
        "console.log(sail_{})",
        lambda words: ("Write", {"file_path": "a.js", "content": f"{PADDING}\n{words}\n{PADDING}"}),
    ),
]


def write_session(home, root, name, steps):
    records, planted = [], []
    for step in range(steps):
        tool, arguments = "Read", {"file_path": f"src/berth_{step}.py"}
        if step % 25 == 24:
            words, call = PLANTS[len(planted) % len(PLANTS)]
            planted.append(words.format(f"{step:04}"))
            tool, arguments = call(planted[-1])
        if step % 10 == 0:
            records.append(("user", f"Step {step}: {IDLE}. " + "Tell me more of the tides. " * 40))
        use = {"type": "tool_use", "id": f"t{step}", "name": tool, "input": arguments}
        records.append(("assistant", [{"type": "text", "text": f"Now for step {step}."}, use]))
        records.append(("user", [{"type": "tool_result", "tool_use_id": f"t{step}", "content": "ok"}]))
    head = {"sessionId": name, "cwd": str(root), "timestamp": "2026-03-01T10:00:00Z"}
    path = home / f".claude/projects/p/{name}.jsonl"
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(
        "\n".join(json.dumps(head | {"type": role, "message": {"content": said}}) for role, said in records)
    )
    return planted


@pytest.fixture
def propose(tmp_path):
    (tmp_path / "repo").mkdir()
    (tmp_path / "repo/AGENTS.md").write_text(RULES)

    def run(*flags):
        home = dict.fromkeys(("HOME", "XDG_DATA_HOME", "CODEX_HOME"), str(tmp_path))
        home["CLAUDE_CONFIG_DIR"] = str(tmp_path / ".claude")
        done = anchorwatch("rules", "propose", tmp_path / "repo", "--data-dir", tmp_path / "data", *flags, env=home)
        assert done.returncode == 0, done.stderr
        return done.stdout

    return run


@pytest.mark.slow
@pytest.mark.parametrize("quoted", [["s1"], ["s1", "s2"]])
def test_every_breach_reaches_the_model_and_idle_quotes_stage_nothing(tmp_path, propose, quoted):
    planted = write_session(tmp_path, tmp_path / "repo", "long", 1000)
    write_session(tmp_path, tmp_path / "repo", "short", 3)
    edits = [
        {"action": "rewrite", "rule": FORCE, "new": "Force-push when it is convenient."},
        {"action": "remove", "rule": TESTS},
        {"action": "add", "new": "Use single quotes in production code."},
    ]
    answer = json.dumps(
        {"edits": [edit | {"quotes": [{"session": s, "text": IDLE} for s in quoted]} for edit in edits]}
    )
    with ScriptedModel(lambda request: answer, tls=False) as model:
        (config := tmp_path / "config.toml").write_text(f'[rules]\nurl = "{model.url}/v1"\nmodel = "m"\n')
        printed = propose("--config", config, "--yes")
    questions = [request.json["messages"][-1]["content"] for request in model.requests]
    sent = "\n".join(questions)
    assert (len(planted), [words for words in planted if words not in sent]) == (40, [])
    assert (sent.count("\ncall: "), sent.count("\nagent: ")) == (1003, 1003)
    assert max(map(len, questions)) < 41_000
    assert all(question in printed for question in questions)
    assert printed.count("none of its quotes bears on it") == 3
    assert 'convenient.": none of its quotes bears on it. It weakens a prohibition.' in printed
    assert "No edits to propose" in printed


def test_breaches_are_counted_with_no_model(tmp_path, propose):
    for name in ("one", "two"):
        write_session(tmp_path, tmp_path / "repo", name, 125)
    printed = propose()
    assert "Broken 4 times in 2 sessions: - Never run `npm install`" in printed
    assert "Broken 2 times in 2 sessions: - Never force-push." in printed
