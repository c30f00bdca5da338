"""Linux's Landlock. It needs no namespace, and denies what a read-only mount allows: pipes, devices and sockets."""

import ctypes
import os
import struct
from pathlib import Path
from typing import NamedTuple

# From the kernel's headers. These calls have the same numbers on every processor.
_CREATE_RULESET, _ADD_RULE, _RESTRICT_SELF = 444, 445, 446
_ASK_VERSION = _PATH_BENEATH = _ABSTRACT_SOCKETS = 1
_WRITE_FILE, _TRUNCATE, _REACH_SOCKET = 1 << 1, 1 << 14, 1 << 16
_MAKE_REMOVE_AND_MOVE = sum(1 << bit for bit in range(4, 14))
_VERSION_FOR_WRITES, _VERSION_FOR_SOCKETS = 3, 9

_HARMLESS_DEVICES = ("/dev/null", "/dev/zero", "/dev/full", "/dev/random", "/dev/urandom", "/dev/tty", "/dev/ptmx")
_TERMINALS = "/dev/pts"


class Denied(NamedTuple):
    writes: bool = False
    sockets: bool = False


def confine(folders: list[Path]) -> Denied:
    """From now on, this process and its children can write and reach sockets only in these folders."""
    version = _call(_CREATE_RULESET, None, 0, _ASK_VERSION)
    if version < _VERSION_FOR_WRITES:
        return Denied()
    has_sockets = version >= _VERSION_FOR_SOCKETS
    rights, scopes = _WRITE_FILE | _TRUNCATE | _MAKE_REMOVE_AND_MOVE, 0
    if has_sockets:
        rights, scopes = rights | _REACH_SOCKET, _ABSTRACT_SOCKETS
    handled = struct.pack("QQQ", rights, 0, scopes)
    ruleset = _call(_CREATE_RULESET, handled, len(handled), 0)
    if ruleset < 0:
        return Denied()
    try:
        for folder in folders:
            _allow(ruleset, str(folder), rights)
        for device in filter(os.path.exists, (*_HARMLESS_DEVICES, _TERMINALS)):
            _allow(ruleset, device, _WRITE_FILE)
        if _call(_RESTRICT_SELF, ruleset, 0):
            return Denied()
    finally:
        os.close(ruleset)
    return Denied(writes=True, sockets=has_sockets)


def _allow(ruleset: int, path: str, rights: int) -> None:
    place = os.open(path, os.O_PATH)
    _call(_ADD_RULE, ruleset, _PATH_BENEATH, struct.pack("=Qi", rights, place), 0)
    os.close(place)


def _call(*arguments: int | bytes | None) -> int:
    words = (ctypes.c_long(argument) if isinstance(argument, int) else argument for argument in arguments)
    return int(ctypes.CDLL(None).syscall(*words))
