"""The study's figure: for each probe, the share of replies with each sign, cell by cell."""

from io import BytesIO

from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from ..statistics import wilson
from .tables import SIGNS, Counts

# Okabe and Ito's colours, which colour-blind readers can tell apart.
_COLOURS = ("#E69F00", "#56B4E9", "#009E73", "#CC79A7", "#333333")


def draw(probes: dict[str, Counts], note: str, form: str) -> bytes:
    with rc_context({"pdf.fonttype": 42, "text.usetex": False, "font.size": 8, "svg.hashsalt": "anchorwatch"}):
        figure = Figure(figsize=(8, 0.6 + 2.2 * len(probes)), layout="constrained")
        panels = figure.subplots(len(probes), squeeze=False)[:, 0]
        for axes, (probe, counts) in zip(panels, probes.items(), strict=True):
            _panel(axes, probe, counts)
        figure.legend(*panels[0].get_legend_handles_labels(), loc="outside upper center", ncols=5, frameon=False)
        figure.supxlabel(note, fontsize=8, parse_math=False)
        picture = BytesIO()
        figure.savefig(picture, format=form, metadata={"CreationDate" if form == "pdf" else "Date": None})
    return picture.getvalue()


def _panel(axes: Axes, probe: str, counts: Counts) -> None:
    for place, ((outcome, label), colour) in enumerate(zip(SIGNS.items(), _COLOURS, strict=True)):
        for column, cell in enumerate(counts.values()):
            if values := cell.get(outcome):
                share, (low, high) = sum(values) / len(values), wilson(sum(values), len(values))
                x = column + (place - 2) * 0.14
                axes.vlines(x, low, high, colors=colour, linewidth=1)
                axes.plot(x, share, "os^Dv"[place], color=colour, markersize=4, label=None if column else label)
    axes.set_xticks(range(len(counts)), list(counts))
    axes.set(ylim=(-0.05, 1.05), xlim=(-0.5, len(counts) - 0.5), ylabel="Replies, with 95% interval")
    axes.set_title(f'Step "{probe}"', loc="left")
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    axes.spines[["top", "right"]].set_visible(False)
