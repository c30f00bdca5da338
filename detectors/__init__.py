"""Detectors, a file each."""

from .anchors import Anchors
from .base import Detector
from .cache_busted import CacheBusted
from .history_lost import HistoryLost
from .prompt_duplicated import PromptDuplicated
from .prompt_not_counted import PromptNotCounted
from .token_leak import TokenLeak
from .tools_dropped import ToolsDropped

DETECTORS: list[Detector] = [
    Anchors(),
    PromptDuplicated(),
    ToolsDropped(),
    HistoryLost(),
    PromptNotCounted(),
    CacheBusted(),
    TokenLeak(),
]
