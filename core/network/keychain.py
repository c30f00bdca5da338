"""The CAs that a company or the user has added to the Keychain of macOS, which no PEM file holds."""

import platform
import ssl
import subprocess
import tempfile
from contextlib import suppress

from .trust import certificates_in


def keychain_roots() -> list[bytes]:
    """The Keychain also holds certificates that nobody trusts, so macOS is asked about each."""
    if platform.system() != "Darwin":
        return []
    listed = certificates_in(_security("find-certificate", "-a", "-p") or b"")
    return [found for found in listed if _is_authority(found) and _macos_trusts(found)]


def _is_authority(certificate: bytes) -> bool:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    try:
        context.load_verify_locations(cadata=certificate.decode("ascii"))
    except (ssl.SSLError, UnicodeError):
        return False
    return bool(context.get_ca_certs())


def _macos_trusts(certificate: bytes) -> bool:
    """As a CA (-l) for TLS, by local certificates alone (-L)."""
    with suppress(OSError), tempfile.NamedTemporaryFile(suffix=".pem", buffering=0) as file:
        file.write(certificate)
        return _security("verify-cert", "-l", "-L", "-c", file.name, "-p", "ssl", "-R", "offline") is not None
    return False


def _security(*arguments: str) -> bytes | None:
    """None if it fails, which leaves the other roots as they are."""
    try:
        return subprocess.run(["security", *arguments], capture_output=True, timeout=10, check=True).stdout
    except (OSError, subprocess.SubprocessError):
        return None
