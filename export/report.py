"""The `html` export: one offline page with no script, written a session at a time."""

import time
from collections.abc import Iterator
from dataclasses import dataclass, replace
from importlib.metadata import version
from importlib.resources import files
from pathlib import Path

from markupsafe import Markup

from ..core.diff import Line, Section
from ..store import turns
from ..store.comparison import Comparison, compare_turns
from ..store.conversation import Run, conversation
from ..store.database import Connection
from ..store.errors import NotFoundError
from ..store.selection import Selection
from ..store.views import FindingView, SessionView
from . import shown
from .html import environment, within_budget
from .output import Progress, private_file, quiet, tracked
from .privacy import Privacy

_STRETCH = 80

type _Diff = tuple[Comparison, list[tuple[Section, list[Line], bool]]]


@dataclass
class _Chapter:
    session: SessionView
    findings: list[FindingView]
    figures: list[Markup]
    diffs: Iterator[_Diff]
    stretches: Iterator[list[Run]]


def write_html(
    connection: Connection, selection: Selection, privacy: Privacy, path: Path, progress: Progress = quiet
) -> None:
    count = selection.count_sessions(connection)
    chosen = tracked(selection.iter_sessions(connection), count, progress)
    page = (
        environment()
        .get_template("report.html")
        .generate(
            count=count,
            sessions=(shown.session(view, privacy) for view in selection.iter_sessions(connection)),
            sessionless=(shown.finding(f, privacy) for f in selection.iter_findings(connection) if not f["session"]),
            chapters=(_chapter(connection, selection, privacy, view) for view in chosen),
            privacy=privacy,
            style=Markup(files("anchorwatch.export").joinpath("static/style.css").read_text(encoding="utf-8")),
            version=version("anchorwatch"),
            made=time.time(),
        )
    )
    with private_file(path) as file:
        file.writelines(piece.encode(errors="replace") for piece in page)


def _chapter(connection: Connection, selection: Selection, privacy: Privacy, view: SessionView) -> _Chapter:
    findings = list(replace(selection, sessions=[view["id"]]).iter_findings(connection))
    numbers = selection.turn_numbers(connection, view["id"])
    return _Chapter(
        shown.session(view, privacy),
        [shown.finding(finding, privacy) for finding in findings],
        [svg for _, svg in shown.timelines(connection, view, numbers, privacy)][::-1],
        _diffs(connection, view, findings, privacy),
        _stretches(connection, view, numbers, privacy),
    )


def _diffs(connection: Connection, view: SessionView, findings: list[FindingView], privacy: Privacy) -> Iterator[_Diff]:
    """One for each turn on which an anchor changed. A restoration is the same diff backwards."""
    changes = (f for f in findings if f["kind"].startswith("anchor_") and f["kind"] != "anchor_restored")
    for number in dict.fromkeys(finding["turn"] for finding in changes):
        try:
            found = compare_turns(connection, view, None, number)
        except NotFoundError:
            continue  # Retention took the turn. The finding still says what went.
        if found.sections:
            yield found, _sections(found.sections, privacy)


def _sections(sections: list[Section], privacy: Privacy) -> list[tuple[Section, list[Line], bool]]:
    """Masked before they are cut into lines and words, where no pattern could find an address."""
    masked = [Section(privacy.text(s.name), s.owner, privacy.text(s.before), privacy.text(s.after)) for s in sections]
    # Of a section itself the page prints only name and sizes, and the sizes must be those of the real text.
    return [
        (replace(section, name=twin.name), lines, whole)
        for section, (twin, lines, whole) in zip(sections, within_budget(masked), strict=False)
    ]


def _stretches(connection: Connection, view: SessionView, numbers: range, privacy: Privacy) -> Iterator[list[Run]]:
    first = turns.nearest(connection, view["id"], numbers.start, later=True)
    while first and first in numbers:
        last = min(first + _STRETCH - 1, numbers[-1])
        runs = conversation(connection, view, first, last)
        for step in (step for run in runs for step in run.steps):
            step.turn, step.leaked = shown.turn(step.turn, privacy), privacy.text(step.leaked)
            step.findings = [shown.finding(finding, privacy) for finding in step.findings]
            step.nested = [shown.turn(other, privacy) for other in step.nested]
        yield runs
        first = turns.nearest(connection, view["id"], last + 1, later=True)
