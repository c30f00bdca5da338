"""Runs a command as on a system that lacks some calls: `older_kernel.py landlock,unshare COMMAND...`."""

import ctypes
import errno
import os
import platform
import struct
import sys

_CALLS = {
    "x86_64": {"unshare": 272, "mount": 165, "prctl": 157, "landlock": 444},
    "aarch64": {"unshare": 97, "mount": 40, "prctl": 167, "landlock": 444},
}


def take_away(*names):
    steps = [(0x20, 0, 0, 0)]
    for name in names:
        steps += [(0x15, 0, 1, _CALLS[platform.machine()][name]), (0x06, 0, 0, 0x50000 | errno.ENOSYS)]
    steps.append((0x06, 0, 0, 0x7FFF0000))
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in steps))
    prctl = ctypes.CDLL(None).prctl
    prctl(38, *map(ctypes.c_ulong, (1, 0, 0, 0)))
    assert not prctl(22, ctypes.c_ulong(2), struct.pack("HP", len(steps), ctypes.addressof(code)))


if __name__ == "__main__":
    take_away(*sys.argv[1].split(","))
    os.execv(sys.argv[2], sys.argv[2:])
