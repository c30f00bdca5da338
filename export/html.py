"""What the report and the dashboard's pages share. Every value is escaped and has its keys masked."""

from datetime import UTC, datetime
from itertools import islice

from jinja2 import ChoiceLoader, Environment, PackageLoader
from markupsafe import Markup

from ..core.diff import Line, Section
from ..core.redact import mask_keys
from ..core.text import clip, clip_middle, counted, printable
from .figure import KINDS

_DIFF_LINES = 1200
_DIFF_CHARS = 120_000


def environment(*packages: str) -> Environment:
    """The templates of these packages, and the macros of this one."""
    templates = Environment(
        loader=ChoiceLoader([PackageLoader(package) for package in (*packages, "anchorwatch.export")]),
        autoescape=True,
        finalize=_safe,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
    )
    templates.filters |= {
        "when": _when,
        "number": "{:,}".format,
        "clip": clip,
        "clip_middle": clip_middle,
        "counted": counted,
        "masked": mask_keys,
    }
    templates.globals["KINDS"] = KINDS
    return templates


def _safe(value: object) -> object:
    return printable(mask_keys(value)) if type(value) is str else value


def _when(time: float | str) -> Markup:
    """UTC, which a script turns into local time."""
    moment = datetime.fromisoformat(time) if isinstance(time, str) else datetime.fromtimestamp(time, UTC)
    shown = moment.strftime("%Y-%m-%d %H:%M:%S UTC")
    return Markup('<time datetime="{}" title="{}">{}</time>').format(moment.isoformat(timespec="seconds"), shown, shown)


def within_budget(sections: list[Section]) -> list[tuple[Section, list[Line], bool]]:
    """Each section, the lines of it that fit on one page, and whether that is all of them."""
    shown, lines_left, chars_left = [], _DIFF_LINES, _DIFF_CHARS
    for section in sections[:200]:
        source, lines = section.lines(), []
        for line in islice(source, lines_left if chars_left > 0 else 0):
            lines.append(line)
            chars_left -= min(len(line.text), 4000) + 4 * len(line.spans)
            if chars_left <= 0:
                break
        lines_left -= len(lines)
        shown.append((section, lines, next(source, None) is None))
    return shown
