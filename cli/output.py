"""Prints sessions and findings. Captured text stays text: no markup, and no control characters."""

import json
import sys
from collections.abc import Sequence
from datetime import datetime
from typing import TYPE_CHECKING, Any

from rich.console import Console
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from ..core.texts.text import counted, printable
from .advice import runnable

if TYPE_CHECKING:
    from ..core.settings import Settings
    from ..store.reading.agent_views import AgentView
    from ..store.reading.views import FindingView, SessionView

_STYLES = {
    "critical": "bold red",
    "lost": "bold red",
    "warning": "yellow",
    "degraded": "yellow",
    "guarded": "cyan",
    "anchored": "green",
    "info": "dim",
    "plain": "dim",
    "unknown": "dim",
}


def console() -> Console:
    """Lines are wrapped only for a terminal, so that a pipe gets one record a line."""
    made = Console(highlight=False, markup=False, emoji=False)
    if not made.is_terminal:
        made.width = 100_000
    return made


def note_waiting_calls(settings: "Settings") -> None:
    """Say that the store lacks calls which were relayed. Call it before reading the store."""
    from ..core.processes.datadir import DataDir
    from ..runtime.instance import holder
    from ..store.engine.spools import spool_for

    spool = spool_for(settings)
    if spool is None:
        return
    is_served = holder(DataDir(settings.data_dir)) is not None
    if is_served and spool.wait_until_past(2):
        return
    waiting = spool.pending()
    if waiting:
        advice = "'anchorwatch status' says why." if is_served else "Start 'anchorwatch serve' to audit what waits."
        note = f"anchorwatch: this leaves out {counted(waiting, 'call')} in the spool. {advice}"
        print(runnable(note), file=sys.stderr)


def print_json(value: Any) -> None:
    print(json.dumps(value, indent=2))


def print_table(headings: Sequence[str], rows: Sequence[Sequence[object]]) -> None:
    table = Table(*headings, box=None, pad_edge=False, header_style="bold")
    for column in table.columns:
        column.overflow = "fold"
    for row in rows:
        cells = [printable(str(cell if cell is not None else "-")) for cell in row]
        table.add_row(*(Text(cell, style=_STYLES.get(cell, "")) for cell in cells))
    console().print(table)


def local_time(iso: str) -> str:
    return datetime.fromisoformat(iso).astimezone().strftime("%Y-%m-%d %H:%M")


def print_sessions(sessions: Sequence["SessionView"]) -> None:
    rows = [
        (s["state"], s["id"], s["name"] or s["persona"], s["harness"], s["model"], s["turns"], local_time(s["updated"]))
        for s in sessions
    ]
    print_table(["state", "session", "persona", "harness", "model", "turns", "last call"], rows)


def print_agents(agents: Sequence["AgentView"]) -> None:
    rows = [
        (
            agent["state"],
            agent["label"],
            agent["id"],
            agent["harness"],
            agent["sessions"],
            agent["open_findings"],
            agent["last_call"] and local_time(agent["last_call"]),
        )
        for agent in agents
    ]
    print_table(["state", "agent", "id", "harness", "sessions", "open findings", "last call"], rows)


def print_findings(findings: Sequence["FindingView"]) -> None:
    out = console()
    for finding in findings:
        status = "" if finding["severity"] == "info" else ", resolved" if finding["resolved"] else ", open"
        entry = f", entry {finding['entry']} of {finding['source']}" if finding["source"] else ""
        place = f"session {finding['session']}, " if finding["session"] else "since "
        where = printable(f"  {finding['id']} ({place}{local_time(finding['opened'])}{status}{entry})")
        out.print(
            Text.assemble((f"{finding['severity']} {finding['kind']}", _STYLES[finding["severity"]]), (where, "dim"))
        )
        out.print(Padding(Text(printable(finding["summary"])), (0, 0, 0, 2), expand=False))
        if restart := finding["evidence"].get("restart"):
            lines = ["For a clean restart:", *map(printable, restart.splitlines())]
            out.print(Padding(Text("\n".join(lines), style="dim"), (0, 0, 0, 2), expand=False))
