"""A finding's mend was written when it opened. This brings it up to date for a reader."""

import re

from ..core.texts.commands import Flags, completed
from ..store.reading.views import FindingView

_RESTORE = re.compile(r"^Restore the anchor(?: first|: [^.]*)\.")
_NOT_NEEDED = "The anchor no longer needs restoring. If this happens again, start a new session."


def mend_now(finding: FindingView, state: str | None, flags: Flags) -> str:
    """`state` is that of the finding's session today, if it is known."""
    advice = completed(finding, flags)["mend"]
    if state not in ("anchored", "plain") or finding["kind"].startswith("anchor_"):
        return advice
    return _RESTORE.sub(_NOT_NEEDED, advice)
