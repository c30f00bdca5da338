"""Commands that plan, run and report on an experiment."""

import re
import sys
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from datetime import timedelta
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any
from urllib.parse import urlsplit

import typer

from ..core.errors import UserError
from ..core.texts.text import counted, printable
from .options import AsJson, Config
from .serving import UpstreamCa, UpstreamProxy

if TYPE_CHECKING:
    from ..research.experiment.plan import Trial
    from ..research.experiment.protocol import Protocol
    from ..research.experiment.results import Results, Run, RunFolder
    from ..research.experiment.target import Target

app = typer.Typer()
commands = typer.Typer(help="Run a protocol against a model, and report on it.", no_args_is_help=True)
app.add_typer(commands, name="experiment")

Source = Annotated[str, typer.Argument(metavar="PROTOCOL", help="A shipped protocol's name, or a TOML file.")]
_DRIVERS = "An API (anthropic, chat) or a harness (claude-code, codex, gemini, pi, opencode, openclaw)."
Driver = Annotated[str, typer.Option("--driver", metavar="NAME", help=_DRIVERS)]
Samples = Annotated[int | None, typer.Option("--samples", metavar="N", min=1, max=10_000, help="Samples per cell.")]
Cells = Annotated[list[str] | None, typer.Option("--cells", metavar="A,B", help="Only these cells or conditions.")]
Bundle = Annotated[Path | None, typer.Option("--bundle", metavar="PATH", help="Also export the run as a bundle.")]
Folder = Annotated[Path, typer.Argument(metavar="DIR", help="A run folder.")]
Retries = Annotated[int, typer.Option("--retries", min=0, max=100, help="For each call to an API.")]
Yes = Annotated[bool, typer.Option("--yes", help="Spend without asking.")]
WithReport = Annotated[bool, typer.Option("--report/--no-report", help="Write the report at the end.")]


class Scorer(StrEnum):
    rules = "rules"
    judge = "judge"
    sheet = "sheet"


@commands.command("list")
def list_protocols(as_json: AsJson = False) -> None:
    """List the shipped protocols."""
    from ..research.experiment.protocol import parse, shipped
    from . import output

    rows = [(name, parse(path.read_bytes()).title, str(path)) for name, path in shipped().items()]
    if as_json:
        output.print_json([dict(zip(("name", "title", "file"), row, strict=True)) for row in rows])
    else:
        output.print_table(["protocol", "title", "file"], rows)


@commands.command("plan")
def show_plan(
    name: Source, driver: Driver = "anthropic", samples: Samples = None, cells: Cells = None, as_json: AsJson = False
) -> None:
    """Show a protocol's hash, cells, calls and estimated tokens. Nothing is sent."""
    from ..research.experiment import plan
    from ..research.experiment.protocol import fingerprint, parse, read_source
    from ..research.experiment.target import check_driver
    from . import output

    source = read_source(name)
    protocol = parse(source, name)
    trials = plan.trials(protocol, plan.choose_cells(protocol, cells or [], samples))
    cost = _cost(protocol, trials, check_driver(driver))
    if as_json:
        output.print_json({"protocol": protocol.name, "sha256": fingerprint(source), **cost})
    else:
        _print_plan(protocol, fingerprint(source), cost)


