"""Linux namespaces: loopback as the only network, the user's folders read-only, and no process left behind."""

import ctypes
import fcntl
import os
import signal
import socket
import struct
import sys
from pathlib import Path

# From the kernel's headers.
_SET_INTERFACE_FLAGS, _UP = 0x8914, 1
_READ_ONLY, _REMOUNT, _BIND, _RECURSIVE, _PRIVATE = 1, 0x20, 0x1000, 0x4000, 0x40000
_PARENT_DEATH_SIGNAL = 1


def leave_network() -> None:
    """Raises OSError where the system forbids it. Call it before any thread starts."""
    if sys.platform != "linux":
        raise OSError("only Linux has namespaces")
    user, group = os.getuid(), os.getgid()
    if user:
        # The user keeps their own id, since some harnesses refuse to run as root.
        os.unshare(os.CLONE_NEWUSER)
        for name, text in {"setgroups": "deny", "uid_map": f"{user} {user} 1", "gid_map": f"{group} {group} 1"}.items():
            Path("/proc/self", name).write_text(text)
    os.unshare(os.CLONE_NEWNET)
    with socket.socket() as control:
        fcntl.ioctl(control, _SET_INTERFACE_FLAGS, struct.pack("16sH22x", b"lo", _UP))


def shut_in(scratch: Path, protected: list[Path]) -> None:
    """Call it after `leave_network`, which gives the right to.

    It returns in a child, which is the first process of its namespace: when that ends, the kernel ends all the others.
    """
    os.unshare(os.CLONE_NEWNS | os.CLONE_NEWPID)
    _mount("", "/", _RECURSIVE | _PRIVATE)
    # A mount of its own stays writable when a folder around it is not.
    _mount(str(scratch), str(scratch), _BIND)
    for folder in protected:
        _make_read_only(folder)
    if child := os.fork():
        signal.signal(signal.SIGTERM, lambda *_: os.kill(child, signal.SIGKILL))
        os._exit(min(abs(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])), 255))
    ctypes.CDLL(None).prctl(_PARENT_DEATH_SIGNAL, signal.SIGKILL)
    _mount("proc", "/proc", 0, kind="proc")


def _make_read_only(folder: Path) -> None:
    if not folder.is_dir() or folder == Path("/"):
        return
    # The kernel lets nobody without privileges drop these from a mount.
    locked = os.statvfs(folder).f_flag & (os.ST_NOSUID | os.ST_NODEV | os.ST_NOEXEC)
    _mount(str(folder), str(folder), _BIND | _RECURSIVE)
    _mount("", str(folder), _REMOUNT | _BIND | _READ_ONLY | locked)


def _mount(source: str, target: str, flags: int, kind: str = "") -> None:
    mount = ctypes.CDLL(None, use_errno=True).mount
    if mount(os.fsencode(source), os.fsencode(target), kind.encode(), ctypes.c_ulong(flags), None):
        raise OSError(ctypes.get_errno(), f"cannot mount {target}")
