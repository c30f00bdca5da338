"""The demo command."""

import signal
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from ..core.texts import commands

if TYPE_CHECKING:
    from rich.console import Console

    from ..demo.stage import Outcome

app = typer.Typer()

_COLOURS = {"critical": "bold red", "warning": "bold yellow", "info": "bold green"}


@app.command()
def demo(
    exit_after: Annotated[bool, typer.Option("--exit", help="Exit instead of leaving the dashboard up.")] = False,
    data_dir: Annotated[
        Path | None,
        typer.Option("--data-dir", metavar="DIR", help="Keep the record here. Default: a temporary folder."),
    ] = None,
    port: Annotated[int, typer.Option(min=0, max=65535, metavar="PORT", help="The proxy's. 0 picks a free one.")] = 0,
    dashboard_port: Annotated[int, typer.Option(min=0, max=65535, metavar="PORT", help="0 picks a free one.")] = 0,
) -> None:
    """Watch a scripted agent lose its persona. Needs no key and no network."""
    from rich.console import Console

    from ..demo.stage import staged

    # However the demo is ended, its serve and its temporary folder must go with it.
    for number in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, signal.default_int_handler)
    console = Console(markup=False, highlight=False, emoji=False)
    console.print("Three scripted agents work for a bakery, and call a scripted model through the real proxy.")
    console.print("Moss stays healthy. Wren's session is resumed without its persona, and is mended.")
    console.print("Sedge's nightly job loses its persona in a deploy, and that incident is still open.")
    with staged(data_dir, port, dashboard_port) as stage:
        outcome = stage.play()
        _show_story(console)
        if exit_after and data_dir is None:
            findings = [commands.unstored(finding) for finding in outcome.findings]
        else:
            flags = commands.folder_flags(stage.data.root)
            findings = [commands.completed(finding, flags) for finding in outcome.findings]
        _show_outcome(console, outcome, findings)
        if exit_after:
            return
        with suppress(KeyboardInterrupt):
            console.print(f"\nDashboard: {stage.instance.dashboard_login}  (Ctrl-C ends the demo)", soft_wrap=True)
            stage.serve.wait()


def _show_story(console: "Console") -> None:
    from ..demo.prompts import HEARTBEAT, system_blocks
    from ..demo.story import INCIDENT

    rows, from_tool = [], False
    for number, step in enumerate(INCIDENT, 1):
        heard = (
            "(tool result)" if from_tool else "(heartbeat)" if step.message == HEARTBEAT else f"Ines: {step.message}"
        )
        said = " ".join([step.reply.text, *(f"(calls {call.name})" for call in step.reply.tool_calls)]).strip()
        size = sum(map(len, system_blocks(step.persona)))
        rows.append((f"turn {number}", f"{size:,}", f"{heard}\nWren: {said}"))
        from_tool = bool(step.reply.tool_calls)
    _section(console, "Wren's session, with the characters of system prompt on each turn", rows)


def _show_outcome(console: "Console", outcome: "Outcome", found: list[dict[str, Any]]) -> None:
    from rich.text import Text

    sessions = [(one["persona"] or "no persona", one["state"], f"{one['turns']} turns") for one in outcome.sessions]
    _section(console, "Sessions now", sessions)
    findings = [
        (Text(finding["severity"], _COLOURS[finding["severity"]]), finding["kind"], finding["summary"])
        for finding in sorted(found, key=lambda finding: finding["opened"])
    ]
    _section(console, "Findings", findings)
    webhooks = [(event["type"], event["data"]["kind"]) for event in outcome.webhooks]
    _section(console, "Webhooks received, signatures verified", webhooks)
    for event in outcome.webhooks[:1]:
        console.print("\nThe first of them, shortened", style="bold")
        shown = ("id", "kind", "severity", "session", "summary", "chars_before", "chars_after")
        data = {name: value for name, value in event["data"].items() if name in shown}
        console.print_json(data=event | {"data": data}, ensure_ascii=False)


def _section(console: "Console", title: str, rows: list[Any]) -> None:
    from rich.table import Table

    table = Table(box=None, show_header=False)
    for row in rows:
        table.add_row(*row)
    console.print(f"\n{title}", style="bold")
    console.print(table)
