"""Each mend that names a flag or a file, followed on the real harness until the anchor is back."""

import pytest

from anchorwatch.demo.model.server import ScriptedModel
from support.harness import isolated
from support.real import KEY, installed, write
from support.serving import serving
from support.stage import Stage, on_loopback, staged

pytestmark = pytest.mark.external

PERSONA = "You are Wren, the assistant at Tidewater Bakery. Keep the order book and be brief."
RULES = "Write each order down before you confirm it.\nNever sell yesterday's bread as fresh."


def claude_flag(stage, flag):
    rules, again = write(stage.project / "CLAUDE.md", RULES), ("-p", ..., "--continue")
    stage.run("-p", ..., flag, PERSONA)
    stage.run(*again)
    stage.expect("lost", f"Pass {flag}", "on every resume")
    stage.run(*again, flag, PERSONA)
    stage.expect("anchored")
    stage.file_goes_and_returns(rules, *again, flag, PERSONA)


def claude_flag_under_a_snapshot(stage, flag):
    rules, again = write(stage.project / "CLAUDE.md", RULES), ("-p", ..., "--continue")
    stage.run("-p", ..., flag, PERSONA)
    stage.run("-p", "/compact", "--continue")
    stage.run(*again)
    stage.expect("lost", f"Pass {flag}", "/compact")
    stage.run(*again, flag, PERSONA)
    stage.expect("lost")
    stage.run("-p", "/compact", "--continue", flag, PERSONA)
    stage.run(*again, flag, PERSONA)
    stage.expect("anchored")
    stage.file_goes_and_returns(rules, *again, flag, PERSONA)


def claude_hook(stage):
    def matching(matcher):
        hook = {"matcher": matcher, "hooks": [{"type": "command", "command": f"echo '{PERSONA}'"}]}
        write(stage.home / ".claude/settings.json", {"hooks": {"SessionStart": [hook]}})

    matching("startup")
    stage.run("-p", ...)
    for state, words in (("lost", ['"startup|clear|compact"', "/compact"]), ("anchored", [])):
        stage.run("-p", "/compact", "--continue")
        stage.run("-p", ..., "--continue")
        stage.expect(state, *words)
        matching("startup|clear|compact")


def codex(stage):
    rules, base = write(stage.project / "AGENTS.md", RULES), write(stage.home / "base.md", PERSONA)
    other = write(stage.home / "other.md", "You are Otto, who only translates into German.")
    start, setting = ("exec", "--skip-git-repo-check"), "model_instructions_file={}".format
    stage.run(*start, "-c", setting(base), ...)
    stage.run(*start, "resume", "--last", "-c", setting(other), ...)
    stage.expect("lost", "model_instructions_file")
    stage.run(*start, "resume", "--last", "-c", setting(base), ...)
    stage.expect("anchored")
    stage.file_goes_and_returns(rules, *start, "resume", "--last", ...)


def codex_developer(stage):
    start, persona = ("exec", "--skip-git-repo-check"), ("-c", f"developer_instructions={PERSONA}")
    compacting = (*start, "resume", "--last", "-c", "model_auto_compact_token_limit=10")
    stage.run(*start, *persona, ...)
    stage.run(*compacting, ...)
    stage.expect("lost", "developer_instructions", "compact")
    stage.run(*compacting, *persona, ...)
    stage.expect("anchored")


def gemini(stage):
    rules, system = write(stage.project / "GEMINI.md", RULES), str(write(stage.home / "system.md", PERSONA))
    start = ("--skip-trust", "-m", "gemini-2.5-flash", "-p", ...)
    stage.run(*start, GEMINI_SYSTEM_MD=system)
    stage.run(*start, "-r", "latest")
    stage.expect("lost", "GEMINI_SYSTEM_MD")
    stage.variables["GEMINI_SYSTEM_MD"] = system
    stage.run(*start, "-r", "latest")
    stage.expect("anchored")
    stage.file_goes_and_returns(rules, *start, "-r", "latest")


def flag_and_rules(stage, start, *flag):
    rules = write(stage.project / "AGENTS.md", RULES)
    stage.run(*start, *flag, ...)
    stage.run(*start, "-c", ...)
    stage.expect("lost", f"Pass {flag[0]} on every resume")
    stage.run(*start, "-c", *flag, ...)
    stage.expect("anchored")
    stage.file_goes_and_returns(rules, *start, "-c", *flag, ...)


