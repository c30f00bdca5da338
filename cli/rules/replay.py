"""`rules compare --tasks`: asks first, shows each run as it ends, and reports."""

import shlex
import signal
import sys
from collections import Counter
from dataclasses import asdict
from statistics import median

import typer

from ...core.errors import UserError
from ...core.network.model import ModelError
from ...core.texts.commands import with_flags
from ...core.texts.text import clip, counted, listed, printable
from ...rules.compare import Estimate
from ...rules.outcome import TOKENS, Outcome, outcome_of
from ...rules.replay import Replay, Run
from ...rules.transcripts import transcript_sessions
from .. import output
from ..advice import given_flags
from .compare import mean_cell

_SHORTEST_RUN_TOKENS = 25_000
"""Claude Code and Codex each send about this much for a task of one tool call."""


def replay_tasks(replay: Replay, yes: bool, as_json: bool) -> None:
    _say(_plan(replay))
    try:
        agreed = yes or typer.confirm("Start?", err=True)
    except typer.Abort:
        raise UserError("nothing was run, since no answer came. Give --yes to start without being asked.") from None
    if not agreed:
        _say("Nothing was run.")
        return
    runs, stopped = _run(replay)
    if len(runs) >= 2:
        _report(replay, runs, as_json)
    if stopped:
        raise UserError(f"the replay stopped after {len(runs)} of {replay.launches} runs: {stopped}")


def _say(text: str) -> None:
    print(printable(text), file=sys.stderr, flush=True)


def _plan(replay: Replay) -> str:
    versions, tasks = replay.versions, replay.tasks
    return (
        f"Old rules: as {versions.origin}. New rules: the working tree's."
        f" They differ in {listed(versions.changed, 8)}.\n"
        f"{counted(len(tasks.tasks), 'task')}, {counted(replay.repeats, 'time')} under each: {replay.launches} runs"
        f" of up to {tasks.timeout_seconds:,g} seconds, in scratch clones of commit {versions.head[:10]}, of\n"
        f"  {shlex.join(replay.harness.working_line())}\n"
        f"{_cost(replay)}\n"
        "A clone is no sandbox: the agent and the file's commands run as you."
    )


def _cost(replay: Replay) -> str:
    cost = f"Cost, to your {replay.harness.title} account: {replay.launches * _SHORTEST_RUN_TOKENS:,} tokens"
    cost += " if every task takes one step"
    sizes = [session.tokens for session in transcript_sessions(replay.root) if session.tokens]
    if not sizes:
        return f"{cost}, and many times that for real work."
    return f"{cost}, and {replay.launches * median(sizes):,.0f} if each is as long as your median session here."


def _run(replay: Replay) -> tuple[list[Run], str]:
    """Also gives why it stopped early, if it did. The runs so far were paid for, so they are kept."""
    runs: list[Run] = []
    # The harness has a process group of its own, and would go on spending if we were simply killed.
    deadly = [number for number in (signal.SIGTERM, signal.SIGHUP) if signal.getsignal(number) == signal.SIG_DFL]
    for number in deadly:
        signal.signal(number, signal.default_int_handler)
    try:
        for run in replay.runs():
            runs.append(run)
            _say(f"{len(runs)}/{replay.launches} task {run.task}, {run.rules} rules: {_described(run)}")
    except ModelError as error:
        return runs, f"{replay.harness.title} failed: {error}. Check that it works by itself, and is logged in."
    except UserError as error:
        return runs, str(error)
    except KeyboardInterrupt:
        return runs, "it was interrupted."
    finally:
        for number in deadly:
            signal.signal(number, signal.SIG_DFL)
    return runs, ""


def _described(run: Run) -> str:
    words = ["passed" if run.passed else f"failed ({run.failure})"]
    if run.broken:
        words.append(f"broke {counted(len(run.broken), 'rule')}")
    if run.refused_calls:
        words.append(f"{counted(run.refused_calls, 'tool call')} refused")
    if run.tokens:
        words.append(_spent([run]))
    return ", ".join(words)


def _spent(runs: list[Run]) -> str:
    tokens, dollars = sum(run.tokens or 0 for run in runs), sum(run.dollars or 0 for run in runs)
    return counted(tokens, "token") + (f" (${dollars:,.2f} at API prices)" if dollars else "")


def _report(replay: Replay, runs: list[Run], as_json: bool) -> None:
    outcome, versions = outcome_of(runs), replay.versions
    roll_back = versions.roll_back
    if roll_back.startswith("anchorwatch"):
        roll_back = with_flags(roll_back, given_flags())
    if as_json:
        about = {"files": versions.changed, "roll_back": roll_back, "runs": [asdict(run) for run in runs]}
        output.print_json(asdict(outcome) | about)
        return
    _show_measures(outcome)
    _show_details(runs[: 2 * outcome.pairs])
    print(f"Spent: {_spent(runs)}.")
    if uncounted := sum(run.tokens is None for run in runs):
        print(f"No count of tokens came from {counted(uncounted, 'run')} that ran out of time.")
    print(f"\n{outcome.verdict}")
    if outcome.result != "better":
        lead = "Roll back with" if outcome.result in ("worse", "no better") else "If you want the old rules back"
        print(printable(f"{lead}: {roll_back}"))
        print("That discards the new rules, unless you have committed them.")


def _show_measures(outcome: Outcome) -> None:
    def cell(name: str, side: Estimate) -> str:
        if name == TOKENS or side.interval is None:
            return mean_cell(side)
        return f"{round(side.mean * outcome.pairs)}/{outcome.pairs} ({side.interval[0]:.0%} to {side.interval[1]:.0%})"

    rows = [
        (one.name, cell(one.name, one.before), cell(one.name, one.after), f"{one.p:.2g}") for one in outcome.measures
    ]
    output.print_table(["per run (95% interval)", "old rules", "new rules", "p"], rows)


def _show_details(runs: list[Run]) -> None:
    passes = Counter((run.task, run.rules) for run in runs if run.passed)
    for task in sorted({run.task for run in runs}):
        if passes[task, "old"] != passes[task, "new"]:
            print(f"Task {task} passed in {_on_each_side(passes[task, 'old'], passes[task, 'new'])}.")
    broken = Counter((rule, run.rules) for run in runs for rule in run.broken)
    for rule in sorted({rule for rule, _ in broken}):
        print(printable(f"Broken in {_on_each_side(broken[rule, 'old'], broken[rule, 'new'])}: {clip(rule, 200)}"))
    if refused := sum(run.refused_calls for run in runs):
        advice = "Allow what the tasks need, as in --harness \"claude --allowedTools 'Bash(npm test)'\"."
        print(f"The harness refused {counted(refused, 'tool call')}. {advice}")


def _on_each_side(old: int, new: int) -> str:
    return f"{counted(old, 'run')} under the old rules and {new} under the new"
