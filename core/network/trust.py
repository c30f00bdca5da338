"""Bundles of certificates to trust. The system's own store is read, never changed."""

import re
import ssl
from pathlib import Path

import certifi

from ..errors import UserError

_CERTIFICATE = re.compile(rb"-----BEGIN CERTIFICATE-----[^-]++-----END CERTIFICATE-----")


def system_roots() -> Path:
    """The system's bundle, or certifi's where the system has none in a file."""
    found = ssl.get_default_verify_paths().cafile
    return Path(found) if found and certificates(Path(found)) else Path(certifi.where())


def certificates(*files: Path) -> list[bytes]:
    """Each distinct certificate in these PEM files. Keys, and files that cannot be read, are left out."""
    found: list[bytes] = []
    for file in files:
        try:
            found += certificates_in(file.read_bytes())
        except OSError:
            continue
    return list(dict.fromkeys(found))


def certificates_in(pem: bytes) -> list[bytes]:
    return [certificate + b"\n" for certificate in _CERTIFICATE.findall(pem.replace(b"\r", b""))]


def check_upstream_ca(file: Path) -> None:
    try:
        ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).load_verify_locations(file)
    except OSError as error:
        reason = "it holds no PEM certificate" if isinstance(error, ssl.SSLError) else error.strerror
        raise UserError(f"cannot use {file} as --upstream-ca: {reason}. Give the CA's certificate as PEM.") from None
