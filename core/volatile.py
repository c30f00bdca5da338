"""Text that changes by itself: dates, times, ids and counters."""

import re

_DAYS = r"(?:Mon|Tues?|Wed(?:nes)?|Thu(?:rs)?|Fri|Sat(?:ur)?|Sun)(?:day)?"
_MONTHS = (
    r"Jan(?:uary)?|Feb(?:ruary)?|Mar(?:ch)?|Apr(?:il)?|May|June?|July?|Aug(?:ust)?|Sep(?:tember)?|Oct(?:ober)?"
    r"|(?:Nov|Dec)(?:ember)?"
)
_VOLATILE = re.compile(rf"(?<![\w-])(?=[\w-]{{0,64}}\d)[\w-]{{1,64}}|\d+|\b(?:{_DAYS}|{_MONTHS}|[AP]M)\b", re.A)
_WEEKDAY_CJK = re.compile("(?:星期|周)[一二三四五六日天]")


def steady(text: str) -> str:
    """The text with each volatile value replaced by one mark."""
    return _WEEKDAY_CJK.sub("#", _VOLATILE.sub("#", text))
