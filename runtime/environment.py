"""The variables that send a harness's traffic through the proxy."""

import hashlib
import re
from collections.abc import Mapping
from pathlib import Path
from urllib.parse import urlsplit

from ..core.errors import UserError
from ..core.network.hosts import MODEL_HOSTS, AuditedHosts, is_loopback
from ..core.network.keychain import keychain_roots
from ..core.network.naming import name_in, tag
from ..core.network.trust import certificates, system_roots
from ..core.processes.datadir import DataDir, write_private
from .instance import Instance

_PROXY = ("HTTPS_PROXY", "https_proxy", "HTTP_PROXY", "http_proxy")
NO_PROXY = ("NO_PROXY", "no_proxy")
_LOOPBACK = ("localhost", "127.0.0.1", "::1")

_REPLACE_ROOTS = (
    "SSL_CERT_FILE",
    "REQUESTS_CA_BUNDLE",
    "CURL_CA_BUNDLE",
    "AWS_CA_BUNDLE",
    "CODEX_CA_CERTIFICATE",
    "GRPC_DEFAULT_SSL_ROOTS_FILE_PATH",
    "HTTPLIB2_CA_CERTS",
)
"""These stand in place of the system's roots, which tunnelled hosts still need."""


def harness_environment(
    instance: Instance, data: DataDir, current: Mapping[str, str], agent: str = ""
) -> dict[str, str]:
    """Certificates that `current` already trusts stay trusted."""
    instance.require_proxy(data)
    ours = [data.ca_certificate, *([Path(instance.upstream_ca)] if instance.upstream_ca else [])]

    def trusting(name: str, *roots: bytes) -> str:
        theirs = [Path(current[name])] if current.get(name) else []
        return str(_bundle(data, list(dict.fromkeys([*roots, *certificates(*ours, *theirs)]))))

    roots = [*certificates(system_roots()), *keychain_roots()]
    renamed = {name: with_name(value, instance, agent) for name, value in current.items()}
    return {
        **{name: value for name, value in renamed.items() if value != current[name]},
        **dict.fromkeys(_PROXY, instance.proxy_login_for(agent)),
        **dict.fromkeys(NO_PROXY, ",".join(_bypassed(instance, current))),
        # Without it Node's own fetch, which the vendors' SDKs use, ignores the proxy variables.
        "NODE_USE_ENV_PROXY": current.get("NODE_USE_ENV_PROXY") or "1",
        "NODE_EXTRA_CA_CERTS": trusting("NODE_EXTRA_CA_CERTS"),
        **{name: trusting(name, *roots) for name in _REPLACE_ROOTS},
    }


def with_name(text: str, instance: Instance, agent: str) -> str:
    """A variable or an argument, with the agent's name in each base URL that points at one of our --reverse ports."""
    for base in instance.reverse_logins if agent else ():
        address = urlsplit(base)
        hosts = "|".join(map(re.escape, {address.netloc.rpartition(":")[0], "localhost"}))
        ours = rf"(http://(?:{hosts}):{address.port}{re.escape(address.path)})(?:/agent\.[\w.~-]+)?(?![\w.])"
        text = re.sub(ours, rf"\1/{tag(agent)}", text)
    return text


def _bundle(data: DataDir, trusted: list[bytes]) -> Path:
    """Named by content, so that one harness's bundle never changes under another."""
    if trusted == certificates(data.ca_certificate):
        return data.ca_certificate
    content = b"".join(sorted(trusted))
    path = data.root / f"roots-{hashlib.sha256(content).hexdigest()[:8]}.pem"
    try:
        if not path.exists():
            write_private(path, content)
    except OSError as error:
        raise UserError(f"cannot write {path}: {error.strerror}. Make room in the data folder.") from None
    return path


def _bypassed(instance: Instance, current: Mapping[str, str]) -> list[str]:
    """Loopback and the user's own entries, less any that would take a model's traffic around the proxy."""
    theirs = [entry for name in NO_PROXY for entry in bypass_entries(current.get(name, ""))]
    return [entry for entry in dict.fromkeys([*theirs, *_LOOPBACK]) if not hides_a_model(entry, instance)]


def bypass_entries(value: str) -> list[str]:
    return value.replace(",", " ").split()


def hides_a_model(entry: str, instance: Instance) -> bool:
    name = (entry.rpartition(":")[0] if entry.count(":") == 1 else entry).lstrip("*.").strip("[]").lower()
    if not name or name in AuditedHosts(instance.audit_host):
        return True
    # Some clients take any loopback name for all of them.
    if is_loopback(name.partition("/")[0]) and any(map(is_loopback, instance.audit_host)):
        return True
    return any(host.endswith(f".{name}") for host in (*MODEL_HOSTS, *instance.audit_host))


def without_proxy(current: Mapping[str, str], port: int) -> dict[str, str]:
    """Our own webhooks and downloads must not come back through us when the shell has had `anchorwatch env`."""

    def points_at_us(name: str, value: str) -> bool:
        if name.upper() not in ("HTTPS_PROXY", "HTTP_PROXY", "ALL_PROXY"):
            return False
        try:
            url = urlsplit(value if "//" in value else f"//{value}")
            return url.port == port and (is_loopback(url.hostname or "") or _is_our_login(url.username or ""))
        except ValueError:
            return False

    return {name: value for name, value in current.items() if not points_at_us(name, value)}


def _is_our_login(user: str) -> bool:
    return user == "anchorwatch" or bool(name_in(user))