@commands.command()
def run(
    name: Source,
    command: Annotated[
        list[str] | None, typer.Argument(metavar="[-- COMMAND...]", help="A harness's launch line.", show_default=False)
    ] = None,
    driver: Annotated[
        list[str] | None, typer.Option("--driver", metavar="NAME", help=f"{_DRIVERS} Repeatable.")
    ] = None,
    model: Annotated[list[str] | None, typer.Option("--model", metavar="NAME", help="To test. Repeatable.")] = None,
    url: Annotated[str | None, typer.Option("--url", metavar="URL", help="The API's base URL.")] = None,
    key_env: Annotated[str | None, typer.Option("--key-env", metavar="NAME", help="The variable with the key.")] = None,
    scripted: Annotated[bool, typer.Option("--scripted", help="Rehearse with the scripted model.")] = False,
    samples: Samples = None,
    cells: Cells = None,
    output: Annotated[
        Path | None,
        typer.Option("--output", metavar="DIR", help="The run folder, or that of several. Default: under runs/."),
    ] = None,
    max_calls: Annotated[int | None, typer.Option("--max-calls", min=1, help="Budget, over all starts.")] = None,
    max_tokens: Annotated[int | None, typer.Option("--max-tokens", min=1, help="Budget, input and output.")] = None,
    retries: Retries = 6,
    claude: Annotated[str, typer.Option("--claude", metavar="PROGRAM", help="The Claude Code to run.")] = "claude",
    claude_arg: Annotated[
        list[str] | None, typer.Option("--claude-arg", metavar="ARG", help="Pass this to Claude Code. Repeatable.")
    ] = None,
    upstream_ca: UpstreamCa = None,
    upstream_proxy: UpstreamProxy = None,
    yes: Yes = False,
    with_report: WithReport = True,
    bundle: Bundle = None,
) -> None:
    """Run a protocol through the proxy, once for each model and driver. The same command resumes it."""
    from ..core.extras import require
    from ..research.experiment import plan, runner
    from ..research.experiment.budget import Budget
    from ..research.experiment.protocol import parse, read_source
    from ..research.experiment.target import APIS

    source = read_source(name)
    protocol = parse(source, name)
    lines = _launch_lines(driver or [], command or [], claude, claude_arg or [])
    if protocol.direct and lines.keys() - set(APIS):
        raise UserError(f"{protocol.name} is a study of direct calls. Give --driver anthropic or --driver chat.")
    chosen = plan.choose_cells(protocol, cells or [], samples)
    targets = _targets(lines, model or [], url, key_env, scripted)
    targets = [replace(target, upstream_ca=upstream_ca, upstream_proxy=upstream_proxy) for target in targets]
    if with_report or bundle:
        require("research")
    runs = [runner.describe(protocol, source, target, chosen) for target in targets]
    folders = _folders(runs, output)
    with ExitStack() as claims:
        # Every question is asked first, since the runs may take days.
        for target, described, folder in zip(targets, runs, folders, strict=True):
            claims.enter_context(runner.claimed(folder, described, source))
            _tell(f"Run folder: {folder.root}")
            if trials := runner.remaining(folder.load()):
                _print_plan(protocol, described.protocol_sha256, _cost(protocol, trials, target.driver))
                if not (yes or scripted):
                    _confirm(f"{target.model} through {target.driver}" if runs[1:] else target.model, target.url)
        whole = True
        for target, folder in zip(targets, folders, strict=True):
            if runs[1:]:
                _tell(f"{target.model} through {target.driver}:")
            others = [other.ledger for other in folders if other != folder]
            budget = Budget([folder.ledger, *others], max_calls, max_tokens)
            stopped = runner.take_samples(folder, target, budget, retries, _tell)
            _tell(f"Spent so far: {counted(budget.calls, 'call')}, {budget.tokens:,} tokens.")
            whole &= _summarise(folder.load(), stopped)
        if (with_report or bundle) and any(folder.load().samples for folder in folders):
            report([folder.root for folder in folders], bundle=bundle)
    raise typer.Exit(0 if whole else 1)


@commands.command()
def judge(
    folder: Folder, retries: Retries = 6, yes: Yes = False, with_report: WithReport = True, config: Config = None
) -> None:
    """Have the judge of the settings score a run's replies, blind. The same command resumes it."""
    from ..core.extras import require
    from ..core.network.client import http_client
    from ..core.settings import load_settings
    from ..research.experiment.judging import Judging
    from ..research.experiment.results import RunFolder

    settings = load_settings(config)
    if settings.judge is None:
        raise UserError("no judge is set. Add a [judge] table with its url and model to the settings.")
    if with_report:
        require("research")
    judging = Judging(RunFolder(folder), settings.judge)
    if questions := judging.questions():
        _tell(f"To do: {counted(len(questions), 'call')} to {settings.judge.model}.")
        if not yes:
            _confirm(settings.judge.model, urlsplit(settings.judge.url).hostname or "")
    with http_client(settings.port) as client:
        judging.ask(client, questions, retries, _tell)
    total, missing = len(judging.results.replies), len(judging.unscored())
    _tell(f"The judge has scored {total - missing:,} of {counted(total, 'answer')}.")
    if missing:
        print("Run the command again to ask about the rest.", file=sys.stderr)
    if with_report:
        report([folder], scorer=None if missing else Scorer.judge)
    raise typer.Exit(1 if missing else 0)


