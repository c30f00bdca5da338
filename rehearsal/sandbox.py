"""Shuts the run in as far as the system allows: loopback as the only network, nothing writable but the scratch copy, no
socket of the machine in reach, and no process left behind.
"""

import ctypes
import errno
import fcntl
import os
import re
import signal
import socket
import stat
import struct
import sys
import tempfile
from collections.abc import Iterable
from pathlib import Path

from . import landlock, seccomp
from .plan import Isolation, Protection

# From the kernel's headers.
_SET_INTERFACE_FLAGS, _UP = 0x8914, 1
_READ_ONLY, _REMOUNT, _BIND, _RECURSIVE, _PRIVATE = 1, 0x20, 0x1000, 0x4000, 0x40000
_PARENT_DEATH_SIGNAL, _NO_NEW_PRIVILEGES = 1, 38
_LOCKED = {b"nosuid": 2, b"nodev": 4, b"noexec": 8}
"""The kernel lets nobody without privileges drop these from a mount."""

_OUT_OF_REACH = (errno.ENOENT, errno.EACCES, errno.EINVAL)
"""The mount lies under another, or behind a folder that the harness cannot enter either."""
_SHARED_MEMORY = Path("/dev/shm")


def enter(scratch: Path, isolation: Isolation, lock_folders: Iterable[Path]) -> Protection:
    """Raises OSError where the system forbids those namespaces. Call it before any thread starts.

    `lock_folders` are fixed places in which a harness must write. It gets empty ones there where mounts are allowed,
    and otherwise the real ones.
    """
    if sys.platform != "linux":
        if isolation:
            raise OSError("only Linux has namespaces")
        return Protection()
    locks = [folder for folder in lock_folders if _make_own_folder(folder)]
    writable = [scratch, *locks]
    if isolation:
        _leave_network()
    if isolation == "all":
        _make_all_read_only_but(scratch)
        writable += _own_shared_memory(scratch)
        for folder in locks:
            _cover(folder, scratch)
        _become_first_process()
    # Neither Landlock nor seccomp needs a namespace. Both need this.
    ctypes.CDLL(None).prctl(_NO_NEW_PRIVILEGES, *map(ctypes.c_ulong, (1, 0, 0, 0)))
    denied = landlock.confine(writable)
    return Protection(
        network=bool(isolation),
        files=isolation == "all" or denied.writes,
        sockets=denied.sockets or seccomp.forbid_local_sockets(),
    )


def _leave_network() -> None:
    user, group = os.getuid(), os.getgid()
    if user:
        # The user keeps their own id, since some harnesses refuse to run as root.
        os.unshare(os.CLONE_NEWUSER)
        for name, text in {"setgroups": "deny", "uid_map": f"{user} {user} 1", "gid_map": f"{group} {group} 1"}.items():
            Path("/proc/self", name).write_text(text)
    os.unshare(os.CLONE_NEWNET)
    with socket.socket() as control:
        fcntl.ioctl(control, _SET_INTERFACE_FLAGS, struct.pack("16sH22x", b"lo", _UP))


def _make_all_read_only_but(scratch: Path) -> None:
    os.unshare(os.CLONE_NEWNS)
    _mount("", "/", _RECURSIVE | _PRIVATE)
    others = _mounts()
    # A mount of its own stays writable when the one around it is not.
    _mount(str(scratch), str(scratch), _BIND)
    for place, locked in others.items():
        try:
            _mount("", place, _REMOUNT | _BIND | _READ_ONLY | locked)
        except OSError as error:
            if place == "/" or error.errno not in _OUT_OF_REACH:
                raise


def _mounts() -> dict[str, int]:
    """The place of each mount, and the flags that it must keep."""
    found = {}
    for line in Path("/proc/self/mountinfo").read_bytes().splitlines():
        escaped, options = line.split(b" ")[4:6]
        place = re.sub(rb"\\([0-7]{3})", lambda octal: bytes([int(octal[1], 8)]), escaped)
        found[os.fsdecode(place)] = sum(_LOCKED.get(option, 0) for option in options.split(b","))
    return found


def _own_shared_memory(scratch: Path) -> list[Path]:
    """Locks between processes are files in /dev/shm, wherever TMPDIR points. Returns that folder, if it is ours now."""
    would_hide = any(needed.is_relative_to(_SHARED_MEMORY) for needed in (scratch, Path.cwd(), Path.home()))
    if would_hide or not _SHARED_MEMORY.is_dir():
        return []
    _cover(_SHARED_MEMORY, scratch)
    return [_SHARED_MEMORY]


def _make_own_folder(folder: Path) -> bool:
    """False if it cannot be made, or a link or another account's folder stands there."""
    try:
        folder.mkdir(0o700, exist_ok=True)
        found = folder.lstat()
    except OSError:
        return False
    return stat.S_ISDIR(found.st_mode) and found.st_uid == os.getuid()


def _cover(folder: Path, scratch: Path) -> None:
    """Puts an empty folder of the scratch copy in its place."""
    _mount(tempfile.mkdtemp(dir=scratch), str(folder), _BIND)


def _become_first_process() -> None:
    """Returns in a child, which is the first process of its namespace: when that ends, the kernel ends the others."""
    os.unshare(os.CLONE_NEWPID)
    if child := os.fork():
        signal.signal(signal.SIGTERM, lambda *_: os.kill(child, signal.SIGKILL))
        os._exit(min(abs(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])), 255))
    ctypes.CDLL(None).prctl(_PARENT_DEATH_SIGNAL, signal.SIGKILL)
    _mount("proc", "/proc", _READ_ONLY, kind="proc")


def _mount(source: str, target: str, flags: int, kind: str = "") -> None:
    mount = ctypes.CDLL(None, use_errno=True).mount
    if mount(os.fsencode(source), os.fsencode(target), kind.encode(), ctypes.c_ulong(flags), None):
        raise OSError(ctypes.get_errno(), f"cannot mount {target}")
