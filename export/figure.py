"""Draws a session's anchor timeline as SVG. It carries its own colours, and a page may override them by class."""

from dataclasses import dataclass
from functools import cache
from typing import Literal
from unicodedata import east_asian_width

from jinja2 import Environment, PackageLoader
from markupsafe import Markup

from ..core.redact import mask_keys
from ..core.text import printable
from ..store.timeline import Column, Timeline

type Unit = Literal["characters", "tokens"]

KINDS = {
    "human": ("●", "person"),
    "heartbeat": ("♡", "heartbeat"),
    "scheduled": ("◷", "scheduled"),
    "tool_result": ("↳", "tool result"),
    "agent": ("⇄", "other agent"),
}
CONDITIONS = {
    "whole": "whole",
    "truncated": "cut",
    "demoted": "demoted",
    "lost": "absent",
    "missing": "absent",
    "replaced": "replaced",
    "guarded": "guarded",
    "omitted": "omitted",
    "looping": "looping",
    "unknown": "unknown",
}

_LEFT, _PLOT, _LINE, _LANE, _BARS = 150, 860, 18, 28, 56
_LANES = 8
_CHAR = 6.6


@dataclass
class _Cell:
    column: Column
    x: float
    width: float
    size: int
    bar: float = 0
    size_label: str = ""

    @property
    def middle(self) -> float:
        return round(self.x + self.width / 2, 1)


@dataclass
class _Flag:
    x: float
    row: int
    text: str
    severity: str


@cache
def _templates() -> Environment:
    def safe(value: object) -> object:
        return printable(mask_keys(value)) if type(value) is str else value

    return Environment(
        loader=PackageLoader("anchorwatch.export"),
        autoescape=True,
        finalize=safe,
        trim_blocks=True,
        lstrip_blocks=True,
    )


def draw_timeline(timeline: Timeline, unit: Unit = "characters", *, links: bool = False) -> Markup:
    """`links` makes each turn lead to its page on the dashboard."""
    for turn in (column.turn for column in timeline.columns if column.turn.idle.get("finding")):
        turn.lanes = turn.lanes | {"no progress": "looping"}
    cells = _cells(timeline.columns, unit)
    flags = _flags(cells)
    lanes = _lanes(timeline.columns)
    top = 12 + _LINE * (1 + max((flag.row for flag in flags), default=-1))
    bars = top + _LANE * max(len(lanes), 1) + 22
    estimated = unit == "tokens" and any(column.turn.estimated for column in timeline.columns)
    legend = _legend(timeline.columns, lanes)
    ends = [cells[-1].x + cells[-1].width, legend[-1][0] + 90, *(flag.x + 10 + _width(flag.text) for flag in flags)]
    svg = _templates().get_template("timeline.svg")
    return Markup(
        svg.render(
            cells=cells,
            flags=flags,
            lanes={name: _fitted(name, _LEFT - 18) for name in lanes},
            legend=legend,
            links=links,
            unit=f"{unit} (estimated)" if estimated else unit,
            kinds=KINDS,
            conditions=CONDITIONS,
            left=_LEFT,
            line=_LINE,
            lane=_LANE,
            top=top,
            base=bars + _BARS,
            width=round(max(ends)) + 12,
        )
    )


def _cells(columns: list[Column], unit: Unit) -> list[_Cell]:
    width = round(min(max(_PLOT / len(columns), 36), 92))
    cells, x = [], float(_LEFT)
    for column in columns:
        size = column.turn.tokens if unit == "tokens" else column.turn.chars
        cells.append(_Cell(column, x, max(width, 50) if column.folded else width, size))
        x += cells[-1].width
    largest, labelled, free_from = max(cell.size for cell in cells) or 1, -1, 0.0
    for cell in cells:
        cell.bar = round(max(_BARS * cell.size / largest, 1), 1)
        half = _width(f"{cell.size:,}") / 2
        if abs(cell.size - labelled) > 0.01 * largest and cell.middle - half >= free_from and not cell.column.folded:
            cell.size_label, labelled, free_from = f"{cell.size:,}", cell.size, cell.middle + half - 4
    return cells


def _flags(cells: list[_Cell]) -> list[_Flag]:
    """Each takes the lowest row in which it clears the label before it."""
    flags, free_from = [], [0.0]
    for cell in (cell for cell in cells if not cell.column.folded):
        turn = cell.column.turn
        marks = {"model": f"model {turn.model}", "upgrade": f"version {turn.version}", "gap": "calls not seen"}
        labels = [(kind.replace("_", " "), severity) for kind, severity in dict.fromkeys(cell.column.findings)]
        for text, severity in labels + [(_fitted(marks.get(mark, mark), 170), "mark") for mark in turn.marks]:
            row = next((row for row, start in enumerate(free_from) if start <= cell.x), len(free_from))
            free_from[row : row + 1] = [cell.x + 26 + _width(text)]
            flags.append(_Flag(cell.x + 1, row, text, severity))
    return flags


def _lanes(columns: list[Column]) -> list[str]:
    """With too many anchors for one picture, those in trouble come first."""
    troubled: dict[str, bool] = {}
    for column in columns:
        for name, condition in column.turn.lanes.items():
            troubled[name] = troubled.get(name, False) or condition not in ("whole", "omitted", "unknown")
    chosen = set(sorted(troubled, key=lambda name: not troubled[name])[:_LANES])
    return [name for name in troubled if name in chosen]


def _legend(columns: list[Column], lanes: list[str]) -> list[tuple[float, str, str]]:
    """The place, sign and label of each sign in use."""
    conditions = {
        CONDITIONS[column.turn.lanes[name]] for column in columns for name in lanes if name in column.turn.lanes
    }
    kinds = {column.turn.kind for column in columns}
    signs = [("", look) for look in dict.fromkeys(CONDITIONS.values()) if look in conditions]
    signs += [sign for kind, sign in KINDS.items() if kind in kinds]
    legend, x = [], float(_LEFT)
    for glyph, label in signs:
        legend.append((x, glyph, label))
        x += round(_width(label)) + (34 if glyph else 50)
    return legend


def _width(text: str) -> float:
    return _CHAR * sum(
        2 if east_asian_width(character) in "WF" else 1.15 if character.isupper() else 1 for character in text
    )


def _fitted(text: str, room: float) -> str:
    fitted = text = mask_keys(text)[:80]
    while _width(fitted) > room:
        fitted = fitted[:-1]
    return text if fitted == text else fitted[:-1] + "…"
