"""Draws a session's anchor timeline as SVG. It carries its own colours, and a page may override them by class."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import Any, Literal
from unicodedata import east_asian_width

from jinja2 import Environment, PackageLoader
from markupsafe import Markup

from ..core.private.redact import mask_keys
from ..core.texts.text import printable
from ..store.reading.timeline import Column, Timeline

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
# The kinds and numbers of the turns take this much room under the bars.
_AXIS = 52
_NARROWEST, _FOLD, _WIDEST = 36, 50, 92
# A picture of this width still has 7 pt text on A4. A printed row leaves room in it for lane names and a last flag.
_PAPER, _ROW = 860, 576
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


def draw_timeline(timeline: Timeline, unit: Unit = "characters") -> Markup:
    """One picture that stands on its own."""
    picture = _Picture(timeline.columns, unit, every_lane=False)
    return _svg(picture.layout(picture.cells(timeline.columns, _PLOT)), "timeline")


def draw_for_page(
    timeline: Timeline,
    unit: Unit = "characters",
    *,
    link: Callable[[Column], str] | None = None,
    every_lane: bool = False,
    printed_rows: int | None = None,
) -> Markup:
    """The picture, its lane names and legend again to stay in view while it scrolls, and rows for paper if needed.

    `link` gives the address that a column leads to. `printed_rows` keeps only so many of the last rows.
    """
    picture = _Picture(timeline.columns, unit, every_lane=every_lane)
    whole = picture.layout(picture.cells(timeline.columns, _PLOT))
    rows = []
    if whole["width"] > _PAPER:
        rows = _rows(timeline.columns)
    printed = rows[-(printed_rows or len(rows)) :]
    frame = _templates().get_template("figure.html")
    return Markup(
        frame.render(
            whole=_svg(whole | {"link": link}, "timeline"),
            names=_svg(whole | {"width": _LEFT - 4, "cells": [], "flags": [], "legend": []}, "lane-names"),
            legend=_svg(_only_legend(whole), "pinned-legend"),
            rows=[
                _svg(picture.layout(picture.cells(row, _ROW, widest=_row_column(rows))), "timeline-row")
                for row in printed
            ],
            is_cut=len(printed) < len(rows),
        )
    )


def hidden_lanes(timeline: Timeline) -> int:
    """How many lanes a picture leaves out, unless it is asked for every one."""
    return max(len(_lanes(timeline.columns, None)) - _LANES, 0)


class _Picture:
    """What all the rows of one timeline share: their lanes, and the scale of their bars."""

    def __init__(self, columns: list[Column], unit: Unit, *, every_lane: bool) -> None:
        for turn in (column.turn for column in columns if column.turn.idle.get("finding")):
            turn.lanes = turn.lanes | {"no progress": "looping"}
        self._unit = unit
        self._lanes = _lanes(columns, None if every_lane else _LANES)
        self._hidden = len(_lanes(columns, None)) - len(self._lanes)
        self._largest = max(map(self._size, columns)) or 1
        self._is_estimated = unit == "tokens" and any(column.turn.estimated for column in columns)

    def _size(self, column: Column) -> int:
        return column.turn.tokens if self._unit == "tokens" else column.turn.chars

    def cells(self, columns: list[Column], room: int, widest: int = _WIDEST) -> list[_Cell]:
        width = round(min(max(room / len(columns), _NARROWEST), widest))
        cells, x = [], float(_LEFT)
        for column in columns:
            cells.append(_Cell(column, x, max(width, _FOLD) if column.folded else width, self._size(column)))
            x += cells[-1].width
        labelled, free_from = -1, 0.0
        for cell in cells:
            cell.bar = round(max(_BARS * cell.size / self._largest, 1), 1)
            half = _width(f"{cell.size:,}") / 2
            has_changed = abs(cell.size - labelled) > 0.01 * self._largest
            if has_changed and cell.middle - half >= free_from and not cell.column.folded:
                cell.size_label, labelled, free_from = f"{cell.size:,}", cell.size, cell.middle + half - 4
        return cells

    def layout(self, cells: list[_Cell]) -> dict[str, Any]:
        flags = _flags(cells)
        top = 12 + _LINE * (1 + max((flag.row for flag in flags), default=-1))
        bars = top + _LANE * max(len(self._lanes), 1) + 22
        legend = _legend([cell.column for cell in cells], self._lanes)
        ends = [cells[-1].x + cells[-1].width, legend[-1][0] + 90, *(flag.x + 10 + _width(flag.text) for flag in flags)]
        return {
            "cells": cells,
            "flags": flags,
            "lanes": {name: _fitted(name, _LEFT - 18) for name in self._lanes},
            "hidden_lanes": self._hidden,
            "legend": legend,
            "unit": f"{self._unit} (estimated)" if self._is_estimated else self._unit,
            "top": top,
            "base": bars + _BARS,
            "width": round(max(ends)) + 12,
        }


def _only_legend(layout: dict[str, Any]) -> dict[str, Any]:
    """The foot of a picture. What stands above the legend is moved out past the upper edge."""
    rise = layout["base"] + _AXIS
    moved = {"top": layout["top"] - rise, "base": layout["base"] - rise, "width": round(layout["legend"][-1][0]) + 130}
    return layout | moved | {"cells": [], "flags": [], "lanes": {}}


def _svg(layout: dict[str, Any], name: str) -> Markup:
    svg = _templates().get_template("timeline.svg")
    return Markup(
        svg.render(layout, css_class=name, kinds=KINDS, conditions=CONDITIONS, left=_LEFT, line=_LINE, lane=_LANE)
    )


def _rows(columns: list[Column]) -> list[list[Column]]:
    rows: list[list[Column]] = [[]]
    used = 0
    for column in columns:
        width = _FOLD if column.folded else _NARROWEST
        if used + width > _ROW:
            rows.append([])
            used = 0
        rows[-1].append(column)
        used += width
    return rows


def _row_column(rows: list[list[Column]]) -> int:
    """A lone row may spread out. Several keep their columns in line."""
    return _WIDEST if len(rows) == 1 else _NARROWEST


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


def _lanes(columns: list[Column], most: int | None) -> list[str]:
    """With too many anchors for one picture, those in trouble come first."""
    troubled: dict[str, bool] = {}
    for column in columns:
        for name, condition in column.turn.lanes.items():
            troubled[name] = troubled.get(name, False) or condition not in ("whole", "omitted", "unknown")
    chosen = set(sorted(troubled, key=lambda name: not troubled[name])[:most])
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
