"""Agents that share one transcript, in real LangGraph and under AutoGen's selector, through the proxy."""

import itertools
import random

import pytest

from support.harness import isolated
from support.real import installed
from support.teams import run_team

pytestmark = pytest.mark.external

NAMELESS = {
    "planner": "You plan the work of a boatyard. Break each job into steps, and say who does which.",
    "buyer": "You are a buyer. Find the parts that the plan needs, and give each price with tax.",
    "checker": "Check the plan and the prices against each other. Point out whatever is missing.",
}
NAMED = {
    role: f"You are {name}, the {role}.\n{prompt}"
    for (role, prompt), name in zip(NAMELESS.items(), ("Wren", "Otto", "Ilse"), strict=True)
}
CONVERSATIONS = [
    ["The ketch needs a new mast before May.", "And could its keel be painted as well?", "What does it all come to?"],
    ["A dinghy has come in with a cracked transom.", "The owner would like it back by Friday."],
]
THINGS = [
    "oak",
    "larch",
    "bronze",
    "tar",
    "hemp",
    "canvas",
    "resin",
    "copper",
    "ash",
    "teak",
    "varnish",
    "cord",
    "wax",
    "lead",
    "cork",
    "felt",
    "pitch",
    "steel",
]


def perform(program, path, folder, framework, plan):
    chosen, words, count = itertools.cycle(plan["prompts"]), random.Random(1), itertools.count(100)

    def script(request):
        if b"role play game" in request.body:
            return next(chosen)
        return "Item {} takes {}, {} and {}, and after that some {}.".format(next(count), *words.sample(THINGS, 4))

    return run_team(program, path, folder, framework, plan | {"conversations": CONVERSATIONS}, script)


def played(tmp_path, framework, **plan):
    done, calls, sessions, findings = isolated(perform, *installed(framework), tmp_path, framework, plan)
    assert (done.returncode, calls >= 15) == (0, True), done.stderr
    return sessions, [finding for finding in findings if finding["severity"] != "info"]


TEAMS = [("langgraph", {}), ("autogen", {"family": "gpt-4o"}), ("autogen", {"family": "unknown"})]


@pytest.mark.parametrize("prompts", [NAMELESS, NAMED], ids=["nameless", "named"])
@pytest.mark.parametrize(("framework", "plan"), TEAMS)
def test_a_healthy_team_raises_nothing(tmp_path, framework, plan, prompts):
    sessions, alerts = played(tmp_path, framework, prompts=prompts, **plan)
    assert (alerts, {session["state"] for session in sessions}) == ([], {"anchored"})
    assert len(sessions) == len(CONVERSATIONS) * (1 if framework == "langgraph" else len(prompts))


@pytest.mark.parametrize(
    ("agent", "prompts", "left"),
    [("buyer", NAMED, None), ("planner", NAMELESS, None), ("checker", NAMED, "You are a helpful assistant.")],
)
@pytest.mark.parametrize(("framework", "plan"), TEAMS[:2])
def test_one_agents_lost_prompt_alerts_once(tmp_path, framework, plan, agent, prompts, left):
    lost = {"agent": agent, "from_call": 2, "prompt": left}
    _, alerts = played(tmp_path, framework, prompts=prompts, lost=lost, **plan)
    [alert] = alerts
    assert (alert["severity"], prompts[agent].split(".")[0] in alert["detail"]) == ("critical", True)