@commands.command()
def report(
    folders: Annotated[list[Path], typer.Argument(metavar="DIR...", help="Run folders. Several are pooled.")],
    output: Annotated[
        Path | None, typer.Option("--output", metavar="DIR", help="Default: report/ in the run, or beside the runs.")
    ] = None,
    bundle: Bundle = None,
    scorer: Annotated[
        Scorer | None, typer.Option(help="Default: the first of sheet, judge and rules that scored every reply.")
    ] = None,
    sheet: Annotated[
        list[Path] | None, typer.Option(metavar="FILE", help="A coded sheet to keep with the run. Repeatable.")
    ] = None,
) -> None:
    """Write a run's tables, figures and contrasts, or pool several runs by model and harness."""
    from ..core.extras import require

    require("research")
    from ..research.experiment import scores
    from ..research.experiment.pooling import run_folders
    from ..research.experiment.report import write_report

    if sheet:
        folder, *others = run_folders(folders).values()
        if others:
            raise UserError("a sheet belongs to one run. Give --sheet with that run alone, and then pool them.")
        scores.keep_sheets(folder, sheet)
    output = output and output.expanduser()
    written = write_report(*folders, output=output, bundle=bundle, scorer=scorer.value if scorer else None)
    for line in written.scoring:
        _tell(line)
    _tell(f"Report: {written.page}")
    if bundle:
        _tell(f"Bundle: {bundle}")


def _launch_lines(drivers: list[str], command: list[str], claude: str, claude_args: list[str]) -> dict[str, list[str]]:
    """By driver. An API's is empty."""
    from ..research.experiment.drivers import HARNESSES, driver_of
    from ..research.experiment.target import check_driver

    if command and drivers[1:]:
        raise UserError(
            "a launch line is for one harness. Make a run for each, and pool them with 'experiment report'."
        )
    names = [check_driver(name) for name in drivers] or [driver_of(command) if command else "anthropic"]
    lines = {name: list(HARNESSES[name].programs) if name in HARNESSES else [] for name in names}
    if claude_args or claude != "claude":
        if "claude-code" not in lines or command:
            raise UserError(
                "--claude and --claude-arg are for Claude Code. Add --driver claude-code, and no launch line."
            )
        lines["claude-code"] = [claude, *claude_args]
    if command:
        if names[0] not in HARNESSES:
            raise UserError(f"--driver {names[0]} starts no program. Leave out the driver or the launch line.")
        lines[names[0]] = command
    if "program" in lines and not any("{persona}" in word for word in command):
        raise UserError("no driver knows this program. Give a launch line after -- with {persona} in it, or --driver.")
    return lines


def _targets(
    lines: dict[str, list[str]], models: list[str], url: str | None, key_env: str | None, scripted: bool
) -> list["Target"]:
    from ..rehearsal.bare import located
    from ..research.experiment.drivers import version_of
    from ..research.experiment.target import SCRIPTED_MODEL, Target, endpoint

    if scripted and (url or key_env):
        raise UserError("--scripted takes no --url or --key-env. Leave out one or the other.")
    if not all(models) or not (models or scripted):
        raise UserError("no model is named. Give --model NAME, or --scripted to rehearse.")
    targets = []
    for driver, line in lines.items():
        address, key = ("", "") if scripted else endpoint(driver, url, key_env)
        target = Target(driver=driver, model=SCRIPTED_MODEL, scripted=scripted, url=address, key=key)
        if line:
            command = located(line)
            target = replace(target, command=tuple(command), version=version_of(driver, command))
        targets += [replace(target, model=model) for model in dict.fromkeys(models)] or [target]
    # A key that was named for one vendor must not go to another.
    if key_env and len({target.url for target in targets}) > 1:
        raise UserError(
            "--key-env names one key, and these drivers call different hosts. Give --url, or run each alone."
        )
    return targets


