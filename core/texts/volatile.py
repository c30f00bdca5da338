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


_MOMENT = re.compile(
    r"\d{4}[-/.年] ?\d\d?[-/.月] ?\d\d?日?(?:T[\d:.]+(?:Z|[+-][\d:]+)?)?|\d\d?[/.]\d\d?[/.]\d{4}"
    rf"|(?:(?:{_DAYS}),? )?(?:(?:{_MONTHS})\.? \d\d?(?:st|nd|rd|th)?,?|\d\d?(?:st|nd|rd|th)? (?:{_MONTHS}),?) \d{{4}}"
    r"|\b(?=[\da-f-]*\d)[\da-f]{8,}(?:-[\da-f]{4,})*\b",
    re.A,
)
_TELLS_THE_TIME = re.compile(
    r"\b(?:now|today|current(?:ly)?|date|time|it is|it's)\b|今天|现在|当前|今日|現在", re.I | re.A
)
_CLOCK = re.compile(rf"\d\d?:\d\d(?::\d\d)?|\b(?:{_DAYS}|[AP]M)\b|{_WEEKDAY_CJK.pattern}", re.A)


def timeless(sentence: str) -> str:
    """The sentence with each date, id and time of day that a program fills in replaced by one mark.

    Other numbers stay, since a changed limit is a change. So do the hours of a rule such as "we close at 17:00".
    """
    masked = _MOMENT.sub("#", sentence)
    if masked != sentence or _TELLS_THE_TIME.search(sentence):
        return _CLOCK.sub("#", masked)
    return masked
