"""Sessions, findings and timelines as a report or a bundle shows them: each captured string has passed `Privacy`."""

from collections.abc import Callable, Iterator
from pathlib import PureWindowsPath

from markupsafe import Markup
from msgspec.structs import replace

from ..core.records.turn import TurnRecord
from ..core.texts.wording import with_values_hidden
from ..store.derived import findings
from ..store.engine.database import Connection
from ..store.reading import quotes
from ..store.reading.selection import Selection
from ..store.reading.timeline import Column, Timeline, timeline
from ..store.reading.views import FindingView, SessionView
from .figure import draw_timeline
from .privacy import Privacy


def session(view: SessionView, privacy: Privacy) -> SessionView:
    shown = view.copy()
    for name in ("persona", "name", "agent"):
        shown[name] = _text(view[name], privacy)
    shown["model"] = privacy.label(view["model"])
    shown["version"] = view["version"] and privacy.label(view["version"])
    return shown


def finding(connection: Connection, selection: Selection, view: FindingView, privacy: Privacy) -> FindingView:
    if privacy.mode == "masked":
        view = _withheld(connection, selection, view, privacy)
    shown = view.copy()
    for sentence in ("summary", "detail", "verdict", "mend"):
        shown[sentence] = privacy.quoting(view[sentence])
    if not privacy.keeps_text:
        # With no template, as in a finding of an earlier release, all of the sentence stays hidden.
        stored = findings.get(connection, view["id"])
        if stored and stored.verdict_pieces:
            shown["verdict"] = with_values_hidden(stored.verdict_pieces, privacy.text)
        if stored and stored.mend_pieces:
            shown["mend"] = with_values_hidden(stored.mend_pieces, privacy.text)
        shown["summary"] = f"{shown['verdict']} {shown['mend']}".strip()
    shown["persona"] = _text(view["persona"], privacy)
    if view["source"] and not privacy.raw:
        # The folders above it are those of this machine.
        shown["source"] = privacy.excerpt(PureWindowsPath(view["source"]).name)
    shown["evidence"] = {name: _evidence(value, privacy) for name, value in view["evidence"].items()}
    return shown


def shows_notes(connection: Connection, selection: Selection, turn: str, privacy: Privacy) -> bool:
    """Asking for all text brings back only that of the chosen turns."""
    return not privacy.withholds and selection.holds(connection, turn)


def _withheld(connection: Connection, selection: Selection, view: FindingView, privacy: Privacy) -> FindingView:
    """What was said in a turn that was not chosen stays out. The prompt is what the chosen turns are judged by."""
    if not quotes.quotes_the_prompt(view):
        return view if selection.spans(view) else quotes.without_quotes(view, privacy.key)
    if all(shows_notes(connection, selection, turn, privacy) for turn in quotes.turns_quoted(view)):
        return view
    return quotes.without_notes(connection, view, privacy.key)


def turn(record: TurnRecord, privacy: Privacy) -> TurnRecord:
    texts = ("said", "reply", "error", "persona", "agent", "named", "session_key")
    return replace(
        record,
        **{name: _text(getattr(record, name), privacy) for name in texts},
        **{name: privacy.label(getattr(record, name)) for name in ("model", "version", "purpose")},
        calls=[privacy.text(tool) for tool in record.calls],
        lanes={privacy.text(name): condition for name, condition in record.lanes.items()},
    )


def timelines(
    connection: Connection,
    view: SessionView,
    numbers: range,
    privacy: Privacy,
    draw: Callable[[Timeline], Markup] = draw_timeline,
) -> Iterator[tuple[int, Markup]]:
    """Each picture with its last turn, the latest first. An eventful session needs several."""
    last = numbers[-1] if numbers else None
    while last and last in numbers:
        whole = timeline(connection, view, last)
        columns = [
            Column(turn(column.turn, privacy), column.folded, column.findings)
            for column in whole.columns
            if column.turn.number + column.folded >= numbers.start
        ]
        if columns:
            yield last, draw(Timeline(columns, whole.earlier))
        last = whole.earlier


def _text(text: str | None, privacy: Privacy) -> str | None:
    return text and privacy.excerpt(text)


def _evidence(value: object, privacy: Privacy) -> object:
    """Below the top, a key may be captured text too, such as an anchor's name."""
    if isinstance(value, dict):
        return {privacy.text(name): _evidence(child, privacy) for name, child in value.items()}
    if isinstance(value, list):
        return [_evidence(child, privacy) for child in value]
    return privacy.quoting(value) if isinstance(value, str) else value
