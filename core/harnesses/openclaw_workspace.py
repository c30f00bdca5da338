"""The files of an OpenClaw workspace, and how much of them fits in its prompt."""

from collections.abc import Iterator

from ..turn import Subject
from .loading import Cut, Files, Loading

ANCHOR_FILES: dict[str, Subject] = {
    "AGENTS.md": "rules",
    "SOUL.md": "character",
    "TOOLS.md": "notes",
    "IDENTITY.md": "name",
    "USER.md": "notes",
}
"""In the order in which they are loaded."""

_FILE_LIMIT, _USER_LIMIT, _TOTAL_LIMIT = 20_000, 4_000, 60_000
_HEAD_SHARE = 0.75


def _workspace_files(files: Files) -> list[str]:
    is_workspace = files.has("SOUL.md") or files.has("IDENTITY.md")
    return list(ANCHOR_FILES) if is_workspace else []


def _cuts(files: Files) -> Iterator[Cut]:
    left = _TOTAL_LIMIT
    for name in _workspace_files(files):
        path = files.real_path(name)
        if path is None:
            continue
        text = files.text(path).rstrip()
        room = min(left, _USER_LIMIT if name == "USER.md" else _FILE_LIMIT)
        left -= min(room, len(text))
        if len(text) > room:
            message = f"OpenClaw has room for {room:,} of its {len(text):,} characters, and cuts from about this line"
            line = text.count("\n", 0, int(room * _HEAD_SHARE)) + 1
            yield Cut(path, line, f"{message}, keeping the end. Shorten it.")


LOADING = Loading(always=(("AGENTS.md",), ("SOUL.md",), ("IDENTITY.md",)), own_files=_workspace_files, cuts=_cuts)
