"""The files of text and the scripts that a launch line, a setting or another file names by a path."""

import re

_SUFFIXES = (".md", ".txt", ".sh", ".py", ".js", ".mjs")
_JOINT = re.compile(r"""["'] ?[/,] ?["']""")
"""As in `home / ".wren" / "persona.md"` and `join(home, ".wren", "persona.md")`."""
_SOME_FOLDER = re.compile(r"""(?:~|\$\w+|[})])["']?/""")
"""As in `~/`, `$HOME/`, `"${DIR}"/` and `$(dirname "$0")/`."""
_PATH = re.compile(r"(?<![\w./-])[\w.][\w./-]{0,300}+")


def is_text(name: str) -> bool:
    return name.endswith(_SUFFIXES) or "." not in name


def paths_in(text: str) -> set[str]:
    """Each is relative, since the text seldom shows for certain which folder it starts from."""
    found: set[str] = set()
    for line in text.splitlines():
        if any(suffix in line for suffix in _SUFFIXES):
            bare = _SOME_FOLDER.sub(" ", line)
            found.update(_PATH.findall(bare), _PATH.findall(_JOINT.sub("/", bare)))
    paths = (path.rstrip(".") for path in found)
    return {path for path in paths if path.endswith(_SUFFIXES)}
