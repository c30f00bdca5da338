"""Text that was meant and never sent, on real harnesses. Each play follows our advice, and sees the text arrive."""

import json
import subprocess
from pathlib import Path

import pytest

from anchorwatch.demo.model.script import Reply, ToolCall
from support.harness import isolated, node_path, npm_install
from support.real import installed, write
from support.stage import staged

pytestmark = pytest.mark.external

PERSONA = "You are Wren, the assistant at Tidewater Bakery. Keep the order book and be brief."
RULE = "Never sell yesterday's bread as fresh."
RULES = f"Write each order down before you confirm it.\n{RULE}"
MONEY = "Ask the baker before you refund more than 50 dollars."
FLAG = "--append-system-prompt"


def alerts_once(stage, *words):
    [alert] = [alert for alert in stage.alerts() if not alert["resolved"]]
    assert all(word in alert["summary"] for word in words), alert["summary"]
    stage.seen.append(alert["summary"])


def arrives(stage, text):
    assert stage.has_sent(text)
    stage.alerts()
    assert stage.serve.sessions()[0]["state"] == "anchored"


def empty_flag(stage):
    assert f"{FLAG} is empty" in stage.run("-p", ..., FLAG, "")
    alerts_once(stage, "was given an empty text", "Check the file or variable")
    stage.run("-p", ..., FLAG, PERSONA)
    arrives(stage, PERSONA)


def unexpanded_flag(stage):
    write(stage.project / "persona.md", PERSONA)
    assert "no shell has expanded" in stage.run("-p", ..., FLAG, "$(cat persona.md)")
    alerts_once(stage, "no shell expanded", "Launch it through a shell")
    claude, stage.program = stage.program, "sh"
    stage.run("-c", f'"$0" -p "Is the rye ready?" {FLAG} "$(cat persona.md)"', claude)
    arrives(stage, PERSONA)


def new_rule_on_a_resume(stage):
    stage.run("-p", ..., FLAG, PERSONA)
    stage.run("-p", ..., "--continue", FLAG, f"{PERSONA} {MONEY}")
    assert not stage.has_sent(MONEY)
    alerts_once(stage, MONEY, "replays the prompt", "/compact")
    stage.run("-p", "/compact", "--continue", FLAG, f"{PERSONA} {MONEY}")
    stage.run("-p", ..., "--continue", FLAG, f"{PERSONA} {MONEY}")
    arrives(stage, MONEY)


def option_keeps_rules_out(stage, option, advised, *words):
    stage.agent = "wren"
    write(stage.project / "CLAUDE.md", RULES)
    stage.run("-p", ..., *option)
    alerts_once(stage, "CLAUDE.md", *words)
    stage.run("-p", ..., *advised)
    arrives(stage, RULE)


def bare(stage):
    option_keeps_rules_out(stage, ["--bare"], [], "Leave out --bare")


def setting_sources(stage):
    option_keeps_rules_out(stage, ["--setting-sources", "user"], ["--setting-sources", "user,project"], "Add project")


def agent_sdk(stage, sdk):
    script = f"""
        import {{ query }} from {json.dumps(str(sdk))};
        const [prompt, sources, claude] = process.argv.slice(3);
        const options = {{ settingSources: JSON.parse(sources), pathToClaudeCodeExecutable: claude }};
        options.systemPrompt = {{ type: "preset", preset: "claude_code" }};
        for await (const message of query({{ prompt, options }})) {{}}
    """
    bot = write(stage.home / "bot.mjs", f"#!/usr/bin/env node\n{script}")
    bot.chmod(0o700)
    claude, stage.program = stage.program.resolve(), bot
    option_keeps_rules_out(stage, ["[]", claude], ['["project"]', claude], "settingSources")


def scoped_rule_file(stage):
    write(stage.project / "CLAUDE.md", RULES)
    money = write(stage.project / ".claude/rules/money.md", MONEY)
    stage.run("-p", ...)
    money.write_text(f"---\npaths:\n  - till/**\n---\n{MONEY}")
    stage.run("-p", ...)
    alerts_once(stage, "money.md", "Remove paths:")
    money.write_text(MONEY)
    stage.run("-p", ...)
    arrives(stage, MONEY)


def workspace(stage, name="workspace", soul=PERSONA):
    folder = stage.home / ".openclaw" / name
    files = {"SOUL.md": soul, "AGENTS.md": RULES, "IDENTITY.md": "- Name: Wren\n- Manner: dry and exact"}
    for file, text in (files | {"USER.md": "The baker is up at four."}).items():
        write(folder / file, text)
    return folder


