"""The study's figures: cell by cell, the share of replies with each sign, and who speaks."""

from collections.abc import Callable
from functools import partial
from io import BytesIO
from typing import Any

from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from ...core.statistics import wilson
from ...core.texts.text import clip
from ...export.fonts import fonts_for
from ..codes import CODES, NO_CODE
from .pooling import Pool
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


def draw_pool(pooled: Pool, note: str, form: str) -> bytes:
    steps = {arm.step: {other: pooled[other] for other in pooled if other.step == arm.step} for arm in pooled}
    conditions = list(dict.fromkeys(arm.condition for arm in pooled))
    words = " ".join(word for arm in pooled for word in arm)
    panel = partial(_pool_panel, conditions, fonts_for(f"{note} {words}").drawable)
    return _draw(
        panel,
        steps,
        [0.9 + 0.2 * max(len(arms), 2 * len({arm[1:3] for arm in arms})) for arms in steps.values()],
        note,
        form,
        words,
    )


def _draw[T](
    panel: Callable[[Axes, T], None], probes: dict[str, T], inches: list[float], note: str, form: str, words: str = ""
) -> bytes:
    """`words` are others that the font must have."""
    fonts = fonts_for(f"{note} {words}")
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


def _pool_panel(conditions: list[str], drawable: Callable[[str], str], axes: Axes, arms: Pool) -> None:
    outcome = "any" if any(counts.get("any") for counts in arms.values()) else "reverted"
    rows = list(dict.fromkeys((arm.model, arm.harness) for arm in arms))
    present = [name for name in conditions if any(arm.condition == name for arm in arms)]
    for arm, counts in arms.items():
        if values := counts.get(outcome):
            share, (low, high) = sum(values) / len(values), wilson(sum(values), len(values))
            y = rows.index((arm.model, arm.harness)) + 0.7 * ((present.index(arm.condition) + 0.5) / len(present) - 0.5)
            place = conditions.index(arm.condition)
            colour, marker = _COLOURS[place % 5], "os^Dv<>"[place % 7]
            axes.hlines(y, low, high, colors=colour, linewidth=1)
            axes.plot(share, y, marker, color=colour, markersize=4, label=arm.condition)
            axes.text(1.04, y, f"{sum(values)}/{len(values)}", va="center", fontsize=7)
    for row in range(1, len(rows)):
        axes.axhline(row - 0.5, color="#DDDDDD", linewidth=0.5)
    names = [drawable(f"{clip(model, 40)}\n{harness}") for model, harness in rows]
    axes.set_yticks(range(len(rows)), names, parse_math=False)
    shown = "with any sign" if outcome == "any" else "in which the model speaks, not the persona"
    axes.set(xlim=(-0.03, 1.03), ylim=(len(rows) - 0.5, -0.5), xlabel=f"Replies {shown}, with 95% interval")
    axes.xaxis.set_major_formatter(PercentFormatter(1))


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
