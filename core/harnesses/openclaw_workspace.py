"""The files of an OpenClaw workspace, and how much of them fits in its prompt."""

from collections.abc import Iterator

from ..records.turn import Subject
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
_HEAD_SHARE, _HEAD_SHARE_OF_RULES = 0.75, 0.45
"""How much of the limit it keeps from the start of a file that it cuts. AGENTS.md gets a digest of the rest too."""


def _workspace_files(files: Files) -> list[str]:
    is_workspace = files.has("SOUL.md") or files.has("IDENTITY.md")
    # Current releases no longer load TOOLS.md.
    return [name for name in ANCHOR_FILES if name != "TOOLS.md"] if is_workspace else []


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
            share = _HEAD_SHARE_OF_RULES if name == "AGENTS.md" else _HEAD_SHARE
            line = text.count("\n", 0, int(room * share)) + 1
            yield Cut(path, line, f"{message}, keeping the end. Shorten it.")


LOADING = Loading(
    always=(("AGENTS.md",), ("SOUL.md",), ("IDENTITY.md",)),
    optional=("USER.md",),
    follows_links=False,
    total_limit=_TOTAL_LIMIT,
    least_file_limit=_USER_LIMIT,
    total_limit_advice="Shorten {name}, or raise agents.defaults.bootstrapTotalMaxChars.",
    left_out_advice="Check agents.defaults.bootstrapTotalMaxChars and contextInjection, and any bootstrap hook.",
    own_files=_workspace_files,
    cuts=_cuts,
)
