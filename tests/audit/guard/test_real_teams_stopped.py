"""`--guard loops` in front of real LangGraph and AutoGen teams, who take leave in a language unknown to us."""

import itertools

import pytest

from support.harness import isolated
from support.real import installed
from support.teams import run_team

pytestmark = pytest.mark.external

PROMPTS = {
    "planner": "You are a planner. Break each job into steps.",
    "coder": "You are a coder. Write what the plan asks for.",
    "checker": "You are a checker. Point out whatever is missing.",
}
CODE = "```python\ndef litraa(runko):\n    return runko * 4\n```"
WORK = ["Ensin lasketaan maalin määrä, sitten tilataan se maanantaina.", CODE, "Koodi toimii, kun runko on 10 metriä."]
FAREWELLS = ["Kiitos kaikille ja hyvää viikonloppua!", "Samoin, oli ilo tehdä töitä yhdessä.", "Näkemiin!", "Hei hei."]


def perform(program, path, folder, framework, variables):
    replies, chosen = itertools.chain(WORK, itertools.cycle(FAREWELLS)), itertools.cycle(PROMPTS)
    spoken = []

    def script(request):
        if b"role play game" in request.body:
            return next(chosen)
        spoken.append(next(replies))
        return spoken[-1]

    plan = {"prompts": PROMPTS, "rounds": 17, "family": "gpt-4o", "conversations": [["Laske maalin määrä."]]}
    patient = {"ANCHORWATCH_GUARD_DEADLINE_MS": "10000"} | variables
    done, _, _, findings = run_team(program, path, folder, framework, plan, script, "--guard", "loops", env=patient)
    return done, len(spoken), findings


@pytest.mark.parametrize(
    ("framework", "variables", "turns"),
    [
        ("langgraph", {}, len(WORK) + len(FAREWELLS) + 25),
        ("autogen", {}, len(WORK) + len(FAREWELLS) + 25),
        ("langgraph", {"ANCHORWATCH_GUARD_MAX_TURNS": "10"}, 10),
    ],
)
def test_a_team_that_repeats_its_farewells_is_stopped(tmp_path, framework, variables, turns):
    done, spoken, findings = isolated(perform, *installed(framework), tmp_path, framework, variables)
    [loop] = findings
    assert (spoken, f"anchorwatch release {loop['id']}" in done.stderr) == (turns, True)
    assert all(name in loop["summary"].casefold() for name in PROMPTS), loop["summary"]
    assert CODE in loop["detail"]
    assert not any(farewell in loop["detail"] for farewell in FAREWELLS), loop["detail"]
