"""Loads detectors, wire formats and profiles from entry points. The built-in ones come the same way."""

import logging
import traceback
from collections.abc import Callable
from functools import cache
from importlib.metadata import EntryPoint, EntryPoints, entry_points
from typing import Any

from .errors import UserError
from .texts.text import clip, printable, squeeze

log = logging.getLogger(__name__)

skipped: list[str] = []
"""A sentence for each plug-in that could not be loaded."""

_named: set[tuple[str, type]] = set()


@cache
def _installed() -> EntryPoints:
    """Each search reads every installed package's metadata, so the groups share one."""
    return entry_points()


def load(group: str, base: type, check: Callable[[Any, list[Any]], None] | None = None) -> list[Any]:
    """An instance of each class in the group, lowest `priority` first. `check` raises for one that is unfit."""
    points = sorted(_installed().select(group=group), key=lambda point: (not _is_ours(point), point.name))
    if not points or not _is_ours(points[0]):
        raise UserError(f"the installed anchorwatch declares no {group}. Install it again, as scripts/setup does.")
    loaded: list[Any] = []
    for point in points:
        try:
            instance = _instance(point, base)
            if check:
                check(instance, loaded)
            loaded.append(instance)
        except (Exception, SystemExit) as error:
            if _is_ours(point):
                raise  # Without one of our own, an audit would look clean when it is not.
            reason = printable(clip(squeeze(f"{type(error).__name__}: {error}"), 300))
            skipped.append(f"The plug-in {point.name} ({point.value}, in {group}) was skipped: {reason}")
            log.warning("%s", skipped[-1])
    return sorted(loaded, key=lambda instance: (instance.priority, is_built_in(instance)))


def _is_ours(point: EntryPoint) -> bool:
    return point.value.startswith("anchorwatch.")


def is_built_in(instance: object) -> bool:
    return type(instance).__module__.startswith("anchorwatch.")


def _instance(point: EntryPoint, base: type) -> Any:
    found = point.load()
    if not (isinstance(found, type) and issubclass(found, base)):
        raise TypeError(f"it is not a subclass of {base.__name__}")
    instance: Any = found()
    if not isinstance(instance.priority, int):
        raise TypeError("its priority is not a whole number")
    return instance


def name_failure(what: str, error: BaseException) -> None:
    """Once for each kind of error, and by its place only: the message may quote captured text."""
    if (what, type(error)) not in _named:
        _named.add((what, type(error)))
        frame = traceback.extract_tb(error.__traceback__)[-1]
        place = f"{frame.filename}:{frame.lineno}"
        log.error("The %s raised %s at %s, and is skipped wherever it does.", what, type(error).__name__, place)


def attempt[T](what: str, action: Callable[[], T], otherwise: T) -> T:
    try:
        return action()
    except (Exception, SystemExit) as error:
        name_failure(what, error)
        return otherwise