def pi(stage, flag):
    flag_and_rules(stage, ("--model", "scripted/m", "-p"), flag, PERSONA)


def opencode(stage):
    write(stage.home / ".config/opencode/agent/clerk.md", f"---\nmode: primary\n---\n{PERSONA}")
    flag_and_rules(stage, ("run", "--pure", "-m", "scripted/m"), "--agent", "clerk")


def openclaw(stage):
    soul = write(stage.home / ".openclaw/workspace/SOUL.md", PERSONA)
    write(soul.with_name("AGENTS.md"), RULES)
    turn = ("agent", "--local", "--session-id", "one", "--message", ...)
    stage.run(*turn)
    stage.file_goes_and_returns(soul, *turn)


def hermes(stage):
    turn = ("chat", "-Q", "-q", ...)
    stage.run(*turn)
    stage.expect("plain")
    soul, rules = write(stage.home / ".hermes/SOUL.md", PERSONA), write(stage.project / "AGENTS.md", RULES)
    stage.run(*turn)
    stage.run(*turn, "--continue")
    stage.expect("anchored")
    assert (stage.serve.sessions()[0]["harness"], stage.serve.sessions()[0]["turns"]) == ("hermes", 2)
    for file in (soul, rules):
        stage.file_goes_and_returns(file, *turn)


def nanobot(stage):
    turn = ("agent", "-m", ...)
    stage.run(*turn)
    stage.expect("plain")
    soul = write(stage.home / ".nanobot/workspace/SOUL.md", PERSONA)
    stage.run(*turn)
    stage.file_goes_and_returns(soul, *turn)
    assert [(session["harness"], session["turns"]) for session in stage.serve.sessions()] == [("nanobot", 4)]


def perform(name, program, path, folder, play, arguments):
    """Runs inside the namespace."""
    with staged(name, program, path, folder) as stage:
        globals()[play](stage, *arguments)
        return stage.seen, [finding["summary"] for finding in stage.serve.findings() if not finding["resolved"]]


PLAYS = [
    *(("claude-2.1.148", "claude_flag", [flag]) for flag in ("--append-system-prompt", "--system-prompt")),
    *(("claude-2.1.358", "claude_flag_under_a_snapshot", [f]) for f in ("--append-system-prompt", "--system-prompt")),
    ("claude-2.1.358", "claude_hook", []),
    ("codex", "codex_developer", []),
    *(("pi", "pi", [flag]) for flag in ("--append-system-prompt", "--system-prompt")),
    *((name, name, []) for name in ("codex", "gemini", "opencode", "openclaw", "hermes", "nanobot")),
]


@pytest.mark.parametrize(("name", "play", "arguments"), PLAYS, ids=[" ".join([n, p, *a]) for n, p, a in PLAYS])
def test_following_the_mend_brings_the_anchor_back(tmp_path, name, play, arguments):
    states, still_open = isolated(perform, name, *installed(name), tmp_path, play, arguments)
    assert ("lost" in states, states[-1], still_open) == (True, "anchored", [])


def with_no_base_url(program, path, folder):
    """Runs inside the namespace."""
    patient = {"ANCHORWATCH_GUARD_DEADLINE_MS": "10000"}  # A busy test machine must not count as a missed call.
    with (
        ScriptedModel(lambda request: "Six sacks.", host=on_loopback(folder, "api.anthropic.com"), port=443) as model,
        serving(folder / "data", "--upstream-ca", model.ca_file, "--guard", "restore", env=patient) as serve,
    ):
        stage = Stage("claude", program, path, folder, model, serve)
        del stage.variables["ANTHROPIC_BASE_URL"]
        stage.run("-p", ..., "--append-system-prompt", PERSONA)
        stage.run("-p", ..., "--continue", "--append-system-prompt", PERSONA)
        serve.wait_until_idle(2)
        calls = [request for request in model.requests if request.path.startswith("/v1/messages")]
        return serve.sessions(), serve.findings(), [(call.status, call.headers["x-api-key"]) for call in calls]


def test_claude_code_through_the_proxy_variable_alone(tmp_path):
    sessions, findings, calls = isolated(with_no_base_url, *installed("claude-2.1.358"), tmp_path)
    assert ([(s["state"], s["persona"], s["turns"]) for s in sessions], findings) == ([("anchored", "Wren", 2)], [])
    assert set(calls) == {(200, KEY)}
