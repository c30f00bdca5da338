"""For kernels whose Landlock does not know sockets: a filter under which no local socket can be opened at all."""

import ctypes
import errno
import platform
import socket
import struct
import sys

# From the kernel's headers. For each processor: its id, and the numbers of socket() and socketpair().
_PROCESSORS = {"x86_64": (0xC000003E, 41, 53), "aarch64": (0xC00000B7, 198, 199)}
_IO_URING_SETUP = 425
_SET_SECCOMP, _MODE_FILTER = 22, 2
_LOAD, _AND, _JUMP_IF_EQUAL, _RETURN = 0x20, 0x54, 0x15, 0x06
_NUMBER, _PROCESSOR, _FAMILY, _TYPE = 0, 4, 16, 24
_ALLOW, _FAIL = 0x7FFF0000, 0x00050000
_TYPE_MASK = 0xF


def forbid_local_sockets() -> bool:
    """Returns whether the filter is in force. Connected pairs stay, since Node's pipes to its children are such."""
    if platform.machine() not in _PROCESSORS or sys.maxsize < 2**32:
        return False
    processor, opens_socket, opens_pair = _PROCESSORS[platform.machine()]
    refuse, allow = _step(_RETURN, _FAIL | errno.EACCES), _step(_RETURN, _ALLOW)
    # A datagram socket can send to any address, even if it is one of a pair.
    of_pair = [_step(_LOAD, _TYPE), _step(_AND, _TYPE_MASK), *_if(socket.SOCK_DGRAM, [refuse]), allow]
    of_socket = [_step(_LOAD, _FAMILY), *_if(socket.AF_UNIX, [refuse]), allow]
    of_call = [
        _step(_LOAD, _NUMBER),
        *_if(opens_socket, of_socket),
        *_if(opens_pair, of_pair),
        # A ring opens sockets with no call that a filter sees. Its users do without where it is missing.
        *_if(_IO_URING_SETUP, [_step(_RETURN, _FAIL | errno.ENOSYS)]),
        allow,
    ]
    steps = [_step(_LOAD, _PROCESSOR), *_if(processor, of_call), refuse]
    code = ctypes.create_string_buffer(b"".join(steps))
    program = struct.pack("HP", len(steps), ctypes.addressof(code))
    return not ctypes.CDLL(None).prctl(_SET_SECCOMP, ctypes.c_ulong(_MODE_FILTER), program)


def _if(value: int, then: list[bytes]) -> list[bytes]:
    """Skips these steps unless the value was the last to be loaded."""
    return [_step(_JUMP_IF_EQUAL, value, skip=len(then)), *then]


def _step(operation: int, value: int, skip: int = 0) -> bytes:
    return struct.pack("HBBI", operation, 0, skip, value)
