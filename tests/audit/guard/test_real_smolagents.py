"""`--guard loops` in front of a real smolagents run, whose history holds its tool calls as text."""

import itertools
import subprocess

import pytest

from anchorwatch.demo.model.server import Reply, ScriptedModel, ToolCall
from support.harness import isolated
from support.real import environment_for, installed, write
from support.serving import ANCHORWATCH, serving

pytestmark = pytest.mark.external

BATCH = 50
AGENT = '''
import sys

import smolagents


@smolagents.tool
def close_ticket(number: int) -> str:
    """Close one ticket.

    Args:
        number: The ticket's number.
    """
    return "ok" if number else "SUBMITTED"


kind = getattr(smolagents, sys.argv[1])
agent = kind(tools=[close_ticket], model=smolagents.OpenAIServerModel("m"), max_steps=60, verbosity_level=0)
print(agent.run("Close the tickets that are done."))
'''
THOUGHTS = ["I will close it.", "That may not have worked.", "Once more, to be sure."]


def perform(program, path, folder, kind, tickets):
    """Runs inside the namespace. The model closes each of `tickets`, and then ends the run."""
    calls = (ToolCall("close_ticket", {"number": number}) for number in tickets)
    thoughts = itertools.cycle(THOUGHTS)

    def script(request):
        call = next(calls, ToolCall("final_answer", {"answer": "All closed."}))
        if kind == "ToolCallingAgent":
            return Reply(next(thoughts), [call])
        return f"Thought: {next(thoughts)}\n<code>\nprint({call.name}(**{call.input}))\n</code>"

    guard, patient = ("--guard", "loops"), {"ANCHORWATCH_GUARD_DEADLINE_MS": "10000"}
    with (
        ScriptedModel(script) as model,
        serving(
            folder / "data", "--audit-host", model.host, "--upstream-ca", model.ca_file, *guard, env=patient
        ) as serve,
    ):
        agent = [program, write(folder / "agent.py", AGENT), kind]
        done = subprocess.run(
            [*ANCHORWATCH, "run", "--data-dir", serve.data_dir, "--", *agent],
            env=environment_for("smolagents", folder / "home", path, model.url),
            cwd=folder,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=150,
        )
        health = serve.wait_until_idle(len(model.requests))
        return done, len(model.requests), health["guard"], serve.findings()


@pytest.mark.parametrize("kind", ["CodeAgent", "ToolCallingAgent"])
def test_a_run_that_repeats_itself_is_stopped(tmp_path, kind):
    done, answered, guard, findings = isolated(perform, *installed("smolagents"), tmp_path, kind, [7] * BATCH)
    assert [finding["kind"] for finding in findings] == ["loop"]
    assert (answered, guard["refuse"], guard["missed"]) == (26, 1, 0)
    assert done.returncode == 1
    assert f"anchorwatch release {findings[0]['id']}" in done.stderr


@pytest.mark.parametrize("kind", ["CodeAgent", "ToolCallingAgent"])
def test_a_batch_of_different_calls_runs_to_its_end(tmp_path, kind):
    done, answered, guard, findings = isolated(perform, *installed("smolagents"), tmp_path, kind, range(1, BATCH + 1))
    assert (done.returncode, findings) == (0, []), done.stderr
    assert (answered, guard["refuse"], guard["missed"]) == (BATCH + 1, 0, 0)
    assert done.stdout.endswith("All closed.\n")


def test_twenty_polls_with_no_pause_pass(tmp_path):
    done, answered, guard, findings = isolated(
        perform, *installed("smolagents"), tmp_path, "ToolCallingAgent", [0] * 20
    )
    assert (done.returncode, findings, answered, guard["refuse"]) == (0, [], 21, 0), done.stderr
