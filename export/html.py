"""What the report and the dashboard's pages share. Every value is escaped and has its keys masked."""

from datetime import UTC, datetime
from functools import partial

from jinja2 import ChoiceLoader, Environment, PackageLoader
from markupsafe import Markup

from ..core.private.redact import mask_keys
from ..core.texts.commands import Flags, runnable, with_flags
from ..core.texts.text import clip, clip_middle, counted, printable
from .advice import mend_now
from .figure import KINDS


def environment(*packages: str, flags: Flags | None = None) -> Environment:
    """The templates of these packages, and the macros of this one. Commands that they show get `flags`."""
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
        "mend_now": partial(mend_now, flags=flags or {}),
        "command": partial(with_flags, flags=flags or {}),
        "runnable": partial(runnable, flags=flags or {}),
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
