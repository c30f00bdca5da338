"""Whether a command's package manager, script or make target is one that the working tree has."""

import json
import posixpath
import re
from fnmatch import fnmatchcase
from typing import Any

from ..core.errors import UserError
from ..core.texts.text import listed
from .tree import Tree

_NODE_LOCKS = {
    "npm": ("package-lock.json", "npm-shrinkwrap.json"),
    "pnpm": ("pnpm-lock.yaml", "pnpm-workspace.yaml"),
    "yarn": ("yarn.lock",),
    "bun": ("bun.lock", "bun.lockb"),
}
_PYTHON_LOCKS: dict[str, tuple[str, ...]] = {
    "uv": ("uv.lock",),
    "poetry": ("poetry.lock",),
    "pdm": ("pdm.lock",),
    "pipenv": ("Pipfile.lock",),
}
_INSTALLS = ("install", "i", "ci", "add", "remove", "sync", "lock")
_OWN_VERBS = (
    "access add approve-builds audit bin cache catalog ci completion config constraints create dedupe deploy "
    "dlx doctor env exec explain fetch global help i import info init install licenses link list ll ln login logout "
    "ls node npm outdated owner pack patch patch-commit patch-remove plugin pm prune publish rebuild recursive remove "
    "repl rm root run search self-update set setup store tag un uninstall unlink unplug up update upgrade "
    "upgrade-interactive version view whoami why workspace workspaces x"
)
_BUILT_IN = frozenset(_OWN_VERBS.split())
_BINARIES = {"tsc": "typescript", "changeset": "changesets", "ng": "angular", "sb": "storybook"}
_NAME = re.compile(r"\w[\w:./-]*", re.A)
_PACKAGE = re.compile(r"""["']?@?\w[\w@/.^~=<>,\[\]"'-]*""")
_ANY_PACKAGE = ("package", "package-name", "pkg", "name", "dependency")
_PLACEHOLDERS = ("script", "script-name", "target", "command", "name", "foo", "xxx", "sure")


def stale_command(tree: Tree, folder: str, words: list[str]) -> str | None:
    """What is wrong with the command, if anything, for a rule file in `folder`."""
    if len(words) < 2:
        return None
    if words[0] == "make":
        return _stale_target(tree, words[1:])
    if words[0] in _NODE_LOCKS:
        return _other_manager(tree, folder, words, _NODE_LOCKS) or _stale_script(tree, words)
    return _other_manager(tree, folder, words, _PYTHON_LOCKS) if words[0] in _PYTHON_LOCKS else None


def _manifest(tree: Tree, path: str) -> dict[str, Any]:
    try:
        manifest = json.loads(tree.text(path))
    except (UserError, ValueError, RecursionError):
        return {}
    return manifest if isinstance(manifest, dict) else {}


def _other_manager(tree: Tree, folder: str, words: list[str], locks: dict[str, tuple[str, ...]]) -> str | None:
    manager, verb = words[:2]
    if {"-g", "--global", "--prefix"} & set(words) or (manager == "npm" and verb in _BUILT_IN - {*_INSTALLS, "run"}):
        return None
    if manager in ("bun", "uv") and verb not in _INSTALLS:
        return None  # Both are also used just to run things.
    if verb in ("dlx", "create", "global", "--version", "-v"):
        return None
    if verb in _INSTALLS and any(_PACKAGE.fullmatch(word) and word not in _ANY_PACKAGE for word in words[2:]):
        return None  # It may be how others install this project, or a tool, each with their own manager.
    while True:
        used = [name for name, files in locks.items() if any(tree.has(posixpath.join(folder, file)) for file in files)]
        declared = str(_manifest(tree, posixpath.join(folder, "package.json")).get("packageManager")).partition("@")[0]
        used = [declared] if declared in locks else used
        if used or not folder:
            break
        folder = posixpath.dirname(folder)
    below = any(
        "/" in path and path.startswith(folder) and posixpath.dirname(path) != folder
        for file in locks[manager]
        for path in tree.ending_in(file)
    )
    if not used or manager in used or below:
        return None
    return f"runs {manager}, but the project uses {listed(used)}"


def _stale_script(tree: Tree, words: list[str]) -> str | None:
    manager, explicit = words[0], words[1] in ("run", "run-script")
    name = "".join(words[2:3]) if explicit else words[1]
    if not _NAME.fullmatch(name) or name in _PLACEHOLDERS or re.search(r"/|\.\w*$", name):
        return None
    if not explicit and (name in _BUILT_IN or manager == "bun" or (manager == "npm" and name != "test")):
        return None
    manifests = [_manifest(tree, path) for path in tree.ending_in("package.json")]
    if not manifests:
        return None if tree.may_be_outside("package.json") else f"runs the script {name}, but there is no package.json"
    if not all(manifests) or any(name in _keys(manifest, "scripts") for manifest in manifests):
        return None
    packages = [key for m in manifests for field in ("dependencies", "devDependencies") for key in _keys(m, field)]
    is_binary = tree.has(f"node_modules/.bin/{name}") or any(
        _BINARIES.get(name, name) in (package, *re.split("[@/]", package.removesuffix("-cli"))) for package in packages
    )
    return None if manager != "npm" and is_binary else f"runs the script {name}, which no package.json has"


def _keys(manifest: dict[str, Any], field: str) -> list[str]:
    return list(manifest[field]) if isinstance(manifest.get(field), dict) else []


def _stale_target(tree: Tree, words: list[str]) -> str | None:
    words = [word for word in words if not re.fullmatch(r"-j\d*|\d+|-[sBkn]|\w+=.*", word)]
    if not words or not _NAME.fullmatch(words[0]) or words[0] in _PLACEHOLDERS or "-C" in words or "-f" in words:
        return None
    if any(map(tree.ending_in, ("CMakeLists.txt", "configure", "configure.ac", "Makefile.PL"))):
        return None  # The Makefile is generated.
    paths = [path for path in tree.files if re.search(r"(?:^|/)(?:GNUm|M|m)akefile[.\w]*$|\.mk$", path)]
    if not paths and tree.may_be_outside("Makefile"):
        return None
    text = "\n".join(map(tree.text, paths)).replace("\\\n", " ")
    targets = " ".join(re.findall(r"^([^\s#:=][^#:=\n]*):(?!:?=)", text, re.M)).split()
    if any(fnmatchcase(words[0], re.sub(r"%|\$[({].*", "*", target)) for target in targets):
        return None
    return f"runs the target {words[0]}, " + ("which no Makefile has" if paths else "but there is no Makefile")
