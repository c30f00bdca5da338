"""The certificate authority that signs for model hosts, and the roots that upstreams are checked against."""

from pathlib import Path

from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat
from mitmproxy import certs
from mitmproxy.options import CONF_BASENAME, KEY_SIZE

from ..core.errors import UserError
from ..core.network.keychain import keychain_roots
from ..core.network.trust import certificates, system_roots
from ..core.processes.datadir import DataDir, write_private


def _folder(data: DataDir) -> Path:
    return data.root / "authority"


def ensure_authority(data: DataDir) -> Path:
    """Make the CA on first start and publish its certificate. Returns the folder that mitmproxy reads."""
    folder = _folder(data)
    folder.mkdir(mode=0o700, exist_ok=True)  # mitmproxy would make it readable by all.
    key_file = folder / f"{CONF_BASENAME}-ca.pem"
    if not key_file.exists():
        key, certificate = certs.create_ca(organization="anchorwatch", cn="anchorwatch local CA", key_size=KEY_SIZE)
        private = key.private_bytes(Encoding.PEM, PrivateFormat.TraditionalOpenSSL, NoEncryption())
        write_private(key_file, private, certificate.public_bytes(Encoding.PEM))
    try:
        public = certs.CertStore.from_store(folder, CONF_BASENAME, KEY_SIZE).default_ca.to_pem()
    except (ValueError, TypeError):
        raise UserError(f"the CA in {key_file} is damaged. Delete that file, and a new CA is made.") from None
    _write_if_changed(data.ca_certificate, public)
    return folder


def upstream_roots(data: DataDir, extra: Path | None) -> Path:
    """mitmproxy takes one file in place of its roots, so extra CAs have to be joined to the system's.

    It ignores SSL_CERT_FILE.
    """
    added = keychain_roots()
    if extra:
        added += certificates(extra)
    if not added:
        return system_roots()
    bundle = _folder(data) / "upstream.pem"
    _write_if_changed(bundle, b"".join([*certificates(system_roots()), *added]))
    return bundle


def _write_if_changed(path: Path, content: bytes) -> None:
    """A restart writes nothing, so it works on a full disk."""
    if not path.exists() or path.read_bytes() != content:
        write_private(path, content)
