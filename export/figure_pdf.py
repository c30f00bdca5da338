"""Redraws the timeline's SVG as a vector PDF, so that the two have one layout and cannot disagree."""

import re
from collections.abc import Iterator
from pathlib import Path
from xml.etree import ElementTree

from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Rectangle

from .fonts import fonts_for, properties_for

# The font that comes with matplotlib is wider than the fonts that the layout allows for.
_FONT_SCALE = 0.9
_LINE = re.compile(r"M(\S+) (\S+?)([Vh])(\S+)")

type _Attributes = dict[str, str]


def write_pdf(svg: str, path: Path) -> None:
    """Knows the rectangles, straight lines and text that `figure.draw_timeline` uses, and no more of SVG."""
    root = ElementTree.fromstring(svg)
    width, height = float(root.attrib["width"]), float(root.attrib["height"])
    shapes = list(_shapes(root, {}))
    font_type = min((fonts_for(text, _is_bold(given)).pdf_type for _, given, text in shapes if text), default=42)
    # A user's matplotlibrc may turn TeX on.
    with rc_context({"pdf.fonttype": font_type, "text.usetex": False, "lines.scale_dashes": False}):
        figure = Figure(figsize=(width / 72, height / 72))
        axes = figure.add_axes((0, 0, 1, 1), xlim=(0, width), ylim=(height, 0))
        axes.set_axis_off()
        for order, (tag, given, text) in enumerate(shapes):
            if tag == "text":
                _text(axes, given, text, order)
            elif tag == "path":
                _line(axes, given, order)
            elif "x" in given and given.get("fill-opacity") != "0":
                _rectangle(axes, given, order)
        figure.savefig(path, format="pdf", metadata={"CreationDate": None})


def _shapes(element: ElementTree.Element, inherited: _Attributes) -> Iterator[tuple[str, _Attributes, str]]:
    tag, given = element.tag.partition("}")[2], inherited | element.attrib
    if tag in ("rect", "path", "text"):
        yield tag, given, " ".join("".join(element.itertext()).split())
    else:
        for child in element:
            yield from _shapes(child, given)


def _rectangle(axes: Axes, given: _Attributes, order: int) -> None:
    x, y, width, height = (float(given[name]) for name in ("x", "y", "width", "height"))
    box = Rectangle((x, y), width, height, facecolor=given["fill"], edgecolor=given.get("stroke", "none"), zorder=order)
    box.set_linestyle((0, _dashes(given)) if "stroke-dasharray" in given else "-")
    axes.add_artist(box)


def _line(axes: Axes, given: _Attributes, order: int) -> None:
    for x, y, direction, amount in _LINE.findall(given["d"]):
        end = (float(x), float(amount)) if direction == "V" else (float(x) + float(amount), float(y))
        line = Line2D([float(x), end[0]], [float(y), end[1]], color=given["stroke"], linewidth=1, zorder=order)
        line.set(dashes=_dashes(given), alpha=float(given.get("opacity", 1)))
        axes.add_artist(line)


def _dashes(given: _Attributes) -> list[float]:
    return [float(length) for length in given.get("stroke-dasharray", "").split()]


def _is_bold(given: _Attributes) -> bool:
    return int(given.get("font-weight", 400)) > 500


def _text(axes: Axes, given: _Attributes, text: str, order: int) -> None:
    bold = _is_bold(given)
    axes.text(
        float(given["x"]),
        float(given["y"]),
        fonts_for(text, bold).drawable(text),
        color=given["fill"],
        fontproperties=properties_for(text, bold),
        fontsize=float(given["font-size"]) * _FONT_SCALE,
        horizontalalignment={"middle": "center", "end": "right"}.get(given.get("text-anchor", ""), "left"),
        parse_math=False,
        zorder=order,
    )
