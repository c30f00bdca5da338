"""Seals a folder with the SHA-256 sum of each file, and checks a sealed folder or its zip."""

import hashlib
import json
import re
import zipfile
import zlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import partial
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from platform import python_version
from typing import IO, Any, Literal

from ..core.errors import UserError

MANIFEST = "manifest.json"
SUMS = "SHA256SUMS"

_LIBRARIES = ("anchorwatch", "mitmproxy", "tiktoken", "scipy", "pyarrow", "matplotlib")
_SUM_LINE = re.compile(rb"([0-9a-f]{64})  manifest\.json\n")

type _Files = dict[str, Callable[[], IO[bytes]] | None]
"""How to open each file, by name. None stands for a link or a device, which is never read."""


@dataclass(frozen=True)
class Problem:
    kind: Literal["changed", "missing", "extra"]
    path: str


@dataclass(frozen=True)
class Verification:
    files: int
    sha256: str
    """The manifest's own sum. Whoever has it from elsewhere can tell a bundle that was sealed anew."""
    problems: list[Problem]


def seal(folder: Path, about: Mapping[str, Any]) -> str:
    """Returns the manifest's sum. `SHA256SUMS` covers the manifest too, in the form that `sha256sum -c` reads."""
    files = {name: _sum(file) for name, file in _in_folder(folder).items() if file and name not in (MANIFEST, SUMS)}
    made = {"created": datetime.now(UTC).isoformat(timespec="seconds"), "versions": _versions()}
    manifest = (json.dumps({**made, **about, "files": files}, indent=2) + "\n").encode()
    (folder / MANIFEST).write_bytes(manifest)
    (folder / SUMS).write_bytes(_sums(manifest, files))
    return hashlib.sha256(manifest).hexdigest()


def verify(path: Path) -> Verification:
    """`path` is a sealed folder, its manifest, or a zip of it."""
    try:
        if path.is_dir() or (path.name in (MANIFEST, SUMS) and path.exists()):
            return _check(_in_folder(path if path.is_dir() else path.parent), path)
        with zipfile.ZipFile(path) as archive:
            return _check(_in_zip(archive), path)
    except OSError as error:
        raise UserError(f"cannot read {error.filename or path}: {error.strerror}. Check the path.") from None
    except (zipfile.BadZipFile, RuntimeError):
        raise UserError(f"{path} is not a zip that can be read. Give a bundle's folder, or its whole zip.") from None


def _check(found: _Files, path: Path) -> Verification:
    if MANIFEST not in found and SUMS not in found:
        raise UserError(f"{path} has no {MANIFEST}, so it is not a bundle. Make one with 'export --format bundle'.")
    manifest, sums = _read(found.get(MANIFEST)), _read(found.get(SUMS))
    digest, listed, sealed = hashlib.sha256(manifest).hexdigest(), _listed(manifest), _SUM_LINE.match(sums)
    # A manifest that is not the sealed one says nothing about the other files.
    if listed is None or (sealed and sealed[1].decode() != digest):
        return Verification(0, digest, [Problem("changed" if MANIFEST in found else "missing", MANIFEST)])
    expected = listed | {MANIFEST: digest, SUMS: hashlib.sha256(_sums(manifest, listed)).hexdigest()}
    problems = []
    for name in sorted(expected.keys() | found.keys()):
        if name not in found:
            problems.append(Problem("missing", name))
        elif name not in expected:
            problems.append(Problem("extra", name))
        elif not (file := found[name]) or _sum(file) != expected[name]:
            problems.append(Problem("changed", name))
    return Verification(len(listed), digest, problems)


def _listed(manifest: bytes) -> dict[str, str] | None:
    try:
        return dict(json.loads(manifest)["files"].items())
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError):
        return None


def _sums(manifest: bytes, files: Mapping[str, str]) -> bytes:
    every = {MANIFEST: hashlib.sha256(manifest).hexdigest(), **files}
    return "".join(f"{digest}  {name}\n" for name, digest in every.items()).encode(errors="replace")


def _in_folder(folder: Path) -> _Files:
    paths = sorted(path for path in folder.rglob("*") if path.is_symlink() or not path.is_dir())
    return {
        path.relative_to(folder).as_posix(): partial(_open, path) if path.is_file() and not path.is_symlink() else None
        for path in paths
    }


def _open(path: Path) -> IO[bytes]:
    return path.open("rb")


def _in_zip(archive: zipfile.ZipFile) -> _Files:
    """Zipping a folder by hand puts its name before every file. A name that stands twice can match no sum."""
    members = [member for member in archive.infolist() if not member.is_dir()]
    top = members[0].filename.partition("/")[0] + "/" if members else ""
    wrapped = all(member.filename.startswith(top) for member in members)
    files: _Files = {}
    for member in members:
        name = member.filename.removeprefix(top if wrapped else "")
        files[name] = None if name in files else partial(archive.open, member)
    return files


def _read(opener: Callable[[], IO[bytes]] | None) -> bytes:
    if opener is None:
        return b""
    try:
        with opener() as file:
            return file.read()
    except (zipfile.BadZipFile, zlib.error, EOFError):
        return b""


def _sum(opener: Callable[[], IO[bytes]]) -> str:
    """A damaged member of a zip has no sum, and so counts as changed."""
    digest = hashlib.sha256()
    try:
        with opener() as file:
            while chunk := file.read(1 << 20):
                digest.update(chunk)
    except (zipfile.BadZipFile, zlib.error, EOFError):
        return ""
    return digest.hexdigest()


def _versions() -> dict[str, str]:
    versions = {"python": python_version()}
    for library in _LIBRARIES:
        try:
            versions[library] = version(library)
        except PackageNotFoundError:
            continue
    return versions