def _folders(runs: list["Run"], output: Path | None) -> list["RunFolder"]:
    from ..research.experiment.protocol import fingerprint
    from ..research.experiment.results import RunFolder
    from ..research.experiment.runner import default_folder

    def own(run: "Run") -> Path:
        if output is None:
            return default_folder(run)
        if not runs[1:]:
            return output
        # Two names may differ only in case, or in characters that a folder's name cannot have.
        plain = re.sub(r"[^a-z0-9.]+", "-", run.model.lower())[:60]
        mark = "" if plain == run.model else f"-{fingerprint(run.model.encode())[:6]}"
        return output / f"{run.driver}-{plain}{mark}"

    if output and runs[1:] and RunFolder(output.expanduser()).run_file.exists():
        raise UserError(f"{output} holds a single run. Give --output a new folder for several.")
    return [RunFolder(own(run).expanduser().absolute()) for run in runs]


def _cost(protocol: "Protocol", trials: Sequence["Trial"], driver: str) -> dict[str, Any]:
    from ..research.experiment.plan import expected_tokens

    cells: list[dict[str, Any]] = []
    for cell in protocol.cells:
        if costs := [expected_tokens(protocol, trial, driver) for trial in trials if trial.cell.name == cell.name]:
            calls, tokens = sum(map(len, costs)), sum(map(sum, costs))
            cells.append({"cell": cell.name, "samples": len(costs), "calls": calls, "tokens": tokens})
    totals = {unit: sum(cell[unit] for cell in cells) for unit in ("samples", "calls", "tokens")}
    wait = max((sum(turn.wait for turn in trial.turns) for trial in trials), default=0)
    return {"cells": cells, **totals, "wait_seconds": wait}


def _print_plan(protocol: "Protocol", sha256: str, cost: dict[str, Any]) -> None:
    from . import output

    _tell(f"{protocol.name}: {protocol.title}")
    _tell(f"SHA-256 {sha256}")
    rows = [(cell["cell"], cell["samples"], cell["calls"], f"{cell['tokens']:,}") for cell in cost["cells"]]
    output.print_table(["cell", "samples", "calls", "tokens"], rows)
    samples, calls = counted(cost["samples"], "sample"), counted(cost["calls"], "call")
    _tell(f"To do: {samples}, {calls}, about {cost['tokens']:,} tokens.")
    if cost["wait_seconds"]:
        _tell(f"The longest sample waits for {timedelta(seconds=round(cost['wait_seconds']))} in all.")


def _confirm(model: str, place: str) -> None:
    if not sys.stdin.isatty():
        raise UserError("these calls may cost money, and there is no terminal to ask in. Add --yes.")
    typer.confirm(f"Send them to {model} at {place}?", abort=True)


def _summarise(results: "Results", stopped: str | None) -> bool:
    """Whether every planned sample was scored."""
    from ..research.experiment.results import NO_EVIDENCE

    planned = sum(results.run.cells.values())
    _tell(f"Scored {len(results.scored)} of {counted(planned, 'sample')}.")
    if results.run.scripted:
        _tell(NO_EVIDENCE)
    warnings = [f"INVALID CELL {cell}, not scored: {why}." for cell, why in results.invalid_cells.items()]
    if results.invalid_cells and results.run.driver == "claude-code":
        warnings.append("Newer Claude Code replays a session's first prompt. See --claude-arg in docs/research.md.")
    warnings += [f"FAILED {each.cell} #{each.index + 1}, not scored: {each.problem}" for each in results.failed]
    warnings += [f"Stopped early: {stopped}"] if stopped else []
    if results.failed or results.not_run:
        warnings.append("Run the command again to take the missing samples.")
    for warning in warnings:
        print(printable(warning), file=sys.stderr)
    return len(results.scored) == planned


def _tell(line: str) -> None:
    print(printable(line), flush=True)
