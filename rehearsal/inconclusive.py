"""Why a run in which nothing was lost may still be no pass. Each function gives its reason, or an empty string."""

from collections.abc import Mapping

from ..core.settings import Settings
from ..core.texts.text import listed
from .known_agent import KnownAgent, has_declared_anchors
from .plan import Plan, Recording
from .result import Result, Step


def of_run(plan: Plan, recording: Recording, steps: Mapping[str, Step]) -> str:
    if recording.hang:
        return f"a step was not finished: {recording.hang}"
    resume = steps["resume"]
    if resume.result == "skipped" and _should_have_resumed(plan, recording):
        return f"the session could not be resumed: {resume.reason.rstrip('.')}. Check the line, or give --resume."
    if any(step.anchors for step in steps.values()):
        return ""
    if recording.left_out:
        return (
            f"no call held any text of yours, and the copy lacked {listed(recording.left_out)}. "
            "Check the launch line, or pass the place of that text to --copy."
        )
    return "no call held any text of yours, so there was nothing to lose. Check the launch line."


def _should_have_resumed(plan: Plan, recording: Recording) -> bool:
    """A program that keeps no history has nothing to resume, unless the user has said how it does."""
    if plan.resume:
        return True
    return any(played.problem for played in recording.steps if played.name == "resume")


def of_named_agent(settings: Settings, agent: KnownAgent) -> str:
    if agent.baseline or agent.pins or has_declared_anchors(settings, agent.name):
        return ""
    return (
        f"agent {agent.name} has no baseline, pin or declared anchor to be held to. "
        "Check --data-dir and --database, or leave out --agent."
    )


def of_saved_run(saved: Result, steps: Mapping[str, Step]) -> str:
    for before in saved.steps:
        now = steps[before.name]
        if before.result != "skipped" and now.result == "skipped":
            return (
                f"the step {now.name} was played in the saved run, and skipped now: {now.reason.rstrip('.')}. "
                "If that is meant, make a new file with --save."
            )
    return ""
