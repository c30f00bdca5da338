"""Detectors, a file each."""

from functools import cache

from ..core import plugins
from .base import Detector


@cache
def detectors() -> list[Detector]:
    return plugins.load("anchorwatch.detectors", Detector, _check)


def _check(detector: Detector, loaded: list[Detector]) -> None:
    if not (isinstance(detector.name, str) and isinstance(detector.version, int)):
        raise TypeError("its name must be text, and its version a whole number")
    # State is stored under the name.
    if any(other.name == detector.name for other in loaded):
        raise ValueError(f"another detector is named {detector.name}")