def turn(stage, *more, session="one"):
    stage.run("agent", "--local", "--session-id", session, "--message", ..., *more)


def configure(stage, **defaults):
    file = stage.home / ".openclaw/openclaw.json"
    settings = json.loads(file.read_text())
    settings["agents"]["defaults"] |= defaults
    write(file, settings)


def total_cap(stage):
    def lines(form):
        return "\n".join(form.format(number) for number in range(60))

    folder = workspace(stage, soul=f"{PERSONA}\n{lines('Greet customer {} by name.')}")
    write(folder / "AGENTS.md", lines("Shelf {} is wiped down and counted."))
    configure(stage, bootstrapTotalMaxChars=1500)
    turn(stage)
    assert not stage.has_sent("Greet customer 30 by name.")
    alerts_once(stage, "SOUL.md", "total limit", "bootstrapTotalMaxChars")
    configure(stage, bootstrapTotalMaxChars=60_000)
    turn(stage)
    arrives(stage, "Greet customer 30 by name.")


def linked_soul(stage):
    soul = workspace(stage) / "SOUL.md"
    soul.unlink()
    soul.symlink_to(write(stage.home / "dotfiles/SOUL.md", PERSONA))
    turn(stage)
    alerts_once(stage, "symbolic link", "Replace the link with a copy")
    soul.unlink()
    soul.write_text(PERSONA)
    turn(stage)
    arrives(stage, PERSONA)


def another_workspace(stage):
    own, other = workspace(stage), workspace(stage, "workspace-otto", "You are Otto, who only translates into German.")
    write(other / "IDENTITY.md", "- Name: Otto")
    write(other / "AGENTS.md", "Leave product codes exactly as they came.")
    turn(stage)
    configure(stage, workspace=str(other))
    turn(stage)
    alerts_once(stage, f"its workspace is {other}", f"Set the agent's workspace back to {own}")
    configure(stage, workspace=str(own))
    turn(stage)
    arrives(stage, PERSONA)


def four_files(stage):
    folder = workspace(stage)
    turn(stage)
    for file in folder.glob("*.md"):
        file.unlink()
    write(folder / "MEMORY.md", "The rye comes on Fridays.")  # OpenClaw refuses to run in a folder with nothing left.
    turn(stage)
    alerts_once(stage, "Put AGENTS.md, SOUL.md", "IDENTITY.md", f"back in {folder}")
    workspace(stage)
    turn(stage)
    arrives(stage, PERSONA)


def git(folder, *words):
    subprocess.run(["git", "-c", "user.name=Ada", "-c", "user.email=ada@example.org", *words], cwd=folder, check=True)


def calls_once(stage, call):
    """The next call that is offered the tool is answered by it."""
    waiting = [call]

    def script(request):
        names = [tool.get("name") for tool in request.json.get("tools", [])]
        return Reply(tool_calls=[waiting.pop()]) if waiting and call.name in names else None

    stage.script = script
    return waiting


def week_of_claude_code(stage):
    stage.agent, project, flag = "wren", stage.project, (FLAG, PERSONA)
    rules = f"<!-- Ada wrote this in May, and it is due a review. -->\n# Rules\n{RULES}\n\n@docs/ovens.md\n"
    claude_md = write(project / "CLAUDE.md", rules)
    write(project / "docs/ovens.md", "The left oven runs ten degrees hot.")
    write(project / ".claude/rules/till.md", f"---\npaths:\n  - till/**\n---\n{MONEY}")
    write(project / ".claude/rules/notes.md", "<!-- Nothing here yet, but soon there will be. -->")
    till = write(project / "till/count.txt", "17")
    git(project, "init", "-qb", "main")
    git(project, "add", "-A")
    git(project, "commit", "-qm", "Open the shop")
    stage.run("-p", ..., *flag)

    claude_md.write_text(f"{rules}\nClose the shutters at six.\n")
    write(project / ".claude/rules/flour.md", "Order flour on Mondays, and never from two mills at once.")
    waiting = calls_once(stage, ToolCall("Read", {"file_path": str(till)}))
    stage.run("-p", ..., "--continue", *flag)
    assert not waiting
    assert stage.has_sent(MONEY)

    git(project, "add", "-A")
    git(project, "commit", "-qm", "Add two rules")
    git(project, "checkout", "-qb", "rye")
    claude_md.write_text(claude_md.read_text().replace("at six", "at seven"))
    git(project, "commit", "-qam", "Stay open longer")
    waiting = calls_once(stage, ToolCall("Agent", {"description": "Count", "prompt": "Count the loaves on the rack."}))
    stage.run("-p", ..., *flag)
    assert not waiting

    git(project, "worktree", "add", "-q", "../bakery-main", "main")
    stage.project = project.with_name("bakery-main")
    stage.run("-p", ..., *flag)
    stage.run("-p", "/compact", "--continue", *flag)
    stage.run("-p", ..., "--continue", *flag)

    # We follow no link to a file of another name, so to us this one is unreadable.
    stage.project = project
    claude_md.rename(project / "house-rules.txt")
    claude_md.symlink_to("house-rules.txt")
    stage.run("-p", ..., *flag)
    assert stage.has_sent(RULE)


