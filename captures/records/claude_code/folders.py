"""The files in Claude Code's folders that must not be read as captures, each by itself."""

import re
from collections import defaultdict
from contextlib import suppress
from pathlib import Path

from ....core import limits
from ...entry import Found
from .bodies import not_in_index, without_index

_BODY = re.compile(r"(?:[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}|req_\w+)\.(?:request|response)\.json")
_REQUEST = re.compile(r"[0-9a-f-]{36}\.request\.json")


def set_apart(paths: list[Path]) -> tuple[list[Path], list[Found]]:
    """The other files, and the calls among raw bodies that no index lists."""
    bodies: defaultdict[Path, list[Path]] = defaultdict(list)
    for path in paths:
        if _BODY.fullmatch(path.name):
            bodies[path.parent].append(path)
    apart, calls = set(filter(_is_tool_output, paths)), []
    for folder, files in bodies.items():
        requests = [file for file in files if _REQUEST.fullmatch(file.name)]
        if b'"request_file"' in _start(folder / "index.jsonl"):
            apart.update(files)
            calls.append(not_in_index(requests, folder / "index.jsonl"))
        elif requests and b"x-anthropic-billing-header" in _start(requests[0]):
            apart.update(files)
            calls.append(without_index(requests))
    return [path for path in paths if path not in apart], calls


def _is_tool_output(path: Path) -> bool:
    """A tool may have printed anything, a capture too."""
    session = path.parent.parent
    return path.parent.name == "tool-results" and (session.parent / f"{session.name}.jsonl").is_file()


def _start(path: Path) -> bytes:
    with suppress(OSError):
        if path.is_file():
            with path.open("rb") as file:
                return file.read(limits.CAPTURE_ENTRY)
    return b""
