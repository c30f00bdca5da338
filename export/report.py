"""The `html` export: one offline page with no script, written a session at a time."""

import time
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from importlib.metadata import version
from importlib.resources import files
from pathlib import Path

from markupsafe import Markup

from ..core.private.placeholders import by_sentence
from ..core.private.redact import mask_keys
from ..core.texts.diff import Section
from ..store.derived import joins, turns
from ..store.engine.database import Connection
from ..store.errors import NotFoundError
from ..store.reading import quotes
from ..store.reading.comparison import Comparison, compare_prompts, compare_turns
from ..store.reading.conversation import Run, conversation
from ..store.reading.selection import Selection
from ..store.reading.views import FindingView, SessionView
from . import shown
from .diff_parts import DiffPart, Excerpt
from .figure import draw_for_page
from .html import environment
from .output import Progress, private_file, quiet, tracked
from .privacy import Privacy

_STRETCH = 80
# A file has no page to lead to for the rest, so it holds every lane, diff line and subagent call.
_draw = partial(draw_for_page, every_lane=True)

type _Diff = tuple[Comparison, DiffPart]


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
    sessionless = (finding for finding in selection.iter_findings(connection) if not finding["session"])
    page = (
        environment()
        .get_template("report.html")
        .generate(
            count=count,
            sessions=(shown.session(view, privacy) for view in selection.iter_sessions(connection)),
            sessionless=(shown.finding(connection, selection, finding, privacy) for finding in sessionless),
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
        [shown.finding(connection, selection, finding, privacy) for finding in findings],
        [svg for _, svg in shown.timelines(connection, view, numbers, privacy, _draw)][::-1],
        _diffs(connection, selection, view, findings, privacy),
        _stretches(connection, selection, view, numbers, privacy),
    )


def _diffs(
    connection: Connection, selection: Selection, view: SessionView, findings: list[FindingView], privacy: Privacy
) -> Iterator[_Diff]:
    """One for each turn on which an anchor changed. A restoration is the same diff backwards."""
    changes = (f for f in findings if f["kind"].startswith("anchor_") and f["kind"] != "anchor_restored")
    joined = joins.joined_on(connection, view["id"])
    for number in dict.fromkeys(joined.get(finding["id"], finding["turn"]) for finding in changes):
        try:
            found = compare_turns(connection, view, None, number)
        except NotFoundError:
            continue  # Retention took the turn. The finding still says what went.
        if found.sections:
            yield found, _sections(_without_notes(connection, selection, found, privacy), privacy)


def _without_notes(connection: Connection, selection: Selection, found: Comparison, privacy: Privacy) -> list[Section]:
    """They go before the prompts are cut into sections, in which nothing shows that they are notes."""
    if privacy.mode != "masked":
        return found.sections
    ids = [turn.id for turn in (found.before, found.after)]
    notes = quotes.notes_of(connection, [id for id in ids if not shown.shows_notes(connection, selection, id, privacy)])

    def withheld(text: str) -> str:
        return mask_keys(by_sentence(privacy.key, text, notes.__contains__))

    return compare_prompts(connection, found.before.prompt, found.after.prompt, withheld)


def _sections(sections: list[Section], privacy: Privacy) -> DiffPart:
    """Masked before they are cut into lines and words, where no pattern could find an address."""
    excerpts = []
    for section in sections:
        masked = replace(section, before=privacy.text(section.before), after=privacy.text(section.after))
        # Of a section itself the page prints only name and sizes, and the sizes must be those of the real text.
        excerpts.append(Excerpt(replace(section, name=privacy.text(section.name)), list(masked.lines())))
    return DiffPart(excerpts, {section.owner for section in sections})


def _stretches(
    connection: Connection, selection: Selection, view: SessionView, numbers: range, privacy: Privacy
) -> Iterator[list[Run]]:
    first = turns.nearest(connection, view["id"], numbers.start, later=True)
    while first and first in numbers:
        last = min(first + _STRETCH - 1, numbers[-1])
        runs = conversation(connection, view, first, last, whole=True)
        for step in (step for run in runs for step in run.steps):
            step.turn, step.leaked = shown.turn(step.turn, privacy), privacy.text(step.leaked)
            step.findings = [shown.finding(connection, selection, finding, privacy) for finding in step.findings]
            step.nested = [shown.turn(other, privacy) for other in step.nested]
        yield runs
        first = turns.nearest(connection, view["id"], last + 1, later=True)
