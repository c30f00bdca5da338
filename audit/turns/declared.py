"""The anchors that the settings declare. A file is read again when it changes."""

import logging
from collections.abc import Sequence

from ...core.errors import UserError
from ...core.settings import Anchor
from ...core.texts.text import decode_file
from ...detectors.base import Declared

log = logging.getLogger(__name__)


class DeclaredAnchors:
    def __init__(self, anchors: Sequence[Anchor]) -> None:
        self._declared = [Declared(anchor, anchor.text or "", 0) for anchor in anchors]

    def take_over(self, earlier: "DeclaredAnchors") -> None:
        """Keep the last text of each file, which may have been deleted before the settings were reloaded."""
        read = {declared.anchor.file: declared for declared in earlier._declared if declared.anchor.file}
        for index, declared in enumerate(self._declared):
            if declared.anchor.file and (known := read.get(declared.anchor.file)):
                self._declared[index] = Declared(declared.anchor, known.text, known.changed)

    def check(self) -> None:
        """Refuse at the start what would otherwise watch nothing."""
        for declared in self.current():
            if declared.anchor.file and not declared.text.strip():
                problem = "is empty, or is not UTF-8 or UTF-16 text" if declared.changed else "cannot be read"
                raise UserError(
                    f"{declared.anchor.file} {problem}. Fix the settings of anchor {declared.anchor.name!r}."
                )

    def current(self) -> list[Declared]:
        self._declared = [_refreshed(declared) for declared in self._declared]
        return self._declared


def _refreshed(declared: Declared) -> Declared:
    """A file that is deleted or emptied keeps its last text: its going is what the operator wants to hear of."""
    path = declared.anchor.file
    try:
        if path is None or (changed := path.stat().st_mtime) == declared.changed:
            return declared
        text = decode_file(path.read_bytes(), path)
    except OSError:
        return declared
    except UserError as error:
        # Its last text may be out of date, and would then raise a false alert.
        log.warning("anchor %r is not checked: %s", declared.anchor.name, error)
        return Declared(declared.anchor, "", changed)
    return Declared(declared.anchor, text, changed) if text.strip() or not declared.text else declared
