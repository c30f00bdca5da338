"""The rehearse command."""

import signal
import sys
import tempfile
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from ..core.errors import UserError
from ..core.network import naming
from ..core.texts.commands import unstored
from ..core.texts.text import clip, counted, listed, printable
from . import options

if TYPE_CHECKING:
    from ..rehearsal.reports import Changes
    from ..rehearsal.result import Result

app = typer.Typer()

_SHOWN_LINES = 6
_EXPOSED = {
    "network": "This system gave no network namespace, so only the proxy kept calls in.",
    "files": "This system could not make your files read-only, so the harness was able to write outside its copy.",
    "sockets": "This system could not close its local sockets, so the harness was able to reach them.",
}
_WORDS = {"whole": "kept", "omitted": "by design"}


@app.command(context_settings={"allow_interspersed_args": False})
def rehearse(
    command: Annotated[list[str], typer.Argument(metavar="-- COMMAND...", help="Your own launch line.")],
    resume: Annotated[
        str, typer.Option(metavar="LINE", help="The shell line for later turns, with {session} and {message}.")
    ] = "",
    agent: Annotated[
        str | None, typer.Option(metavar="NAME", help="Whose baseline, pins and declared anchors to check.")
    ] = None,
    copy: Annotated[
        list[Path] | None, typer.Option(metavar="PATH", help="Another file or folder for the scratch copy.")
    ] = None,
    as_json: options.AsJson = False,
    junit: Annotated[Path | None, typer.Option(metavar="FILE", help="Write the steps as JUnit XML.")] = None,
    save: Annotated[Path | None, typer.Option(metavar="FILE", help="Keep the result, for --against.")] = None,
    against: Annotated[Path | None, typer.Option(metavar="FILE", help="Hold the run to a saved result.")] = None,
    dashboard: Annotated[
        bool, typer.Option("--dashboard", help="Then show the run in a dashboard, until Ctrl-C.")
    ] = False,
    timeout: Annotated[float, typer.Option(metavar="SECONDS", min=1, help="How long one launch may take.")] = 120,
    audit_host: Annotated[
        list[str] | None, typer.Option(metavar="HOST", help="Another host to answer as a model.")
    ] = None,
    data_dir: options.DataDir = None,
    database: options.Database = None,
    config: options.Config = None,
) -> None:
    """Take your harness through its risky steps with a scripted model. Exits 1 if an anchor is lost."""
    import msgspec

    from ..audit.turns.declared import DeclaredAnchors
    from ..core.processes import launches
    from ..core.settings import load_settings
    from ..rehearsal import known_agent, launch, reports, verdict
    from ..rehearsal.plan import PLAYED, Plan
    from ..store.engine.database import Database
    from .scratch_dashboard import show_in_dashboard

    # However the rehearsal is ended, the harness and the scratch copy must go with it.
    for number in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, signal.default_int_handler)
    settings = load_settings(config, data_dir=data_dir, database=database)
    DeclaredAnchors(settings.anchor).check()
    name = naming.checked(agent)
    for complaint in launches.complaints(command):
        print(f"anchorwatch: {complaint}", file=sys.stderr)
    known_agent.check_name(settings, name)
    saved = reports.read_saved(against) if against else None
    for path in (junit, save):
        if path and not path.parent.is_dir():
            raise UserError(f"cannot write {path}: there is no folder {path.parent}.")

    def show_progress(step: str) -> None:
        print(f"[{PLAYED.index(step) + 1}/{len(PLAYED)}] {step}", file=sys.stderr)

    plan = Plan(
        command=command,
        resume=resume,
        timeout=timeout,
        audit_hosts=[*settings.audit_host, *(audit_host or ())],
        copy=[str(path.expanduser()) for path in copy or ()],
    )
    recording = launch.record(plan, show_progress)
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="rehearsal-")))
        in_folder = replace(settings, data_dir=folder, database=None)
        with Database.open(in_folder) if dashboard else Database.in_memory() as store:
            result = verdict.judge(plan, recording, settings, name, saved, store)
        changes = reports.changes(saved, result) if saved else None
        if _would_hide_failure(result, save, against):
            result.notes.append(f"{save} was left as it is, so that the next run is held to it too.")
        else:
            _write(save, msgspec.json.format(msgspec.json.encode(result)))
        _write(junit, reports.junit(result))
        if as_json:
            from .output import print_json

            print_json(msgspec.to_builtins(result) | {"changes": msgspec.to_builtins(changes)})
        else:
            _show(result, changes)
        if dashboard:
            show_in_dashboard(folder)
    if result.inconclusive and not result.has_loss:
        raise UserError(printable(result.inconclusive))
    raise typer.Exit(int(result.has_loss))