def week_of_openclaw(stage):
    folder = workspace(stage, soul=f"---\nsummary: who the assistant is\n---\n<!-- By Ada. -->\n{PERSONA}")
    configure(stage, heartbeat={"every": "20s", "target": "none", "lightContext": True})
    file = stage.home / ".openclaw/openclaw.json"
    gateway = {"mode": "local", "bind": "loopback", "auth": {"mode": "token", "token": "a-fake-gateway-token"}}
    tools = {"tools": {"toolSearch": False}}
    write(file, json.loads(file.read_text()) | {"gateway": gateway, "discovery": {"mdns": {"mode": "off"}}} | tools)
    stage.start("gateway", "run")

    def light_heartbeat():
        stage.wait_for(lambda body: "Reference UTC:" in json.dumps(body["messages"][-2:]) and PERSONA not in str(body))

    def ask(text):
        message = {"sessionKey": "agent:main:main", "message": text, "idempotencyKey": text}
        asked = len(stage.model.requests)
        stage.run("gateway", "call", "chat.send", "--timeout", "60000", "--params", json.dumps(message))
        stage.wait_for(lambda body: text in str(body["messages"]) and PERSONA in str(body["system"]), since=asked)

    light_heartbeat()
    asked = len(stage.model.requests)
    calls_once(stage, ToolCall("sessions_spawn", {"task": "Count the loaves on the rack."}))
    stage.script = lambda request, spawn=stage.script: spawn(request) if b"Send someone" in request.body else None
    ask("Send someone to count the loaves.")
    stage.wait_for(lambda body: "Count the loaves on the rack." in str(body["messages"][0]), since=asked)
    write(folder / "AGENTS.md", f"{RULES}\n{MONEY}")
    light_heartbeat()
    ask("Is the rye ready?")


def perform(name, program, path, folder, play, arguments):
    """Runs inside the namespace."""
    with staged(name, program, path, folder) as stage:
        globals()[play](stage, *arguments)
        return stage.seen, [alert["summary"] for alert in stage.alerts()], stage.serve.get("/api/v1/agents").json()


CLAUDE_CODE = ("empty_flag", "unexpanded_flag", "new_rule_on_a_resume", "bare", "setting_sources", "scoped_rule_file")
OPENCLAW = ("total_cap", "linked_soul", "another_workspace", "four_files")


@pytest.mark.parametrize("play", [*CLAUDE_CODE, "agent_sdk", *OPENCLAW])
def test_it_is_caught_and_explained_and_the_advice_works(tmp_path, play):
    name, arguments = "openclaw" if play in OPENCLAW else "claude-2.1.358", []
    if play == "agent_sdk":
        packages = Path(npm_install("@anthropic-ai/claude-agent-sdk", "0.3.358", node_path())).parent
        arguments = [packages / "@anthropic-ai/claude-agent-sdk/sdk.mjs"]
    expected, alerts, _ = isolated(perform, name, *installed(name), tmp_path, play, arguments)
    assert (len(alerts), alerts) == (1, expected)


@pytest.mark.parametrize("name", ["claude-2.1.358", "openclaw"])
def test_a_week_of_healthy_acts_sends_no_alert(tmp_path, name):
    play = "week_of_openclaw" if name == "openclaw" else "week_of_claude_code"
    _, alerts, agents = isolated(perform, name, *installed(name), tmp_path, play, [])
    assert (alerts, [agent["state"] for agent in agents["items"]]) == ([], ["anchored"])
