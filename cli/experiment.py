"""Commands that plan, run and report on an experiment."""

import sys
import tempfile
from collections.abc import Sequence
from dataclasses import replace
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any
from urllib.parse import urlsplit

import typer

from ..core.errors import UserError
from ..core.text import counted, printable
from .options import AsJson, Config
from .service import UpstreamCa, UpstreamProxy

if TYPE_CHECKING:
    from ..research.experiment.plan import Trial
    from ..research.experiment.protocol import Protocol
    from ..research.experiment.results import Results
    from ..research.experiment.target import Target

app = typer.Typer()
commands = typer.Typer(help="Run a protocol against a model, and report on it.", no_args_is_help=True)
app.add_typer(commands, name="experiment")

Source = Annotated[str, typer.Argument(metavar="PROTOCOL", help="A shipped protocol's name, or a TOML file.")]
Driver = Annotated[str, typer.Option("--driver", metavar="anthropic|chat|claude-code", help="How to reach the model.")]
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
    driver: Driver = "anthropic",
    model: Annotated[str | None, typer.Option("--model", metavar="NAME", help="The model to test.")] = None,
    url: Annotated[str | None, typer.Option("--url", metavar="URL", help="The API's base URL.")] = None,
    key_env: Annotated[str | None, typer.Option("--key-env", metavar="NAME", help="The variable with the key.")] = None,
    scripted: Annotated[bool, typer.Option("--scripted", help="Rehearse with the scripted model.")] = False,
    samples: Samples = None,
    cells: Cells = None,
    output: Annotated[
        Path | None, typer.Option("--output", metavar="DIR", help="The run folder. Default: one under runs/.")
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
    """Run a protocol through the proxy. The same command resumes it."""
    from ..core.extras import require
    from ..research.experiment import plan, runner
    from ..research.experiment.budget import Budget
    from ..research.experiment.protocol import parse, read_source
    from ..research.experiment.results import RunFolder

    source = read_source(name)
    protocol = parse(source, name)
    if protocol.direct and driver == "claude-code":
        raise UserError(f"{protocol.name} is a study of direct calls. Give --driver anthropic or --driver chat.")
    chosen = plan.choose_cells(protocol, cells or [], samples)
    target = _with_harness(_target(driver, model, url, key_env, scripted), claude, claude_arg or [])
    target = replace(target, upstream_ca=upstream_ca, upstream_proxy=upstream_proxy)
    if with_report or bundle:
        require("research")
    described = runner.describe(protocol, source, target, chosen)
    folder = RunFolder((output or runner.default_folder(described)).expanduser().absolute())
    with runner.claimed(folder, described, source):
        _tell(f"Run folder: {folder.root}")
        if trials := runner.remaining(folder.load()):
            _print_plan(protocol, described.protocol_sha256, _cost(protocol, trials, driver))
            if not (yes or scripted):
                _confirm(target.model, target.url)
        budget = Budget(folder.ledger, max_calls, max_tokens)
        stopped = runner.take_samples(folder, target, budget, retries, _tell)
        results = folder.load()
        _tell(f"Spent so far: {counted(budget.calls, 'call')}, {budget.tokens:,} tokens.")
        whole = _summarise(results, stopped)
        if (with_report or bundle) and results.samples:
            report(folder.root, bundle)
    raise typer.Exit(0 if whole else 1)


@commands.command()
def judge(
    folder: Folder, retries: Retries = 6, yes: Yes = False, with_report: WithReport = True, config: Config = None
) -> None:
    """Have the judge of the settings score a run's replies, blind. The same command resumes it."""
    from ..core.client import http_client
    from ..core.extras import require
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
        report(folder, scorer=None if missing else Scorer.judge)
    raise typer.Exit(1 if missing else 0)


@commands.command()
def report(
    folder: Folder,
    bundle: Bundle = None,
    scorer: Annotated[
        Scorer | None, typer.Option(help="Default: the first of sheet, judge and rules that scored every reply.")
    ] = None,
    sheet: Annotated[
        list[Path] | None, typer.Option(metavar="FILE", help="A coded sheet to keep with the run. Repeatable.")
    ] = None,
) -> None:
    """Write a run's tables, figures and contrasts, and how well its scorers agree."""
    from ..core.extras import require

    require("research")
    from ..research.experiment import scores
    from ..research.experiment.report import write_report
    from ..research.experiment.results import RunFolder

    if sheet:
        scores.keep_sheets(RunFolder(folder), sheet)
    written = write_report(folder, bundle, scorer.value if scorer else None)
    for line in written.scoring:
        _tell(line)
    _tell(f"Report: {written.page}")
    if bundle:
        _tell(f"Bundle: {bundle}")


def _target(driver: str, model: str | None, url: str | None, key_env: str | None, scripted: bool) -> "Target":
    from ..research.experiment.target import SCRIPTED_MODEL, Target, check_driver, endpoint

    check_driver(driver)
    if scripted:
        if model or url or key_env:
            raise UserError("--scripted takes no --model, --url or --key-env. Leave out one or the other.")
        return Target(driver=driver, model=SCRIPTED_MODEL, scripted=True)
    if not model:
        raise UserError("no model is named. Give --model NAME, or --scripted to rehearse.")
    url, key = endpoint(driver, url, key_env)
    return Target(driver=driver, model=model, url=url, key=key)


def _with_harness(target: "Target", program: str, arguments: list[str]) -> "Target":
    from ..research.experiment.target import find_claude

    if target.driver != "claude-code":
        if arguments or program != "claude":
            raise UserError("--claude and --claude-arg are for Claude Code. Add --driver claude-code.")
        return target
    with tempfile.TemporaryDirectory() as home:
        path, version = find_claude(program, Path(home))
    return replace(target, claude=path, claude_version=version, claude_args=tuple(arguments))


def _cost(protocol: "Protocol", trials: Sequence["Trial"], driver: str) -> dict[str, Any]:
    from ..research.experiment.plan import expected_tokens

    cells: list[dict[str, Any]] = []
    for cell in protocol.cells:
        if costs := [expected_tokens(protocol, trial, driver) for trial in trials if trial.cell.name == cell.name]:
            calls, tokens = sum(map(len, costs)), sum(map(sum, costs))
            cells.append({"cell": cell.name, "samples": len(costs), "calls": calls, "tokens": tokens})
    return {"cells": cells} | {unit: sum(cell[unit] for cell in cells) for unit in ("samples", "calls", "tokens")}


def _print_plan(protocol: "Protocol", sha256: str, cost: dict[str, Any]) -> None:
    from . import output

    _tell(f"{protocol.name}: {protocol.title}")
    _tell(f"SHA-256 {sha256}")
    rows = [(cell["cell"], cell["samples"], cell["calls"], f"{cell['tokens']:,}") for cell in cost["cells"]]
    output.print_table(["cell", "samples", "calls", "tokens"], rows)
    samples, calls = counted(cost["samples"], "sample"), counted(cost["calls"], "call")
    _tell(f"To do: {samples}, {calls}, about {cost['tokens']:,} tokens.")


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
        warnings.append("Newer Claude Code replays a session's first prompt. See --claude-arg in docs/experiments.md.")
    warnings += [f"FAILED {each.cell} #{each.index + 1}, not scored: {each.problem}" for each in results.failed]
    warnings += [f"Stopped early: {stopped}"] if stopped else []
    if results.failed or results.not_run:
        warnings.append("Run the command again to take the missing samples.")
    for warning in warnings:
        print(printable(warning), file=sys.stderr)
    return len(results.scored) == planned


def _tell(line: str) -> None:
    print(printable(line), flush=True)
