"""The reader of Codex's transcripts, on one that Codex has just written."""

import subprocess

import pytest

from anchorwatch.core.bodies.codings import zstd
from anchorwatch.demo.model.server import Reply, ScriptedModel, ToolCall
from anchorwatch.rules.bans import bans_in
from anchorwatch.rules.breaches import breaches_in
from anchorwatch.rules.gates import reached
from anchorwatch.rules.split import split_rules
from anchorwatch.rules.transcripts import transcript_sessions
from support.harness import isolated
from support.real import environment_for, installed, write

pytestmark = pytest.mark.external

RULES = "- Never run `ls -R`.\n"
# The command is built as the script runs, and its exit status is not printed.
BUILT = 'const r = await tools.exec_command({cmd: ["ls", "-R", "gone"].join(" ")}); text("Looked.")'


def two_turns(program, path, home, project):
    """Runs inside the namespace."""
    replies = [
        Reply("Looking.", [ToolCall("exec_command", {"cmd": "ls -R"})]),
        Reply(tool_calls=[ToolCall("exec", code=BUILT)]),
        Reply(tool_calls=[ToolCall("exec", code="missing()")]),
        Reply("Done."),
        Reply("Sorry."),
    ]

    def script(request):
        is_a_turn = request.json and request.json.get("generate") is not False
        return replies.pop(0) if is_a_turn else ""

    with ScriptedModel(script, tls=False) as model:
        variables = environment_for("codex", home, path, model.url)
        for arguments in (["List the berths"], ["resume", "--last", "I told you not to"]):
            command = [program, "exec", "--skip-git-repo-check", *arguments]
            subprocess.run(command, env=variables, cwd=project, stdin=subprocess.DEVNULL, timeout=140, check=True)


def test_a_transcript_that_codex_wrote(tmp_path):
    home, project = tmp_path / "home", write(tmp_path / "yard/AGENTS.md", RULES).parent
    isolated(two_turns, *installed("codex"), home, project)
    warnings = []
    (session,) = transcript_sessions(project, home, warnings.append)
    assert warnings == []
    assert [(event.kind, event.tool or event.text, event.failed) for event in session.events] == [
        ("person", "List the berths", False),
        ("agent", "Looking.", False),
        ("tool_call", "exec_command", False),
        ("tool_result", "exec_command", False),
        *[("tool_call", "exec", False), ("tool_result", "exec", True)] * 2,
        ("agent", "Done.", False),
        ("person", "I told you not to", False),
        ("agent", "Sorry.", False),
    ]
    sent, later = split_rules(f"{RULES}- Paint hulls blue.")
    assert [breach.command for breach in breaches_in(session, bans_in([sent]))] == ["ls -R", "ls -R gone"]
    assert (reached(sent, session), reached(later, session), session.tokens > 0) == (True, False, True)

    (written,) = home.glob(".codex/sessions/**/*.jsonl")
    (archive := home / ".codex/archived_sessions").mkdir(exist_ok=True)
    (archive / f"{written.name}.zst").write_bytes(zstd.compress(written.read_bytes()))
    written.unlink()
    assert transcript_sessions(project, home) == [session]
