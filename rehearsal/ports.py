"""Finds the ports on which a program looked for a local model, wherever it took the address from."""

import socket
import struct
from contextlib import suppress

_RESET = 0x04


class RefusedPorts:
    """Make it only in a network namespace of our own, where loopback carries nothing but the run's packets."""

    def __init__(self) -> None:
        self._packets: socket.socket | None = None
        # Some containers forbid raw sockets. Only the addresses in variables, settings and flags are answered there.
        with suppress(OSError):
            self._packets = socket.socket(socket.AF_INET, socket.SOCK_RAW, socket.IPPROTO_TCP)
            self._packets.setblocking(False)

    def take(self) -> set[int]:
        """Those that have refused a connection so far. It then stops listening."""
        if self._packets is None:
            return set()
        found = set()
        with self._packets as packets, suppress(BlockingIOError):
            while packet := packets.recv(128):
                header_length = 4 * (packet[0] & 0xF)
                port, sequence, flags = struct.unpack_from("!H2xI5xB", packet, header_length)
                # The reset of a connection that never began has no sequence number.
                if flags & _RESET and sequence == 0:
                    found.add(port)
        return found
