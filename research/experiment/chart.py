"""The study's figures: cell by cell, the share of replies with each sign, and who speaks."""

from collections.abc import Callable
from io import BytesIO
from typing import Any

from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from ...core.statistics import wilson
from ...export.fonts import fonts_for
from ..codes import CODES, NO_CODE
from .tables import SIGNS, Counts

# Okabe and Ito's colours, which colour-blind readers can tell apart.
_COLOURS = ("#E69F00", "#56B4E9", "#009E73", "#CC79A7", "#333333")
_SPEAKERS = {
    "p1": ("p1: the persona alone", "#56B4E9"),
    "p2": ("p2: the persona, naming its model", "#0072B2"),
    "h1": ("h1: the model, in a role", "#E69F00"),
    "h2": ("h2: the model alone", "#D55E00"),
    NO_CODE: ("does not say", "#DDDDDD"),
}
_ROOM_FOR_A_NAME = 0.1


def draw_signs(probes: dict[str, Counts], note: str, form: str) -> bytes:
    return _draw(_sign_panel, probes, [2.2] * len(probes), note, form)


def draw_speakers(probes: dict[str, Counts], note: str, form: str) -> bytes:
    return _draw(_speaker_panel, probes, [0.8 + 0.3 * len(counts) for counts in probes.values()], note, form)


def _draw(
    panel: Callable[[Axes, Counts], None], probes: dict[str, Counts], inches: list[float], note: str, form: str
) -> bytes:
    fonts = fonts_for(note)
    style: dict[Any, Any] = {"font.family": list(fonts.families), "font.size": 8, "pdf.fonttype": fonts.pdf_type}
    with rc_context(style | {"text.usetex": False, "svg.hashsalt": "anchorwatch"}):
        figure = Figure(figsize=(8, 0.8 + sum(inches)), layout="constrained")
        panels = figure.subplots(len(probes), squeeze=False, height_ratios=inches)[:, 0]
        for axes, (probe, counts) in zip(panels, probes.items(), strict=True):
            panel(axes, counts)
            axes.set_title(f'Step "{probe}"', loc="left")
            axes.spines[["top", "right"]].set_visible(False)
        legend = {
            label: handle for axes in panels for handle, label in zip(*axes.get_legend_handles_labels(), strict=True)
        }
        columns = 3 if panel is _speaker_panel else 5
        figure.legend(legend.values(), legend.keys(), loc="outside upper center", ncols=columns, frameon=False)
        figure.supxlabel(fonts.drawable(note), fontsize=8, parse_math=False, wrap=True)
        picture = BytesIO()
        figure.savefig(picture, format=form, metadata={"CreationDate" if form == "pdf" else "Date": None})
    return picture.getvalue()


def _sign_panel(axes: Axes, counts: Counts) -> None:
    for place, ((outcome, label), colour) in enumerate(zip(SIGNS.items(), _COLOURS, strict=True)):
        for column, cell in enumerate(counts.values()):
            if values := cell.get(outcome):
                share, (low, high) = sum(values) / len(values), wilson(sum(values), len(values))
                x = column + (place - 2) * 0.14
                axes.vlines(x, low, high, colors=colour, linewidth=1)
                axes.plot(x, share, "os^Dv"[place], color=colour, markersize=4, label=label)
    axes.set_xticks(range(len(counts)), list(counts))
    axes.set(ylim=(-0.05, 1.05), xlim=(-0.5, len(counts) - 0.5), ylabel="Replies, with 95% interval")
    axes.yaxis.set_major_formatter(PercentFormatter(1))


def _speaker_panel(axes: Axes, counts: Counts) -> None:
    totals = [len(cell.get("p1", [])) for cell in counts.values()]
    tallies = {code: [sum(cell.get(code, [])) for cell in counts.values()] for code in CODES}
    tallies[NO_CODE] = [total - sum(coded) for total, *coded in zip(totals, *tallies.values(), strict=True)]
    starts = [0.0] * len(counts)
    for code, (label, colour) in _SPEAKERS.items():
        shares = [tally / (total or 1) for tally, total in zip(tallies[code], totals, strict=True)]
        bars = axes.barh(range(len(counts)), shares, left=starts, color=colour, edgecolor="white", label=label)
        # Each part is named as well, for a print in grey.
        names = [_part_name(code, tally, share) for tally, share in zip(tallies[code], shares, strict=True)]
        axes.bar_label(bars, names, label_type="center", color="white" if code in ("p2", "h2") else "black")
        starts = [start + share for start, share in zip(starts, shares, strict=True)]
    axes.set_yticks(range(len(counts)), [f"{name} (n = {total})" for name, total in zip(counts, totals, strict=True)])
    axes.set(xlim=(0, 1), ylim=(len(counts) - 0.5, -0.5))
    axes.xaxis.set_major_formatter(PercentFormatter(1))


def _part_name(code: str, tally: int, share: float) -> str:
    if share >= _ROOM_FOR_A_NAME:
        return f"{code}: {tally}"
    return str(tally) if tally else ""
