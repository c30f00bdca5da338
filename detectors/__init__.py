"""Detectors, a file each."""

from .anchors import Anchors
from .base import Detector
from .token_leak import TokenLeak

DETECTORS: list[Detector] = [Anchors(), TokenLeak()]