def _would_hide_failure(result: "Result", save: Path | None, against: Path | None) -> bool:
    if not save or not against or save.resolve() != against.resolve():
        return False
    return result.has_loss or bool(result.inconclusive)


def _write(path: Path | None, content: bytes) -> None:
    from ..core.processes.datadir import write_private

    try:
        if path:
            write_private(path, content)
    except OSError as error:
        raise UserError(f"cannot write {path}: {error.strerror}.") from None


def _show(result: "Result", changes: "Changes | None") -> None:
    from . import output

    print(printable(f"\n{' '.join(filter(None, [result.harness, result.version]))}, asking for {result.model}\n"))
    names = dict.fromkeys(name for step in result.steps for name in step.anchors)
    rows = [[name, *(_WORDS.get(c := step.anchors.get(name, "-"), c) for step in result.steps)] for name in names]
    output.print_table(
        ["anchor", *(step.name for step in result.steps)], [*rows, ["all", *(s.result for s in result.steps)]]
    )
    for finding in {finding["id"]: finding for step in result.steps for finding in step.findings}.values():
        steps: list[str] = [step.name for step in result.steps if finding in step.findings]
        advice = unstored(finding)["mend"]
        print(printable(f"\nLost at {listed(steps, len(steps))}: {finding['verdict']}\nFix: {advice}"))
    skipped = [f"Skipped {step.name}: {step.reason.rstrip('.')}." for step in result.steps if step.result == "skipped"]
    refused = [f"Refused: {', '.join(result.refused)}."] if result.refused else []
    left_out = [f"Left out of the copy: {listed(result.left_out, _SHOWN_LINES)}."] if result.left_out else []
    exposed = [_EXPOSED[name] for name in result.exposed]
    print(printable("\n".join(["", *skipped, *refused, *left_out, *exposed, *result.notes])))
    if changes:
        _show_changes(changes)


def _show_changes(changes: "Changes") -> None:
    print(printable(f"\nSince the saved run{' ({} → {})'.format(*changes.version) if all(changes.version) else ''}"))
    for step, (was, now) in changes.steps.items():
        print(f"  {step}: {was} → {now}")
    for title, is_operators in (("Your text", True), ("The harness's text", False)):
        own = [text for text in changes.text if (text.owner == "operator") == is_operators]
        print(f"  {title}: {counted(len(own), 'section') + ' changed' if own else 'the same'}")
        for text in own:
            print(printable(f"    {text.name}: {counted(len(text.removed), 'line')} out, {len(text.added):,} in"))
            lines = [f"- {line}" for line in text.removed] + [f"+ {line}" for line in text.added]
            for line in lines[:_SHOWN_LINES] if is_operators else ():
                print(printable(f"      {clip(line, 200)}"))
    tools = [f"-{tool}" for tool in changes.tools_removed] + [f"+{tool}" for tool in changes.tools_added]
    print(printable(f"  Tools: {' '.join(tools) or 'the same'}"))
    print("  Tokens, estimated: " + ", ".join(f"{whose} {a:,} → {b:,}" for whose, (a, b) in changes.tokens.items()))
    if changes.text:
        print("  --json lists every changed line.")
