"""What a receiver's answer means."""

import time
from dataclasses import dataclass
from email.utils import mktime_tz, parsedate_tz

import httpx

_GONE = {"json": {410}, "slack": {403, 404, 410}, "discord": {401, 403, 404, 410}}
_LONGEST_PAUSE = 24 * 3600
_SLOW_DOWN = 5


@dataclass(frozen=True)
class Answer:
    status: str
    """The alert's: `delivered`, `pending` or `failed`."""
    text: str
    pause: float = 0
    """Seconds for which the receiver wants nothing more."""
    gone: bool = False


def read_answer(response: httpx.Response, format: str) -> Answer:
    code, headers = response.status_code, response.headers
    text, pause = f"HTTP {code}", _seconds(headers.get("retry-after", ""))
    if format == "discord" and headers.get("x-ratelimit-remaining") == "0":
        pause = max(pause, _seconds(headers.get("x-ratelimit-reset-after", "")))
    if response.is_success:
        return Answer("delivered", text, pause)
    if code in _GONE[format]:
        return Answer("failed", text, gone=True)
    if code == 400 and format != "json":
        return Answer("failed", text, pause)  # The same message would be refused again.
    return Answer("pending", text, pause or (_SLOW_DOWN if code == 429 else 0))


def _seconds(value: str) -> float:
    """A number of seconds or an HTTP date. Anything else asks for no pause."""
    try:
        seconds = mktime_tz(date) - time.time() if (date := parsedate_tz(value)) else float(value)
    except (ValueError, OverflowError):
        return 0
    return min(seconds, _LONGEST_PAUSE) if seconds > 0 else 0
