"""Says when a start leaves out the guard or the webhooks that the last one had. Flags are easily forgotten."""

from ..core.processes.datadir import DataDir
from ..core.processes.spool import Note
from ..core.settings import Settings


def _note(settings: Settings) -> Note:
    return Note(DataDir(settings.data_dir).root / "last-switches")


def _on(settings: Settings) -> list[str]:
    flags = [] if settings.guard_dry_run else [f"--guard {name}" for name in settings.guard]
    return flags + ["--webhook"] * bool(settings.webhook)


def remember(settings: Settings) -> None:
    _note(settings).write(",".join(_on(settings)))


def left_out(settings: Settings) -> str | None:
    gone = [flag for flag in _note(settings).read().split(",") if flag and flag not in _on(settings)]
    if not gone:
        return None
    return (
        f"now off, though on at the last start: {', '.join(gone)}. "
        "Flags are not remembered, so put what should last in the settings file."
    )
