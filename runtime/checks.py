"""One line of `doctor`'s report."""

from typing import Literal, NamedTuple


class Check(NamedTuple):
    name: str
    status: Literal["ok", "note", "fault"]
    message: str
    mend: str = ""


def fault(name: str, message: str, mend: str) -> Check:
    return Check(name, "fault", message, mend)
