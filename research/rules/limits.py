"""Where a harness, with its default settings, stops loading rule files."""

import posixpath
from collections.abc import Iterator

from .files import OPENCLAW_FILES, is_openclaw_workspace, real_path
from .tree import Tree

_CODEX_BYTES = 32 * 1024
_OPENCLAW_FILE, _OPENCLAW_USER, _OPENCLAW_TOTAL = 20_000, 4_000, 60_000
_OPENCLAW_HEAD = 0.75


def cuts(tree: Tree) -> Iterator[tuple[str, int, str]]:
    """Each file that is cut, with the first line that does not arrive whole, and why."""
    yield from _codex_cuts(tree)
    if is_openclaw_workspace(tree):
        yield from _openclaw_cuts(tree)


def _codex_cuts(tree: Tree) -> Iterator[tuple[str, int, str]]:
    """Codex joins one file a folder, from the root down, and counts the bytes as they are on disk."""
    chosen = {
        posixpath.dirname(path): real
        for name in ("AGENTS.md", "AGENTS.override.md")
        for path in tree.ending_in(name)
        if (real := real_path(tree, path)) and tree.text(real).strip()
    }
    for folder, path in chosen.items():
        above = [
            file
            for parent, file in chosen.items()
            if parent != folder and (not parent or folder.startswith(f"{parent}/"))
        ]
        room = max(0, _CODEX_BYTES - sum((tree.root / file).stat().st_size for file in above))
        data = (tree.root / path).read_bytes()
        if data[room:].strip():
            chain = f", counting {' and '.join(above)}" if above else ""
            message = f"Codex stops at 32 KiB{chain}: {len(data) - room:,} bytes from this line on are never sent."
            yield path, data.count(b"\n", 0, room) + 1, f"{message} Shorten the rules, or raise project_doc_max_bytes."


def _openclaw_cuts(tree: Tree) -> Iterator[tuple[str, int, str]]:
    left = _OPENCLAW_TOTAL
    for name in OPENCLAW_FILES:
        if path := real_path(tree, name):
            text, room = tree.text(path).rstrip(), min(left, _OPENCLAW_USER if name == "USER.md" else _OPENCLAW_FILE)
            left -= min(room, len(text))
            if len(text) > room:
                message = (
                    f"OpenClaw has room for {room:,} of its {len(text):,} characters, and cuts from about this line"
                )
                yield (
                    path,
                    text.count("\n", 0, int(room * _OPENCLAW_HEAD)) + 1,
                    f"{message}, keeping the end. Shorten it.",
                )
